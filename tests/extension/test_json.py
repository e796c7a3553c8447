"""get and mget return what row_to_json would give this caller now."""

import json

import psycopg
import pytest

GET = "SELECT local_cache.get('things', 1)"
ORACLE = "SELECT row_to_json(things)::text FROM things WHERE id = 1 OFFSET (SELECT 0)"


def create_things(db, **columns):
    """One row, with id 1 and a column for each expression."""
    selected = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
    db.run(f"CREATE TABLE things AS SELECT 1 AS id, {selected}; ALTER TABLE things ADD PRIMARY KEY (id)")
    db.attach("things")


def assert_current_json(session):
    [(text,)] = session.cached(GET)
    assert text == session.value(ORACLE)
    assert session.hit("SELECT local_cache.mget('things', ARRAY[1])") == [([text],)]
    return text


@pytest.mark.parametrize(
    ("setting", "expression"),
    [
        ("extra_float_digits = -14", "pi()"),
        ("extra_float_digits = -14", "ARRAY[point(pi(), 1)]"),
        ("TimeZone = 'Asia/Tokyo'", "timestamptz '2020-01-02 03:04+00'"),
        ("DateStyle = 'German'", "daterange('2020-01-02', '2020-03-04')"),
        ("IntervalStyle = 'iso_8601'", "interval '1 day 2 hours'"),
        ("bytea_output = 'escape'", "'bytes'::bytea"),
        ("search_path = 'public', 'information_schema'", "'information_schema.tables'::regclass"),
    ],
)
def test_the_fillers_settings_do_not_reach_other_sessions(db, other, setting, expression):
    create_things(db, v=expression)
    other.run(f"SET {setting}")
    assert assert_current_json(other) != assert_current_json(db)
    db.run("SELECT local_cache.invalidate('public.things')")
    assert assert_current_json(db) != assert_current_json(other)


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("'sad'::mood", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"),
        ("ARRAY['sad'::mood]", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"),
        ("ROW(1, 2)::pair", "ALTER TYPE pair RENAME ATTRIBUTE a TO first"),
        ("ROW(1, 2)::pair", "ALTER TYPE pair ADD ATTRIBUTE c int"),
        ("ROW(1, 2)::pair", "ALTER TYPE pair DROP ATTRIBUTE a"),
        ("'target'::regclass", "ALTER TABLE target RENAME TO renamed"),
        ("7", "ALTER TABLE things RENAME v TO renamed"),
        ("'sad'::mood", "CREATE CAST (mood AS json) WITH FUNCTION as_json"),
    ],
)
def test_json_follows_the_catalog(db, other, expression, change):
    db.run("""
        CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int, b int); CREATE TABLE target ();
        CREATE FUNCTION as_json(mood) RETURNS json LANGUAGE sql RETURN '[]'::json""")
    create_things(db, v=expression)
    before = assert_current_json(db)
    other.run(change)
    assert assert_current_json(db) != before


@pytest.mark.parametrize(
    "setup",
    ["SET quote_all_identifiers = on", "CREATE DOMAIN regrole AS int; SET search_path = public, pg_catalog"],
)
def test_no_session_takes_a_name_from_the_catalog_for_a_plain_value(db, other, setup):
    db.run("CREATE ROLE target")
    create_things(db, v="'target'::regrole")
    other.run(setup)
    before = assert_current_json(other)
    db.run("ALTER ROLE target RENAME TO renamed")
    assert assert_current_json(other) != before


def test_no_reg_type_is_kept_as_json(db):
    types = db.run("SELECT typname FROM pg_type WHERE typname LIKE 'reg%' AND typtype = 'b'")
    assert len(types) >= 11
    for (name,) in types:
        create_things(db, v=f"NULL::{name}")
        assert_current_json(db)
        assert db.status("things").entries == 1, name
        db.run("DROP TABLE things")


@pytest.mark.since(18)
def test_a_virtual_column_needs_the_right_to_run_its_function(start_server):
    db = start_server().session()
    db.create_t()
    db.run("""
        ALTER TABLE t ADD digest text GENERATED ALWAYS AS (md5(v)) VIRTUAL;
        REVOKE EXECUTE ON FUNCTION md5(text) FROM PUBLIC;
        CREATE ROLE reader; GRANT SELECT ON t TO reader; GRANT USAGE ON SCHEMA local_cache TO reader;
        GRANT EXECUTE ON FUNCTION local_cache.get(regclass, anyelement) TO reader""")
    get = "SELECT local_cache.get('t', 1)"
    db.cached(get)
    db.run("SET ROLE reader")
    for query in ("SELECT * FROM t WHERE id = 1", get):
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="md5"):
            db.run(query)


