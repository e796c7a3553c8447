"""Cursors, functions and workers see the rows of their own snapshot."""

import pytest

from tests.extension.harness import ALICE, CAROL, ROW_1, WRITE_CAROL

pytestmark = pytest.mark.usefixtures("t")

BATCH = "SELECT v FROM t WHERE id IN (1, 2)"
BOBBY = [("bobby",)]


def test_where_current_of(db):
    db.run(f"BEGIN; DECLARE c CURSOR FOR {ROW_1}")
    assert db.run("FETCH c") == ALICE
    db.run("UPDATE t SET v = 'carol' WHERE CURRENT OF c; COMMIT")
    assert db.cached(ROW_1) == CAROL


@pytest.mark.parametrize("write", ["UPDATE t SET v = 'carol'", "DELETE FROM t"])
def test_where_current_of_in_plpgsql(db, write):
    db.run(f"""
        DO $$ DECLARE c CURSOR FOR {ROW_1}; BEGIN
            FOR found_row IN c LOOP {write} WHERE CURRENT OF c; END LOOP;
        END $$""")
    assert db.read(BATCH) == (CAROL if write.startswith("UPDATE") else []) + BOBBY


@pytest.mark.parametrize(
    "open_cursor",
    [
        f"DECLARE c CURSOR FOR {BATCH}",
        f"DECLARE c SCROLL CURSOR FOR {BATCH}",
        f"DO $$ DECLARE c refcursor := 'c'; BEGIN OPEN c FOR {BATCH}; END $$",
        f"DO $$ DECLARE c refcursor := 'c'; BEGIN OPEN c SCROLL FOR {BATCH}; END $$",
    ],
)
def test_fetch_backward(db, open_cursor):
    db.cached(BATCH)
    db.run(f"BEGIN; {open_cursor}")
    assert db.run("FETCH ALL c") == ALICE + BOBBY
    assert db.run("FETCH BACKWARD ALL c") == BOBBY + ALICE
    assert db.run("FETCH ABSOLUTE 2 c") == BOBBY


def test_a_held_cursor(db, other):
    db.run(f"BEGIN; DECLARE c CURSOR WITH HOLD FOR {BATCH}")
    assert db.run("FETCH c") == ALICE
    other.run("UPDATE t SET v = 'changed'")
    other.cached(BATCH)
    db.run("COMMIT")
    assert db.run("FETCH ALL c") == BOBBY


def test_a_loop_over_a_batch_that_commits_as_it_goes(db):
    db.cached(BATCH)
    db.run(f"""
        DO $$ DECLARE name text; BEGIN
            FOR name IN {BATCH} LOOP UPDATE t SET v = v || '+' || name; COMMIT; END LOOP;
        END $$""")
    assert db.cached(BATCH) == [("alice+alice+bobby",), ("bobby+alice+bobby",)]


@pytest.mark.parametrize("read", [ROW_1, "SELECT local_cache.get('t', 1)::json->>'v'"])
@pytest.mark.parametrize(
    ("write", "latest"),
    [(WRITE_CAROL, CAROL), ("DELETE FROM t", []), (f"BEGIN; SAVEPOINT s; {WRITE_CAROL}; COMMIT", CAROL)],
)
def test_a_stable_function_under_an_old_snapshot(db, other, read, write, latest):
    db.run(
        f"CREATE FUNCTION row_1() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN ({read}); END $$"
    )
    db.run(f"CREATE FUNCTION sql_row_1() RETURNS text STABLE LANGUAGE sql AS $$ {read} $$")
    db.run("BEGIN; DECLARE c CURSOR FOR SELECT row_1(), sql_row_1() FROM generate_series(1, 2)")
    other.run(write)
    assert db.run("FETCH c") == [("alice", "alice")]
    assert other.read(ROW_1) == latest
    assert db.run("FETCH c") == [("alice", "alice")]


def test_a_query_keeps_its_row_while_a_function_looks_up_others(db, other):
    db.run("""
        INSERT INTO t SELECT id, repeat('x', id % 40) FROM generate_series(3, 500) id;
        CREATE FUNCTION look_around() RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_advisory_xact_lock_shared(1);
            FOR wanted IN 1..500 LOOP PERFORM v FROM t WHERE id = wanted; END LOOP;
            RETURN 0;
        END $$""")
    other.run("SELECT pg_advisory_lock(1)")
    with (
        db.server.counting() as counted,
        db.waiting_in("SELECT v, look_around(), v FROM t WHERE id = 1") as reading,
    ):
        other.run(WRITE_CAROL)
        other.run("SELECT pg_advisory_unlock(1)")
    assert reading.result() == [("alice", 0, "alice")]
    assert (counted.hits, counted.fills) == (1, 499)


