"""In order, on one server: it starts without the cache, and has it from the second test on."""

from contextlib import contextmanager

import pytest

from devtools.playbooks import kill_with_descendants
from devtools.traffic import traffic
from plugins.module_utils.system import wait_until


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


@pytest.fixture(autouse=True)
def application_notices_only_a_wait(server, pgbouncer):
    with traffic(f"{pgbouncer} dbname=app user=app password=app") as application:
        yield
        assert not server.pgbouncer_is_paused()
    assert application.errors == []
    assert application.anomalies == []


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


def test_the_restart_outlives_its_controller(server, controller, doomed_controller, password):
    starts = server.starts()

    with (
        start_held_back(server) as is_held,
        doomed_controller.start("rollout.yml", pg_local_cache_memory_budget_mb=64) as run,
    ):
        assert wait_until(lambda: is_held() or run.poll() is not None, 600, interval=0.05)
        assert run.poll() is None, run.communicate()[0]
        kill_with_descendants(run.pid)
        assert server.pgbouncer_is_paused()
        assert password not in server.host.check_output("ps axeww")

    assert wait_until(lambda: not server.pgbouncer_is_paused(), 60, interval=0.05)
    assert server.setting("memory_budget_mb") == "64"
    controller.run("rollout.yml", pg_local_cache_memory_budget_mb=64)
    assert server.starts() == starts + 1
    assert server.reads_from_cache()
