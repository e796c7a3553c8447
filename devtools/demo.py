"""`make demo`: roll the cache out to a throwaway cluster, and compare pgbench before and after."""

import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from devtools import postgres
from devtools.cluster import Cluster, running_cluster
from devtools.machine import CHECKOUT, CommandError, scratch_directory
from devtools.playbooks import Controller

DATABASE = "demo"
SCALE = 10
ACCOUNTS = SCALE * 100_000
# The table fits in shared_buffers, so the baseline reads nothing from disk.
SETTINGS = {"shared_buffers": "256MB"}
PROTOCOLS = ("simple", "extended", "prepared")
SECONDS = 5
CLIENTS = 4
WARM_UP_BATCH = 1000


@contextmanager
def demo_cluster(stock: postgres.Installation) -> Iterator[Cluster]:
    """With pgbench's tables, and a copy of PostgreSQL that no other cluster uses."""
    with scratch_directory() as prefix, running_cluster(stock.private_copy(prefix), SETTINGS) as cluster:
        cluster.run("createdb", DATABASE)
        cluster.run("pgbench", "--initialize", f"--scale={SCALE}", DATABASE)
        yield cluster


def controller_for(cluster: Cluster) -> Controller:
    return Controller(CHECKOUT / "inventories/demo", {"DEMO_DIR": str(cluster.socket_dir)})


def roll_out(cluster: Cluster) -> None:
    with controller_for(cluster).start("rollout.yml") as process:
        assert process.stdout
        for line in process.stdout:
            if line.strip():
                print("   ", line.rstrip("* \n"), flush=True)
    if process.returncode:
        raise SystemExit("The rollout failed.")


def read_every_row(cluster: Cluster) -> None:
    with cluster.connect(DATABASE) as connection:
        for first in range(1, ACCOUNTS + 1, WARM_UP_BATCH):
            keys = list(range(first, first + WARM_UP_BATCH))
            connection.execute("SELECT abalance FROM pgbench_accounts WHERE aid = ANY(%s::int[])", [keys])


def reads_per_second(cluster: Cluster, protocol: str) -> float:
    options = [f"--protocol={protocol}", f"--time={SECONDS}", f"--client={CLIENTS}"]
    threads = min(CLIENTS, len(os.sched_getaffinity(0)))
    report = cluster.run("pgbench", "--select-only", "--no-vacuum", f"--jobs={threads}", *options, DATABASE)
    [rate] = re.findall(r"^tps = ([\d.]+)", report, re.MULTILINE)
    return float(rate)


def hits_and_lookups(cluster: Cluster) -> tuple[int, int]:
    with cluster.connect(DATABASE) as connection:
        [(hits, others)] = connection.execute(
            "SELECT sql_cache_hits_total, sql_cache_misses_total + sql_cache_bypasses_total"
            " FROM local_cache.metrics()"
        )
    return hits, hits + others


def cached_reads(cluster: Cluster, protocol: str) -> tuple[float, float]:
    """Reads per second, and the share of them that hit."""
    earlier_hits, earlier_lookups = hits_and_lookups(cluster)
    rate = reads_per_second(cluster, protocol)
    hits, lookups = hits_and_lookups(cluster)
    return rate, (hits - earlier_hits) / max(lookups - earlier_lookups, 1)


def step(number: int, title: str) -> None:
    print(f"[{number}/5] {title}", flush=True)


def main() -> None:
    step(1, "Looking for PostgreSQL, its headers and a compiler")
    stock = postgres.from_distribution()
    step(2, f"Starting a throwaway PostgreSQL {stock.major} with {ACCOUNTS:,} rows")
    with demo_cluster(stock) as cluster:
        step(3, f"Measuring pgbench -S without the cache ({SECONDS * len(PROTOCOLS)} s)")
        read_every_row(cluster)
        before = [reads_per_second(cluster, protocol) for protocol in PROTOCOLS]
        step(4, "Running ansible-playbook -i inventories/demo playbooks/rollout.yml")
        roll_out(cluster)
        step(5, f"Measuring pgbench -S with the cache ({SECONDS * len(PROTOCOLS)} s)")
        read_every_row(cluster)
        after = [cached_reads(cluster, protocol) for protocol in PROTOCOLS]

    print(f"\nReads per second by primary key, {CLIENTS} clients, every row read once beforehand:\n")
    print(f"{'Protocol':<10}{'Before':>10}{'After':>10}{'Speed-up':>10}{'Hit ratio':>11}")
    for protocol, old, (new, hit_ratio) in zip(PROTOCOLS, before, after, strict=True):
        print(f"{protocol:<10}{old:>10,.0f}{new:>10,.0f}{new / old:>9.2f}x{hit_ratio:>11.1%}")
    print("\npgbench shares the processors with the server. `make bench` measures the server alone.")
    print("The throwaway cluster has been removed.")


if __name__ == "__main__":
    # So that these, like Ctrl-C, stop and remove the cluster.
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        main()
    except CommandError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
