"""GET, MGET and EXISTS against concurrent writes and changes of schema or settings."""

import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from devtools.machine import CHECKOUT
from tests.extension.harness import WRITE_CAROL, wait_until
from tests.extension.resp import ALICE, BOBBY, CAROL, WORKERS, attach_writable, decoded, key, request

NEWCOMER = {"id": 3, "v": "bobby"}
ARRIVALS = [
    "INSERT INTO t VALUES (3, 'bobby')",
    "INSERT INTO t VALUES (3, 'bobby') ON CONFLICT (id) DO UPDATE SET v = 'never'",
    "COPY t FROM PROGRAM 'echo 3,bobby' (FORMAT csv)",
    "UPDATE t SET id = 3 WHERE id = 2",
    "INSERT INTO t VALUES (4, 'bobby'); UPDATE t SET id = 3 WHERE id = 4",
    "INSERT INTO t SELECT id, 'bobby' FROM generate_series(5000, 3, -1) id",
    "SET LOCAL session_replication_role = replica; INSERT INTO t VALUES (3, 'bobby')",
]


@pytest.mark.parametrize("arrival", ARRIVALS)
@pytest.mark.parametrize("absence_is_cached", [True, False])
@pytest.mark.parametrize("prepared", [True, False])
def test_an_absence_ends_with_the_commit(client, db, t, arrival, absence_is_cached, prepared):
    if absence_is_cached:
        assert client.cached(key(3)) is None
    db.run(f"BEGIN; {arrival}")
    assert client.read(key(3)) is None
    if prepared:
        db.run("PREPARE TRANSACTION 'p'")
        assert client.uncached(key(3)) is None
    db.run("COMMIT PREPARED 'p'" if prepared else "COMMIT")
    assert client.cached(key(3)) == NEWCOMER


def test_a_key_that_is_inserted_and_updated_is_noted_once(start_endpoint):
    """A probe for an absence can miss a row whose update commits under it, and only a note undoes that."""
    server = start_endpoint(max_dirty_keys=1).server
    server.session().create_t()
    db = server.restart()
    # No table has been served yet, then this one is not, and then it is.
    for preparation in ("SELECT", "ALTER TABLE t ADD w int", "SELECT"):
        db.run(preparation)
        with server.counting() as up_to_the_limit:
            db.run("BEGIN; INSERT INTO t VALUES (3)")
            assert server.stock.status().served
            db.run("UPDATE t SET v = 'new' WHERE id = 3")
        with server.counting() as one_more:
            db.run(f"{WRITE_CAROL}; ROLLBACK")
        assert (up_to_the_limit.dirty_key_limit_fallbacks, one_more.dirty_key_limit_fallbacks) == (0, 1)


@pytest.mark.parametrize(
    ("write", "after"),
    [(WRITE_CAROL, CAROL), ("DELETE FROM t", None), ("UPDATE t SET id = 3 WHERE id = 1", None)],
)
def test_a_row_changes_with_the_commit(client, db, t, write, after):
    assert client.cached(key(1)) == ALICE
    db.run(f"BEGIN; {write}")
    assert client.read(key(1)) == ALICE
    db.run("PREPARE TRANSACTION 'p'")
    assert client.uncached(key(1)) == ALICE
    db.run("COMMIT PREPARED 'p'")
    assert client.cached(key(1)) == after


def test_sql_does_not_believe_a_cached_absence(client, db, other, t):
    other.run("BEGIN; DECLARE old CURSOR FOR SELECT local_cache.get('t', id) FROM generate_series(2, 2) id")
    db.run("DELETE FROM t WHERE id = 2")
    assert client.cached(key(2)) is None
    assert decoded(other.value("FETCH old")) == BOBBY


def test_mget_and_exists_mix_tables_duplicates_and_absences(client, db, server, t):
    db.run("CREATE TABLE u (name text PRIMARY KEY); INSERT INTO u VALUES ('x')")
    db.attach("u")
    names = [key(2), key(table="u", name="x"), key(3), key(2)]
    assert client.call("EXISTS", *names) == 3
    with server.counting() as counted:
        assert client.mget(*names) == [BOBBY, {"name": "x"}, None, BOBBY]
        assert client.call("EXISTS", *names) == 3
    assert (counted.cache_hits, counted.negative_hits, counted.database_reads) == (6, 2, 0)


