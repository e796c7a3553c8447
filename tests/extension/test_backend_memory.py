"""A backend's memory does not grow with the number of rows it reads or writes."""

import pytest

# Eight leaked bytes a row would be several times this in the shortest of these tests.
SLACK = 256 * 1024


@pytest.fixture(autouse=True)
def rows(db):
    # PostgreSQL's own queue of trigger events is measured apart.
    db.run("""
        CREATE UNLOGGED TABLE t (id int PRIMARY KEY, v text);
        INSERT INTO t SELECT id, id FROM generate_series(1, 1000) id;
        CREATE FUNCTION memory(queue boolean = false) RETURNS bigint LANGUAGE sql RETURN (
            SELECT sum(total_bytes) FROM pg_backend_memory_contexts
            WHERE (name = 'AfterTriggerEvents') = queue)""")
    db.attach("t")


def growth_in_one_transaction(db, statement, repeats):
    db.run(f"""
        CREATE FUNCTION repeat_statement(keys int[]) RETURNS bigint LANGUAGE plpgsql AS $$
        DECLARE before bigint;
        BEGIN
            FOR round IN -1000..{repeats} LOOP
                {statement};
                IF round = 0 THEN before = memory(); END IF;
            END LOOP;
            RETURN memory() - before;
        END $$""")
    return db.value("SELECT repeat_statement(ARRAY(SELECT generate_series(1, 1000)))")


def test_ten_million_lookups_in_batches(db):
    with db.server.counting() as counted:
        assert growth_in_one_transaction(db, "PERFORM v FROM t WHERE id = ANY(keys)", 10_000) < SLACK
    assert counted.hits > 10_000_000


def test_single_hits_and_misses(db):
    with db.server.counting() as counted:
        assert growth_in_one_transaction(db, "PERFORM v FROM t WHERE id = round % 2000", 200_000) < SLACK
    assert min(counted.hits, counted.misses) > 90_000


def test_planning(db):
    with db.server.counting() as counted:
        assert growth_in_one_transaction(db, "EXECUTE 'SELECT v FROM t WHERE id = 1'", 100_000) < SLACK
    assert counted.hits > 100_000


@pytest.mark.parametrize("call", ["get('t', n % 2000)", "mget('t', ARRAY[n % 2000])"])
def test_json_lookups_in_one_statement(db, call):
    early, late = db.value(f"""
        SELECT array_agg(memory()) FILTER (WHERE n IN (5000, 200000))
        FROM (SELECT generate_series(1, 200000) n) s
        WHERE local_cache.{call}::text IS DISTINCT FROM ''""")
    assert late - early < SLACK


def test_a_huge_update(db):
    count = 200_000
    db.run(f"""
        INSERT INTO t SELECT generate_series(1001, {count});
        CREATE TABLE measured (ours bigint, queue bigint);
        CREATE FUNCTION measure() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO measured VALUES (memory(), memory(queue => true));
            RETURN NULL;
        END $$;
        CREATE TRIGGER measure AFTER UPDATE ON t EXECUTE FUNCTION measure()""")
    for rows in (10_000, count):
        db.run(f"UPDATE t SET v = 'new' WHERE id <= {rows}")
    (small, _), (huge, queue) = db.run("TABLE measured")
    assert huge - small < SLACK
    assert (queue or 0) < 24 * count
