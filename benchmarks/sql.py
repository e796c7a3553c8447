"""Server CPU per statement: stock PostgreSQL against the same server with the cache."""

import re
import statistics
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from benchmarks.cpu import server_seconds, share_one_processor
from benchmarks.lanes import UPDATE, Lane
from benchmarks.results import Comparison, Sample
from benchmarks.tables import Table
from devtools.cluster import Cluster, running_cluster
from devtools.postgres import Installation

# Background work is off, so that all the measured time belongs to the statements.
COMMON_SETTINGS = {
    "shared_buffers": "1GB",
    "max_connections": 220,
    "max_wal_size": "16GB",
    "checkpoint_timeout": "1d",
    "autovacuum": "off",
    "synchronize_seqscans": "off",
    "synchronous_commit": "off",
}
LOGGED_SHARE = 0.05


@dataclass
class Server:
    cluster: Cluster
    has_cache: bool
    tables: set[str] = field(default_factory=set)
    settings: Mapping[str, object] = field(default_factory=dict)

    def execute(self, *statements: str) -> None:
        with self.cluster.connect() as connection:
            for statement in statements:
                connection.execute(statement.encode())

    def use_settings(self, settings: Mapping[str, object]) -> None:
        if settings != self.settings:
            lines = "".join(f"{name} = '{value}'\n" for name, value in settings.items())
            (self.cluster.data_dir / "postgresql.auto.conf").write_text(lines)
            self.cluster.pg_ctl("restart")
            self.settings = settings

    def create(self, table: Table) -> None:
        if table.name not in self.tables:
            self.execute(*(statement for name in table.names for statement in table.statements(name)))
            self.tables.add(table.name)

    def call_for_each(self, function: str, names: list[str]) -> None:
        self.execute(*(f"SELECT local_cache.{function}('{name}')" for name in names))

    @contextmanager
    def holding(self, table: Table) -> Iterator[None]:
        """Create the table if need be, and have it attached for a while."""
        self.create(table)
        names = table.names if self.has_cache and table.attached else []
        self.call_for_each("attach_table", names)
        yield
        self.call_for_each("detach_table", names)

    def warm(self, table: Table, rows: int) -> None:
        """Read the first rows by their keys, into shared_buffers and into the cache."""
        with self.cluster.connect() as connection:
            key = connection.execute(
                "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indexrelid "
                "WHERE indrelid = %s::regclass AND indisprimary",
                [table.names[0]],
            ).fetchall()
        match = " AND ".join(f"t.{name} = wanted.{name}" for (name,) in key)
        self.execute(
            *(
                f"DO $$ DECLARE wanted record; BEGIN FOR wanted IN TABLE {name} LIMIT {rows} LOOP "
                f"PERFORM t.* FROM {name} AS t WHERE {match}; END LOOP; END $$"
                for name in table.names
            )
        )

    def stats(self) -> dict[str, int]:
        with self.cluster.connect() as connection:
            return dict(connection.execute("SELECT local_cache.stats()").fetchall()[0][0])


@contextmanager
def server_pair(installation: Installation) -> Iterator[tuple[Server, Server]]:
    """Stock, and ours."""
    preloading = {**COMMON_SETTINGS, "shared_preload_libraries": "pg_local_cache"}
    with (
        running_cluster(installation, COMMON_SETTINGS) as stock,
        running_cluster(installation, preloading) as ours,
    ):
        pair = Server(stock, has_cache=False), Server(ours, has_cache=True)
        pair[1].execute("CREATE EXTENSION pg_local_cache")
        yield pair


def pgbench(server: Server, *options: str) -> tuple[str, float]:
    """Its summary, and the server's processor time."""
    before = server_seconds(server.cluster.postmaster_pid)
    summary = server.cluster.run("pgbench", *options)
    return summary, server_seconds(server.cluster.postmaster_pid) - before


