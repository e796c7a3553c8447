"""The time of a scrape through the real exporter, with a million rows cached in 500 tables."""

import statistics
import time

from devtools import prometheus
from devtools.cluster import Cluster, running_cluster
from devtools.postgres import Installation
from plugins.module_utils import monitor_role
from plugins.module_utils.server import Server

# A little over a million, since a full bucket may evict a row early.
TABLES, ROWS_EACH, KEYS_PER_READ = 500, 2002, 1001
SCRAPES = 200
TARGET_MS = 50


def fill(cluster: Cluster) -> None:
    with cluster.connect() as connection:
        connection.execute("CREATE EXTENSION pg_local_cache")
        for number in range(TABLES):
            table = f"table_{number}"
            connection.execute(
                f"""CREATE UNLOGGED TABLE {table} (id int PRIMARY KEY, v text);
                    INSERT INTO {table} SELECT n, 'row ' || n FROM generate_series(1, {ROWS_EACH}) AS n;
                    SELECT local_cache.attach_table('{table}')"""
            )
            for first in range(1, ROWS_EACH, KEYS_PER_READ):
                keys = list(range(first, first + KEYS_PER_READ))
                connection.execute(f"SELECT 1 FROM {table} WHERE id = ANY(%s::int[])", [keys])


def scrape_time(installation: Installation) -> str:
    with running_cluster(installation, {"shared_preload_libraries": "pg_local_cache"}) as cluster:
        fill(cluster)
        place = {"socket_dir": cluster.socket_dir, "port": cluster.port, "state_dir": cluster.socket_dir}
        for action in monitor_role.provide(Server({"database": "postgres", "user": "postgres", **place})):
            action.carry_out()
        times = []
        with prometheus.exporter_of(cluster, "postgres") as exporter:
            for _ in range(1 + SCRAPES):
                began = time.perf_counter()
                text = exporter.get()
                times.append((time.perf_counter() - began) * 1000)

    samples = prometheus.samples(text)
    served = sum(
        value for series, value in samples.items() if series.startswith("pg_local_cache_table_served")
    )
    cached = int(samples["pg_local_cache_entries"])
    if cached < 1_000_000 or served != TABLES:
        raise SystemExit(f"The scrape shows {cached} rows in {served} tables.")
    first, *later = times
    return (
        f"With {cached:,} rows cached from {TABLES} tables, the distribution's postgres_exporter "
        f"serves {len(samples):,} series.\n"
        f"Of {SCRAPES} scrapes the median takes **{statistics.median(later):.1f} ms** and p99 "
        f"{statistics.quantiles(later, n=100)[-1]:.1f} ms, against a target of {TARGET_MS}.\n"
        f"The first, which starts the exporter and connects, takes {first:.0f} ms."
    )
