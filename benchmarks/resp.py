"""Server CPU per command: Valkey against one RESP worker, with the same keys and values."""

import csv
import json
import secrets
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import redis

from benchmarks import tables
from benchmarks.cpu import process_seconds, server_seconds, share_one_processor
from benchmarks.results import Comparison, Sample
from benchmarks.sql import Server
from benchmarks.tables import Table
from devtools.machine import CACHE, free_port, run
from plugins.module_utils.system import wait_until

# valkey-benchmark puts a number of twelve digits there.
NUMBER = "__rand_int__"
KEYS_PER_COPY = 500
ROW = json.dumps(
    {
        "owner_id": 7,
        "active": True,
        "price": 19.9,
        "updated_at": "2026-01-01T00:00:07+00:00",
        "name": "item number 7",
        "description": "x" * 101,
    }
)


@dataclass(frozen=True)
class Lane:
    title: str
    command: Literal["GET", "MGET", "SET", "DEL"]
    depth: int
    commands_per_second_asked: int
    target: float | None = None
    table: Table = tables.BASE
    key_value: str = NUMBER
    # Keys are drawn from this many numbers.
    keys: int = 10_000
    clients: int = 1
    # The cache is emptied before each run, which then draws few keys twice.
    cold: bool = False

    @property
    def key(self) -> str:
        return f'CRUD:postgres.public.{self.table.name}:{{"id":"{self.key_value}"}}'

    @property
    def words(self) -> list[str]:
        return [
            self.command,
            *{"MGET": [self.key] * 32, "SET": [self.key, ROW]}.get(self.command, [self.key]),
        ]


LANES = [
    Lane("RESP GET, pipelined", "GET", 16, 800_000, 1.1),
    Lane("RESP MGET of 32", "MGET", 1, 45_000, 1.1),
    Lane("RESP GET", "GET", 1, 70_000, 1.0),
    Lane(
        "RESP MGET of 32 text keys, 10% absent",
        "MGET",
        1,
        45_000,
        table=tables.PADDED_TEXT_KEY,
        key_value=f"session-{NUMBER}",
        keys=11_111,
    ),
    Lane("RESP GET, pipelined, 6 KB rows", "GET", 16, 160_000, table=tables.LARGE_ROWS),
    Lane("RESP GET, 16 connections", "GET", 1, 100_000, clients=16),
    Lane("RESP GET, 200 connections", "GET", 1, 100_000, clients=200),
    Lane("RESP SET", "SET", 1, 25_000, table=tables.WRITTEN),
    Lane("RESP GET, cold cache", "GET", 1, 30_000, table=tables.BULK, keys=tables.BULK.rows, cold=True),
    # The last, since it leaves the table short. Four keys in five are still there when they are drawn.
    Lane("RESP DEL", "DEL", 1, 25_000, table=tables.BULK, keys=tables.BULK.rows),
]


@dataclass(frozen=True)
class Endpoint:
    port: int
    token: str
    cpu_seconds: Callable[[], float]

    def connect(self) -> redis.Redis:
        client = redis.Redis("127.0.0.1", self.port, password=self.token)

        def answers() -> bool:
            with suppress(redis.ConnectionError):
                return bool(client.ping())
            return False

        if not wait_until(answers, 60):
            raise SystemExit(f"Nothing answers on port {self.port}.")
        return client


def valkey_programs() -> Path:
    prefix = CACHE / "valkey"
    if not (prefix / "bin/valkey-server").exists():
        run("micromamba", "create", "--yes", "--prefix", prefix, "-c", "conda-forge", "valkey-server")
    return prefix / "bin"


def valkey_version() -> str:
    return "Valkey " + run(valkey_programs() / "valkey-server", "--version").partition("v=")[2].split()[0]


@contextmanager
def running_valkey(token: str) -> Iterator[Endpoint]:
    port = free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", token, "--save", ""]
    with subprocess.Popen(
        [str(valkey_programs() / "valkey-server"), *options], stdout=subprocess.DEVNULL
    ) as server:
        try:
            yield Endpoint(port, token, lambda: process_seconds(server.pid))
        finally:
            server.terminate()


