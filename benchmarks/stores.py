"""Measure key-value stores: reads with and without the cache, logged and unlogged writes, and the sweep."""

import argparse
import shutil
import time
from dataclasses import replace

from benchmarks import sql
from benchmarks.cpu import share_one_processor
from benchmarks.lanes import Lane
from benchmarks.results import Comparison, comparison_head
from benchmarks.tables import Table
from devtools import postgres
from devtools.machine import run, scratch_directory
from devtools.stores import declare_without_cron
from plugins.module_utils import sweep

ROWS, BACKLOG = 100_000, 1_000_000
VALUE = "jsonb_build_object('user', {n}, 'theme', 'dark', 'token', repeat('0123456789abcdef', 8))"
LOGGED, UNLOGGED = (Table(name, ROWS, "", "") for name in ("logged", "scratch"))
KEY = "'session:' || :key"
PLAIN = f"SELECT value FROM {{table}} WHERE key = {KEY} AND expires_at > now()"
SET = f"SELECT {{table}}_set({KEY}, {VALUE.format(n=':key::int')})"
DURABLE: dict[str, object] = {"fsync": "on", "synchronous_commit": "on"}

READS = [
    Lane("Plain SQL, prepared, pipelined", LOGGED, PLAIN, keys=ROWS),
    Lane("Plain SQL, simple protocol", LOGGED, PLAIN, "simple", False, keys=ROWS),
    Lane("get function, prepared, pipelined", LOGGED, f"SELECT {{table}}_get({KEY})", keys=ROWS),
]
WRITES = [
    Lane(
        title,
        LOGGED,
        SET,
        pipelined=False,
        keys=ROWS,
        clients=clients,
        settings=settings,
        expected_per_second=20_000,
    )
    for title, clients, settings in (
        ("set, 1 connection", 1, DURABLE),
        ("set, 16 connections", 16, DURABLE),
        ("set, 1 connection, synchronous_commit off", 1, DURABLE | {"synchronous_commit": "off"}),
    )
]


def insertion(table: Table, prefix: str, rows: int, expires_at: str) -> str:
    values = f"'{prefix}:' || n, {VALUE.format(n='n')}, {expires_at}"
    return f"INSERT INTO {table.name} SELECT {values} FROM generate_series(1, {rows}) AS n"


def create_stores(server: sql.Server) -> None:
    entries = ({"name": each.name, "ttl": "1d", "unlogged": each is UNLOGGED} for each in (LOGGED, UNLOGGED))
    declare_without_cron(server.cluster, *entries)
    for table in (LOGGED, UNLOGGED):
        server.execute(insertion(table, "session", ROWS, "now() + interval '1 day'"))
        server.execute(f"VACUUM (FREEZE, ANALYZE) {table.name}")
        if server.has_cache:
            server.execute(f"SELECT local_cache.attach_table('{table.name}', expiry_column => 'expires_at')")
        server.tables.add(table.name)


def compare_writes(server: sql.Server, lane: Lane, pairs: int, seconds: int) -> Comparison:
    server.use_settings(lane.settings)
    server.execute("VACUUM")
    share_one_processor(server.cluster.postmaster_pid, lane.clients == 1)
    unlogged = replace(lane, table=UNLOGGED)
    samples = [
        (sql.run_once(server, lane, seconds), sql.run_once(server, unlogged, seconds)) for _ in range(pairs)
    ]
    return Comparison(lane.title, samples, None, None)


def swept_per_second(server: sql.Server) -> float:
    server.use_settings(DURABLE)
    server.execute(insertion(LOGGED, "expired", BACKLOG, "now() - n * interval '1 ms'"), "CHECKPOINT")
    with server.cluster.connect(user=sweep.ROLE) as connection:
        began = time.monotonic()
        connection.execute(sweep.COMMAND)
        seconds = time.monotonic() - began
    with server.cluster.connect() as connection:
        (deleted,) = connection.execute(
            "SELECT sum(expired_total) FROM local_cache_kv.sweep_status"
        ).fetchall()[0]
    return int(deleted) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stores", description=__doc__)
    parser.add_argument(
        "--postgres",
        default="18" if shutil.which("micromamba") else "system",
        help="system, a major version from conda-forge, or the path of a pg_config",
    )
    parser.add_argument("--pairs", type=int, default=3, help="runs of each side in each lane")
    parser.add_argument("--seconds", type=int, default=2, help="the length of a run")
    arguments = parser.parse_args()

    with scratch_directory() as directory:
        installation = postgres.find(arguments.postgres).private_copy(directory / "postgresql")
        installation.install_extension()
        print(run(installation.pg_config, "--version"))
        with sql.server_pair(installation) as (stock, ours):
            create_stores(stock)
            create_stores(ours)
            print(comparison_head("stock"))
            for lane in READS:
                print(sql.compare(stock, ours, lane, arguments.pairs, arguments.seconds).row(), flush=True)
            print("\n" + comparison_head("logged").replace("ours", "unlogged"))
            for lane in WRITES:
                print(compare_writes(ours, lane, arguments.pairs, arguments.seconds).row(), flush=True)
            print(f"\nSweep of {BACKLOG:,} expired rows: {swept_per_second(ours):,.0f} a second")


if __name__ == "__main__":
    main()
