"""SET and DEL."""

import json
import select

import psycopg
import pytest

from tests.extension.harness import ROW_1, standby_of, wait_until
from tests.extension.resp import ALICE, BOBBY, CAROL, WORKERS, attach_writable, key


def test_writes_are_committed_and_seen_by_sql_when_acknowledged(endpoint, client, server):
    db = endpoint.writable_t()
    assert (client.cached(key(1)), db.cached(ROW_1)) == (ALICE, [("alice",)])
    with server.counting() as counted:
        assert client.set(key(1), id=1, v="carol") == "OK"
        assert (db.read(ROW_1), client.cached(key(1))) == ([("carol",)], CAROL)
        assert client.call("DEL", key(1)) == 1
        assert (db.read(ROW_1), client.cached(key(1))) == ([], None)
    assert counted.database_writes == 2
    assert client.call("DEL", key(1), key(2), key(2)) == 1


def test_set_replaces_the_whole_row(client, db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, a text DEFAULT 'unused', gone int, b text)")
    attach_writable(db)
    assert client.set(key(1), a="a", b="b") == "OK"
    db.run("ALTER TABLE t DROP gone, ADD c int")
    assert client.set(key(1), c=3) == "OK"
    assert db.run("TABLE t") == [(1, None, None, 3)]


@pytest.mark.parametrize("before", ["NULL", "'2001-01-01'", "'2999-01-01'"])
def test_an_omitted_expiry_takes_its_default_on_insert_and_on_replacement(client, db, before):
    db.run(f"""
        CREATE TABLE t (id int PRIMARY KEY, v text, until timestamptz DEFAULT now() + '1 hour');
        SELECT local_cache.attach_table('t', true, expiry_column => 'until');
        INSERT INTO t SELECT id, 'old', {before} FROM generate_series(1, 3) id""")
    hours_left = "SELECT id, v, round(extract(epoch FROM until - now()) / 3600) FROM t ORDER BY id"
    assert [client.set(key(1), v="a"), client.set(key(4), v="d")] == ["OK", "OK"]
    assert client.set(key(2), v="b", until=None) == "OK"
    db.run("ALTER TABLE t ALTER until SET DEFAULT now() + '5 hours'")
    assert client.set(key(3)) == "OK"
    assert db.run(hours_left) == [(1, "a", 1), (2, "b", None), (3, None, 5), (4, "d", 1)]
    assert client.set(key(1), until="2001-01-01") == "OK"
    assert [client.get(key(1)), client.call("EXISTS", key(1)), client.call("DEL", key(1))] == [None, 0, 0]


def test_what_get_returns_can_be_set_without_loss(client, db):
    db.run(r"""
        CREATE TYPE pair AS (a int, b text);
        CREATE TABLE t (
            id int PRIMARY KEY, n numeric, f float8, b bytea, at timestamptz,
            j json, k jsonb, a int[], p pair);
        INSERT INTO t VALUES (1, 0.12345678901234567890123450, 1 / 3.0, '\x00ff', now(),
            '{"b": 1, "a": 2}', '"text"', '{{1,NULL},{3,4}}', (1, 'x'))""")
    attach_writable(db)
    before = db.value("SELECT t::text FROM t")
    row = client.call("GET", key(1))
    assert row.decode() == db.value("SELECT row_to_json(t)::text FROM t")
    assert [client.call("DEL", key(1)), client.call("SET", key(1), row)] == [1, "OK"]
    assert db.value("SELECT t::text FROM t") == before


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("hstore", r"""hstore(ARRAY['a', 'zoë', '"q" \', '=>, }', 'n', NULL, 'NULL', 'NULL', '', ''])"""),
        ("hstore", "''"),
        ("hstore", "NULL"),
        ("labels", "'a=>1'"),
        ("labels[]", "ARRAY[['a=>1', NULL], ['', 'b=>2, c=>3']]::labels[]"),
        ("hstore[]", "'{}'"),
    ],
    ids=["awkward", "empty", "null", "domain", "array", "empty array"],
)
def test_an_hstore_goes_back_as_the_object_that_it_came_as(client, db, column, value):
    db.run(f"""
        CREATE EXTENSION hstore; CREATE DOMAIN labels AS hstore;
        CREATE TABLE t (id int PRIMARY KEY, "h""1" {column}, j json);
        INSERT INTO t VALUES (1, {value}, '{{"b": 1,  "a": 2}}')""")
    attach_writable(db)
    before, row = db.value("SELECT t::text FROM t"), client.call("GET", key(1))
    assert [client.call("DEL", key(1)), client.call("SET", key(1), row + b"\n")] == [1, "OK"]
    assert db.value("SELECT t::text FROM t") == before


