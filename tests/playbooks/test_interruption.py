"""Runs that are killed, and runs that collide."""

import random
import shutil

from devtools.machine import free_port
from devtools.playbooks import Outcome, kill_with_descendants

# Parts of task names. The run is killed as the task is announced, so all before it have been done.
BOUNDARIES = {
    "rollout.yml": [
        "Take the run lock",
        "Observe the server",
        "Judge each cluster",
        "Show the plan",
        "Look for a compiler",
        "Compile the extension",
        "Rehearse and install",
        "Provide the RESP role",
        "Decide who goes next",
        "Edit the configuration",
        "Restart PostgreSQL",
        "drop the extension",
        "Attach and detach",
        "Repair tables",
        "Verify on the running",
        "Summary",
        "Release the run lock",
    ],
    "rollback.yml": [
        "drop the extension",
        "Edit the configuration",
        "Restart PostgreSQL",
        "Remove what RESP",
        "Delete the files",
        "Release the run lock",
    ],
}
CASES = [
    (killed, task, then) for killed, tasks in BOUNDARIES.items() for task in tasks for then in BOUNDARIES
]
ANNOUNCE_AT_ONCE = {"ANSIBLE_DISPLAY_SKIPPED_HOSTS": "true", "PYTHONUNBUFFERED": "1"}


def pytest_generate_tests(metafunc):
    if "killed" in metafunc.fixturenames:
        every = metafunc.config.getoption("--every-boundary")
        metafunc.parametrize(
            ("killed", "task", "then"), CASES if every else random.Random(4).sample(CASES, 5)
        )


def run_until(process, task):
    assert any(line.startswith("TASK") and task in line for line in process.stdout), f"no task {task}"


def test_a_killed_run_is_finished_or_undone(host, killed, task, then):
    port = free_port()
    untouched, controller = (
        host.snapshot(),
        host.controller(ANNOUNCE_AT_ONCE, resp_enabled=True, resp_port=port),
    )
    if killed == "rollback.yml":
        host.module("resp", settings={"port": port})
        host.roll_out(port=port)
    with controller.start(killed) as process:
        run_until(process, task)
        kill_with_descendants(process.pid)
    host.sql("UPDATE items SET v = v")
    outcome = controller.run(then)
    if then == "rollback.yml":
        assert host.snapshot() == untouched
    else:
        assert outcome.says("came from the cache")
        assert outcome.says("answered AUTH and PING")
        assert host.plan(tables=["items"], settings={"port": port})["steps"] == []
    assert host.starts <= 2 + (killed == "rollback.yml") + (killed != then)


def test_a_second_run_is_refused_and_does_not_disturb_the_first(host):
    controller = host.controller(ANNOUNCE_AT_ONCE, long_transaction_seconds=0)
    with host.cluster.connect(autocommit=False) as delaying, controller.start("rollout.yml") as first:
        delaying.execute("SELECT 1")
        run_until(first, "Restart PostgreSQL")
        second = controller.attempt("rollback.yml")
        delaying.close()
        rest = first.stdout.read()
    assert not second.succeeded
    assert second.says("Another run is at work on this server")
    assert first.returncode == 0, rest


def test_sources_that_change_after_the_plan_are_not_rolled_out(host):
    source = shutil.copytree(host.builds.current.source, host.scratch / "source")
    with host.controller(ANNOUNCE_AT_ONCE, source_dir=source).start("rollout.yml") as process:
        run_until(process, "Take the run lock")
        (source / "src/pulled.h").write_text("/* new */")
        outcome = Outcome(False, process.stdout.read())
    assert outcome.says("have changed since the plan")
    assert (host.installed_files, host.starts) == ([], 1)


def test_a_silent_run_loses_the_lock_and_can_change_nothing_more(host):
    host.module("lock", server={"run": "first"})
    assert "(first)" in host.refusal("lock", server={"run": "second"})
    assert "(first)" in host.refusal("config", state="absent")
    host.module("lock", server={"run": "second", "run_lease_seconds": 0})
    assert "taken over" in host.refusal("config", state="absent", server={"run": "first"})
    host.module("lock", state="absent", server={"run": "first"})
    assert "(second)" in host.refusal("lock", server={"run": "third"})
    host.module("lock", state="absent", server={"run": "second"})
    assert not host.state_dir.exists()
