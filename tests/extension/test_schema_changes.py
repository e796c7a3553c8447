"""Migrations never fail because of the cache, and never leave an old row in it."""

import pytest

from tests.extension.harness import ALICE, CAROL, ROW_1, WRITE_CAROL

pytestmark = pytest.mark.usefixtures("t")

UPPERCASE = "ALTER TABLE t ALTER v TYPE text USING upper(v)"
DROP_KEY = "ALTER TABLE t DROP CONSTRAINT t_pkey"
REINDEX_AND_ALTER = "REINDEX TABLE t; ALTER TABLE t ADD n int"
BOTH_ROWS = "SELECT * FROM t WHERE id IN (1, 2) ORDER BY id"


@pytest.fixture
def owner(server, db):
    """The table's owner, who has no privilege on the extension."""
    db.run("CREATE ROLE owner LOGIN; ALTER TABLE t OWNER TO owner")
    db.run("GRANT CREATE ON DATABASE postgres TO owner")
    db.cached(BOTH_ROWS)
    return server.session(user="owner")


def assert_not_served(db):
    status, health = db.status(), db.value("SELECT local_cache.health()")
    assert not status.served
    assert not health["ready"]
    assert any(status.reason in reason for reason in health["reasons"])


@pytest.mark.parametrize(
    "change",
    [
        UPPERCASE,
        "ALTER TABLE t ADD n int",
        "ALTER TABLE t ADD n text DEFAULT 'old'; ALTER TABLE t ALTER n SET DEFAULT 'new'",
        "ALTER TABLE t ADD n float8 DEFAULT random()",
        "ALTER TABLE t ADD n int GENERATED ALWAYS AS (length(v)) STORED",
        "ALTER TABLE t DROP v; ALTER TABLE t ADD v text",
        "ALTER TABLE t ALTER v TYPE varchar",
        "ALTER TABLE t ALTER id TYPE bigint",
        "ALTER TABLE t ALTER id TYPE int USING 3 - id",
        "ALTER TABLE t RENAME id TO was; ALTER TABLE t ADD id int; UPDATE t SET id = 3 - was; "
        f"{DROP_KEY}, DROP was, ADD PRIMARY KEY (id)",
        f"CREATE UNIQUE INDEX new ON t (id); {DROP_KEY}, ADD PRIMARY KEY USING INDEX new",
        "ALTER TABLE t SET UNLOGGED",
        "CLUSTER t USING t_pkey",
        "REINDEX TABLE t",
        f"{WRITE_CAROL}; ALTER TABLE t ALTER id TYPE bigint; UPDATE t SET v = 'dave' WHERE id = 2",
        f"SAVEPOINT s; ALTER TABLE t ALTER id TYPE text; UPDATE t SET v = ''; ROLLBACK TO s; {WRITE_CAROL}",
        f"SAVEPOINT s; {UPPERCASE}; RELEASE s",
        f"{WRITE_CAROL}; SAVEPOINT s; DROP TABLE t; ROLLBACK TO s",
    ],
)
def test_the_table_is_cached_again_after_a_change(db, owner, change):
    before = db.run(BOTH_ROWS)
    for ending in ("ROLLBACK", "COMMIT"):
        owner.run(f"BEGIN; {change}")
        after = owner.run("TABLE t ORDER BY id")
        assert owner.read(BOTH_ROWS) == after
        owner.run(ending)
        assert db.cached(BOTH_ROWS) == (after if ending == "COMMIT" else before)
    owner.run(WRITE_CAROL)
    assert db.cached(ROW_1) == CAROL


@pytest.mark.parametrize(
    "command",
    [
        "VACUUM FULL t",
        "VACUUM FREEZE t",
        "REINDEX TABLE CONCURRENTLY t",
        "CREATE INDEX CONCURRENTLY ON t (v)",
    ],
)
def test_maintenance_under_a_prepared_statement(db, owner, command):
    db.run("PREPARE batch AS SELECT v FROM t WHERE id IN (1, 2)")
    db.run("EXECUTE batch")
    owner.run(command)
    owner.run(WRITE_CAROL)
    assert db.cached("EXECUTE batch") == [("carol",), ("bobby",)]


@pytest.mark.parametrize(
    "setting",
    ["session_replication_role = replica", pytest.param("event_triggers = off", marks=pytest.mark.since(17))],
)
def test_a_rewrite_that_fires_no_event_trigger(db, other, setting):
    other.run(f"SET {setting}; {UPPERCASE}")
    assert db.cached(ROW_1) == [("ALICE",)]


