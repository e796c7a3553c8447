#!/usr/bin/python
DOCUMENTATION = r"""
module: advise
short_description: Say which tables are worth caching, and in how much memory
description:
  - Ranks tables by the lookups that the cache would save against the writes that it would tax, and prints the
    ranking with variables for the inventory.
  - Changes nothing, and needs neither the extension nor psycopg.
  - Returns no statement's text and no row's value.
author: The pg_local_cache project
extends_documentation_fragment:
  - pg_local_cache.lifecycle.server
  - pg_local_cache.lifecycle.server.settings
options:
  tables:
    description: The tables that the inventory lists already, as for M(pg_local_cache.lifecycle.table).
    type: list
    elements: raw
    default: []
  stores:
    description: The declared stores, as for M(pg_local_cache.lifecycle.kv_stores).
    type: list
    elements: raw
    default: []
"""

EXAMPLES = r"""
- name: Ask what to cache
  pg_local_cache.lifecycle.advise:
    server: {database: app}
"""

RETURN = r"""
tables:
  description: >-
    Every table, the best first, with C(name), C(lookups), C(writes), C(saved_seconds), C(entries), C(bytes)
    and, unless it is worth caching, the reason C(against) it.
  type: list
  elements: dict
  returned: success
variables:
  description: >-
    C(memory_budget_mb), the C(tables) to add and, if it must be raised, C(relation_states). Empty on a
    standby, or if there is nothing to cache.
  type: dict
  returned: success
major:
  description: The major version of PostgreSQL.
  type: int
  returned: success
notes:
  description: What the figures rest on.
  type: list
  elements: str
  returned: success
"""

from dataclasses import asdict
from functools import partial

from ..module_utils import advice, budget, catalog, memory, store_list, table_list, workload
from ..module_utils.module import SERVER, SETTINGS, TABLES, Parameters, Result, run_module, settings_of
from ..module_utils.server import Server
from ..module_utils.settings import Setup

OPTIONS = {
    **SERVER,
    **SETTINGS,
    "tables": TABLES["tables"],
    "stores": {"type": "list", "elements": "raw", "default": []},
}
# PostgreSQL 18 reserves autovacuum_worker_slots, however many workers may run.
_BACKENDS = """
SELECT coalesce(current_setting('autovacuum_worker_slots', true),
                current_setting('autovacuum_max_workers'))::int + sum(setting::int)::int
  FROM pg_settings WHERE name IN ('max_connections', 'max_worker_processes', 'max_wal_senders')
"""


def host_of(server: Server) -> advice.Host:
    running = server.running()
    with server.cluster_session() as session:
        catalog.require_database(session, server.database)
        shared_buffers = session.value("SELECT pg_size_bytes(current_setting('shared_buffers'))")
        return advice.Host(
            memory.observe(server.postmaster(), shared_buffers // memory.MIB),
            session.value(_BACKENDS),
            running.number("memory_budget_mb") if running.build else 0,
        )


def work(parameters: Parameters, check_mode: bool) -> Result:
    stores, setup = store_list.parse(parameters["stores"]), Setup(settings=settings_of(parameters))
    listed = store_list.with_stores(table_list.parse(parameters["tables"]), stores)
    server = Server(parameters["server"])
    server.endpoint = server.endpoint.for_reading()
    # Refuses a version that the cache does not run on, and a user who would see only some statements.
    major, host = server.layout.major, host_of(server)
    with server.session() as session:
        found = workload.observe(server, session)
        session.set("lock_timeout", "100ms")
        session.set("statement_timeout", "10s")
        result = advice.advise(found, partial(budget.measure, session), listed, setup, host)
    return {"changed": False, "major": major, **asdict(result)}


if __name__ == "__main__":
    run_module(work, OPTIONS)
