"""Server CPU per command: Valkey against one RESP worker, with the same keys and values."""

import csv
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import redis

from benchmarks import tables
from benchmarks.cpu import process_seconds, server_seconds, share_one_processor
from benchmarks.results import Comparison, Sample
from benchmarks.sql import Server
from devtools.machine import CACHE, free_port, run

KEYS = 10_000
# valkey-benchmark puts a number of twelve digits there.
KEY = f'CRUD:postgres.public.{tables.BASE.name}:{{"id":"__rand_int__"}}'


@dataclass(frozen=True)
class Lane:
    title: str
    command: list[str]
    depth: int
    commands_per_second_asked: int
    target: float


LANES = [
    Lane("RESP GET, pipelined", ["GET", KEY], 16, 1_000_000, 1.1),
    Lane("RESP MGET of 32", ["MGET", *[KEY] * 32], 1, 40_000, 1.1),
    Lane("RESP GET", ["GET", KEY], 1, 80_000, 1.0),
]


@dataclass(frozen=True)
class Endpoint:
    port: int
    token: str
    cpu_seconds: Callable[[], float]

    def connect(self) -> redis.Redis:
        client = redis.Redis("127.0.0.1", self.port, password=self.token)
        for _ in range(100):
            try:
                client.ping()
                break
            except redis.ConnectionError:
                time.sleep(0.1)
        return client


def valkey_programs() -> Path:
    prefix = CACHE / "valkey"
    if not (prefix / "bin/valkey-server").exists():
        run("micromamba", "create", "--yes", "--prefix", prefix, "-c", "conda-forge", "valkey-server")
    return prefix / "bin"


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
    ours.create(tables.BASE)
    ours.execute("CREATE ROLE local_cache_worker LOGIN NOINHERIT")
    ours.use_settings(
        {"pg_local_cache.port": port, "pg_local_cache.workers": 1, "pg_local_cache.auth_token": token}
    )
    ours.execute("SELECT local_cache.reconcile_all()")
    return Endpoint(port, token, lambda: server_seconds(ours.cluster.postmaster_pid))


def run_once(endpoint: Endpoint, lane: Lane, seconds: int) -> Sample:
    commands = lane.commands_per_second_asked * seconds
    options = {
        "-p": endpoint.port,
        "-a": endpoint.token,
        "-c": 1,
        "-P": lane.depth,
        "-r": KEYS,
        "-n": commands,
    }
    words = [str(word) for option in options.items() for word in option]
    cpu_before = endpoint.cpu_seconds()
    report = run(valkey_programs() / "valkey-benchmark", "-h", "127.0.0.1", "--csv", *words, *lane.command)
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


def compare(ours: Server, lanes: list[Lane], pairs: int, seconds: int) -> Iterator[Comparison]:
    token = secrets.token_hex()
    share_one_processor(ours.cluster.postmaster_pid)
    endpoint = turn_on(ours, token)
    with running_valkey(token) as valkey, endpoint.connect() as source, valkey.connect() as copy:
        for key in (KEY.replace("__rand_int__", f"{number:012}") for number in range(KEYS)):
            if isinstance(row := source.get(key), bytes):
                copy.set(key, row)

        for lane in lanes:
            before = ours.stats()
            samples = [
                (run_once(valkey, lane, seconds), run_once(endpoint, lane, seconds)) for _ in range(pairs)
            ]
            after = ours.stats()
            hits, reads = (after[name] - before[name] for name in ("cache_hits", "database_reads"))
            if hits < 100 * reads or not hits:
                raise SystemExit(f"{lane.title}: {hits} hits against {reads} reads of the table")
            yield Comparison(lane.title, samples, lane.target, hits / (hits + reads))
