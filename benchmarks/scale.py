"""What the cache holds, and how the cost of looking after it grows with rows and tables."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import lanes, tables
from benchmarks.results import table_head, table_row
from benchmarks.sql import Server, hit_share

HOT_KEYS = 10_000


def capacity(ours: Server) -> Iterator[str]:
    yield table_head("Measure", "Result", "Target")
    ours.use_settings({"pg_local_cache.memory_budget_mb": 128})
    with ours.holding(tables.BASE):
        ours.warm(tables.BASE, tables.BASE.rows)
        stats = ours.stats()
    if stats["entries"] >= tables.BASE.rows:
        raise SystemExit("The base table does not fill the budget.")
    per_row = stats["shared_memory_bytes"] / stats["entries"]
    yield table_row("A full 128 MiB budget, over the rows in it", f"**{per_row:.0f} bytes**", "240")

    ours.use_settings(lanes.SMALL_BUDGET)
    with ours.holding(tables.BASE):
        for rows in (HOT_KEYS, HOT_KEYS, tables.BASE.rows):
            ours.warm(tables.BASE, rows)
        before = ours.stats()
        ours.warm(tables.BASE, HOT_KEYS)
        kept = hit_share(before, ours.stats())
    yield table_row("Hot keys still cached after a scan of ten times a 24 MiB budget", f"**{kept:.1%}**", "")


def milliseconds(work: Callable[[], object], rounds: int = 1) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def verify(ours: Server, rows: int) -> None:
    with ours.cluster.connect() as connection:
        result = connection.execute("SELECT * FROM local_cache.verify(%s)", [tables.BASE.name]).fetchone()
    if result != (rows, 0):
        raise SystemExit(f"verify() of {rows} cached rows returned {result}")


def scrape(ours: Server, served: int) -> None:
    with ours.cluster.connect() as connection:
        connection.execute("SELECT * FROM local_cache.metrics()")
        ((health,),) = connection.execute("SELECT local_cache.health()").fetchall()
        rows = connection.execute("SELECT * FROM local_cache.tables()").rowcount
    if not health["tables_served"] == rows == served:
        raise SystemExit(f"A scrape of {served} tables found {rows}, and {health}")


def growth_row(title: str, small: float, large: float) -> str:
    return table_row(title, f"{small:,.1f}", f"{large:,.1f}", f"**{large / small:.1f}**")


def growth(ours: Server, rounds: int) -> Iterator[str]:
    yield table_head("Work", "ms", "Ten times the work, ms", "Growth")
    ours.use_settings(tables.ROOM_FOR_MANY_TABLES)
    ours.create(tables.MANY_TABLES)
    verifying, attaching, scraping, detaching = [], [], [], []
    with ours.holding(tables.BASE):
        for rows in (tables.BASE.rows // 10, tables.BASE.rows):
            ours.warm(tables.BASE, rows)
            verifying.append(milliseconds(partial(verify, ours, rows), rounds))
        for count in (tables.MANY_TABLES.copies // 10, tables.MANY_TABLES.copies):
            names = tables.MANY_TABLES.names[:count]
            attaching.append(milliseconds(partial(ours.call_for_each, "attach_table", names)))
            scraping.append(milliseconds(partial(scrape, ours, count + 1), 1 + 2 * rounds))
            detaching.append(milliseconds(partial(ours.call_for_each, "detach_table", names)))
    yield growth_row("`verify` of 100,000 cached rows", *verifying)
    yield growth_row("`attach_table` of 500 tables", *attaching)
    yield growth_row("`detach_table` of 500 tables", *detaching)
    yield growth_row("Connecting, `metrics`, `health` and `tables`, with 500 tables", *scraping)
