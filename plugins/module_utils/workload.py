"""How each table has been used, from the server's statistics. Statements' texts go no further than this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from . import catalog, extension, replication, statements
from .database import DatabaseError, Session
from .server import Server
from .table_list import TableName

MAX_BATCH_KEYS = 1024
# Index entries per scan, old row versions included, past which the scans were not for single keys.
RANGE_ENTRIES = 3
_TABLES = """
WITH checks AS (
    SELECT conindid, sum(pg_stat_get_tuples_inserted(conrelid))::bigint AS count
      FROM pg_constraint
     -- One that is NOT ENFORCED has no triggers.
     WHERE contype = 'f' AND oid IN (SELECT tgconstraint FROM pg_trigger) GROUP BY conindid
)
SELECT s.schemaname, s.relname, ARRAY[c.reltuples::bigint, s.n_live_tup] AS row_counts,
       s.n_tup_upd + s.n_tup_del AS writes, coalesce(s.seq_scan, 0) AS table_scans,
       pg_stat_get_numscans(coalesce(i.indexrelid, 0)) AS key_scans,
       pg_stat_get_tuples_returned(coalesce(i.indexrelid, 0)) AS key_entries,
       coalesce(checks.count, 0) AS key_checks,
       ARRAY(SELECT attname::text FROM pg_attribute
              WHERE attrelid = c.oid AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])) AS key,
       ARRAY(SELECT attname::text FROM pg_attribute
              WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns
  FROM pg_stat_user_tables AS s
  JOIN pg_class AS c ON c.oid = s.relid AND c.relpersistence <> 't'
  LEFT JOIN pg_index AS i ON i.indrelid = c.oid AND i.indisprimary
  LEFT JOIN checks ON checks.conindid = i.indexrelid
"""
_SCHEMA = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_stat_statements'"
# A longer text is a list of more keys than the cache takes.
_STATEMENTS = """
SELECT query, sum(calls)::bigint AS calls, sum(rows)::bigint AS row_count FROM {}.pg_stat_statements
 WHERE dbid = (SELECT oid FROM pg_database WHERE datname = %s) AND rows > 0 AND octet_length(query) < 65536
   AND query ~* 'where|update|delete'
 GROUP BY query
"""
_ISOLATION_DEFAULTS = """
SELECT setting FROM pg_file_settings WHERE lower(name) = 'default_transaction_isolation' AND applied
 UNION ALL
SELECT setting FROM pg_db_role_setting, unnest(setconfig) AS setting
 WHERE starts_with(setting, 'default_transaction_isolation=')
   AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
"""


@dataclass
class Use:
    """`lookups` are rows found by key, in `statements` statements. `writes` are rows updated or deleted."""

    row_counts: list[int] = field(default_factory=list)
    statements: float = 0
    lookups: float = 0
    writes: float = 0
    key_scans: int = 0
    obstacle: str | None = None


@dataclass(frozen=True)
class Workload:
    uses: dict[TableName, Use]
    is_standby: bool = False
    notes: list[str] = field(default_factory=list)


def _recorded_statements(server: Server, session: Session) -> tuple[list[Any], str]:
    """With a sentence on their source. One database's view shows the statements of them all."""
    if not session.value("SELECT count(*) FROM pg_settings WHERE name = 'pg_stat_statements.track'"):
        return [], "pg_stat_statements is not loaded"
    databases = session.column(
        "SELECT datname FROM pg_database WHERE datallowconn ORDER BY datname <> current_database(), oid"
    )
    why_not = "No database has run CREATE EXTENSION pg_stat_statements"
    for database in databases:
        with suppress(DatabaseError), server.session(database) as other:
            if schema := other.value(_SCHEMA):
                why_not = "pg_stat_statements could not be read"
                rows = other.rows(_STATEMENTS.format(schema.replace("%", "%%")), server.database)
                return (
                    rows,
                    f"pg_stat_statements{_period(other, schema) if rows else ' has recorded nothing'}",
                )
    return [], why_not


def _period(session: Session, schema: str) -> str:
    try:
        since = session.value(
            f"SELECT to_char(stats_reset, 'YYYY-MM-DD HH24:MI TZ') FROM {schema}.pg_stat_statements_info"
        )
    except DatabaseError:
        # Its SQL objects may be older than PostgreSQL 14, after a pg_upgrade.
        return ""
    return f", since {since}"


def count_statements(
    uses: Mapping[TableName, Use],
    tables: Mapping[TableName, Any],
    recorded: Iterable[Any],
    uncached_functions: Collection[str],
) -> None:
    namesakes: dict[statements.Reference, list[TableName]] = defaultdict(list)
    for name in tables:
        namesakes[None, name.table].append(name)
        namesakes[name.schema, name.table] = [name]
    written: dict[TableName, float] = defaultdict(float)
    for text, calls, rows in recorded:
        if not (action := statements.classify(text, uncached_functions)):
            continue
        # The search path is not recorded, so tables of one name share a statement as they share the scans.
        weights = {
            name: tables[name].key_scans + tables[name].table_scans or 1e-9
            for name in namesakes.get(action.table, [])
        }
        total = sum(weights.values())
        for name, weight in weights.items():
            if isinstance(action, statements.Write):
                written[name] += rows * weight / total
            elif rows <= calls * MAX_BATCH_KEYS and action.is_by_key(tables[name].key, tables[name].columns):
                uses[name].statements += min(calls, rows) * weight / total
                uses[name].lookups += rows * weight / total
    # Only the tables' counters see upserts, cascades and functions, but they may cover another period.
    # Writes that both have seen give the ratio of the periods.
    ratios = [rows / tables[name].writes for name, rows in written.items() if tables[name].writes]
    scale = median(ratios or [1])
    for name, use in uses.items():
        use.writes = max(written[name], use.writes * scale)


def _guess_lookups(use: Use, table: Any, hits: int) -> None:
    is_by_key = table.key_entries <= RANGE_ENTRIES * table.key_scans
    scans = min(table.key_scans, table.key_entries) - table.writes - table.key_checks if is_by_key else 0
    use.lookups = use.statements = max(scans, 0) + hits


def observe(server: Server, session: Session) -> Workload:
    tables = {TableName(row.schemaname, row.relname): row for row in session.rows(_TABLES)}
    uses = {
        name: Use(row.row_counts, writes=row.writes, key_scans=row.key_scans, obstacle=each.obstacle)
        for name, each in catalog.candidates(session, tables).items()
        if (row := tables.get(name))
    }
    recorded, source = _recorded_statements(server, session)
    if recorded:
        count_statements(uses, tables, recorded, set(session.column(statements.UNCACHED_FUNCTIONS)))
        notes = [f"Lookups are counted from {source}."]
    else:
        # A table that is cached already has no scans to show for its hits.
        cached = catalog.usage(session) if extension.observe(session).is_ours else {}
        for name, use in uses.items():
            _guess_lookups(use, tables[name], cached[name].hits if name in cached else 0)
        notes = [
            f"{source}, so lookups are a guess: scans of the primary key, less writes and foreign-key "
            "checks. That takes joins for lookups, and misses tables so small that they are read whole."
        ]
    if any("committed" not in level.lower() for level in session.column(_ISOLATION_DEFAULTS)):
        notes.append(
            "default_transaction_isolation is above read committed for some or all sessions. "
            "Their lookups are counted here, but would never come from the cache."
        )
    return Workload(uses, replication.is_standby(session), notes)