def test_adding_a_column_does_not_rewrite_the_table(db):
    file = db.value("SELECT pg_relation_filenode('t')")
    db.run("ALTER TABLE t ADD n int DEFAULT 7, ADD m int")
    assert db.cached("SELECT * FROM t WHERE id = 1") == [(1, "alice", 7, None)]
    assert db.value("SELECT pg_relation_filenode('t')") == file


@pytest.mark.parametrize(
    ("change", "table", "condition"),
    [
        ('ALTER TABLE t RENAME TO "New.Name"', '"New.Name"', "id = 1"),
        (
            "CREATE SCHEMA moved; ALTER TABLE t SET SCHEMA moved; ALTER SCHEMA moved RENAME TO s",
            "s.t",
            "id = 1",
        ),
        ("ALTER TABLE t RENAME id TO key", "t", "key = 1"),
        ("ALTER TABLE t ALTER id TYPE text", "t", "id = '1'"),
        (f"ALTER TABLE t ADD n int DEFAULT 7; {DROP_KEY}, ADD PRIMARY KEY (n, id)", "t", "id = 1 AND n = 7"),
    ],
)
def test_the_attachment_follows_a_new_name_or_key(db, owner, change, table, condition):
    owner.run(change)
    query = f"SELECT v FROM {table} WHERE {condition}"
    assert db.cached(query) == ALICE
    owner.run(f"UPDATE {table} SET v = 'carol'")
    assert db.cached(query) == CAROL


@pytest.mark.parametrize(
    ("change", "undo"),
    [
        (DROP_KEY, "ALTER TABLE t ADD PRIMARY KEY (id)"),
        (f"{DROP_KEY}, ADD PRIMARY KEY (id) DEFERRABLE", f"{DROP_KEY}, ADD PRIMARY KEY (id)"),
        ("ALTER TABLE t ALTER id TYPE numeric", "ALTER TABLE t ALTER id TYPE int"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "ALTER TABLE t DISABLE ROW LEVEL SECURITY"),
        ("CREATE TABLE child () INHERITS (t)", "DROP TABLE child"),
    ],
)
def test_a_table_that_stops_qualifying_is_written_and_read_as_usual(db, owner, change, undo):
    owner.run(change)
    assert db.uncached(ROW_1) == ALICE
    assert_not_served(db)
    owner.run(WRITE_CAROL)
    assert db.uncached(ROW_1) == CAROL
    owner.run(undo)
    assert db.cached(ROW_1) == CAROL


def test_a_prepared_statement_follows_a_dropped_key(db, owner):
    db.run(f"PREPARE row_1 AS {ROW_1}; EXECUTE row_1")
    owner.run(f"{DROP_KEY}; INSERT INTO t VALUES (1, 'carol')")
    assert db.read("EXECUTE row_1") == ALICE + CAROL
    owner.run("ALTER TABLE t DROP id; UPDATE t SET v = ''; DELETE FROM t; TRUNCATE t")


def test_a_new_childs_rows_are_found(db, other):
    db.run(f"PREPARE row_1 AS {ROW_1}; EXECUTE row_1")
    other.run("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1, 'carol')")
    assert db.read("EXECUTE row_1") == db.read(ROW_1) == ALICE + CAROL


@pytest.mark.parametrize(
    ("adopt", "release"),
    [
        ("; ALTER TABLE t INHERIT parent", "ALTER TABLE t NO INHERIT parent"),
        (
            "PARTITION BY LIST (id); ALTER TABLE parent ATTACH PARTITION t FOR VALUES IN (1, 2); "
            "CREATE TABLE rest PARTITION OF parent FOR VALUES IN (3)",
            "ALTER TABLE parent DETACH PARTITION t CONCURRENTLY",
        ),
    ],
)
def test_writes_through_a_new_parent(db, owner, adopt, release):
    owner.run(f"CREATE TABLE parent (v text, id int) {adopt}")
    for write in ("v = 'carol'", "id = 3 WHERE id = 2"):
        db.read(BOTH_ROWS)
        owner.run(f"UPDATE parent SET {write}")
    assert db.read(BOTH_ROWS) == [(1, "carol")]
    owner.run(release)
    assert db.cached(ROW_1) == CAROL


def on_each_trigger(db, template):
    query = "SELECT string_agg(format(%s, tgname), ';') FROM pg_trigger WHERE tgrelid = 't'::regclass"
    return db.value(query, [template])