def test_mget_does_not_mix_a_hit_with_a_later_miss(endpoint, client, db, t):
    db.run("CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t")
    db.attach("u")
    assert client.cached(key(1)) == ALICE
    db.run(f"BEGIN; LOCK u; {WRITE_CAROL}; UPDATE u SET v = 'carol'")
    client.send("MGET", key(1), key(1, "u"))
    endpoint.wait_for_worker_in("Lock")
    db.run("COMMIT")
    assert decoded(client.reply()) == [CAROL, CAROL]


def test_mget_passes_over_entries_that_are_newer_than_its_snapshot(start_endpoint):
    endpoint = start_endpoint(workers=2)
    db, slow, quick = endpoint.writable_t(), endpoint.connect(), endpoint.connect()
    db.run("CREATE TABLE gate (id int PRIMARY KEY); INSERT INTO gate VALUES (1)")
    db.attach("gate")
    db.run("""
        ALTER TABLE gate ENABLE ROW LEVEL SECURITY; SELECT pg_advisory_lock(1);
        CREATE POLICY pause ON gate USING (pg_advisory_xact_lock(1)::text = '')""")
    names = [key(1), key(2), key(3)]
    slow.send("MGET", key(1, "gate"), *names)
    endpoint.wait_for_worker_in("Lock")
    db.run(f"{WRITE_CAROL}; UPDATE t SET id = 3 WHERE id = 2")
    assert [quick.cached(name) for name in names] == [CAROL, None, NEWCOMER]
    db.run("SELECT pg_advisory_unlock(1)")
    assert decoded(slow.reply()) == [{"id": 1}, ALICE, BOBBY, None]
    assert [quick.hit(name) for name in names] == [CAROL, None, NEWCOMER]


def test_a_batch_of_hits_never_shows_half_a_transaction(start_endpoint):
    endpoint = start_endpoint(workers=2)
    db, reader, filler = endpoint.writable_t(), endpoint.connect(), endpoint.connect()
    db.run("UPDATE t SET v = repeat('x', 8000) WHERE id = 2")
    # Nothing can pause a hit, so the wide row draws the batch out. EXISTS shares MGET's code and sends less.
    batch = request("EXISTS", key(1), *[key(2)] * 1022, key(3))

    def move_the_row_back_and_forth():
        for _ in range(1000):
            db.run("UPDATE t SET id = 4 - id WHERE id <> 2")
            filler.mget(key(1), key(3))

    with endpoint.server.counting() as counted, ThreadPoolExecutor(1) as thread:
        moving = thread.submit(move_the_row_back_and_forth)
        while not moving.done():
            reader.socket.sendall(batch * 4)
            assert [reader.reply() for _ in range(4)] == [1023] * 4
        moving.result()
    assert counted.cache_hits > 0


def test_a_pipelined_get_never_misses_a_commit_that_the_one_before_it_saw(start_endpoint):
    """The worker is stopped among its hits. Meanwhile a commit changes a row of t, and ends u's epoch."""
    endpoint = start_endpoint(max_dirty_keys=2)
    db, client = endpoint.server.session(), endpoint.connect()
    for table, rows in (("t", 1), ("u", 3)):
        db.run(f"CREATE TABLE {table} (id int PRIMARY KEY, n int DEFAULT 1000)")
        db.run(f"INSERT INTO {table} SELECT generate_series(1, {rows})")
        db.attach(table)
    worker, names, repeats = db.value(f"SELECT pid {WORKERS}"), [key(1), key(1, "u")], 2000
    pipeline = b"".join(request("GET", name) for name in names) * repeats
    reply_length = len(b'$17\r\n{"id":1,"n":1000}\r\n')
    chance = random.Random(1)
    for _ in range(300):
        client.mget(*names)
        client.socket.sendall(pipeline)
        time.sleep(chance.uniform(0, 0.0005))
        os.kill(worker, signal.SIGSTOP)
        try:
            db.run("UPDATE u SET n = n + 1; UPDATE t SET n = n + 1")
            # The second read leaves the row's JSON in the cache.
            db.run("SELECT local_cache.get('t', 1); SELECT local_cache.get('t', 1)")
        finally:
            os.kill(worker, signal.SIGCONT)
        seen = re.findall(rb'"n":(\d+)', client.replies.read(2 * repeats * reply_length))
        assert len(seen) == 2 * repeats
        assert seen == sorted(seen)


