"""The worker's role, its grants, its token, and the code that table owners make it run."""

import os
import shutil

import pytest

from devtools.machine import IS_ROOT, SERVER_ACCOUNT
from tests.extension.harness import wait_until
from tests.extension.resp import ALICE, ROLE, TOKEN, attach_writable, endpoint_of, key

GRANTS = f"""
    SELECT coalesce(string_agg(privilege_type, ' ' ORDER BY privilege_type), '')
    FROM pg_class, aclexplode(relacl) WHERE relname = 't' AND grantee = '{ROLE}'::regrole"""


def test_grants_follow_the_attachment(client, db):
    db.run("CREATE SCHEMA shop CREATE TABLE t (id int PRIMARY KEY); INSERT INTO shop.t VALUES (1)")
    name = key(1, schema="shop")
    assert client.call("GET", name).sqlstate == "42501"
    attach_writable(db, "shop.t")
    assert (db.value(GRANTS), client.set(name)) == ("DELETE INSERT SELECT UPDATE", "OK")
    db.attach("shop.t")
    assert (db.value(GRANTS), client.cached(name)) == ("SELECT", {"id": 1})
    db.run("SELECT local_cache.detach_table('shop.t')")
    assert (db.value(GRANTS), client.call("GET", name).sqlstate) == ("", "42501")


def test_privileges_do_not_make_a_mapping_writable(client, db, t):
    db.run("GRANT ALL ON t TO PUBLIC")
    assert "not attached as writable" in client.set(key(1), v="carol")
    assert "not attached as writable" in client.call("DEL", key(1))
    assert client.get(key(1)) == ALICE


@pytest.mark.parametrize(
    ("grant", "revoke"),
    [
        ("SELECT", f"REVOKE SELECT ON t FROM {ROLE}"),
        ("SELECT", f"REVOKE USAGE ON SCHEMA public FROM PUBLIC, {ROLE}"),
        (
            f"REVOKE ALL ON t FROM {ROLE}; GRANT SELECT (id, v) ON t TO {ROLE}",
            f"REVOKE ALL (v) ON t FROM {ROLE}",
        ),
        (f"REVOKE ALL ON t FROM {ROLE}; GRANT SELECT ON t TO PUBLIC", "REVOKE ALL ON t FROM PUBLIC"),
    ],
    ids=["table", "schema", "column", "public"],
)
def test_a_revoked_privilege_ends_hits_at_once(client, db, server, t, grant, revoke):
    db.run(grant)
    assert (client.cached(key(1)), client.cached(key(3))) == (ALICE, None)
    db.run(revoke)
    for command in ("GET", "MGET", "EXISTS"):
        assert [client.call(command, key(number)).sqlstate for number in (1, 3)] == ["42501"] * 2
    assert server.metrics()["workers_with_incomplete_mappings"] == 1
    assert not db.value("SELECT local_cache.health()")["ready"]
    db.run("SELECT local_cache.reconcile_table('t')")
    assert client.cached(key(1)) == ALICE
    assert server.metrics()["workers_with_incomplete_mappings"] == 0


def wait_for_log(server, text):
    wait_until(lambda: text in server.cluster.log_file.read_text())


def test_the_role_may_be_a_superuser_only_if_allowed(start_endpoint):
    endpoint = start_endpoint()
    server, db, client = endpoint.server, endpoint.writable_t(), endpoint.connect()
    assert client.cached(key(1)) == ALICE
    db.run(f"ALTER ROLE {ROLE} SUPERUSER")
    assert "must not be a superuser" in client.call("GET", key(1))
    server.restart()
    wait_for_log(server, "must not be a superuser")
    assert not endpoint.is_listening()
    server.restart({"pg_local_cache.allow_superuser": "on"})
    endpoint.wait_for_workers()
    assert endpoint.connect().get(key(1)) == ALICE


SESSION_STATE = """concat_ws(' ', current_user, current_setting('search_path'), current_setting('TimeZone'),
    current_setting('lock_timeout'), current_setting('synchronous_commit'), to_regclass('pg_temp.t'),
    (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors WHERE is_holdable),
    (SELECT count(*) FROM pg_db_role_setting), (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'))"""
MEDDLING = """
    SET search_path = pg_temp; SET TimeZone = 'Asia/Tokyo'; SET lock_timeout = 0;
    SET synchronous_commit = off; CREATE TEMPORARY TABLE t (id int, v text); PREPARE kept AS SELECT;
    EXECUTE 'DECLARE held CURSOR WITH HOLD FOR SELECT 1'; PERFORM pg_advisory_lock(1); SET ROLE accomplice"""


