#!/usr/bin/python
DOCUMENTATION = r"""
module: health
short_description: Verify on the running server that the cache serves as declared
description:
  - Checks the build and the settings in force, the tables, and C(local_cache.health()). Then reads a row by
    its key until it comes from the cache. Changes nothing, and fails with every problem it finds.
  - With RESP on, waits for the workers and sends C(AUTH) and C(PING), except on a standby.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.settings
  - pg_local_cache.lifecycle.server.tables
options:
  build:
    description: The build id that the server should run. Without it, neither build nor settings are compared.
    type: str
  report:
    description:
      - Return C(report) instead of C(summary), and judge as C(health.yml) does. That also fails on a staged
        build or setting that is not as declared, on a kill switch that is not declared, and on an attached
        table that is neither listed nor served. Needs O(build).
    type: bool
    default: false
  verify:
    description: With O(report), compare every cached row with its table.
    type: bool
    default: false
  stores:
    description: The declared stores, as for M(pg_local_cache.lifecycle.kv_stores).
      With O(report), they and their sweep are checked.
    type: list
    elements: raw
    default: []
"""

EXAMPLES = r"""
- name: Verify the cache
  pg_local_cache.lifecycle.health:
    server: {database: app}
    tables: [public.items]
"""

RETURN = r"""
summary:
  description: What was found, in sentences.
  type: list
  elements: str
  returned: success
hit_table:
  description: The table from which a cache hit was seen, if any.
  type: str
  returned: success
report:
  description: The host's part of the JSON that C(health.yml) writes.
  type: dict
  returned: with O(report), also on failure if the server was found
"""

from dataclasses import asdict

from ..module_utils import health, store_list, table_list
from ..module_utils.errors import raise_all
from ..module_utils.module import SERVER, SETTINGS, TABLES, Parameters, Result, run_module, settings_of
from ..module_utils.server import Server

OPTIONS = {
    **SERVER,
    **SETTINGS,
    **TABLES,
    "build": {"type": "str"},
    "stores": {"type": "list", "elements": "raw", "default": []},
    "report": {"type": "bool", "default": False},
    "verify": {"type": "bool", "default": False},
}


def work(parameters: Parameters, check_mode: bool) -> Result:
    server = Server(parameters["server"])
    server.endpoint = server.endpoint.for_reading()
    stores, exclusive = store_list.parse(parameters["stores"]), parameters["exclusive"]
    listed = store_list.with_stores(table_list.parse(parameters["tables"]), stores)
    wanted = server.expected(parameters["build"], settings_of(parameters)) if parameters["build"] else None
    if parameters["report"] and wanted:
        # It brings in all the code of the stores, which a rollout's verification does without.
        from ..module_utils import health_gate

        declared = health_gate.Declared(wanted, listed, exclusive, stores)
        host = health_gate.examine(server, declared, parameters["verify"])
        verdict = {"failed": True, "msg": " ".join(host.problems)} if host.problems else {}
        return {"changed": False, "report": asdict(host), **verdict}
    report = health.check(server, wanted, listed, exclusive)
    raise_all(report.problems)
    return {"changed": False, "summary": report.summary, "hit_table": report.hit_table}


if __name__ == "__main__":
    run_module(work, OPTIONS, required_if=[("report", True, ["build"])])
