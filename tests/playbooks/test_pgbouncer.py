"""A real PgBouncer, paused around the restart and always resumed."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.rows import dict_row

from devtools.machine import IS_ROOT, SERVER_ACCOUNT, free_port, run, service_program
from tests.playbooks.harness import FAILS_TO_START, HeldShutdown, eventually

PORT, PASSWORD = 6432, "correct-horse"
OPTIONS = {"port": PORT, "user": "postgres", "password": PASSWORD}


class Pooler:
    def __init__(self, directory):
        self.directory = directory

    def connect(self, database="app-pool", **options):
        options = {"autocommit": True, "prepare_threshold": None, **options}
        return psycopg.connect(
            host=str(self.directory),
            port=PORT,
            dbname=database,
            user="postgres",
            password=PASSWORD,
            **options,
        )

    def command(self, text):
        with self.connect("pgbouncer", cursor_factory=psycopg.ClientCursor, row_factory=dict_row) as console:
            cursor = console.execute(text)
            return cursor.fetchall() if cursor.description else []

    def reconfigure(self, old, new):
        file = self.directory / "pgbouncer.ini"
        file.write_text(file.read_text().replace(old, new))
        self.command("RELOAD")

    @property
    def paused(self):
        return {row["name"] for row in self.command("SHOW DATABASES") if row["paused"]}


@contextmanager
def running_pooler(host, settings="", port=PORT):
    directory = host.cluster.socket_dir
    (directory / "users.txt").write_text(f'"postgres" "{PASSWORD}"\n"watcher" "{PASSWORD}"\n')
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\napp-pool = host={directory} dbname=app\nother = host={directory} dbname=postgres\n"
        f"[pgbouncer]\nunix_socket_dir = {directory}\nlisten_port = {port}\npool_mode = transaction\n"
        f"auth_type = plain\nauth_file = {directory}/users.txt\nadmin_users = postgres\n"
        f"stats_users = watcher\nlogfile = {directory}/pgbouncer.log\n{settings}"
    )
    account = ["--user", SERVER_ACCOUNT.pw_name] if IS_ROOT else []
    with subprocess.Popen(
        [service_program("pgbouncer", "pgbouncer"), "--quiet", *account, directory / "pgbouncer.ini"]
    ) as process:
        try:
            eventually((directory / f".s.PGSQL.{port}").exists)
            yield Pooler(directory)
        finally:
            process.kill()


@pytest.fixture
def pooler(host):
    with running_pooler(host) as running:
        yield running


def write_while(pooler, work):
    """Returns the work's result and the number of writes; any failed write fails the test."""
    with ThreadPoolExecutor() as threads, pooler.connect() as connection:
        result, writes = threads.submit(work), 0
        while not result.done():
            connection.execute("INSERT INTO items VALUES (%s), (%s)", [-2 * writes - 1, -2 * writes - 2])
            connection.execute("SELECT pg_sleep(0.005)")
            writes += 2
    return result.result(), writes


def test_no_transaction_fails_and_no_password_shows(host, pooler):
    variables = {f"pgbouncer_{name}": value for name, value in OPTIONS.items()}
    controller = host.controller(**variables)
    outcome, writes = write_while(pooler, lambda: controller.run("rollout.yml", "-vvv", "--diff"))
    assert outcome.says("while PgBouncer held its clients")
    assert host.sql("SELECT count(*) FROM items WHERE id < 0") == writes
    assert PASSWORD not in outcome.output
    assert not any(PASSWORD in path.read_text() for path in host.state_dir.rglob("*.json"))


def test_clients_are_held_through_a_failed_start_too(host, pooler):
    host.stage(host.builds.faulty(FAILS_TO_START))
    refusal, writes = write_while(pooler, lambda: host.refusal("restart", pgbouncer=OPTIONS))
    assert "were restored" in refusal
    assert host.sql("SELECT count(*) FROM items WHERE id < 0") == writes