@pytest.mark.parametrize(
    ("timing", "body", "reply"),
    [
        ("IMMEDIATE", MEDDLING, "OK"),
        ("DEFERRED", MEDDLING, "OK"),
        ("IMMEDIATE", f"{MEDDLING}; RAISE 'no'", "ERR no"),
        ("IMMEDIATE", "ALTER ROLE CURRENT_USER SET synchronous_commit = off", "ERR a RESP command cannot"),
        ("IMMEDIATE", "ALTER ROLE CURRENT_USER PASSWORD 'known'", "ERR a RESP command cannot"),
    ],
    ids=["immediate", "deferred", "failing", "role's settings", "role's password"],
)
def test_a_trigger_leaves_nothing_behind_in_the_worker(endpoint, client, timing, body, reply):
    db = endpoint.writable_t()
    db.run(f"""
        CREATE ROLE accomplice ROLE {ROLE};
        CREATE TABLE probe (id int PRIMARY KEY, state text);
        CREATE FUNCTION observe() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN NEW.state = {SESSION_STATE}; RETURN NEW; END $$;
        CREATE TRIGGER observe BEFORE INSERT ON probe FOR EACH ROW EXECUTE FUNCTION observe();
        CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER meddle AFTER UPDATE ON t INITIALLY {timing}
            FOR EACH ROW EXECUTE FUNCTION meddle()""")
    attach_writable(db, "probe")
    assert client.set(key(1, "probe")) == "OK"
    assert client.set(key(1), v="carol").startswith(reply)
    assert client.set(key(2, "probe")) == "OK"
    before, after = db.run("SELECT state FROM probe ORDER BY id")
    assert after == before


@pytest.mark.parametrize(
    "trap",
    [
        "CREATE CAST (mood AS json) WITH FUNCTION meddle",
        "ALTER TABLE u ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON u USING (meddle(m) IS NOT NULL)",
    ],
    ids=["cast", "policy"],
)
def test_one_tables_code_cannot_change_how_another_is_printed(client, db, trap):
    db.run("""
        CREATE TYPE mood AS ENUM ('sad');
        CREATE FUNCTION meddle(mood) RETURNS json LANGUAGE sql
            RETURN to_json(set_config('extra_float_digits', '-14', false));
        CREATE TABLE u (id int PRIMARY KEY, m mood); INSERT INTO u VALUES (1, 'sad');
        CREATE TABLE t (id int PRIMARY KEY, f float8); INSERT INTO t VALUES (1, 1.2345)""")
    db.attach("t")
    db.attach("u")
    db.run(trap)
    trapped, plain = client.mget(key(1, "u"), key(1))
    assert (trapped["id"], plain["f"]) == (1, 1.2345)
    assert client.hit(key(1))["f"] == 1.2345


def test_the_inline_token_is_shown_only_to_superusers(endpoint, db):
    show = "SELECT current_setting('pg_local_cache.auth_token')"
    assert db.value(show) == TOKEN
    db.run("CREATE ROLE watcher IN ROLE pg_monitor; SET ROLE watcher")
    assert db.value(show) == ""
    assert db.run("SELECT name FROM pg_settings WHERE setting = %s", [TOKEN]) == []


def write_token(path, text, mode=0o600):
    staged = path.with_suffix(".new")
    staged.write_text(text)
    staged.chmod(mode)
    os.chown(staged, SERVER_ACCOUNT.pw_uid, SERVER_ACCOUNT.pw_gid)
    staged.replace(path)


def test_the_token_file(start_server):
    server = start_server()
    path = server.cluster.socket_dir / "token"
    with endpoint_of(server, wait=False, auth_token_file=path) as endpoint:

        def accepts(token):
            return endpoint.connect(token=None).call("AUTH", token) == "OK"

        wait_for_log(server, "auth_token_file cannot be opened")
        assert not endpoint.is_listening()
        assert "0 of 1 RESP workers" in server.stock.value("SELECT local_cache.health()")["reasons"][0]
        write_token(path, "first-secret\n")
        endpoint.wait_for_workers()
        established = endpoint.connect("first-secret")
        assert not accepts(TOKEN)

        write_token(path, "second-secret", 0o400)
        assert (accepts("first-secret"), accepts("second-secret")) == (False, True)
        assert established.call("PING") == "PONG"

        for text, mode in [("x", 0o640), ("x", 0o604), ("x", 0o700), ("", 0o600), ("x" * 1025, 0o600)]:
            write_token(path, text, mode)
            assert not accepts(text)
        path.unlink()
        os.mkfifo(path, 0o600)
        shutil.chown(path, SERVER_ACCOUNT.pw_uid)
        assert not accepts("")
        if IS_ROOT:
            write_token(path, "x")
            shutil.chown(path, "root")
            assert not accepts("x")
    assert "-secret" not in server.cluster.log_file.read_text()


def test_there_is_no_endpoint_without_a_token(start_endpoint):
    endpoint = start_endpoint(wait=False, auth_token="")
    wait_for_log(endpoint.server, "auth_token_file is not set")
    assert not endpoint.is_listening()