def test_mget_while_its_schema_is_swapped_for_another(endpoint, client, db, t):
    db.run("""
        CREATE SCHEMA live CREATE TABLE u (id int PRIMARY KEY); INSERT INTO live.u VALUES (1);
        CREATE SCHEMA next CREATE TABLE u (id text PRIMARY KEY); INSERT INTO next.u VALUES ('1')""")
    db.attach("live.u")
    db.attach("next.u")
    names = [key(1, "u", "live"), key(1), key(1, "u", "live")]
    db.run("BEGIN; LOCK t; ALTER SCHEMA live RENAME TO old; ALTER SCHEMA next RENAME TO live")
    client.send("MGET", *names)
    endpoint.wait_for_worker_in("Lock")
    db.run("COMMIT")
    assert client.reply().sqlstate == "40001"
    assert client.mget(*names) == [{"id": "1"}, ALICE, {"id": "1"}]


def test_a_pipeline_of_hits_misses_and_writes_is_answered_in_order(endpoint, client):
    endpoint.writable_t()
    for number in range(200):
        write = request("SET", key(3), f'{{"v": "{number}"}}')
        client.socket.sendall(request("GET", key(1)) + write + request("GET", key(3)) * 2)
    for number in range(200):
        assert (decoded(client.reply()), client.reply()) == (ALICE, "OK")
        assert decoded([client.reply(), client.reply()]) == [{"id": 3, "v": str(number)}] * 2


def test_a_hit_starts_no_transaction(client, db, t):
    # Every transaction takes a new virtual id, which it shows while it holds a lock.
    db.run("""
        CREATE TABLE u (id int PRIMARY KEY, transaction int);
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            NEW.transaction = split_part(virtualxid, '/', 2) FROM pg_locks
                WHERE pid = pg_backend_pid() AND locktype = 'virtualxid';
            RETURN NEW;
        END $$;
        CREATE TRIGGER stamp BEFORE INSERT ON u FOR EACH ROW EXECUTE FUNCTION stamp();
        SELECT local_cache.attach_table('u', true)""")
    assert client.mget(key(1), key(3)) == [ALICE, None]
    assert client.set(key(1, "u")) == "OK"
    assert [client.get(key(1)), client.get(key(3)), client.mget(key(1), key(3))] == [
        ALICE,
        None,
        [ALICE, None],
    ]
    assert client.set(key(2, "u")) == "OK"
    assert db.value("SELECT max(transaction) - min(transaction) FROM u") == 1
    assert db.run(f"SELECT backend_xmin {WORKERS}") == [(None,)]


@pytest.mark.parametrize(
    ("change", "after"),
    [
        ("ALTER TABLE t ADD n int DEFAULT 7", ALICE | {"n": 7}),
        ("ALTER TABLE t DROP v", {"id": 1}),
        ("ALTER TABLE t RENAME v TO w", {"id": 1, "w": "alice"}),
        ("ALTER TABLE t ALTER v TYPE text USING upper(v)", {"id": 1, "v": "ALICE"}),
        ("ALTER TABLE t ALTER id TYPE text", {"id": "1", "v": "alice"}),
        ("TRUNCATE t", None),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", None),
        (f"ALTER TABLE t DISABLE TRIGGER USER; {WRITE_CAROL}", CAROL),
        ("DELETE FROM t; CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1, 'carol')", CAROL),
        (
            """ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL);
            INSERT INTO t VALUES (1, 'carol'); SELECT local_cache.attach_table('t')""",
            CAROL,
        ),
    ],
)
def test_rows_follow_ddl(client, db, t, change, after):
    assert client.cached(key(1)) == ALICE
    db.run(change)
    assert client.read(key(1)) == after