def run_once(server: Server, lane: Lane, seconds: int) -> Sample:
    directory = server.cluster.socket_dir
    sql = lane.sql if server.has_cache else lane.stock_sql or lane.sql
    (directory / "read.sql").write_text(lane.script(sql))
    (directory / "write.sql").write_text(lane.script(UPDATE))
    writes = round(lane.write_share * 100)
    options = [
        "--no-vacuum",
        f"--protocol={lane.protocol}",
        f"--client={lane.clients}",
        f"--file={directory}/read.sql@{100 - writes}",
        f"--file={directory}/write.sql@{writes}",
    ]
    cost_of_connecting = 0.0
    if lane.reset:
        server.execute(lane.reset.format(table=lane.table.name), f"VACUUM {lane.table.name}", "CHECKPOINT")
        server.warm(lane.table, lane.keys)
        options.append("--transactions=1")
    elif lane.clients > 1:
        # By count, since pgbench's clock runs while it connects.
        _, cost_of_connecting = pgbench(server, *options, "--transactions=1")
        each = seconds * lane.expected_per_second // (lane.clients * lane.statements_per_script)
        options += [f"--transactions={each}", f"--sampling-rate={LOGGED_SHARE}"]
    else:
        options += [f"--time={seconds * lane.length}", f"--sampling-rate={LOGGED_SHARE}"]
    summary, cpu_seconds = pgbench(server, *options, "--log", f"--log-prefix={directory}/latency")

    (scripts,) = re.findall(r"^number of transactions actually processed: (\d+)", summary, re.MULTILINE)
    (per_second,) = re.findall(r"^tps = ([\d.]+)", summary, re.MULTILINE)
    (log,) = directory.glob("latency.*")
    latencies = sorted(int(line.split()[2]) for line in log.read_text().splitlines())
    log.unlink()
    return Sample(
        cpu_microseconds=(cpu_seconds - cost_of_connecting)
        * 1e6
        / (int(scripts) * lane.statements_per_script),
        per_second=float(per_second) * lane.statements_per_script,
        p50_microseconds=statistics.median(latencies),
        p99_microseconds=latencies[len(latencies) * 99 // 100],
    )


def hit_share(before: dict[str, int], after: dict[str, int]) -> float | None:
    hits, misses, bypasses = (
        after[name] - before[name] for name in ("sql_cache_hits", "sql_cache_misses", "sql_cache_bypasses")
    )
    return hits / lookups if (lookups := hits + misses + bypasses) else None


def checked_hit_share(lane: Lane, before: dict[str, int], after: dict[str, int]) -> float | None:
    """Refuse to report a lane that did not do what its title says."""
    share = hit_share(before, after)
    if lane.sql.startswith("UPDATE") and after["invalidations"] == before["invalidations"]:
        raise SystemExit(f"{lane.title}: no cached row was invalidated")
    if lane.hit_share is None or share is None:
        as_expected = lane.hit_share is None and (share is None or bool(lane.reset))
    else:
        as_expected = lane.hit_share[0] <= share <= lane.hit_share[1]
    if not as_expected:
        raise SystemExit(f"{lane.title}: the share of hits was {share}, not {lane.hit_share}")
    return share if lane.hit_share else None


def settings_of(server: Server, lane: Lane) -> dict[str, object]:
    if not lane.other_library:
        return lane.settings
    libraries = ["pg_local_cache"] * server.has_cache + [lane.other_library]
    return lane.settings | {"shared_preload_libraries": ", ".join(libraries)}


def compare(stock: Server, ours: Server, lane: Lane, pairs: int, seconds: int) -> Comparison:
    with ExitStack() as stack:
        for server in (stock, ours):
            server.use_settings(settings_of(server, lane))
            stack.enter_context(server.holding(lane.table))
            server.warm(lane.table, lane.keys)
            share_one_processor(server.cluster.postmaster_pid, lane.clients == 1)

        before = ours.stats()
        samples = [(run_once(stock, lane, seconds), run_once(ours, lane, seconds)) for _ in range(pairs)]
        return Comparison(lane.title, samples, lane.target, checked_hit_share(lane, before, ours.stats()))
