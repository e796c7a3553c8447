#!/usr/bin/python
DOCUMENTATION = r"""
module: kv_stores
short_description: Create, adopt, change and drop key-value stores
description:
  - Takes the whole list, and changes nothing if any store on it is refused. Does nothing on a standby.
  - Makes each store's table, indexes, functions and grants, and the pg_cron job that sweeps them all. pg_cron
    must be loaded if any store expires. Attaching the stores is left to the module C(table).
  - A request for a busy table's lock is given up quickly and made again. Indexes are built concurrently.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.patience
options:
  stores:
    description: The entries of C(pg_local_cache_kv_stores).
    type: list
    elements: raw
    default: []
"""

EXAMPLES = r"""
- name: Keep sessions for half an hour, and searchable documents for good
  pg_local_cache.lifecycle.kv_stores:
    server: {database: app}
    stores:
      - {name: public.sessions, unlogged: true, ttl: 30m, writers: [web]}
      - {name: public.documents, kind: jsonb, expires: false}
"""

RETURN = r"""
changes:
  description: What was done, in sentences.
  type: list
  elements: str
  returned: success
notes:
  description: What the operator should know about the stores.
  type: list
  elements: str
  returned: success
queries:
  description: The SQL that was run.
  type: list
  elements: str
  returned: success
"""

from ..module_utils import store_list, stores
from ..module_utils.changing import changing, on_primary, patience_of
from ..module_utils.errors import raise_all
from ..module_utils.module import PATIENCE, SERVER, Parameters, Result, run_module

OPTIONS = {**SERVER, **PATIENCE, "stores": {"type": "list", "elements": "raw", "default": []}}


@on_primary
def work(parameters: Parameters, check_mode: bool) -> Result:
    listed = store_list.parse(parameters["stores"])
    with changing(parameters, check_mode) as server:
        found = stores.observe(server, listed)
        changes = found.changes(listed)
        raise_all(changes.problems)
        if changes.steps and not check_mode:
            raise_all(changes.unmet_needs)
            stores.apply(server, found, changes, patience_of(parameters))
    return {
        "changed": bool(changes.steps),
        "changes": changes.describe(),
        "notes": changes.notes,
        "queries": [statement for step in changes.steps for statement in step.statements],
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
