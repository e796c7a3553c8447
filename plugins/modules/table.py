#!/usr/bin/python
DOCUMENTATION = r"""
module: table
short_description: Attach and detach tables
description:
  - Takes the whole list, and changes nothing if any table on it cannot be cached.
  - Each table is a transaction of its own. A request for a busy table's lock is given up quickly and made
    again, so that the application's queries do not queue behind it.
  - Does nothing on a standby.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.tables
  - pg_local_cache.lifecycle.server.patience
"""

EXAMPLES = r"""
- name: Cache two tables, and stop caching a third
  pg_local_cache.lifecycle.table:
    server: {database: app}
    tables:
      - public.items
      - {name: sales.orders, writable: true}
      - {name: public.old, state: absent}
"""

RETURN = r"""
attached:
  description: The tables that were attached, or whose options were changed.
  type: list
  elements: str
  returned: success
detached:
  description: The tables that were detached.
  type: list
  elements: str
  returned: success
"""

from collections.abc import Mapping

from ..module_utils import table_list, tables
from ..module_utils.cached_database import active_database
from ..module_utils.changing import changing, on_primary, patience_of
from ..module_utils.errors import raise_all
from ..module_utils.module import PATIENCE, SERVER, TABLES, Parameters, Result, lines_diff, run_module
from ..module_utils.table_list import Options, TableName

OPTIONS = {**SERVER, **TABLES, **PATIENCE}


def lines(attached: Mapping[TableName, Options]) -> list[str]:
    return [f"{name} ({options})" for name, options in sorted(attached.items())]


@on_primary
def work(parameters: Parameters, check_mode: bool) -> Result:
    listed, patience = table_list.parse(parameters["tables"]), patience_of(parameters)
    with changing(parameters, check_mode) as server, server.session() as session:
        database = active_database(session, listed)
        needed = tables.changes(listed, database.attached, parameters["exclusive"])
        after = tables.outcome(database.attached, needed)
        raise_all(
            tables.problems(listed, database.candidates, after, server.running().number("relation_states"))
        )
        to_attach = {**needed.alter, **needed.attach}
        if not check_mode:
            tables.detach(session, needed.detach, patience)
            tables.attach(session, to_attach, patience)
    before = {name: each.options for name, each in database.attached.items()}
    return {
        "changed": bool(to_attach or needed.detach),
        "attached": [str(name) for name in to_attach],
        "detached": [str(name) for name in needed.detach],
        "diff": lines_diff("attached tables", lines(before), lines(after)),
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
