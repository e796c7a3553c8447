"""The SQL workloads that are measured."""

import re
from dataclasses import dataclass, field
from typing import Literal

from benchmarks import tables
from benchmarks.tables import Table

PIPELINE_DEPTH = 16
BATCH = ", ".join(f":key{i}" for i in range(32))


@dataclass(frozen=True)
class Lane:
    title: str
    table: Table
    # Each :key or :keyN in it is drawn afresh for every statement.
    sql: str
    protocol: Literal["simple", "extended", "prepared"] = "prepared"
    pipelined: bool = True
    # The least and the most of our lookups that may hit; None if there must be no lookup.
    hit_share: tuple[float, float] | None = (0.99, 1.0)
    target: float | None = None
    stock_sql: str | None = None
    # Keys are drawn from, and the cache warmed with, this many of the first rows.
    keys: int = 10_000
    draw: str = "random(1, {keys})"
    clients: int = 1
    write_share: float = 0
    # Before each run of one statement, for those that take long and would change the next run.
    reset: str | None = None
    settings: dict[str, object] = field(default_factory=dict)
    other_library: str | None = None
    # How many times as long as the others its runs are, where a session takes long to warm up.
    length: int = 1
    # Several connections run for a count of statements, which this makes of the seconds.
    expected_per_second: int = 500_000

    @property
    def statements_per_script(self) -> int:
        return PIPELINE_DEPTH if self.pipelined else 1

    def script(self, sql: str) -> str:
        draw = self.draw.format(keys=self.keys)
        keys = dict.fromkeys(re.findall(r":(key\d*)", sql))
        lines = [f"\\set {key} {draw}" for key in keys] + [sql.format(table=self.table.name) + ";"]
        if self.pipelined:
            lines = ["\\startpipeline", *lines * PIPELINE_DEPTH, "\\endpipeline"]
        return "\n".join(lines) + "\n"


POINT = "SELECT * FROM {table} WHERE id = :key"
IN_32 = f"SELECT * FROM {{table}} WHERE id IN ({BATCH})"
UPDATE = "UPDATE {table} SET owner_id = owner_id + 1 WHERE id = :key"
MGET = f"SELECT local_cache.mget('{{table}}', ARRAY[{BATCH}]::bigint[])"
SMALL_BUDGET: dict[str, object] = {"pg_local_cache.memory_budget_mb": 24}
TEN_PERCENT_ABSENT = "random(-{keys} / 9, {keys})"
AS_JSON = "SELECT row_to_json(t) FROM {table} AS t WHERE "
BATCH_AS_JSON = AS_JSON + f"id = ANY(ARRAY[{BATCH}]::bigint[])"

CORE = [
    Lane("Point read, prepared, pipelined", tables.BASE, POINT, target=1.6),
    Lane("Point read, unprepared, pipelined", tables.BASE, POINT, "extended", target=2.3),
    Lane("Point read, simple protocol", tables.BASE, POINT, "simple", False, target=2.0),
    Lane(
        "Point read, simple protocol, LIMIT 21", tables.BASE, POINT + " LIMIT 21", "simple", False, target=2.0
    ),
    Lane("IN of 32, prepared", tables.BASE, IN_32, pipelined=False, target=1.9),
    Lane("IN of 32, simple protocol", tables.BASE, IN_32, "simple", False, target=2.1),
    Lane(
        "mget of 32, against row_to_json",
        tables.BASE,
        MGET,
        pipelined=False,
        stock_sql=BATCH_AS_JSON,
        target=3.0,
    ),
    Lane("1,000,000 rows", tables.BASE, POINT, keys=1_000_000, target=1.7),
    Lane(
        "1,000,000 rows, 24 MiB budget",
        tables.BASE,
        POINT,
        keys=1_000_000,
        hit_share=(0.05, 0.2),
        target=0.95,
        settings=SMALL_BUDGET,
    ),
    Lane("UPDATE by key, pipelined", tables.WRITTEN, UPDATE, hit_share=None, target=0.88),
    Lane(
        "UPDATE of 300,000 rows",
        tables.BULK,
        "UPDATE {table} SET owner_id = owner_id + 1",
        "simple",
        False,
        hit_share=None,
        target=0.85,
        reset="VACUUM FULL {table}",
        keys=300_000,
    ),
    Lane(
        "Not taken: range on an attached table",
        tables.BASE,
        "SELECT * FROM {table} WHERE id BETWEEN :key AND :key",
        "extended",
        hit_share=None,
        target=0.98,
    ),
    Lane(
        "Not taken: point read of another table",
        tables.UNATTACHED,
        POINT,
        "extended",
        hit_share=None,
        target=0.98,
    ),
]