def test_an_hstore_may_be_a_literal_and_holds_only_strings(client, db):
    db.run("CREATE EXTENSION hstore; CREATE TABLE t (id int PRIMARY KEY, h hstore, many hstore[])")
    attach_writable(db)
    assert client.set(key(1), h="a=>1", many=["b=>2", {"c": "3"}]) == "OK"
    for wrong in ({"a": 1}, {"a": {"b": "c"}}, {"a": ["b"]}, [1], [True]):
        assert client.set(key(1), h=wrong).sqlstate == "22023"
    assert client.get(key(1)) == {"id": 1, "h": {"a": "1"}, "many": [{"b": "2"}, {"c": "3"}]}


@pytest.mark.parametrize("storage", ["STORED", pytest.param("VIRTUAL", marks=pytest.mark.since(18))])
def test_identity_and_generated_columns(client, db, storage):
    db.run(f"""
        CREATE TABLE t (
            id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, serial int GENERATED ALWAYS AS IDENTITY,
            n int, twice int GENERATED ALWAYS AS (2 * n) {storage})""")
    attach_writable(db)
    assert client.set(key(50), n=1) == "OK"
    row = client.cached(key(50))
    assert row == {"id": 50, "serial": 1, "n": 1, "twice": 2}
    assert client.set(key(50), **row | {"n": 4}) == "OK"
    assert client.cached(key(50)) == row | {"n": 4, "twice": 8}


@pytest.mark.parametrize(
    ("row", "sqlstate"),
    [
        ('{"id": 2}', "22023"),
        ('{"id": null}', "22023"),
        ('{"w": "misspelt"}', "42703"),
        ('{"ctid": "(0,1)"}', "42703"),
        ('["carol"]', "22023"),
        ('"carol"', "22023"),
        ("carol", "22P02"),
        ('{"v": ""}', "23514"),
        ('{"v": "bobby"}', "23505"),
    ],
)
def test_a_refused_set_changes_nothing(endpoint, client, row, sqlstate):
    db = endpoint.writable_t()
    db.run("ALTER TABLE t ADD CHECK (v <> ''), ADD UNIQUE (v) DEFERRABLE INITIALLY DEFERRED")
    assert client.call("SET", key(1), row).sqlstate == sqlstate
    assert client.mget(key(1), key(2)) == [ALICE, BOBBY]


@pytest.mark.parametrize(
    ("condition", "is_logged"),
    [("disk_full", True), ("io_error", True), ("data_corrupted", True), ("check_violation", False)],
)
def test_only_the_servers_own_trouble_reaches_its_log(endpoint, client, condition, is_logged):
    endpoint.writable_t().run(f"""
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE {condition} USING MESSAGE = NEW.v; END $$;
        CREATE TRIGGER fail BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION fail()""")
    message = f"failed with {condition}"
    assert message in client.set(key(1), v=message)
    assert (message in endpoint.server.cluster.log_file.read_text()) == is_logged


def test_del_deletes_all_its_keys_or_none(endpoint, client):
    db = endpoint.writable_t()
    db.run("CREATE TABLE referrer (id int REFERENCES t INITIALLY DEFERRED); INSERT INTO referrer VALUES (2)")
    assert client.call("DEL", key(1), key(2)).sqlstate == "23503"
    assert client.call("DEL", key(1), "nonsense").sqlstate == "42601"
    assert client.mget(key(1), key(2)) == [ALICE, BOBBY]


@pytest.mark.parametrize("body", ["NEW.id = 2; RETURN NEW", "NEW.id = 4; RETURN NEW", "RETURN NULL"])
@pytest.mark.parametrize("number", [1, 3], ids=["existing", "new"])
def test_a_set_that_a_trigger_diverts_is_not_acknowledged(endpoint, client, body, number):
    db = endpoint.writable_t()
    db.run(f"""
        CREATE FUNCTION divert() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; END';
        CREATE TRIGGER divert BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION divert()""")
    assert client.set(key(number), v="carol").sqlstate == "22000"
    assert db.run("TABLE t ORDER BY id") == [(1, "alice"), (2, "bobby")]