def test_a_pause_that_cannot_be_had_restarts_nothing(host, pooler):
    host.stage()
    assert "authentication failed" in host.refusal("restart", pgbouncer=OPTIONS | {"password": "wrong-one"})
    assert "Did you mean app-pool?" in host.refusal(
        "restart", pgbouncer=OPTIONS | {"databases": ["app_pool"]}
    )
    with pooler.connect(autocommit=False) as connection:
        connection.execute("SELECT 1")
        refusal = host.refusal(
            "restart", long_transaction_seconds=600, pgbouncer=OPTIONS | {"timeout_seconds": 1}
        )
    assert "could not pause app-pool within 1 s" in refusal
    assert (pooler.paused, host.starts) == (set(), 1)


@pytest.mark.parametrize("job_signal", [None, signal.SIGTERM, signal.SIGKILL])
def test_it_is_resumed_whoever_dies(host, pooler, job_signal):
    host.stage()
    pooler.command("PAUSE other")
    held = HeldShutdown(host, pgbouncer=OPTIONS)
    assert pooler.paused == {"app-pool", "other"}
    held.kill_module()
    if job_signal:
        os.kill(held.job(), job_signal)
    held.release()
    if job_signal == signal.SIGKILL:
        host.module("restart", only="finish", pgbouncer=OPTIONS)
    eventually(lambda: pooler.paused == {"other"})
    eventually(lambda: not host.attempt("info").get("failed"))
    assert host.running_build == host.builds.current.id


def trial(host, /, **options):
    result = host.attempt("restart", only="try_pgbouncer", pgbouncer=OPTIONS | options)
    return result.get("msg") or result["summary"][0]


def test_a_login_that_cannot_pause_is_refused_in_check_mode_and_before_any_change(host, pooler):
    variables = {f"pgbouncer_{name}": value for name, value in (OPTIONS | {"user": "watcher"}).items()}
    controller, untouched = host.controller(**variables), host.snapshot()
    run(sys.executable, "-m", "venv", "--without-pip", host.scratch / "bare")
    without_psycopg = {"ansible_python_interpreter": host.scratch / "bare/bin/python"}
    for outcome in (
        controller.attempt("rollout.yml", "--check", **without_psycopg),
        controller.attempt("rollout.yml"),
    ):
        assert not outcome.succeeded
        assert outcome.says("admin access needed"), outcome.output
        assert outcome.output.count("fatal:") == 1
    assert host.snapshot() == untouched


def test_a_session_that_pause_would_wait_for_in_vain_holds_up_no_other_client(host, pooler):
    pooler.reconfigure("dbname=postgres", "dbname=postgres pool_mode=session")
    assert trial(host) == "PgBouncer would pause app-pool, other."
    with pooler.connect("other") as connection:
        connection.execute("SELECT 1")
        assert "cannot pause other, where clients keep" in trial(host, timeout_seconds=1)
        assert trial(host, databases=["app-pool"]) == "PgBouncer would pause app-pool."


def test_a_pgbouncer_that_is_wholly_paused_is_left_so(host, pooler):
    host.stage()
    pooler.command("PAUSE")
    assert host.module("restart", pgbouncer=OPTIONS)["changed"]
    with pytest.raises(psycopg.Error, match="already suspended/paused"):
        pooler.command("PAUSE")


def test_idle_databases_of_the_fallback_entry_are_paused_and_resumed(host, pooler):
    def listed():
        return {row["name"] for row in pooler.command("SHOW DATABASES")}

    pooler.reconfigure("[pgbouncer]", f"* = host={pooler.directory}\n[pgbouncer]")
    host.stage()
    held = HeldShutdown(host, pgbouncer=OPTIONS)
    eventually(lambda: "app" not in listed())
    held.release()
    with held.module:
        assert "while PgBouncer held its clients" in held.module.stdout.read()
    for name in ("app", "postgres"):
        assert f"PAUSE '{name}'" in (pooler.directory / "pgbouncer.log").read_text()
        with pooler.connect(name, connect_timeout=30) as connection:
            assert name not in pooler.paused
            connection.execute("SELECT 1")


def test_a_port_that_several_pgbouncers_may_share(host):
    port = free_port()
    with running_pooler(host, "so_reuseport = 1\nlisten_addr = 127.0.0.1\n", port):
        assert "may lead to another PgBouncer" in trial(host, host="127.0.0.1", port=port)
        assert "would pause app-pool" in trial(host, port=port)
