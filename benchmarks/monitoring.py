"""The time of a scrape through the real exporter, with a million rows cached in 500 tables."""

import argparse
import statistics
import time
from pathlib import Path

from devtools import postgres, prometheus
from devtools.cluster import Cluster, running_cluster
from devtools.machine import run, scratch_directory
from plugins.module_utils import monitor_role
from plugins.module_utils.server import Server

TABLES, ROWS_EACH, KEYS_PER_READ = 500, 2000, 1000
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.monitoring", description=__doc__)
    parser.add_argument("--postgres", default="system", help="system, a major version, or a pg_config")
    parser.add_argument("--exporter", type=Path, help="a postgres_exporter other than the distribution's")
    arguments = parser.parse_args()

    with scratch_directory() as directory:
        installation = postgres.find(arguments.postgres).private_copy(directory / "postgresql")
        installation.install_extension()
        with running_cluster(installation, {"shared_preload_libraries": "pg_local_cache"}) as cluster:
            fill(cluster)
            place = {"socket_dir": cluster.socket_dir, "port": cluster.port, "state_dir": directory}
            for action in monitor_role.provide(Server({"database": "postgres", "user": "postgres", **place})):
                action.carry_out()
            times = []
            with prometheus.exporter_of(cluster, "postgres", arguments.exporter) as exporter:
                for _ in range(1 + SCRAPES):
                    began = time.perf_counter()
                    text = exporter.get()
                    times.append((time.perf_counter() - began) * 1000)
        print(run(installation.pg_config, "--version"), end="")

    samples = prometheus.samples(text)
    served = sum(
        value for series, value in samples.items() if series.startswith("pg_local_cache_table_served")
    )
    if (samples["pg_local_cache_entries"], served) != (TABLES * ROWS_EACH, TABLES):
        raise SystemExit(f"The scrape shows {samples['pg_local_cache_entries']} rows in {served} tables.")
    first, *later = times
    print(next(series for series in samples if series.startswith("postgres_exporter_build_info")))
    print(
        f"{TABLES * ROWS_EACH:,} rows in {TABLES} tables, {len(samples):,} series, {SCRAPES} scrapes: "
        f"median {statistics.median(later):.1f} ms, p99 {statistics.quantiles(later, n=100)[-1]:.1f} ms "
        f"(target {TARGET_MS}). The first, which starts the exporter and connects: {first:.0f} ms."
    )


if __name__ == "__main__":
    main()