def test_a_generated_key_must_come_out_as_given(client, db):
    db.run("CREATE TABLE t (n int, id int GENERATED ALWAYS AS (2 * n) STORED PRIMARY KEY, v text)")
    attach_writable(db)
    assert [client.set(key(2), n=1), client.set(key(10), n=5)] == ["OK", "OK"]
    assert client.set(key(2), n=5, v="misplaced").sqlstate == "22000"
    assert db.value("SELECT count(v) FROM t") == 0


@pytest.mark.parametrize("also", ["", "; DELETE FROM log"], ids=["alone", "with another delete"])
def test_a_del_that_a_rule_replaces_is_refused(endpoint, client, also):
    db = endpoint.writable_t()
    db.run(f"""
        CREATE TABLE log AS SELECT 1 AS id;
        CREATE RULE soft AS ON DELETE TO t
            DO INSTEAD (UPDATE t SET v = NULL WHERE id = old.id RETURNING t.* {also})""")
    assert client.call("DEL", key(1)).sqlstate == "0A000"
    assert client.get(key(1)) == ALICE


def test_a_set_does_not_follow_its_name_to_another_table(endpoint, client):
    db = endpoint.writable_t()
    db.run("CREATE SCHEMA next CREATE TABLE t (LIKE public.t INCLUDING ALL)")
    db.run("GRANT ALL ON SCHEMA next TO PUBLIC; GRANT ALL ON next.t TO PUBLIC")
    assert client.set(key(3)) == "OK"
    db.run("BEGIN; LOCK t IN SHARE MODE")
    db.run("ALTER SCHEMA public RENAME TO old; ALTER SCHEMA next RENAME TO public")
    client.send("SET", key(1), "{}")
    endpoint.wait_for_worker_in("Lock")
    db.run("COMMIT")
    assert client.reply().sqlstate == "40001"
    assert db.run("TABLE public.t") == []


def test_a_set_waits_for_a_concurrent_insert_and_then_wins(endpoint, client):
    db = endpoint.writable_t()
    db.run("BEGIN; INSERT INTO t VALUES (3, 'first')")
    client.send("SET", key(3), '{"v": "second"}')
    endpoint.wait_for_worker_in("Lock")
    db.run("COMMIT")
    assert client.reply() == "OK"
    assert client.cached(key(3))["v"] == "second"


@pytest.mark.parametrize("ending", ["cancel", "terminate"])
def test_a_write_that_no_synchronous_standby_has_is_never_acknowledged(start_endpoint, ending):
    endpoint = start_endpoint()
    endpoint.writable_t()
    db = endpoint.server.restart({"synchronous_standby_names": "absent"})
    endpoint.wait_for_workers()
    client = endpoint.connect()
    client.send("SET", key(1), '{"v": "carol"}')
    endpoint.wait_for_worker_in("SyncRep")
    assert db.read(ROW_1) == [("alice",)]
    db.run(f"SELECT pg_{ending}_backend(pid) {WORKERS}")
    assert client.reply().sqlstate == "08007" if ending == "cancel" else client.is_closed_without_reply()