@pytest.mark.parametrize("separator", ["", "COMMIT; BEGIN;"], ids=["one transaction", "several"])
def test_a_write_while_the_triggers_are_disabled(db, owner, separator):
    enable = on_each_trigger(db, "ALTER TABLE t ENABLE ALWAYS TRIGGER %I")
    owner.run(f"BEGIN; ALTER TABLE t DISABLE TRIGGER USER; {separator} {ROW_1}; {WRITE_CAROL}; {separator}")
    assert owner.read(ROW_1) == CAROL
    owner.run(f"{enable}; COMMIT")
    assert db.cached(ROW_1) == CAROL


@pytest.mark.parametrize("state", ["DISABLE", "ENABLE", "ENABLE REPLICA"])
def test_triggers_that_do_not_always_fire_stop_the_cache_until_reconciled(db, owner, state):
    owner.run(on_each_trigger(db, f"ALTER TABLE t {state} TRIGGER %I"))
    assert db.uncached(ROW_1) == ALICE
    assert_not_served(db)
    owner.run(WRITE_CAROL)
    assert db.uncached(ROW_1) == CAROL
    assert db.value("SELECT local_cache.reconcile_table('t')")["changed"]
    assert db.cached(ROW_1) == CAROL
    assert db.value("SELECT local_cache.health()")["ready"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("FOR EACH ROW", "FOR EACH ROW WHEN (false)"),
        ("FOR EACH ROW", "FOR EACH STATEMENT"),
        (" ON ", " OF id ON "),
    ],
)
def test_a_trigger_narrowed_by_hand_is_not_trusted(db, old, new):
    [(name, definition)] = db.run("""
        SELECT tgname, pg_get_triggerdef(oid) FROM pg_trigger
        WHERE tgrelid = 't'::regclass AND pg_get_triggerdef(oid) ~ 'UPDATE'""")
    db.run(definition.replace("CREATE", "CREATE OR REPLACE").replace(old, new))
    db.run(f'ALTER TABLE t ENABLE ALWAYS TRIGGER "{name}"')
    assert db.uncached(ROW_1) == ALICE
    db.run(WRITE_CAROL)
    assert db.uncached(ROW_1) == CAROL


def test_a_write_while_the_table_is_detached(db, other):
    other.run(f"PREPARE row_1 AS {ROW_1}; EXECUTE row_1")
    db.run("SELECT local_cache.detach_table('t')")
    db.run(WRITE_CAROL)
    assert other.uncached("EXECUTE row_1") == CAROL
    db.attach("t")
    assert other.cached("EXECUTE row_1") == CAROL


def test_a_table_that_takes_over_the_name_is_not_attached(db, other):
    db.run(f"PREPARE row_1 AS {ROW_1}; EXECUTE row_1")
    other.run("""
        CREATE TABLE new (LIKE t INCLUDING ALL); INSERT INTO new VALUES (1, 'carol');
        DROP TABLE t; ALTER TABLE new RENAME TO t""")
    assert db.uncached("EXECUTE row_1") == CAROL
    assert db.run("TABLE local_cache.mapping") == []


def test_a_column_dropped_by_a_cascade(db):
    db.run("CREATE DOMAIN doomed AS int; ALTER TABLE t ADD d doomed DEFAULT 1, ADD n int DEFAULT 2")
    assert db.cached("SELECT * FROM t WHERE id = 1") == [(1, "alice", 1, 2)]
    db.run("DROP DOMAIN doomed CASCADE")
    assert db.cached("SELECT * FROM t WHERE id = 1") == [(1, "alice", 2)]


def test_a_typed_table_follows_its_type(db):
    db.run("CREATE TYPE shape AS (id int, v text); ALTER TABLE t OF shape")
    db.cached(ROW_1)
    db.run("ALTER TYPE shape ALTER ATTRIBUTE v TYPE char(6) CASCADE")
    assert db.cached(ROW_1) == [("alice ",)]