def test_json_is_kept_beside_a_row_that_is_read_again(db, other):
    create_things(db, v="timestamptz '2020-01-02 03:04+00'")
    entries = [db.run(GET) and db.status("things").entries for _ in range(3)]
    assert entries == [1, 2, 2]
    other.run("SET TimeZone = 'Asia/Tokyo'")
    assert_current_json(other)
    assert db.run("SELECT * FROM local_cache.verify('things')") == [(2, 0)]
    assert other.run("SELECT * FROM local_cache.verify('things')") == [(1, 0)]
    db.run("UPDATE things SET v = now()")
    assert db.status("things").entries == 0


def test_json_takes_no_room_from_rows(start_server):
    db = start_server({"pg_local_cache.cache_entries": 2}).session()
    db.create_t()
    with db.server.counting() as counted:
        for _ in range(5):
            db.run("SELECT local_cache.mget('t', ARRAY[2]); SELECT v FROM t WHERE id = 1")
    assert (counted.misses, counted.evictions) == (1, 0)


def test_a_reader_that_has_not_heard_of_the_expiry_column_shares_no_json_without_it(db, other):
    create_things(db, until="now()")
    # Its transaction holds every lock that it needs, so it has no occasion to hear of a change.
    other.run(f"BEGIN; {GET}; {GET}")
    db.run("SELECT local_cache.attach_table('things', expiry_column => 'until')")
    db.cached("SELECT * FROM things WHERE id = 1")
    other.run(GET)
    assert db.status("things").entries == 2
    assert db.hit(GET) == [(None,)]


def test_a_plain_select_never_runs_a_cast_to_json(db):
    db.run("""
        CREATE TYPE mood AS ENUM ('sad');
        CREATE FUNCTION as_json(mood) RETURNS json LANGUAGE plpgsql AS $$ BEGIN RAISE 'cast ran'; END $$;
        CREATE CAST (mood AS json) WITH FUNCTION as_json""")
    create_things(db, v="'sad'::mood")
    assert db.cached("SELECT * FROM things WHERE id = 1") == [(1, "sad")]
    with pytest.raises(psycopg.errors.RaiseException, match="cast ran"):
        db.run(GET)


def test_awkward_values(db):
    create_things(
        db,
        quoted=r"E'\"\\\n键'",
        nothing="NULL::int",
        not_a_number="'NaN'::numeric",
        document="""'{"b": 1,  "a": [null]}'::json""",
        matrix="'{{1,NULL},{3,4}}'::int[]",
        compressed="repeat('ab', 2000)",
    )
    assert json.loads(assert_current_json(db))["quoted"] == '"\\\n键'


@pytest.mark.usefixtures("t")
def test_mget_keeps_positions_and_reads_its_own_writes(db):
    query = "SELECT local_cache.mget('t', ARRAY[2, NULL, 1, 404, 2])::json[]"
    alice, bobby = {"id": 1, "v": "alice"}, {"id": 2, "v": "bobby"}
    assert db.read(query) == [([bobby, None, alice, None, bobby],)]
    db.run("BEGIN; UPDATE t SET id = 404 WHERE id = 1")
    assert db.uncached(query) == [([bobby, None, None, alice | {"id": 404}, bobby],)]


@pytest.mark.usefixtures("t")
@pytest.mark.parametrize("key", [1, "1"])
def test_a_drivers_uncast_key_hits_whatever_sql_cache_says(db, key):
    db.run("SET pg_local_cache.sql_cache = off")
    assert db.hit("SELECT local_cache.get('t', %s)", [key]) == [('{"id":1,"v":"alice"}',)]


def test_one_call_site_serves_several_tables(db):
    db.create_t()
    create_things(db, n="7")
    query = "SELECT local_cache.get(name, 1) FROM unnest('{t,things,t}'::regclass[]) name"
    assert db.cached(query) == [('{"id":1,"v":"alice"}',), ('{"id":1,"n":7}',), ('{"id":1,"v":"alice"}',)]


def test_a_key_longer_than_the_column_is_not_cut_to_fit(db):
    db.run(
        "CREATE TABLE codes (a varchar(3), b int, PRIMARY KEY (a, b)); INSERT INTO codes VALUES ('abc', 1)"
    )
    db.attach("codes")
    query = "SELECT local_cache.mget('codes', '{{abc,1},{\"abc  \",1},{abcd,1}}'::text[])"
    assert db.read(query) == [(['{"a":"abc","b":1}', None, None],)]


def test_a_cached_row_expires_for_get_but_not_for_select(db):
    create_things(db, expires_at="NULL::timestamptz")
    db.run("SELECT local_cache.attach_table('things', expiry_column => 'expires_at')")
    assert_current_json(db)
    # A transaction's now() stands still, so this one is before the expiry for as long as it lasts.
    early = db.server.session()
    early.run("BEGIN")
    db.run("UPDATE things SET expires_at = now()")
    assert_current_json(early)
    assert db.hit(GET) == [(None,)]
    assert db.hit("SELECT local_cache.mget('things', ARRAY[1])") == [([None],)]
    assert db.hit("SELECT id FROM things WHERE id = 1") == [(1,)]
