"""A real PgBouncer, paused around the restart and always resumed."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.rows import dict_row

from devtools.machine import IS_ROOT, SERVER_ACCOUNT, service_program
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

    @property
    def paused(self):
        return {row["name"] for row in self.command("SHOW DATABASES") if row["paused"]}


@pytest.fixture
def pooler(host):
    directory = host.cluster.socket_dir
    (directory / "users.txt").write_text(f'"postgres" "{PASSWORD}"\n')
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\napp-pool = host={directory} dbname=app\nother = host={directory} dbname=postgres\n"
        f"[pgbouncer]\nunix_socket_dir = {directory}\nlisten_port = {PORT}\npool_mode = transaction\n"
        f"auth_type = plain\nauth_file = {directory}/users.txt\nadmin_users = postgres\n"
    )
    account = ["--user", SERVER_ACCOUNT.pw_name] if IS_ROOT else []
    with subprocess.Popen(
        [service_program("pgbouncer", "pgbouncer"), "--quiet", *account, directory / "pgbouncer.ini"]
    ) as process:
        try:
            eventually((directory / f".s.PGSQL.{PORT}").exists)
            yield Pooler(directory)
        finally:
            process.kill()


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
    assert "refused SHOW" in host.refusal("restart", pgbouncer=OPTIONS | {"password": "wrong-one"})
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
        host.module("restart", only_finish=True, pgbouncer=OPTIONS)
    eventually(lambda: pooler.paused == {"other"})
    eventually(lambda: not host.attempt("info").get("failed"))
    assert host.running_build == host.builds.current.id
