"""What a rollout costs the writers of a Patroni cluster, against one switchover. Rewrites its table.

The cluster is one of the Patroni scenario's. Bare switchovers and rollouts that restart every member take
turns. The write gap is the sum of all the waits for a commit, so a rollout cannot hide a second one.
"""

import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.guests import Row, move_beside, progress, publish
from devtools import scenarios
from devtools.machine import run
from devtools.patroni import Patroni
from devtools.playbooks import ENVIRONMENT, Controller
from devtools.traffic import Traffic, traffic

SCENARIO = scenarios.DIRECTORY / "patroni"
CLUSTERS = {3: "orders", 4: "billing"}
# Anything shorter is a commit on a busy machine.
SHORTEST_WAIT_SECONDS = 0.2


def write_gap(client: Traffic) -> float:
    return sum(gap for gap in client.gaps if gap >= SHORTEST_WAIT_SECONDS)


def postmasters(cluster: Patroni) -> set[object]:
    def started_at(member: str) -> object:
        with psycopg.connect(host=member, user="postgres") as connection:
            return connection.execute("SELECT pg_postmaster_start_time()").fetchone()

    return set(map(started_at, cluster.members))


def seen_by_clients(cluster: Patroni, change: Callable[[], object], restarts: int) -> tuple[Traffic, Traffic]:
    """One finds the leader by itself, and one goes through PgBouncer."""
    leader, before = cluster.leader(), postmasters(cluster)
    with traffic(cluster.direct) as direct, traffic(cluster.pooled, row=2) as pooled:
        change()
        cluster.await_whole()
    if cluster.leader() == leader or len(before - postmasters(cluster)) != restarts:
        raise SystemExit(f"Expected a new leader, and {restarts} members with a new postmaster.")
    if anomalies := direct.anomalies + pooled.anomalies:
        raise SystemExit(f"The cluster gave wrong answers: {anomalies}")
    return direct, pooled


def measure(members: list[str], rounds: int) -> None:
    progress("Preparing the cluster")
    controller, limit = Controller(SCENARIO / "inventory"), f"--limit={','.join(members)}"
    controller.run(SCENARIO / "prepare.yml", limit)
    program = Path(sys.executable).with_name("ansible-inventory")
    variables = json.loads(run(program, "-i", controller.inventory, "--host", members[0], env=ENVIRONMENT))
    cluster = Patroni(members, variables)
    cluster.await_whole()
    controller.run("rollout.yml", limit)
    cluster.await_whole()

    bare, direct, pooled = [], [], []
    for number in range(1, rounds + 1):
        progress(f"Switchovers, round {number} of {rounds}")
        bare.append(write_gap(seen_by_clients(cluster, cluster.switch_over, restarts=1)[0]))
        budget = variables["pg_local_cache_memory_budget_mb"] + number
        roll_out = partial(controller.run, "rollout.yml", limit, pg_local_cache_memory_budget_mb=budget)
        clients = seen_by_clients(cluster, roll_out, restarts=len(members))
        direct.append(write_gap(clients[0]))
        pooled.append(clients[1])
    publish(
        "patroni",
        (f"Patroni {cluster.get('/patroni')['patroni']['version']}", "Rollout", "One bare switchover"),
        [
            Row.comparing("Write gap", direct, bare, 1.2),
            Row.comparing("The same through PgBouncer", [write_gap(each) for each in pooled], bare),
            Row.failures_through_pgbouncer(pooled),
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--patroni", type=int, choices=CLUSTERS, default=4, help="the major version")
    arguments = parser.parse_args()
    guests = [guest for guest in scenarios.guests_of("patroni") if CLUSTERS[arguments.patroni] in guest.name]
    move_beside(guests, "benchmarks.patroni")
    measure([guest.name for guest in guests], arguments.rounds)