# Also 10,000 rows, but spread over the table instead of side by side.
SCATTERED = "100 * random(1, {keys} / 100)"

WIDE = [
    Lane("Scattered rows, prepared, pipelined", tables.BASE, POINT, keys=1_000_000, draw=SCATTERED),
    Lane(
        "Scattered rows, simple protocol", tables.BASE, POINT, "simple", False, keys=1_000_000, draw=SCATTERED
    ),
    Lane("100,000 rows", tables.BASE, POINT, keys=100_000),
    Lane("Text key", tables.TEXT_KEY, "SELECT * FROM {table} WHERE id = 'session-' || :key"),
    Lane(
        "uuid key, simple protocol",
        tables.UUID_KEY,
        "SELECT * FROM {table} WHERE id = '00000000-0000-4000-8000-000000:key'",
        "simple",
        False,
        draw="100000 + random(1, {keys})",
    ),
    Lane(
        "IN of 32 text keys, simple protocol",
        tables.TEXT_KEY,
        "SELECT * FROM {table} WHERE id IN (" + re.sub(r"(:key\d+)", r"'session-\1'", BATCH) + ")",
        "simple",
        False,
    ),
    Lane("Composite key", tables.COMPOSITE_KEY, POINT + " AND tenant = 7"),
    Lane(
        "One column, a filter and LIMIT",
        tables.BASE,
        "SELECT name FROM {table} WHERE id = :key AND price >= 0 LIMIT 1",
    ),
    Lane("50-byte rows", tables.SMALL_ROWS, POINT),
    Lane("6 KB rows", tables.LARGE_ROWS, POINT),
    Lane("6 KB rows, only the key selected", tables.LARGE_ROWS, "SELECT id FROM {table} WHERE id = :key"),
    Lane("100 columns", tables.MANY_COLUMNS, POINT),
    Lane("inet, interval, array and range columns", tables.RARE_TYPES, POINT),
    Lane(
        "Zipf keys, 5% writes",
        tables.WRITTEN,
        POINT,
        draw="random_zipfian(1, {keys}, 1.1)",
        write_share=0.05,
        hit_share=(0.8, 1.0),
    ),
    Lane(
        "IN of 32, 10% absent",
        tables.BASE,
        IN_32,
        pipelined=False,
        draw=TEN_PERCENT_ABSENT,
        hit_share=(0.88, 0.92),
    ),
    Lane("Absent keys only", tables.BASE, POINT, draw="-random(1, {keys})", hit_share=(0, 0)),
    Lane(
        "IN of 32, REPEATABLE READ",
        tables.BASE,
        IN_32,
        pipelined=False,
        hit_share=(0, 0),
        settings={"default_transaction_isolation": "repeatable read"},
    ),
    Lane(
        "get, against row_to_json",
        tables.BASE,
        "SELECT local_cache.get('{table}', :key::bigint)",
        stock_sql=AS_JSON + "id = :key",
    ),
    Lane(
        "mget of 32, 10% absent",
        tables.BASE,
        MGET,
        pipelined=False,
        stock_sql=BATCH_AS_JSON,
        draw=TEN_PERCENT_ABSENT,
        hit_share=(0.88, 0.92),
    ),
    Lane("16 connections", tables.BASE, POINT, clients=16),
    Lane("200 connections", tables.BASE, POINT, clients=200),
    Lane(
        "With pg_stat_statements, unprepared",
        tables.BASE,
        POINT,
        "extended",
        other_library="pg_stat_statements",
    ),
    Lane(
        "Half hot keys, half cold, 24 MiB budget",
        tables.BASE,
        POINT,
        keys=1_000_000,
        draw="random(1, CASE WHEN random(0, 1) = 0 THEN {keys} / 100 ELSE {keys} END)",
        hit_share=(0.5, 0.6),
        settings=SMALL_BUDGET,
    ),
    Lane(
        "1,000,000 rows, 32 MiB of shared_buffers",
        tables.BASE,
        POINT,
        keys=1_000_000,
        settings={"shared_buffers": "32MB"},
    ),
    Lane(
        "5,000 tables, simple protocol",
        tables.MANY_TABLES,
        "SELECT * FROM {table}:key WHERE id = 1",
        "simple",
        False,
        keys=tables.MANY_TABLES.copies,
        settings=tables.ROOM_FOR_MANY_TABLES,
        length=3,
    ),
]
