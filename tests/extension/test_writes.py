"""However a row is written, the writer sees it at once and everyone else from the commit on."""

import psycopg
import pytest

from tests.extension.harness import ALICE, CAROL, ROW_1, WRITE_CAROL

pytestmark = pytest.mark.usefixtures("t")

EVERY_ROW = "SELECT * FROM t WHERE id IN (1, 2, 3)"
MERGE = "MERGE INTO t USING (VALUES (1)) s(id) ON t.id = s.id WHEN MATCHED THEN"
WRITES = [
    WRITE_CAROL,
    "DELETE FROM t WHERE id = 1",
    "INSERT INTO t VALUES (3, 'carol')",
    "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'carol')",
    "UPDATE t SET id = 3 WHERE id = 1",
    "UPDATE t SET id = -id; UPDATE t SET id = 3 + id",
    "INSERT INTO t VALUES (1, 'carol') ON CONFLICT (id) DO UPDATE SET v = excluded.v",
    "WITH gone AS (DELETE FROM t WHERE id = 1 RETURNING v) INSERT INTO t SELECT 3, v FROM gone",
    f"WITH unread AS ({WRITE_CAROL}) SELECT v FROM t WHERE id = 2",
    "TRUNCATE t",
    "TRUNCATE t; INSERT INTO t VALUES (1, 'carol')",
    f"SAVEPOINT s; {WRITE_CAROL}; RELEASE s",
    f"{WRITE_CAROL}; SAVEPOINT s; UPDATE t SET v = 'undone'; ROLLBACK TO s",
    f"SAVEPOINT s; UPDATE t SET v = 'undone'; ROLLBACK TO s; {WRITE_CAROL}",
    f"{WRITE_CAROL}; SAVEPOINT s; TRUNCATE t; ROLLBACK TO s",
    f"SET LOCAL session_replication_role = replica; {WRITE_CAROL}",
    "CREATE VIEW through AS TABLE t; UPDATE through SET v = 'carol'",
    f"EXPLAIN ANALYZE {WRITE_CAROL}",
    pytest.param(f"{MERGE} UPDATE SET v = 'carol'", marks=pytest.mark.since(15)),
    pytest.param(f"{MERGE} DELETE", marks=pytest.mark.since(15)),
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_seen_when_it_should_be(db, other, write):
    before = db.read(EVERY_ROW)
    for ending in ("ROLLBACK", "COMMIT", "PREPARE TRANSACTION 'p'"):
        db.run(f"BEGIN; {write}")
        after = db.run("TABLE t ORDER BY id")
        assert db.read(EVERY_ROW) == after != before
        if "TRUNCATE" not in write:
            assert other.read(EVERY_ROW) == before
        db.run(ending)
        if ending.startswith("PREPARE"):
            other.run("COMMIT PREPARED 'p'")
        assert other.read(EVERY_ROW) == db.read(EVERY_ROW) == (before if ending == "ROLLBACK" else after)
        db.run("DROP VIEW IF EXISTS through; DELETE FROM t; INSERT INTO t VALUES (1, 'alice'), (2, 'bobby')")
        assert db.cached("SELECT * FROM t WHERE id IN (1, 2)") == before


@pytest.mark.parametrize(("clear", "options"), [("DELETE FROM t", ""), ("TRUNCATE t", "(FREEZE)")])
def test_copy(db, other, clear, options):
    for ending, expected in (("ROLLBACK", ALICE), ("COMMIT", CAROL)):
        db.run(f"BEGIN; {clear}")
        with db.connection.cursor().copy(f"COPY t FROM STDIN {options}") as copy:
            copy.write_row((1, "carol"))
        assert db.uncached(ROW_1) == CAROL
        db.run(ending)
        assert other.cached(ROW_1) == expected


@pytest.mark.parametrize(
    ("action", "write", "expected"),
    [
        ("ON DELETE CASCADE", "DELETE FROM names", []),
        ("ON DELETE SET NULL", "DELETE FROM names", [(None,)]),
        ("ON UPDATE CASCADE", "UPDATE names SET v = upper(v)", [("ALICE",)]),
        ("", "TRUNCATE names CASCADE", []),
    ],
)
def test_cascades(db, action, write, expected):
    db.run("CREATE TABLE names (v text PRIMARY KEY); INSERT INTO names SELECT v FROM t")
    db.run(f"ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES names {action}")
    assert db.cached(ROW_1) == ALICE
    db.run(write)
    assert db.read(ROW_1) == expected


def test_a_foreign_key_check_still_locks_the_cached_parent(db, other):
    db.run("CREATE TABLE child (parent int REFERENCES t)")
    db.cached(ROW_1)
    db.run("BEGIN; INSERT INTO child VALUES (1)")
    with pytest.raises(psycopg.errors.LockNotAvailable):
        other.run(f"{ROW_1} FOR UPDATE NOWAIT")


def create_trigger_function(db, body):
    db.run(f"CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$")


def test_a_before_trigger_that_changes_the_key(db):
    create_trigger_function(db, "NEW.id = 3")
    db.run("CREATE TRIGGER move BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION act()")
    db.cached(ROW_1)
    db.run(WRITE_CAROL)
    assert db.read(EVERY_ROW) == [(2, "bobby"), (3, "carol")]


@pytest.mark.parametrize("name", ["a_first", "z_last"])
def test_a_trigger_reads_the_row_that_fired_it(db, name):
    db.run("CREATE TABLE seen (v text)")
    create_trigger_function(
        db, "DECLARE s text; BEGIN SELECT v INTO s FROM t WHERE id = 1; INSERT INTO seen VALUES (s); END"
    )
    db.run(f"CREATE TRIGGER {name} AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION act()")
    db.cached(ROW_1)
    db.run(WRITE_CAROL)
    assert db.run("TABLE seen") == CAROL


def test_a_function_reads_a_row_that_its_statement_has_already_updated(db):
    db.run(f"CREATE FUNCTION row_1() RETURNS text VOLATILE LANGUAGE sql AS $$ {ROW_1} $$")
    db.run("UPDATE t SET v = row_1() || '!'")
    assert db.cached("SELECT v FROM t WHERE id IN (1, 2)") == [("alice!",), ("alice!!",)]


def test_a_write_by_a_deferred_trigger(db):
    create_trigger_function(db, WRITE_CAROL)
    db.run("""
        CREATE TABLE jobs (id int);
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON jobs INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION act()""")
    db.run("BEGIN; INSERT INTO jobs VALUES (1)")
    assert db.hit(ROW_1) == ALICE
    db.run("COMMIT")
    assert db.cached(ROW_1) == CAROL


def test_a_write_by_a_held_cursor_that_runs_at_commit(db):
    db.run(f"CREATE FUNCTION write() RETURNS void LANGUAGE sql AS $$ {WRITE_CAROL} $$")
    db.run("BEGIN; DECLARE held CURSOR WITH HOLD FOR SELECT write(); COMMIT")
    assert db.cached(ROW_1) == CAROL


def test_a_procedure_that_commits_and_catches_errors(db):
    db.run("""
        DO $$ DECLARE seen text; BEGIN
            FOR round IN 1..5 LOOP
                UPDATE t SET v = round WHERE id = 1;
                BEGIN
                    UPDATE t SET v = 'undone';
                    PERFORM 1 / 0;
                EXCEPTION WHEN division_by_zero THEN END;
                COMMIT;
                SELECT v INTO seen FROM t WHERE id = 1;
                ASSERT seen = round::text;
            END LOOP;
        END $$""")
    assert db.hit(ROW_1) == [("5",)]


def test_a_write_ends_caching_only_for_the_table_written(db):
    db.run("CREATE TABLE u (id int PRIMARY KEY)")
    db.attach("u")
    db.run("BEGIN; INSERT INTO u VALUES (1)")
    assert db.hit(ROW_1) == ALICE
    assert db.uncached("SELECT id FROM u WHERE id = 1") == [(1,)]


def test_a_write_leaves_other_rows_cached(db):
    db.run("UPDATE t SET v = 'x' WHERE id = 2; INSERT INTO t VALUES (3, 'y')")
    assert db.hit(ROW_1) == ALICE


@pytest.mark.parametrize(
    "statement", [f"{WRITE_CAROL}; ROLLBACK", f"{ROW_1} FOR UPDATE", f"{ROW_1} FOR SHARE"]
)
def test_a_row_that_was_only_locked_or_rolled_back_is_cached(db, other, statement):
    db.run("SELECT local_cache.invalidate('public.t')")
    other.run(f"BEGIN; {statement}")
    assert db.cached(ROW_1) == ALICE


def test_an_update_rolled_back_beside_a_row_lock_does_not_bar_caching(db, other):
    db.run("SELECT local_cache.invalidate('public.t')")
    other.run(f"BEGIN; {ROW_1} FOR KEY SHARE")
    db.run(f"BEGIN; {WRITE_CAROL}; ROLLBACK")
    other.run("COMMIT")
    assert db.cached(ROW_1) == ALICE


def test_a_writer_waiting_for_a_synchronous_standby(start_server):
    server = start_server({"synchronous_standby_names": "absent", "synchronous_commit": "local"})
    reader, writer = server.session(), server.session(options="-c synchronous_commit=on")
    reader.create_t()
    with writer.waiting_in(WRITE_CAROL):
        assert reader.uncached(ROW_1) == ALICE
        writer.connection.cancel()
    assert reader.cached(ROW_1) == CAROL
