"""Key-value stores: reads with and without the cache, logged and unlogged writes, and the sweep."""

import time
from dataclasses import replace

from benchmarks import sql
from benchmarks.cpu import share_one_processor
from benchmarks.lanes import Lane
from benchmarks.results import Comparison
from benchmarks.tables import Table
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


def sweep_rate(server: sql.Server) -> str:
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
    return f"A sweep deletes {BACKLOG:,} expired rows at {round(int(deleted) / seconds, -3):,.0f} a second."
