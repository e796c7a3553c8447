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
"""

from ..module_utils import health, table_list
from ..module_utils.errors import raise_all
from ..module_utils.module import SERVER, SETTINGS, TABLES, Parameters, Result, run_module, settings_of
from ..module_utils.server import Server

OPTIONS = {**SERVER, **SETTINGS, **TABLES, "build": {"type": "str"}}


def work(parameters: Parameters, check_mode: bool) -> Result:
    server = Server(parameters["server"])
    wanted = server.expected(parameters["build"], settings_of(parameters)) if parameters["build"] else None
    report = health.check(server, wanted, table_list.parse(parameters["tables"]), parameters["exclusive"])
    raise_all(report.problems)
    return {"changed": False, "summary": report.summary, "hit_table": report.hit_table}


if __name__ == "__main__":
    run_module(work, OPTIONS)
