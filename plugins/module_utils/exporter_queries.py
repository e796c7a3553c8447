"""What postgres_exporter asks the server, and the name, type and help text of each metric."""

from __future__ import annotations

import json
from collections.abc import Mapping

from .monitor_functions import NAME

# A name that ends in _total is a counter, and any other a gauge.
_FLAGS = {
    "up": "1 if the library is preloaded",
    "extension_created": "1 if the extension exists in the cached database",
    "enabled": "0 if the kill switch is on",
    "in_recovery": "1 on a standby, which never uses the cache",
    "ready": "1 if health() finds nothing amiss",
}
_NUMBERS = {
    "tables_attached": "Attached tables",
    "tables_served": "Attached tables that the cache serves",
    "entries": "Cached entries",
    "cache_capacity": "The most entries that the cache can index",
    "used_bytes": "The size of the cached entries",
    "shared_memory_bytes": "The size of the store",
    "worker_memory_bytes": "The RESP workers' buffers",
    "estimated_memory_bytes": "All the memory that the extension may touch",
    "memory_budget_bytes": "The memory budget",
    "sql_cache_hits_total": "Keys that SQL found in the cache",
    "sql_cache_misses_total": "Keys that SQL did not find in the cache",
    "sql_cache_fills_total": "Rows that SQL put in the cache",
    "sql_cache_bypasses_total": "Keys for which SQL could not use the cache",
    "invalidations_total": "Entries dropped by writes and schema changes",
    "evictions_total": "Entries dropped to make room",
    "dirty_key_limit_fallbacks_total": "Transactions that passed max_dirty_keys",
    "corrupt_entries_total": "Entries that failed their checksum",
    "workers_configured": "RESP workers that should run on a primary",
    "workers_running": "RESP workers that run",
    "workers_with_incomplete_mappings": "RESP workers that lack the grants for an attached table",
    "worker_starts_total": "Starts of RESP workers",
    "mapping_reload_failures_total": "Times that a RESP worker found grants missing",
    "active_clients": "RESP connections",
    "peak_active_clients": "The most RESP connections since the server started",
    "max_clients": "The limit on RESP connections",
    "cache_hits_total": "Keys that RESP found in the cache",
    "cache_misses_total": "Keys that RESP did not find in the cache",
    "negative_hits_total": "Keys that RESP knew to be absent",
    "database_reads_total": "Keys that RESP read from tables",
    "database_writes_total": "Keys that RESP wrote to tables",
    "singleflight_leaders_total": "RESP misses that read the table",
    "singleflight_waiters_total": "RESP misses that waited for another worker",
    "singleflight_reuses_total": "Waits that ended in a hit",
    "singleflight_timeouts_total": "Waits that ran out",
    "rejected_connections_total": "RESP connections turned away",
    "client_limit_rejections_total": "RESP connections turned away at the limit",
    "authentication_failures_total": "Wrong RESP tokens",
    "protocol_errors_total": "Malformed RESP requests",
    "output_backpressure_events_total": "Times that a RESP client fell behind on its replies",
    "slow_client_drops_total": "RESP clients dropped for not reading",
}
_TABLE = {
    "served": "1 if the cache serves the table",
    "entries": "The table's cached entries",
    "bytes": "The size of the table's cached entries",
    "hits_total": "Keys of the table found in the cache",
    "misses_total": "Keys of the table not found in the cache",
    "invalidations_total": "Entries of the table dropped by writes and schema changes",
}
_SWEEP = {
    "lag_seconds": "Time since a sweep last left nothing to do in the store",
    "failing": "1 if the store's last sweep ended in an error",
    "expired_total": "Expired rows that sweeps have deleted",
    "evicted_total": "Rows that sweeps have deleted for max_rows",
}
_CGROUP = {
    "memory_limit_bytes": "The memory limit of a cgroup that the server is in",
    "memory_used_bytes": "That cgroup's memory, without file cache",
}


def _status_query() -> str:
    columns = [f"coalesce(s ->> '{name}', 'false')::boolean AS {name}" for name in _FLAGS] + [
        f"coalesce(s ->> '{name.removesuffix('_total')}', '0')::bigint AS {name}" for name in _NUMBERS
    ]
    return f"SELECT {', '.join(columns)} FROM {NAME}.status() AS s"


def _query(text: str, metrics: Mapping[str, str], label: str | None = None) -> dict[str, object]:
    columns = {label: {"usage": "LABEL"}} if label else {}
    for name, description in metrics.items():
        columns[name] = {
            "usage": "COUNTER" if name.endswith("_total") else "GAUGE",
            "description": description,
        }
    return {"query": text, "master": True, "metrics": [{name: each} for name, each in columns.items()]}


def file_text() -> str:
    """JSON is YAML too. Each key is the prefix of its query's metrics."""
    build = "SELECT id, 1 AS info FROM current_setting('pg_local_cache.build_id', true) AS id WHERE id <> ''"
    queries = {
        "pg_local_cache": _query(_status_query(), {**_FLAGS, **_NUMBERS}),
        "pg_local_cache_build": _query(build, {"info": "The build of the loaded library"}, "id"),
        "pg_local_cache_table": _query(f"SELECT * FROM {NAME}.tables()", _TABLE, "table"),
        "pg_local_cache_sweep": _query(f"SELECT * FROM {NAME}.stores()", _SWEEP, "store"),
        "pg_local_cache_cgroup": _query(f"SELECT * FROM {NAME}.cgroups()", _CGROUP, "cgroup"),
    }
    return json.dumps(queries, indent=2) + "\n"
