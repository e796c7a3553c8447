"""What the catalog says about tables, with or without the extension."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from .database import Session
from .errors import Failure, suggestion
from .table_list import Options, TableName

# The rules of local_cache.attach_table, which is not there yet when the first rollout has to judge.
_CANDIDATES = """
SELECT n.nspname, c.relname,
       CASE
         WHEN c.relkind = 'p' THEN 'it is partitioned'
         WHEN c.relkind <> 'r' THEN 'it is not an ordinary table'
         WHEN c.relpersistence = 't' THEN 'it is temporary'
         WHEN c.relispartition THEN 'it is a partition'
         WHEN EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
           OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) THEN 'it takes part in inheritance'
         WHEN c.oid < 16384 OR n.nspname = 'pg_catalog' THEN 'it is a system table'
         WHEN EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid
                         AND deptype = 'e') THEN 'it belongs to an extension'
         WHEN c.relrowsecurity THEN 'it has row security'
         WHEN (SELECT amhandler FROM pg_am WHERE oid = c.relam) <> 'heap_tableam_handler'::regproc
           THEN 'it is not stored as a heap'
         WHEN i.indexrelid IS NULL THEN 'it has no primary key'
         WHEN NOT i.indimmediate THEN 'its primary key is deferrable'
         WHEN i.indnkeyatts > 16 THEN 'its primary key has more than 16 columns'
         ELSE (SELECT format('its key column %%I %%s', a.attname, fault.text)
                 FROM generate_series(0, i.indnkeyatts - 1) AS k
                 JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum = i.indkey[k]
                 JOIN pg_opclass AS o ON o.oid = i.indclass[k]
                CROSS JOIN LATERAL (SELECT CASE
                  WHEN a.atttypid <> ALL ('{int2,int4,int8,text,varchar,bpchar,uuid}'::regtype[])
                    THEN format('is of type %%s, not an integer, text or uuid', a.atttypid::regtype)
                  WHEN NOT (SELECT collisdeterministic FROM pg_collation WHERE oid = i.indcollation[k])
                    THEN 'has a nondeterministic collation'
                  WHEN NOT o.opcdefault OR o.opcmethod <> (SELECT oid FROM pg_am WHERE amname = 'btree')
                    THEN 'does not use the default B-tree operator class'
                  END) AS fault(text)
                WHERE fault.text IS NOT NULL ORDER BY k LIMIT 1)
       END AS obstacle,
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
                AND atttypid = 'timestamptz'::regtype AND attgenerated <> 'v') AS expiry_columns
  FROM unnest(%s::text[], %s::text[]) AS listed(schema_name, table_name)
  JOIN pg_namespace AS n ON n.nspname = listed.schema_name::name
  JOIN pg_class AS c ON c.relnamespace = n.oid AND c.relname = listed.table_name::name
  LEFT JOIN pg_index AS i ON i.indrelid = c.oid AND i.indisprimary
"""
_ATTACHMENTS = """
SELECT n.nspname, c.relname, m.writable, m.namespace, m.expiry_column, m.key_columns::text[],
       -- In tgtype, 1 is FOR EACH ROW and 4 is INSERT.
       EXISTS (SELECT FROM pg_trigger AS t JOIN pg_proc AS p ON p.oid = t.tgfoid
                WHERE t.tgrelid = c.oid AND p.pronamespace = 'local_cache'::regnamespace AND t.tgtype & 1 = 1
                  AND (t.tgtype & 4 = 4) <> (SELECT setting <> '0' FROM pg_settings
                                              WHERE name = 'pg_local_cache.port')
                  AND current_setting('pg_local_cache.database', true) = current_database()) AS lags_resp
  FROM local_cache.mapping AS m
  JOIN pg_class AS c ON c.oid = m.relation
  JOIN pg_namespace AS n ON n.oid = c.relnamespace
"""
_USAGE = """
SELECT n.nspname, c.relname, t.entries, t.bytes, t.hits, t.misses
  FROM local_cache.tables() AS t
  JOIN pg_class AS c ON c.oid = t.relation
  JOIN pg_namespace AS n ON n.oid = c.relnamespace
"""
_UNSERVED = """
SELECT n.nspname, c.relname, t.reason
  FROM local_cache.tables() AS t
  JOIN pg_class AS c ON c.oid = t.relation
  JOIN pg_namespace AS n ON n.oid = c.relnamespace
 WHERE NOT t.served
"""


@dataclass(frozen=True)
class Candidate:
    """A listed table. `hint` is set instead of the rest when there is no such table."""

    obstacle: str | None = None
    expiry_columns: list[str] = field(default_factory=list)
    hint: str | None = None


@dataclass(frozen=True)
class Attachment:
    options: Options
    key_columns: list[str] = field(default_factory=list)
    unserved_because: str | None = None
    # Its trigger was made before RESP was turned on, or off.
    lags_resp: bool = False

    @property
    def serves_sql(self) -> bool:
        """The RESP role's grants are judged last, and SQL does without them."""
        return not self.unserved_because or self.unserved_because.startswith("the RESP role ")


class Usage(NamedTuple):
    entries: int
    bytes: int
    hits: int
    misses: int


def candidates(session: Session, names: Collection[TableName]) -> dict[TableName, Candidate]:
    rows = session.rows(_CANDIDATES, [name.schema for name in names], [name.table for name in names])
    found = {TableName(row.nspname, row.relname): Candidate(row.obstacle, row.expiry_columns) for row in rows}
    missing = sorted(name for name in names if name not in found)
    if missing:
        tables = session.rows("SELECT schemaname, tablename FROM pg_tables WHERE schemaname <> 'pg_catalog'")
        existing = [str(TableName(*row)) for row in tables]
        # Looking for near names is slow, and many misses mean the wrong database rather than typing errors.
        found.update({name: Candidate(hint="") for name in missing})
        found.update({name: Candidate(hint=suggestion(str(name), existing)) for name in missing[:10]})
    return found


def require_database(session: Session, name: str) -> None:
    databases = session.column("SELECT datname FROM pg_database WHERE datallowconn")
    if name not in databases:
        hint = suggestion(name, databases)
        raise Failure(f"Database {name} does not exist.{hint} Correct pg_local_cache_database.")


def is_serving(session: Session) -> bool:
    """Whether a table that is not served is that table's own fault."""
    return bool(
        session.value(
            """SELECT current_setting('pg_local_cache.build_id', true) IS NOT NULL
                      AND current_setting('pg_local_cache.database', true) = current_database()
                      AND current_setting('pg_local_cache.enabled', true) = 'on'
                      AND NOT pg_is_in_recovery()"""
        )
    )


def usage(session: Session) -> dict[TableName, Usage]:
    return {TableName(*row[:2]): Usage(*row[2:]) for row in session.rows(_USAGE)}


def attachments(session: Session) -> dict[TableName, Attachment]:
    unserved = session.rows(_UNSERVED) if is_serving(session) else []
    reasons = {TableName(row.nspname, row.relname): row.reason for row in unserved}
    result = {}
    for row in session.rows(_ATTACHMENTS):
        name = TableName(row.nspname, row.relname)
        options = Options(row.writable, row.namespace, row.expiry_column)
        result[name] = Attachment(options, row.key_columns, reasons.get(name), row.lags_resp)
    return dict(sorted(result.items()))