@pytest.mark.parametrize(
    ("change", "sqlstate"),
    [
        ("DROP TABLE t", "42P01"),
        ("ALTER TABLE t RENAME TO u", "42P01"),
        ("ALTER SCHEMA public RENAME TO elsewhere", "3F000"),
        ("ALTER TABLE t RENAME id TO number", "22023"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", "55000"),
    ],
)
def test_a_key_that_ddl_has_made_meaningless_is_an_error(client, db, t, change, sqlstate):
    assert client.cached(key(1)) == ALICE
    db.run(change)
    assert client.call("GET", key(1)).sqlstate == sqlstate


def test_json_follows_renames_in_the_catalog(client, db):
    db.run("""
        CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int); CREATE TABLE target ();
        CREATE TABLE t (id int PRIMARY KEY, m mood[], p pair, r regclass);
        INSERT INTO t VALUES (1, '{sad}', ROW(1), 'target')""")
    db.attach("t")
    assert client.cached(key(1)) == {"id": 1, "m": ["sad"], "p": {"a": 1}, "r": "target"}
    db.run("""
        ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'; ALTER TYPE pair RENAME ATTRIBUTE a TO b;
        ALTER TABLE target RENAME TO moved""")
    assert client.read(key(1)) == {"id": 1, "m": ["glad"], "p": {"b": 1}, "r": "moved"}


def reload(server, name, value):
    """The postmaster has signalled every worker by the time that a new session has the value."""
    server.stock.run(f"ALTER SYSTEM SET {name} = '{value}'")
    server.stock.run("SELECT pg_reload_conf()")
    wait_until(lambda: server.session().value(f"SHOW {name}") == value)


def test_json_follows_a_reloaded_time_zone(start_endpoint):
    endpoint = start_endpoint({"TimeZone": "UTC"})
    db, client = endpoint.server.session(), endpoint.connect()
    db.run("CREATE TABLE t (id int PRIMARY KEY, at timestamptz); INSERT INTO t VALUES (1, '2020-01-01Z')")
    db.attach("t")
    assert client.cached(key(1))["at"] == "2020-01-01T00:00:00+00:00"
    reload(endpoint.server, "TimeZone", "Asia/Tokyo")
    assert client.cached(key(1))["at"] == "2020-01-01T09:00:00+09:00"


def test_the_kill_switch(start_endpoint):
    endpoint = start_endpoint()
    db, client = endpoint.writable_t(), endpoint.connect()
    assert [client.cached(key(number)) for number in (1, 2, 3)] == [ALICE, BOBBY, None]
    reload(endpoint.server, "pg_local_cache.enabled", "off")
    assert client.uncached(key(1)) == ALICE
    db.run(WRITE_CAROL)
    assert client.set(key(3), v="bobby") == "OK"
    reload(endpoint.server, "pg_local_cache.enabled", "on")
    with endpoint.server.counting() as counted:
        assert [client.cached(key(number)) for number in (1, 2, 3)] == [CAROL, BOBBY, NEWCOMER]
    assert counted.database_reads == 3


def test_a_cached_row_expires_without_a_write(client, db):
    db.run("""
        CREATE TABLE t (id int PRIMARY KEY, until timestamptz);
        SELECT local_cache.attach_table('t', true, expiry_column => 'until');
        INSERT INTO t VALUES (1, NULL), (2, 'infinity'), (3, '-infinity'),
            (4, clock_timestamp() + '0.5 s')""")
    assert [client.cached(key(number)) is not None for number in (1, 2, 3)] == [True, True, False]
    client.get(key(4))
    db.run("SELECT pg_sleep_until(until) FROM t WHERE id = 4")
    assert client.hit(key(4)) is None
    assert client.mget(key(4), key(5)) == [None, None]
    assert client.call("EXISTS", *map(key, range(1, 5))) == 2
    assert client.call("DEL", key(1), key(4)) == 1
    assert db.run("SELECT id FROM t ORDER BY id") == [(2,), (3,)]


@pytest.mark.parametrize(
    ("scope", "misses"), [("CRUD", 3), ("CRUD:postgres", 3), ("CRUD:postgres.public.t", 2), (key(2), 1)]
)
def test_invalidate_drops_its_scope_and_no_more(client, db, server, scope, misses):
    for table in ("t", "u"):
        db.run(f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1), (2)")
        db.attach(table)
    names = [key(1), key(2), key(1, "u")]
    rows = client.mget(*names)
    assert client.call("INVALIDATE", scope) == misses
    with server.counting() as counted:
        assert client.mget(*names) == rows
    assert counted.database_reads == misses


def test_verify_finds_and_drops_wrong_json(client, db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'alice'), (2, 'bobby')")
    db.attach("t")
    assert client.mget(key(1), key(2)) == [ALICE, BOBBY]
    assert db.run("SELECT * FROM local_cache.verify('t')") == [(2, 0)]
    # An edit of the catalog, which PostgreSQL announces to nobody, hides a write from the cache.
    db.run("UPDATE pg_trigger SET tgenabled = 'D' WHERE tgrelid = 't'::regclass")
    db.server.session().run(WRITE_CAROL)
    assert client.hit(key(1)) == ALICE
    assert db.run("SELECT * FROM local_cache.verify('t')") == [(2, 1)]
    assert client.get(key(1)) == CAROL


@pytest.mark.parametrize(("wait_ms", "outcome"), [(1000, "reuses"), (0, "timeouts")])
def test_one_worker_reads_a_row_that_two_are_asked_for(start_endpoint, wait_ms, outcome):
    endpoint = start_endpoint(workers=2, singleflight_wait_ms=wait_ms)
    server, db = endpoint.server, endpoint.writable_t()
    leader, follower = endpoint.connect(), endpoint.connect()
    assert leader.get(key(1)) == follower.get(key(1)) == ALICE
    with server.counting() as counted:
        db.run("BEGIN; LOCK t")
        leader.send("GET", key(2))
        endpoint.wait_for_worker_in("Lock")
        follower.send("GET", key(2))
        wait_until(lambda: server.metrics()[f"singleflight_{'waiters' if wait_ms else 'timeouts'}_total"])
        db.run("COMMIT")
        assert decoded([leader.reply(), follower.reply()]) == [BOBBY, BOBBY]
    assert (counted.singleflight_leaders, counted.singleflight_waiters) == (1, 1)
    assert getattr(counted, f"singleflight_{outcome}") == 1


def test_a_hit_allocates_nothing(installation, endpoint, client):
    installation.install_extension(source=CHECKOUT / "extension/test/allocations")
    db = endpoint.writable_t()
    db.run("""
        CREATE FUNCTION allocations() RETURNS bigint LANGUAGE c AS 'allocations';
        CREATE TABLE probe (id int PRIMARY KEY, count bigint);
        CREATE FUNCTION measure() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.count = public.allocations(); RETURN NEW; END';
        CREATE TRIGGER measure BEFORE INSERT ON probe FOR EACH ROW EXECUTE FUNCTION measure()""")
    attach_writable(db, "probe")
    repeats = 500

    def allocations_of(*command):
        """Of that many commands, and of the end of the write that takes the first reading."""
        client.call(*command)
        assert client.set(key(1, "probe")) == "OK"
        for _ in range(repeats):
            client.call(*command)
        assert client.set(key(2, "probe")) == "OK"
        return db.value("SELECT max(count) - min(count) FROM probe")

    assert allocations_of("INFO") >= repeats
    for command in (["GET", key(1)], ["GET", key(3)], ["MGET", key(1), key(2)], ["EXISTS", key(2), key(3)]):
        assert allocations_of(*command) < repeats / 5
