"""The memory that rows would take in the cache. The figures are those of extension/src/store_layout.[ch]."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from . import resp
from .database import DatabaseError, Session
from .memory import MIB
from .settings import Setup
from .table_list import TableName, quoted

ENTRY_HEADER, TUPLE_HEADER, MAX_ROW, MAX_KEY = 32, 24, 8192, 1024
LOG_PER_BUCKET, BUCKET = 1024, 64
# A fuller log evicts rather than slides. Of a bucket's 13 slots, more on average would make some overflow.
LOG_FILL, ENTRIES_PER_BUCKET = 7 / 8, 8
PER_BACKEND, PER_RELATION_STATE = 256, 420
SAMPLED_PAGES = 128
UNKNOWN_WIDTH = 200

_COLUMNS = """
SELECT attname, attlen, coalesce(attnum = ANY (i.indkey[0:i.indnkeyatts - 1]), false) AS is_key,
       (SELECT stawidth FROM pg_statistic WHERE (starelid, staattnum) = (attrelid, attnum) LIMIT 1) AS width
  FROM pg_attribute LEFT JOIN pg_index AS i ON indrelid = attrelid AND indisprimary
 WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v'
"""
# The size of a whole row is exact, but would fetch long values. The sizes of its columns do not.
_SAMPLE = f"""
SELECT count(*) AS sampled, count(*) FILTER (WHERE fits) AS fitting,
       avg({ENTRY_HEADER} + (key + 7) / 8 * 8 + (length + 7) / 8 * 8) FILTER (WHERE fits)::float8 AS entry,
       count(*) * 100 / {{percent}} AS row_count
  FROM (SELECT {{key}} AS key, CASE WHEN {{columns}} < 1900 THEN pg_column_size(t.*)
                                    ELSE {TUPLE_HEADER} + {{columns}} END AS length
          FROM {{table}} AS t TABLESAMPLE SYSTEM ({{percent}}) REPEATABLE (0) OFFSET 0) AS sample,
       LATERAL (SELECT length <= {MAX_ROW} AND key <= {MAX_KEY}) AS limits(fits)
"""


@dataclass(frozen=True)
class Shape:
    """`entry` is the average size of the rows that fit in the cache, and `fitting` their share."""

    entry: float
    fitting: float = 1
    rows: int = 0
    is_sampled: bool = True


def measure(session: Session, name: TableName) -> Shape:
    """Reads a few pages, and only the sizes of what is on them."""
    guess = UNKNOWN_WIDTH
    try:
        columns = session.rows(_COLUMNS, name.sql)
        guess = sum(each.width or 0 for each in columns) or guess
        pages = session.value(
            "SELECT pg_relation_size(%s::regclass) / current_setting('block_size')::int", name.sql
        )
        sizes = (f"coalesce(pg_column_size(t.{quoted(each.attname)}), 0)::bigint" for each in columns)
        key_sizes = (
            str(max(each.attlen, 8)) if each.attlen > 0 else f"octet_length(t.{quoted(each.attname)})"
            for each in columns
            if each.is_key
        )
        (sample,) = session.rows(
            _SAMPLE.format(
                table=name.sql,
                percent=f"{100 * SAMPLED_PAGES / max(pages or 0, SAMPLED_PAGES)}::float8",
                columns=" + ".join(sizes),
                key=" + ".join(key_sizes),
            )
        )
        if sample.sampled:
            return Shape(sample.entry or 0, sample.fitting / sample.sampled, round(sample.row_count))
    except DatabaseError:
        # It is locked, or was dropped or altered a moment ago.
        pass
    return Shape(ENTRY_HEADER + 8 + TUPLE_HEADER + guess, is_sampled=False)


def distinct_rows(row_counts: Iterable[int], lookups: float) -> float:
    """If every row is as likely to be read. Any preference among them makes it fewer."""
    # Each count can be far off: the planner's is old, and the statistics' is lost at a reset, or doubled when
    # a load is analyzed at once.
    rows = median([each for each in row_counts if each > 0] or [0])
    return -rows * math.expm1(-lookups / rows) if rows else 0


def fixed_bytes(setup: Setup, backends: int) -> int:
    workers = resp.buffers_mib(setup) if setup.workers else 0
    return workers * MIB + backends * PER_BACKEND + setup.number("relation_states") * PER_RELATION_STATE


def needed_mib(contents: Iterable[tuple[int, int]], fixed: int) -> int:
    """For each table, its entries and their bytes."""
    entries, size = map(sum, zip((0, 0), *contents))
    buckets = max(size / LOG_FILL / LOG_PER_BUCKET, entries / ENTRIES_PER_BUCKET)
    return math.ceil((max(buckets * (LOG_PER_BUCKET + BUCKET), MIB) + fixed) / MIB)
