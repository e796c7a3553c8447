"""SQL, psql, redis-cli and HAProxy examples, on a server that rollout.yml has set up."""

import json
import re
import socket
import subprocess
import sys
from dataclasses import dataclass

import pytest
import yaml

from devtools import manual
from devtools.cluster import Cluster, running_cluster
from devtools.machine import (
    CommandError,
    free_port,
    install_packages,
    run,
    scratch_directory,
    service_program,
)
from devtools.pg_cron import add_pg_cron
from devtools.playbooks import Controller
from tests.docs.sessions import COMMANDS, calling
from tests.playbooks.harness import DATABASE, eventually

TOKEN = "token-0123456789abcdef"
DOCUMENTED_PORT = "6380"
# What the manual takes the reader's database to have.
SCHEMA = """
CREATE ROLE web; CREATE ROLE reports;
CREATE TABLE items (id int PRIMARY KEY, name text, price numeric(8, 2), deleted_at timestamptz);
INSERT INTO items VALUES (1, 'pen', 1), (2, 'ink', 2), (7, 'cup', 7), (42, 'lamp', 19.90);
CREATE TABLE order_lines (order_id bigint, line int, PRIMARY KEY (order_id, line));
INSERT INTO order_lines VALUES (1001, 3), (1001, 4)"""


@dataclass(frozen=True)
class Server:
    cluster: Cluster
    resp_port: int

    def psql(self, *arguments, database=DATABASE):
        options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]
        return self.cluster.run("psql", *options, database, *arguments)


@pytest.fixture(scope="module")
def server(stock_installation):
    with scratch_directory() as directory:
        add_pg_cron(installation := stock_installation.private_copy(directory / "postgresql"))
        with running_cluster(installation, {"cron.use_background_workers": "on"}) as cluster:
            cluster.run("createdb", DATABASE)
            (server := Server(cluster, free_port())).psql("-c", SCHEMA)
            host = yaml.safe_load(manual.examples("yaml", page="docs/stores.md")[0].text) | {
                "ansible_connection": "local",
                "ansible_become": False,
                "ansible_python_interpreter": sys.executable,
                "pg_local_cache_database": DATABASE,
                "pg_local_cache_pg_socket_dir": str(cluster.socket_dir),
                "pg_local_cache_state_dir": str(directory / "state"),
                "pg_local_cache_tables": [{"name": "items", "writable": True}, "order_lines"],
                "pg_local_cache_resp_enabled": True,
                "pg_local_cache_resp_port": server.resp_port,
                "pg_local_cache_resp_token": TOKEN,
            }
            (directory / "hosts.yml").write_text(yaml.safe_dump({"pg_local_cache": {"hosts": {"db": host}}}))
            Controller(directory / "hosts.yml").run("rollout.yml")
            yield server


def redis_cli(*arguments):
    install_packages("redis-tools")
    return run("redis-cli", "--no-raw", *arguments, env={"REDISCLI_AUTH": TOKEN})


def statements(example):
    return [each.strip() for each in re.split(r";[ \t]*(?:--.*)?\n", example.text) if each.strip()]


def test_sql(server):
    for example in manual.examples("sql"):
        for statement in statements(example):
            server.psql("-c", f"PREPARE example AS {statement}" if "$1" in statement else statement)


def test_the_queries_that_are_said_to_be_cached_are(server):
    for statement in statements(manual.examples("sql", page="docs/queries.md")[0]):
        verdict = json.loads(server.psql("-c", f"SELECT local_cache.explain($query${statement}$query$)"))
        assert verdict["cacheable"], (statement, verdict)


def test_psql_sessions_print_what_is_shown(server):
    server.psql(
        "-c", "SELECT local_cache.invalidate('public.items')", "-c", "SELECT * FROM items WHERE id = 1"
    )
    for command in (each for each in COMMANDS if each.prompt == "=>"):
        printed = server.psql("-c", command.text).splitlines()
        assert tuple(line.strip() for line in printed) == command.output, command


def test_psql_command_lines(server):
    """On a database that does not have the extension yet. Those with -h are for the scenarios' guests."""
    server.psql("-c", "CREATE TABLE items (id int PRIMARY KEY)", database="postgres")
    server.psql(
        "-c",
        "ALTER SYSTEM SET pg_local_cache.database = postgres",
        "-c",
        "ALTER SYSTEM SET pg_local_cache.port = 0",
    )
    server.cluster.pg_ctl("restart")
    try:
        for command in (each for each in calling("psql") if each.words[1] == DATABASE):
            server.psql(*command.words[2:], database="postgres")
        assert server.psql("-c", "SELECT served FROM local_cache.tables()", database="postgres") == "t\n"
    finally:
        server.psql("-c", "ALTER SYSTEM RESET ALL")
        server.cluster.pg_ctl("restart")
        eventually(lambda: is_listening(server.resp_port))


def test_redis_cli_prints_what_is_shown(server):
    for command in calling("redis-cli"):
        assert command.words[1:3] == ["-p", DOCUMENTED_PORT], command
        printed = redis_cli("-p", str(server.resp_port), *command.words[3:])
        # The RESP page's table has no such column.
        assert tuple(printed.replace(r",\"deleted_at\":null", "").splitlines()) == command.output, command


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def self_signed(path):
    """A key and its certificate in one file, which is also its own authority."""
    install_packages("openssl")
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    path.write_text(run("openssl", "req", "-x509", *key, "-subj", f"/CN={path.stem}"))
    return path


def test_the_tls_proxy_admits_only_clients_with_its_certificates(server, tmp_path):
    (example,) = manual.examples("haproxy")
    own, known, unknown = (
        self_signed(tmp_path / f"{name}.pem") for name in ("server", "clients-ca", "other")
    )
    port = free_port()
    text, binds = re.subn(r"bind \S+", f"bind 127.0.0.1:{port}", example.text)
    text, servers = re.subn(rf"127.0.0.1:{DOCUMENTED_PORT}\b", f"127.0.0.1:{server.resp_port}", text)
    assert (binds, servers) == (1, 1)
    (tmp_path / "haproxy.cfg").write_text(text.replace("/etc/haproxy", str(tmp_path)))

    def get(*identity):
        return redis_cli(
            "-p", str(port), "--tls", "--cacert", own, *identity, "GET", 'CRUD:app.public.items:{"id":42}'
        )

    with subprocess.Popen(
        [service_program("haproxy", "haproxy"), "-db", "-f", tmp_path / "haproxy.cfg"]
    ) as proxy:
        try:
            eventually(lambda: is_listening(port))
            assert "lamp" in get("--cert", known, "--key", known)
            for identity in ([], ["--cert", unknown, "--key", unknown]):
                with pytest.raises(CommandError):
                    get(*identity)
        finally:
            proxy.terminate()
