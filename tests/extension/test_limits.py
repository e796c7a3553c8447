"""Past each limit, reads still get the right rows, or an error that names the limit."""

import psycopg
import pytest

from devtools.machine import CommandError
from tests.extension.harness import ALICE, CAROL, ROW_1, WRITE_CAROL

NOISE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, {} / 32) n)"


@pytest.mark.usefixtures("t")
@pytest.mark.parametrize(
    ("value", "fits"),
    [(NOISE.format(8000), True), (NOISE.format(8200), False), (NOISE.format(2_000_000), False)],
    ids=["8000 bytes", "8200 bytes", "2 MB"],
)
def test_the_row_limit(db, value, fits):
    db.run(f"UPDATE t SET v = {value} WHERE id = 1")
    read = db.cached if fits else db.uncached
    assert read(ROW_1) == read("SELECT local_cache.get('t', 1)::json->>'v'") == db.run(f"SELECT {value}")


@pytest.mark.usefixtures("t")
def test_every_row_size_up_to_the_limit_and_past_it(db):
    db.run("ALTER TABLE t ALTER v SET STORAGE EXTERNAL")
    db.run("""
        INSERT INTO t SELECT n, left(repeat(md5(n::text), 300), n)
        FROM generate_series(3, 8300) n WHERE n < 300 OR n > 8050 OR n % 61 = 0""")
    digests = "SELECT id, md5(v) FROM t WHERE id = ANY(%s)"
    keys = [db.value("SELECT array_agg(id) FROM t")]
    assert sorted(db.read(digests, keys)) == sorted(db.server.stock.run(digests, keys))
    assert db.run("SELECT mismatches, rows_checked > 400 FROM local_cache.verify('t')") == [(0, True)]


@pytest.mark.usefixtures("t")
@pytest.mark.parametrize("storage", ["EXTERNAL", "EXTENDED"])
@pytest.mark.parametrize("maintenance", ["VACUUM t", "VACUUM FULL t", "CLUSTER t USING t_pkey"])
def test_a_toasted_value_outlives_its_chunks(db, storage, maintenance):
    db.run(f"ALTER TABLE t ALTER v SET STORAGE {storage}")
    for size in (6000, 7000):
        db.run(f"UPDATE t SET v = {NOISE.format(size)} || repeat('z', 1000)")
        expected = db.server.stock.run(ROW_1)
        assert db.cached(ROW_1) == expected
        db.run(maintenance)
        assert db.cached(ROW_1) == expected


@pytest.mark.parametrize(("length", "fits"), [(1000, True), (1025, False), (100_000, False)])
def test_the_key_limit(db, length, fits):
    db.run("CREATE TABLE long (id text PRIMARY KEY, v text)")
    db.attach("long")
    keys = ["k" * (length - 1) + last for last in "ab"]
    db.run("INSERT INTO long SELECT id, right(id, 1) FROM unnest(%s::text[]) id", [keys])
    read = db.cached if fits else db.uncached
    assert read("SELECT v FROM long WHERE id = ANY(%s)", [keys]) == [("a",), ("b",)]
    db.run("UPDATE long SET v = upper(v)")
    assert read("SELECT v FROM long WHERE id = %s", keys[1:]) == [("B",)]
    assert read("SELECT local_cache.get('long', %s::text)::json->>'v'", keys[:1]) == [("A",)]


def test_sixteen_key_columns(db):
    columns = [f"k{number}" for number in range(17)]
    db.run(f"CREATE TABLE wide ({', '.join(f'{name} int DEFAULT 1' for name in columns)})")
    db.run(f"INSERT INTO wide DEFAULT VALUES; ALTER TABLE wide ADD PRIMARY KEY ({', '.join(columns[1:])})")
    db.attach("wide")
    query = f"SELECT k0 FROM wide WHERE {' AND '.join(f'{name} = 1' for name in columns[1:])}"
    assert db.cached(query) == [(1,)]
    db.run(f"ALTER TABLE wide DROP CONSTRAINT wide_pkey, ADD PRIMARY KEY ({', '.join(columns)})")
    db.run("UPDATE wide SET k0 = 2")
    assert db.uncached(f"{query} AND k0 = 2") == [(2,)]
    with pytest.raises(psycopg.Error, match="16"):
        db.attach("wide")


@pytest.mark.usefixtures("t")
def test_the_batch_limit(db):
    db.run("INSERT INTO t SELECT generate_series(3, 1025)")
    for count, read in ((1024, db.cached), (1025, db.uncached)):
        keys = list(range(1, count + 1))
        expected = [(key,) for key in keys]
        assert read("SELECT id FROM t WHERE id = ANY(%s) ORDER BY id", [keys[::-1]]) == expected
        assert read(f"SELECT id FROM t WHERE id IN {tuple(keys)} ORDER BY id") == expected
    mget = "SELECT cardinality(local_cache.mget('t', ARRAY(SELECT generate_series(1, %s::int))))"
    assert db.hit(mget, [1024]) == [(1024,)]
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="1024"):
        db.run(mget, [1025])