def test_a_function_that_recurses_through_one_plan(db):
    db.run("""
        CREATE FUNCTION chain(wanted int) RETURNS text STABLE LANGUAGE plpgsql AS $$
        DECLARE joined text; BEGIN
            SELECT concat(v, chain(id + 1), v) INTO joined FROM t WHERE id = wanted;
            RETURN joined;
        END $$""")
    with db.server.counting() as counted:
        for _ in range(5):
            assert db.value("SELECT chain(1)") == "alicebobbybobbyalice"
    assert counted.hits == 9


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_transaction_snapshot_neither_reads_nor_fills(db, other, level):
    both = "SELECT v, local_cache.get('t', id) FROM t WHERE id IN (1, 2)"
    db.run(f"BEGIN ISOLATION LEVEL {level}")
    before = db.uncached(both)
    other.run(WRITE_CAROL)
    assert other.cached(ROW_1) == CAROL
    assert db.uncached(both) == before


@pytest.mark.parametrize("read", ["SELECT v FROM t WHERE id = {}", "SELECT local_cache.get('t', {})"])
def test_serializable_still_detects_write_skew(db, other, read):
    db.cached(BATCH)
    db.run(f"BEGIN ISOLATION LEVEL SERIALIZABLE; {read.format(2)}")
    other.run(f"BEGIN ISOLATION LEVEL SERIALIZABLE; {read.format(1)}")
    db.run(f"{WRITE_CAROL}; COMMIT")
    assert other.outcome("UPDATE t SET v = 'dave' WHERE id = 2; COMMIT") == "40001"


def test_a_parallel_worker_sees_the_leaders_write(db):
    force = "debug_parallel_query" if db.server.major >= 16 else "force_parallel_mode"
    db.run(f"""
        CREATE FUNCTION row_1() RETURNS text STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ DECLARE s text; BEGIN
            SELECT v INTO s FROM t WHERE id = 1;
            RETURN s || (SELECT count(*) FROM pg_stat_get_activity(NULL) WHERE leader_pid = {db.pid});
        END $$""")
    db.run(f"SET {force} = on; BEGIN; {WRITE_CAROL}")
    [(seen,)] = db.uncached("SELECT row_1()")
    assert seen.startswith("carol")
    assert seen != "carol0", "no worker ran"


def test_an_old_snapshot_and_a_key_added_after_an_update_of_its_column(db, other):
    # The index has only the new key, and leads from it to the old row version.
    db.run("""
        CREATE TABLE late (id int, v text); INSERT INTO late VALUES (1, 'alice');
        CREATE FUNCTION look(wanted int) RETURNS text[] STABLE LANGUAGE plpgsql AS $$ DECLARE s text; BEGIN
            SELECT v INTO s FROM late WHERE id = wanted;
            RETURN ARRAY[s, local_cache.get('late', wanted), (local_cache.mget('late', ARRAY[wanted]))[1]];
        END $$""")
    db.run("BEGIN; DECLARE c CURSOR FOR SELECT look(id) FROM generate_series(1, 2) id")
    other.run("UPDATE late SET id = 2")
    other.run("ALTER TABLE late ADD PRIMARY KEY (id)")
    other.attach("late")
    assert other.read("SELECT v FROM late WHERE id = 2") == ALICE
    as_json = '{"id":1,"v":"alice"}'
    assert db.run("FETCH ALL c") == [(["alice", as_json, as_json],), ([None] * 3,)]
    db.run("COMMIT")
    assert db.cached("SELECT look(2)")[0][0][0] == "alice"


def test_a_snapshot_with_more_subtransactions_than_it_can_list(db, other):
    other.run("BEGIN")
    for _ in range(70):
        other.run(f"SAVEPOINT s; {WRITE_CAROL}")
    # A snapshot lists only transactions older than the latest to have finished.
    db.run("SELECT txid_current()")
    db.run("BEGIN; DECLARE c CURSOR FOR SELECT local_cache.get('t', 1)::json->>'v'")
    other.run("COMMIT")
    assert other.cached(ROW_1) == CAROL
    assert db.run("FETCH c") == ALICE
