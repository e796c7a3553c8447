"""The exporter's role: what it may do, when it is refused, and that it goes without a trace."""

import re
from contextlib import nullcontext

import psycopg
import pytest

from plugins.module_utils.errors import Failure
from plugins.module_utils.monitor_functions import NAME
from plugins.module_utils.table_list import quoted
from tests.monitoring.harness import DATABASE


def dump(server):
    return re.sub(r"(?m)^\\(un)?restrict .*", "", server.cluster.run("pg_dumpall", "--schema-only"))


def test_the_role_may_call_its_functions_and_nothing_else(server):
    server.provide()
    assert server.sql(f"SELECT {NAME}.status() -> 'ready'", user=NAME) is True
    for statement in ("TABLE items", "SELECT local_cache.stats()", "SHOW data_directory"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            server.sql(statement, user=NAME)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        server.sql(f"SELECT {NAME}.status()", user="owner")


def test_lookalikes_made_by_the_databases_owner_are_not_called(server):
    server.provide()
    server.sql("SELECT local_cache.detach_table('items'); DROP EXTENSION pg_local_cache")
    server.sql(
        """CREATE SCHEMA local_cache; CREATE SCHEMA local_cache_kv;
           CREATE FUNCTION local_cache.stats() RETURNS jsonb RETURN '{"called": 1}'::jsonb;
           CREATE FUNCTION local_cache.health() RETURNS jsonb RETURN '{"called": 1}'::jsonb;
           CREATE VIEW local_cache_kv.sweep_status
               (store, seconds_behind, failing, expired_total, evicted_total)
               AS SELECT 'called', 0::float8, false, 0::bigint, 0::bigint""",
        user="owner",
    )
    assert "called" not in server.sql(f"SELECT {NAME}.status()", user=NAME)
    assert server.sql(f"SELECT count(*) FROM {NAME}.stores()", user=NAME) == 0


def test_damage_is_repaired_and_nothing_else_is_changed(server):
    server.sql(f"REVOKE CONNECT ON DATABASE {quoted(DATABASE)} FROM PUBLIC")
    server.provide()
    provided = dump(server)
    for damage in (
        f"ALTER ROLE {NAME} NOLOGIN",
        f"REVOKE CONNECT ON DATABASE {quoted(DATABASE)} FROM {NAME}",
        f"REVOKE USAGE ON SCHEMA {NAME} FROM {NAME}",
        f"DROP FUNCTION {NAME}.tables",
        f"COMMENT ON SCHEMA {NAME} IS 'Created by pg_local_cache monitoring, version 0'",
    ):
        assert server.provide() == []
        server.sql(damage)
        assert len(server.provide()) == 1
    assert dump(server) == provided


def test_removal_covers_copies_of_the_database(server):
    server.sql(f"CREATE DATABASE copy TEMPLATE {quoted(DATABASE)}", "postgres")
    before = dump(server)
    server.sql("DROP DATABASE copy")
    server.provide()
    server.sql(f"CREATE DATABASE copy TEMPLATE {quoted(DATABASE)}", "postgres")
    assert server.remove()
    assert dump(server) == before
    assert server.remove() == []


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (f"CREATE VIEW mine AS SELECT {NAME}.status()", "is needed by rule _RETURN on view public.mine"),
        (f"CREATE TABLE {NAME}.notes ()", f"is needed by table {NAME}.notes"),
        (f"ALTER TABLE items OWNER TO {NAME}", "REASSIGN OWNED"),
    ],
)
def test_removal_takes_nothing_of_the_users_along(server, statement, words):
    server.provide()
    server.sql(statement)
    with pytest.raises(Failure, match=words):
        server.remove()
    assert server.provide() == []


@pytest.mark.parametrize("kind", ["role", "schema"])
def test_a_namesake_is_neither_used_nor_dropped(server, kind):
    server.sql(f"CREATE {kind} {NAME}")
    with pytest.raises(Failure, match=f"There is a {kind} named {NAME} that monitoring did not create"):
        server.provide()
    assert server.remove() == []


def test_pg_hba_must_let_the_exporter_in(server):
    file = server.cluster.data_dir / "pg_hba.conf"
    for others, cause in {
        "local all all scram-sha-256": r"Line 2 of .* \(scram-sha-256\) keeps out",
        f"local other {NAME} peer\nhost all all ::1/128 trust": "pg_hba.conf keeps out",
        f"local all app,{NAME} reject\nlocal all all peer": "Line 2",
    }.items():
        rules = f"local all postgres trust\n{others}\n"
        file.write_text(rules)
        with pytest.raises(Failure, match=cause) as refusal:
            server.provide()
        assert file.read_text() == rules
        assert server.sql(f"SELECT to_regrole('{NAME}')") is None
    file.write_text(f"{str(refusal.value).splitlines()[-1]}\n{rules}")
    assert server.provide()


def test_pg_hba_is_read_as_the_server_reads_it(server):
    file = server.cluster.data_dir / "pg_hba.conf"
    has_patterns = server.cluster.installation.major >= 16
    for entry, covers in {
        f"+{NAME}": True,
        r"/\mlocal_[[:alpha:]]+_": has_patterns,
        "/^other": False,
    }.items():
        file.write_text(f"local all postgres trust\nlocal all {entry} reject\nlocal all all peer\n")
        with pytest.raises(Failure, match="Line 2") if covers else nullcontext():
            server.provide()
