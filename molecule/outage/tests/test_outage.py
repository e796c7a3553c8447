"""In order, on one server: it starts without the cache, and has it from the second test on."""

import time
from contextlib import contextmanager
from dataclasses import replace

import psycopg
import pytest
from psycopg.rows import dict_row

from devtools.playbooks import kill_with_descendants
from devtools.traffic import traffic


@pytest.fixture
def server(servers):
    [only] = servers
    return only


@pytest.fixture
def password(server):
    return server.variables["pg_local_cache_pgbouncer_password"]


@pytest.fixture
def pgbouncer(server):
    return f"host={server.address} port={server.variables['pg_local_cache_pgbouncer_port']}"


@pytest.fixture
def is_paused(server, pgbouncer, password):
    user = server.variables["pg_local_cache_pgbouncer_user"]
    with psycopg.connect(
        pgbouncer, dbname="pgbouncer", user=user, password=password, autocommit=True
    ) as console:
        cursor = psycopg.ClientCursor(console, row_factory=dict_row)
        yield lambda: any(database["paused"] for database in cursor.execute("SHOW DATABASES"))


@pytest.fixture(autouse=True)
def application_notices_only_a_wait(pgbouncer, is_paused):
    with traffic(f"{pgbouncer} dbname=app user=app password=app") as application:
        yield
        assert not is_paused()
    assert application.errors == []
    assert application.anomalies == []


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_held_back(server):
    """The server's unit can stop it, but does not start it again until the block is left."""
    drop_in = f"/run/systemd/system/{server.unit}.d"
    hold = "[Service]\nExecStartPre=/bin/sh -c 'while test -e /run/hold; do sleep 0.05; done'\n"
    server.host.check_output("touch /run/hold && mkdir %s && echo %s > %s/hold.conf", drop_in, hold, drop_in)
    server.host.check_output("systemctl daemon-reload")
    try:
        yield lambda: server.host.service(server.unit).systemd_properties["SubState"] == "start-pre"
    finally:
        server.host.check_output("rm -r /run/hold %s && systemctl daemon-reload", drop_in)


def test_a_first_rollout_that_does_not_start_is_undone(server, assert_failed_start_is_undone):
    assert_failed_start_is_undone(server)


def test_the_most_verbose_rollout_shows_no_password(server, controller, password):
    outcome = controller.run("rollout.yml", "-vvv", "--diff")

    assert server.reads_from_cache()
    assert password not in outcome.output
    assert password not in server.host.check_output("journalctl --all --output=verbose")
    places = "/etc/postgresql /home /root /tmp /var/lib/pg_local_cache /var/log/postgresql"
    # Last, since sudo logs this command.
    server.host.run_expect([1], f"grep --recursive --files-with-matches %s {places}", password)


def test_an_upgrade_that_does_not_start_is_undone(server, assert_failed_start_is_undone):
    library = server.library.sha256sum

    assert_failed_start_is_undone(server)

    assert server.library.sha256sum == library
    assert server.reads_from_cache()


def test_the_restart_outlives_its_controller(server, controller, password, is_paused):
    starts = server.starts()
    # No shared ssh connection, which would outlive the controller.
    doomed = replace(controller, environment={"ANSIBLE_SSH_ARGS": "-o ControlMaster=no -o ControlPath=none"})

    with (
        start_held_back(server) as is_held,
        doomed.start("rollout.yml", pg_local_cache_memory_budget_mb=64) as run,
    ):
        wait_until(lambda: is_held() or run.poll() is not None)
        assert run.poll() is None, run.communicate()[0]
        kill_with_descendants(run.pid)
        assert is_paused()
        assert password not in server.host.check_output("ps axeww")

    wait_until(lambda: not is_paused(), 60)
    assert server.setting("memory_budget_mb") == "64"
    controller.run("rollout.yml", pg_local_cache_memory_budget_mb=64)
    assert server.starts() == starts + 1
    assert server.reads_from_cache()
