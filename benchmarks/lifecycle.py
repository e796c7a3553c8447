"""What a rollout costs: the outage that a client sees, and the work of a run. Rewrites its tables.

Everything is measured on one Debian 13 guest, over ssh and under systemd. The two sides of each ratio take
turns, and each figure is the median of its rounds.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import psycopg

from benchmarks.guests import Row, move_beside, progress, publish
from devtools.guests.model import RUNTIME_DIR, SSH_CONFIG, Guest
from devtools.machine import CHECKOUT, run
from devtools.playbooks import Controller, Outcome
from devtools.traffic import Traffic, traffic

GUEST = Guest("db", "debian13")
UNIT = "postgresql@17-main"
COMMON = CHECKOUT / "molecule/common"
DIRECT = f"host={GUEST.name} dbname=app user=app"
POOLED = f"{DIRECT} port=6432 password=app"
WITHOUT_PGBOUNCER = {"pg_local_cache_pgbouncer_port": None}
# Only a restart, or the rollout's checkpoint, writes the dirty pages.
SETTINGS = {"shared_buffers": "1GB", "checkpoint_timeout": "1h", "max_wal_size": "10GB"}
BALLAST_PAGES = 100_000
MANY_TABLES = 500
ATTACHING, UNCHANGED = "A rollout that only attaches", "A rollout that changes nothing"
TARGETS = {ATTACHING: 1.5, UNCHANGED: 1.5}


def sql(*statements: str) -> Any:
    """The first value that the last statement returns, if it returns any."""
    with psycopg.connect(DIRECT, user="postgres", autocommit=True) as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return next(cursor)[0] if cursor.description else None


def plain_restart() -> None:
    run("ssh", "-F", SSH_CONFIG, GUEST.name, "sudo", "systemctl", "restart", UNIT)


def prepare() -> Controller:
    inventory = RUNTIME_DIR / "inventory"
    inventory.mkdir()
    groups = {group: {"hosts": {GUEST.name: None}} for group in ("pg_local_cache", "pooled")}
    (inventory / "hosts.json").write_text(json.dumps(groups))
    (inventory / "group_vars").symlink_to(COMMON / "group_vars")
    controller = Controller(inventory)
    controller.run(COMMON / "prepare.yml")
    sql(*(f"ALTER SYSTEM SET {name} = '{value}'" for name, value in SETTINGS.items()))
    plain_restart()
    sql(
        "CREATE EXTENSION pg_buffercache",
        "CREATE EXTENSION pg_prewarm",
        # One row to a page, so that a small update dirties many.
        "CREATE TABLE ballast (n int, filler text) WITH (fillfactor = 10, autovacuum_enabled = off)",
        f"INSERT INTO ballast SELECT 0, repeat('x', 500) FROM generate_series(1, {BALLAST_PAGES})",
    )
    controller.run("rollout.yml")
    return controller


def dirty_the_buffers() -> float:
    """Returns the share of shared_buffers that is then dirty."""
    dirty: float = sql(
        # A sequential scan of a large table would go through a small ring of buffers instead.
        "SELECT pg_prewarm('ballast')",
        "UPDATE ballast SET n = n + 1",
        "SELECT avg(coalesce(isdirty, false)::int)::float8 FROM pg_buffercache",
    )
    return dirty


def measure_outage(controller: Controller, rounds: int) -> list[Row]:
    dirty_shares: list[float] = []

    def seen_by_client(conninfo: str, restart: Callable[[], object]) -> Traffic:
        dirty_shares.append(dirty_the_buffers())
        started = sql("SELECT pg_postmaster_start_time()")
        with traffic(conninfo) as client:
            restart()
        if client.anomalies or sql("SELECT pg_postmaster_start_time()") == started:
            raise SystemExit(f"The server did not restart, or gave wrong answers: {client.anomalies}")
        return client

    def roll_out(**variables: object) -> None:
        budget = int(sql("SHOW pg_local_cache.memory_budget_mb")) + 1
        controller.run("rollout.yml", pg_local_cache_memory_budget_mb=budget, **variables)

    plain, direct, pooled = [], [], []
    for number in range(1, rounds + 1):
        progress(f"Restarts, round {number} of {rounds}")
        plain.append(seen_by_client(DIRECT, plain_restart).longest_gap)
        direct.append(seen_by_client(DIRECT, lambda: roll_out(**WITHOUT_PGBOUNCER)).longest_gap)
        pooled.append(seen_by_client(POOLED, roll_out))
    outage = f"Outage with {min(dirty_shares):.0%} of shared_buffers dirty"
    return [
        Row.comparing(outage, direct, plain, 0.33),
        Row.comparing("The same through PgBouncer", [each.longest_gap for each in pooled], plain),
        Row.failures_through_pgbouncer(pooled),
    ]


def time_playbooks(controller: Controller, count: int) -> tuple[dict[str, float], int]:
    """Seconds for each run in the life of that many tables, and the tasks of the one that changes nothing."""
    tables = [f"public.table_{number}" for number in range(count)]
    sql(*(f"CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1)" for name in tables))
    seconds = {}

    def timed(title: str, playbook: str, *options: str) -> Outcome:
        began = time.monotonic()
        outcome = controller.run(playbook, *options, pg_local_cache_tables=tables)
        seconds[title] = time.monotonic() - began
        return outcome

    timed("`advise.yml`", "advise.yml")
    timed("`rollout.yml --check`", "rollout.yml", "--check")
    timed("A first rollout, which compiles", "rollout.yml")
    sql("SELECT count(local_cache.detach_table(relation)) FROM local_cache.mapping")
    timed(ATTACHING, "rollout.yml")
    unchanged = timed(UNCHANGED, "rollout.yml")
    if sql("SELECT count(*) FROM local_cache.mapping") != count or unchanged.count("changed")[GUEST.name]:
        raise SystemExit(f"The tables were not attached by the first run:\n{unchanged.output}")
    for playbook in ("tables.yml", "health.yml", "monitoring.yml", "rollback.yml"):
        timed(f"`{playbook}`", playbook)
    sql(f"DROP TABLE {', '.join(tables)}")
    return seconds, unchanged.count("ok")[GUEST.name] + unchanged.count("skipped")[GUEST.name]


def measure_playbooks(controller: Controller, rounds: int) -> list[Row]:
    controller.run("rollback.yml")
    one: list[dict[str, float]] = []
    many: list[dict[str, float]] = []
    tasks = 0
    for number in range(1, rounds + 1):
        progress(f"Playbooks, round {number} of {rounds}")
        for count, runs in ((1, one), (MANY_TABLES, many)):
            seconds, tasks_now = time_playbooks(controller, count)
            runs.append(seconds)
            tasks = max(tasks, tasks_now)
    rows = [
        Row.comparing(title, [run[title] for run in many], [run[title] for run in one], TARGETS.get(title))
        for title in one[0]
    ]
    return [*rows, Row("Tasks in a rollout that changes nothing, skipped ones too", str(tasks), target="20")]


def measure(rounds: int) -> None:
    progress("Preparing the server")
    controller = prepare()
    publish("outage", ("Measure", "Rollout", "`systemctl restart`"), measure_outage(controller, rounds))
    publish("playbooks", ("Run", f"{MANY_TABLES} tables", "One table"), measure_playbooks(controller, rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    move_beside([GUEST], "benchmarks.lifecycle")
    measure(arguments.rounds)