def turn_on(ours: Server, token: str) -> Endpoint:
    port = free_port()
    ours.execute("CREATE ROLE local_cache_worker LOGIN NOINHERIT")
    settings = {"port": port, "workers": 1, "max_clients_per_worker": 256, "auth_token": token}
    ours.use_settings({f"pg_local_cache.{name}": value for name, value in settings.items()})
    return Endpoint(port, token, lambda: server_seconds(ours.cluster.postmaster_pid))


def run_once(endpoint: Endpoint, lane: Lane, seconds: int) -> Sample:
    commands = lane.commands_per_second_asked * seconds
    options = {
        "-p": endpoint.port,
        "-a": endpoint.token,
        "-c": lane.clients,
        "-P": lane.depth,
        "-r": lane.keys,
        "-n": commands,
    }
    words = [str(word) for option in options.items() for word in option]
    cpu_before = endpoint.cpu_seconds()
    report = run(valkey_programs() / "valkey-benchmark", "-h", "127.0.0.1", "--csv", *words, *lane.words)
    cpu_seconds = endpoint.cpu_seconds() - cpu_before

    # The first column repeats the command without escaping its quotes.
    titles, figures = (
        row[-7:] for row in csv.reader(line.replace('"', "") for line in report.splitlines()[-2:])
    )
    result = dict(zip(titles, map(float, figures), strict=True))
    return Sample(
        cpu_microseconds=cpu_seconds * 1e6 / commands,
        per_second=result["rps"],
        p50_microseconds=result["p50_latency_ms"] * 1000,
        p99_microseconds=result["p99_latency_ms"] * 1000,
    )


def copy_values(lane: Lane, ours: Endpoint, valkey: Endpoint) -> None:
    """This also warms the cache."""
    keys = [lane.key.replace(NUMBER, f"{number:012}") for number in range(lane.keys)]
    with ours.connect() as source, valkey.connect() as copy:
        copy.flushall()
        for first in range(0, len(keys), KEYS_PER_COPY):
            batch = keys[first : first + KEYS_PER_COPY]
            if rows := {key: row for key, row in zip(batch, source.mget(batch), strict=True) if row}:
                copy.mset(rows)


def checked_hit_share(lane: Lane, commands: int, counted: dict[str, int]) -> float | None:
    """Refuse to report a lane that did not do what its title says."""
    hits, reads = counted["cache_hits"] + counted["negative_hits"], counted["database_reads"]
    if lane.command in ("SET", "DEL"):
        if counted["database_writes"] < commands:
            raise SystemExit(f"{lane.title}: {counted['database_writes']} writes for {commands} commands")
        return None
    as_expected = reads >= 0.9 * commands if lane.cold else hits >= max(commands, 100 * reads)
    if not as_expected:
        raise SystemExit(f"{lane.title}: {hits} hits against {reads} reads of the table")
    return hits / (hits + reads)


def compare(ours: Server, lanes: list[Lane], pairs: int, seconds: int) -> Iterator[Comparison]:
    token = secrets.token_hex()
    # Before the servers start, so that the worker inherits it. One client process drives all connections.
    share_one_processor(ours.cluster.postmaster_pid)
    endpoint = turn_on(ours, token)
    with running_valkey(token) as valkey:
        for lane in lanes:
            with ours.holding(lane.table):
                ours.execute(f"SELECT local_cache.attach_table('{lane.table.name}', writable => true)")
                copy_values(lane, endpoint, valkey)
                before = ours.stats()
                samples = []
                for _ in range(pairs):
                    if lane.cold:
                        ours.execute(f"SELECT local_cache.invalidate('public.{lane.table.name}')")
                    samples.append((run_once(valkey, lane, seconds), run_once(endpoint, lane, seconds)))
                counted = {name: value - before[name] for name, value in ours.stats().items()}
            commands = pairs * seconds * lane.commands_per_second_asked
            yield Comparison(lane.title, samples, lane.target, checked_hit_share(lane, commands, counted))