@pytest.mark.usefixtures("t")
@pytest.mark.parametrize(("past_limit", "fallbacks"), [(0, 0), (1, 1)])
def test_max_dirty_keys(db, past_limit, fallbacks):
    last = int(db.value("SHOW pg_local_cache.max_dirty_keys")) + past_limit + 1
    db.run(f"INSERT INTO t SELECT generate_series(3, {last})")
    edges = f"SELECT v FROM t WHERE id IN (2, {last})"
    db.cached(edges)
    with db.server.counting() as counted:
        db.run("UPDATE t SET v = 'new' WHERE id > 1")
        assert db.run(ROW_1) == ALICE
    assert (counted.dirty_key_limit_fallbacks, counted.misses) == (fallbacks, fallbacks)
    assert db.cached(edges) == [("new",), ("new",)]


@pytest.mark.usefixtures("t")
def test_the_table_that_uses_up_max_dirty_keys_pays_for_it(db):
    limit = db.value("SHOW pg_local_cache.max_dirty_keys")
    db.run(f"CREATE TABLE bulk (id int PRIMARY KEY); INSERT INTO bulk SELECT generate_series(1, {limit})")
    db.attach("bulk")
    db.cached("SELECT FROM bulk WHERE id = 1")
    db.cached("SELECT v FROM t WHERE id = 2")
    db.run(f"DELETE FROM bulk; {WRITE_CAROL}")
    assert db.hit("SELECT v FROM t WHERE id = 2") == [("bobby",)]
    assert db.cached(ROW_1) == CAROL
    assert db.read("SELECT FROM bulk WHERE id = 1") == []


def test_a_budget_too_small_for_the_fixed_structures_stops_the_start(start_server):
    server = start_server()
    oversized = {"max_connections": 250_000, "pg_local_cache.relation_states": 8192}
    with pytest.raises(CommandError):
        server.restart({"pg_local_cache.memory_budget_mb": 16, **oversized})
    assert "memory_budget_mb is too small" in server.cluster.log_file.read_text()


def test_relation_states(start_server):
    db = start_server({"pg_local_cache.relation_states": 128}).session()
    for number in range(128):
        db.run(f"CREATE TABLE t{number} (id int PRIMARY KEY); INSERT INTO t{number} VALUES (1)")
        db.attach(f"t{number}")
        assert db.cached(f"SELECT id FROM t{number} WHERE id = 1") == [(1,)]
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'alice')")
    with pytest.raises(psycopg.Error) as refusal:
        db.attach("t")
    assert "relation_states" in str(refusal.value)
    # A dropped table's place is free again, and its entries are not inherited.
    db.run("DROP TABLE t0")
    db.attach("t")
    assert db.cached(ROW_1) == ALICE
    db.run(WRITE_CAROL)
    assert db.cached(ROW_1) == CAROL


def test_tables_that_come_and_go_do_not_use_up_relation_states(start_server):
    db = start_server({"pg_local_cache.relation_states": 128}).session()
    for number in range(140):
        db.run("BEGIN; CREATE TABLE undone (id int PRIMARY KEY); SELECT local_cache.attach_table('undone')")
        db.run("SELECT FROM undone WHERE id = 1; ROLLBACK")
        db.create_t()
        db.run("DROP TABLE t" if number % 2 else "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    assert db.run("SELECT * FROM local_cache.tables()") == []


@pytest.mark.parametrize("changes_between", [0, 300])
def test_a_session_that_attaches_keeps_up_with_the_others(db, other, changes_between):
    def attach(session, table, namespace):
        session.run(f"CREATE TABLE IF NOT EXISTS {table} (id int PRIMARY KEY)")
        outcome = session.outcome("SELECT local_cache.attach_table(%s, namespace => %s)", [table, namespace])
        return outcome != "55000"

    assert attach(db, "a", "first")
    assert attach(other, "b", "second")
    other.run("".join(f"CREATE VIEW v{number} AS SELECT;" for number in range(changes_between)))
    assert not attach(db, "c", "second")
    other.run("DROP TABLE b")
    assert attach(db, "c", "second")

    db.run("BEGIN; SELECT local_cache.detach_table('a')")
    assert attach(db, "d", "first")
    assert attach(db, "e", "third")
    db.run("ROLLBACK")
    assert (attach(db, "d", "first"), attach(db, "d", "third")) == (False, True)


def test_attaching_a_table_does_not_read_the_triggers_of_all_others(db):
    triggers_read = "SELECT pg_stat_get_xact_tuples_fetched('pg_trigger_tgrelid_tgname_index'::regclass)"
    costs = []
    db.run("BEGIN")
    for number in range(30):
        db.run(f"CREATE TABLE t{number} (id int PRIMARY KEY)")
        before = db.value(triggers_read)
        db.attach(f"t{number}")
        costs.append(db.value(triggers_read) - before)
    assert 0 < min(costs[-5:]) <= max(costs[:5])