def test_a_lost_synchronous_standby_stalls_one_write_and_refuses_the_rest(start_endpoint):
    endpoint = start_endpoint(workers=2, statement_timeout_ms=1000)
    server = endpoint.server
    db = endpoint.writable_t()
    db.run("""
        CREATE UNLOGGED TABLE u (id int PRIMARY KEY);
        CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO public.t VALUES (NEW.id); RETURN NEW; END';
        CREATE TRIGGER copy BEFORE INSERT ON u FOR EACH ROW WHEN (NEW.id = 7) EXECUTE FUNCTION copy()""")
    attach_writable(db, "u")
    db = server.restart({"synchronous_standby_names": "*"})
    endpoint.wait_for_workers()
    clients = [endpoint.connect(), endpoint.connect()]

    def outcome(client, *command):
        """On a busy machine the command itself may run out of time."""
        while (state := getattr(reply := client.call(*command), "sqlstate", reply)) == "57014":
            pass
        return state

    assert outcome(clients[0], "DEL", key(1)) == "08007"
    for client in clients:
        # The row is gone here, but a reply of 0 would promise that it stays gone.
        assert outcome(client, "DEL", key(1)) == outcome(client, "SET", key(2), "{}") == "57P03"
        assert json.loads(outcome(client, "GET", key(2))) == BOBBY
        assert outcome(client, "SET", key(7, "u"), "{}") == "57P03"
        # A first attempt may log the hint bits of the catalog pages that it reads.
        attempts = [outcome(client, "SET", key(1, "u"), "{}") for _ in range(3)]
        assert (attempts[-1], "08007" in attempts) == ("OK", False)
    db.run("SET synchronous_commit = local")
    [reason] = db.value("SELECT local_cache.health()")["reasons"]
    assert "synchronous standby" in reason

    with standby_of(server) as standby:
        wait_until(lambda: db.value("SELECT local_cache.health()")["ready"])
        wait_until(lambda: clients[1].set(key(2), v="dave") == "OK")
        wait_until(lambda: standby.stock.run("TABLE t") == [(2, "dave")])


def outcome_without_patience(endpoint, client):
    """The reply, or its SQLSTATE, when any wait for the standby is cancelled."""
    cancel = f"SELECT pg_cancel_backend(pid) {WORKERS} AND wait_event = 'SyncRep'"
    wait_until(lambda: select.select([client.socket], [], [], 0)[0] or endpoint.server.stock.run(cancel))
    return getattr(reply := client.reply(), "sqlstate", reply)


def test_a_standby_that_is_named_during_a_write_counts_for_it(start_endpoint):
    endpoint = start_endpoint()
    db, client = endpoint.writable_t(), endpoint.connect()
    db.run("BEGIN; SELECT FROM t FOR UPDATE")
    client.send("SET", key(1), "{}")
    endpoint.wait_for_worker_in("Lock")
    endpoint.server.cluster.configure({"synchronous_standby_names": "absent"})
    db.run("SELECT pg_reload_conf()")

    # The checkpointer announces the setting to committers, and reloads before it starts a checkpoint.
    admin = endpoint.server.session()
    wait_until(lambda: admin.value("SHOW synchronous_standby_names") == "absent")
    admin.run("CHECKPOINT; CHECKPOINT")
    db.run("ROLLBACK")
    assert outcome_without_patience(endpoint, client) == "08007"


@pytest.mark.parametrize("command", [("DEL", key(1)), ("SET", key(2), "{}")], ids=["DEL", "SET"])
def test_a_retry_with_nothing_left_to_do_needs_the_standby_after_a_restart_too(start_endpoint, command):
    endpoint = start_endpoint()
    server, db = endpoint.server, endpoint.server.session()
    db.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    attach_writable(db)
    for _ in range(3):
        server.restart({"synchronous_standby_names": "*"})
        endpoint.wait_for_workers()
        client = endpoint.connect()
        client.send(*command)
        assert outcome_without_patience(endpoint, client) == "08007"

    with standby_of(server) as standby:
        wait_until(lambda: client.call(*command) in (0, "OK"))
        wait_until(lambda: standby.stock.run("TABLE t") == server.stock.run("TABLE t"))


@pytest.mark.parametrize("first", ["SQL", "RESP"])
def test_a_delete_that_waited_for_a_terminated_one_needs_the_standby(start_endpoint, first):
    endpoint = start_endpoint(workers=2)
    endpoint.writable_t()
    db = endpoint.server.restart({"synchronous_standby_names": "absent"})
    endpoint.wait_for_workers()
    client, earlier = endpoint.connect(), endpoint.connect()

    def delete_behind_it():
        client.send("DEL", key(1))
        endpoint.wait_for_worker_in("Lock")
        db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")

    if first == "SQL":
        with endpoint.server.session().waiting_in("DELETE FROM t WHERE id = 1") as delete:
            delete_behind_it()
        assert isinstance(delete.exception(), psycopg.OperationalError)
    else:
        earlier.send("DEL", key(1))
        endpoint.wait_for_worker_in("SyncRep")
        delete_behind_it()
    wait_until(lambda: db.run(ROW_1) == [])
    assert outcome_without_patience(endpoint, client) in ("08007", "57P03")
