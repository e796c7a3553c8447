#!/usr/bin/python
DOCUMENTATION = r"""
module: reconcile
short_description: Repair attached tables that are not served
description:
  - Puts back triggers that were disabled, dropped or altered. Brings triggers and grants into line after
    RESP was turned on or off. Other tables are not locked.
  - A table that can no longer be cached at all draws a warning.
  - Does nothing on a standby.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.patience
"""

EXAMPLES = r"""
- name: Repair after a migration
  pg_local_cache.lifecycle.reconcile:
    server: {database: app}
"""

RETURN = r"""
repaired:
  description: The tables that were repaired.
  type: list
  elements: str
  returned: success
"""

from ..module_utils import catalog, tables
from ..module_utils.cached_database import active_database
from ..module_utils.changing import changing, on_primary, patience_of
from ..module_utils.module import PATIENCE, SERVER, Parameters, Result, lines_diff, run_module

OPTIONS = {**SERVER, **PATIENCE}


@on_primary
def work(parameters: Parameters, check_mode: bool) -> Result:
    with changing(parameters, check_mode) as server, server.session() as session:
        attached = active_database(session, ()).attached
        repairable, warnings = tables.damaged(attached, catalog.candidates(session, attached))
        if not check_mode:
            tables.reconcile(session, repairable, patience_of(parameters))
    before = [
        f"{name}: {attached[name].unserved_because or 'RESP was turned on or off'}" for name in repairable
    ]
    return {
        "changed": bool(repairable),
        "repaired": [str(name) for name in repairable],
        "warnings": warnings,
        "diff": lines_diff("tables", before, [f"{name}: served" for name in repairable]),
    }


if __name__ == "__main__":
    run_module(work, OPTIONS)