@pytest.mark.since(18)
def test_virtual_generated_columns(db):
    db.run("ALTER TABLE t ADD n int GENERATED ALWAYS AS (length(v)) VIRTUAL")
    for expression, value in (("length(v)", 5), ("id * 7", 7)):
        db.run(f"ALTER TABLE t ALTER n SET EXPRESSION AS ({expression})")
        row = {"id": 1, "v": "alice", "n": value}
        assert db.cached(f"SELECT * FROM t WHERE id = 1 AND n = {value}") == [(1, "alice", value)]
        assert db.read("SELECT to_json(t) FROM t WHERE id = 1") == [(row,)]
        assert db.cached("SELECT local_cache.get('t', 1)::json") == [(row,)]


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE ROLE reader; GRANT SELECT ON t TO reader",
        "CREATE FUNCTION f() RETURNS int LANGUAGE sql RETURN 1",
        "CREATE TABLE elsewhere AS SELECT generate_series(1, 10000); TRUNCATE elsewhere",
        "CREATE TABLE u (id int PRIMARY KEY); SELECT local_cache.attach_table('u'); "
        "INSERT INTO u SELECT generate_series(1, 10000); DELETE FROM u",
        "VACUUM ANALYZE t",
    ],
)
def test_unrelated_work_evicts_nothing(db, other, statement):
    other.run(statement)
    assert db.hit(ROW_1) == ALICE


@pytest.mark.parametrize(
    ("change", "selected", "error"),
    [
        (f"{DROP_KEY}, ADD PRIMARY KEY (n)", "v", "55000"),
        (f"{DROP_KEY}, ADD PRIMARY KEY (v)", "v", "55000"),
        (DROP_KEY, "v", "55000"),
        ("ALTER TABLE t ALTER id TYPE text", "v", "55000"),
        ("ALTER TABLE t ALTER v TYPE int USING 7", "v", "42804"),
        ("ALTER TABLE t DROP v", "v", "42703"),
        ("ALTER TABLE t ADD added text DEFAULT 'new'", "t::text", None),
        ("ALTER TABLE t ALTER n TYPE text", "t::text", None),
    ],
)
def test_a_change_made_after_a_sql_function_was_planned(db, change, selected, error):
    db.run("ALTER TABLE t ADD n int; UPDATE t SET n = 3 - id")
    query = f"SELECT {selected} FROM t WHERE id = 1"
    db.cached(query)
    db.run(f"CREATE FUNCTION migrate() RETURNS text LANGUAGE sql AS $$ {change}; {query} $$")
    # Before 18 such a function plans all its statements first. Stock PostgreSQL may then fail too.
    if error and db.server.major < 18:
        assert db.outcome("SELECT migrate()") == error
    else:
        expected = db.server.stock.outcome(
            "BEGIN; SELECT migrate()" if error else f"BEGIN; {change}; {query}"
        )
        db.server.stock.run("ROLLBACK")
        assert db.outcome("SELECT migrate()") == expected


def test_a_column_dropped_during_the_commit(db):
    db.run("CREATE TEMPORARY TABLE doomed () ON COMMIT DROP; ALTER TABLE t ADD d doomed, ADD n int DEFAULT 2")
    assert db.cached("SELECT * FROM t WHERE id = 1") == [(1, "alice", 2)]


def test_a_miss_after_a_hit_does_not_deadlock_with_a_migration(db, other):
    db.run("BEGIN")
    assert db.hit(ROW_1) == ALICE
    with other.waiting_in(REINDEX_AND_ALTER) as migration:
        assert db.run("SELECT v FROM t WHERE id = 404") == []
        db.run("COMMIT")
    assert migration.result() is None


def test_a_miss_later_in_a_function_does_not_deadlock_with_a_migration(db, other):
    gate = db.server.session()
    gate.run("SELECT pg_advisory_lock(1)")
    hit_wait_miss = """
        DO $$ BEGIN
            PERFORM v FROM t WHERE id = 1;
            PERFORM pg_advisory_xact_lock(1);
            PERFORM v FROM t WHERE id = 404;
        END $$"""
    with db.waiting_in(hit_wait_miss) as function, other.waiting_in(REINDEX_AND_ALTER) as migration:
        gate.run("SELECT pg_advisory_unlock(1)")
    assert (function.exception(), migration.exception()) == (None, None)


def test_sessions_that_fall_too_far_behind_on_catalog_changes(db, other):
    # PostgreSQL then tells them to forget everything, instead of which tables changed.
    other.run("BEGIN")
    assert other.hit(ROW_1) == ALICE
    db.run("CREATE TABLE u (id int PRIMARY KEY)")
    db.run(f"BEGIN; ALTER TABLE t DISABLE TRIGGER USER; {WRITE_CAROL}")
    db.server.session().run(
        "DO $$ BEGIN FOR n IN 1..1500 LOOP ALTER TABLE u ALTER id SET STATISTICS 1; END LOOP; END $$"
    )
    db.run("SELECT local_cache.reconcile_table('t'); COMMIT")
    assert other.cached(ROW_1) == CAROL
