"""What applications send must hit, and everything must answer as stock PostgreSQL does."""

import pytest

from tests.extension.harness import ALICE, ROW_1
from tests.extension.protocols import PROTOCOLS, Statement, compare_with_stock

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
ONE, TWO, ZERO = ("int4", "1"), ("int4", "2"), ("int8", "0")


@pytest.fixture(autouse=True)
def tables(db):
    db.run(f"""
        CREATE TABLE t (id int PRIMARY KEY, v varchar(20), n int, deleted_at timestamptz);
        INSERT INTO t VALUES (3, 'carol', 0, '2020-01-01'), (1, 'alice', 9, NULL), (2, 'bobby', 2, NULL);
        CREATE TABLE sessions (key varchar(40) PRIMARY KEY, data text, expires_at timestamptz);
        INSERT INTO sessions VALUES ('live', 'x', '2999-01-01'), ('old', 'y', '2001-01-01');
        CREATE TABLE tokens (id uuid PRIMARY KEY, v text);
        INSERT INTO tokens VALUES ('{UUID}', 'z');
        SELECT local_cache.attach_table(name) FROM unnest('{{t,sessions,tokens}}'::regclass[]) name""")


# name: (rows returned, keys that hit, query, parameters...)
MUST_HIT = {
    "star": (1, 1, "SELECT * FROM t WHERE id = $1", ONE),
    "reversed operands": (1, 1, "SELECT v, id, v FROM public.t AS x WHERE $1 = x.id", ONE),
    "django get": (1, 1, "SELECT t.id, t.v FROM t WHERE t.id = $1 LIMIT 21", ONE),
    "django first": (1, 1, "SELECT * FROM t WHERE id = $1 ORDER BY id ASC LIMIT 1", ONE),
    "django exists": (1, 1, "SELECT 1 AS a FROM t WHERE id = $1 LIMIT 1", ONE),
    "django session": (
        *(1, 1, "SELECT * FROM sessions WHERE (expires_at > $1 AND key = $2) LIMIT 21"),
        *(("timestamptz", "2024-01-01"), ("text", "live")),
    ),
    "rails": (1, 1, "SELECT t.* FROM t WHERE t.id = $1 LIMIT $2", ONE, ("int8", "1")),
    "prisma unique": (1, 1, "SELECT v FROM t WHERE (id = $1 AND 1=1) LIMIT $2 OFFSET $3", ONE, ONE, ZERO),
    "prisma batch": (2, 2, "SELECT v FROM t WHERE id IN ($1,$2) OFFSET $3", TWO, ONE, ZERO),
    "gorm": (1, 1, "SELECT * FROM t WHERE id = $1 AND deleted_at IS NULL ORDER BY id LIMIT $2", ONE, ONE),
    "gorm deleted": (0, 1, "SELECT * FROM t WHERE id = $1 AND deleted_at IS NULL", ("int4", "3")),
    "jdbc bigint": (1, 1, "SELECT * FROM t WHERE id = $1", ("int8", "1")),
    "jdbc uuid": (1, 1, "SELECT * FROM tokens WHERE id = $1::uuid", ("varchar", UUID)),
    "jdbc varchar": (1, 1, "SELECT * FROM sessions WHERE key = $1", ("varchar", "live")),
    "jdbc array": (
        2,
        2,
        "SELECT * FROM sessions WHERE key = ANY($1::varchar[])",
        ("varchar[]", "{old,live}"),
    ),
    "duplicates": (2, 2, "SELECT * FROM t WHERE id = ANY($1)", ("int4[]", "{2,1,2,2,1}")),
    "null padding": (1, 1, "SELECT * FROM t WHERE id IN ($1,$2,$3)", ONE, ("int4", None), ("int4", None)),
    "nested array": (3, 3, "SELECT * FROM t WHERE id = ANY($1)", ("int8[]", "{{3,1},{2,NULL}}")),
    "mixed widths": (2, 2, "SELECT * FROM t WHERE id IN ($1,$2)", ("int2", "2"), ("int8", "1")),
    "paged batch": (1, 2, "SELECT v FROM t WHERE id IN (2,1) ORDER BY id LIMIT $1 OFFSET $1", ONE),
    "descending batch": (3, 3, "SELECT v FROM t WHERE id IN (2,3,$1) ORDER BY id DESC", ONE),
    "unexpired": (1, 1, "SELECT data FROM sessions WHERE key = $1 AND expires_at > now()", ("text", "live")),
    "expired": (0, 1, "SELECT data FROM sessions WHERE key = $1 AND expires_at > now()", ("text", "old")),
    "expressions": (1, 1, "SELECT upper(v), n + $1, coalesce(deleted_at, 'epoch') FROM t WHERE id = $1", ONE),
    "stable key": (1, 1, "SELECT v FROM t WHERE id = length(current_schema()) - 6 + $1", ONE),
    "no columns": (1, 1, "SELECT FROM t WHERE id = $1", ONE),
    "no limit": (1, 1, "SELECT v FROM ONLY t WHERE id = 1 LIMIT $1 OFFSET $1", ("int8", None)),
}


@pytest.mark.parametrize("name", MUST_HIT)
def test_shape_hits(db, name):
    rows, hits, query, *parameters = MUST_HIT[name]
    for protocol in PROTOCOLS:
        result, counted = compare_with_stock(db, protocol, query, *parameters)
        assert (result.sqlstate, len(result.rows)) == (None, rows)
        assert (counted.hits, counted.misses, counted.bypasses) == (hits, 0, 0), protocol


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_the_absent_key_of_a_batch_goes_to_the_table(db, protocol):
    query = "SELECT * FROM t WHERE id = ANY($1)"
    result, counted = compare_with_stock(db, protocol, query, ("int4[]", "{1,404,2}"))
    assert (len(result.rows), counted.hits, counted.misses) == (2, 2, 1)


@pytest.mark.parametrize(
    ("condition", "type_name", "nothing", "row_1"),
    [
        ("id = $1", "int8", str(2**32 + 1), "1"),
        ("id = $1", "int4", None, "1"),
        ("id = ANY($1)", "int4[]", "{}", "{1}"),
        ("id = ANY($1)", "int4[]", None, "{1}"),
        ("id = ANY($1)", "int4[]", "{NULL}", "{1}"),
        ("id = ANY($1)", "int8[]", f"{{{2**32 + 1},{1 - 2**32}}}", "{1}"),
    ],
)
def test_a_key_that_names_no_row_returns_none(db, condition, type_name, nothing, row_1):
    db.cached(ROW_1)
    for protocol in PROTOCOLS:
        statement = Statement(db, protocol, f"SELECT v FROM t WHERE {condition}", [type_name])
        result = statement(nothing)
        assert (result.sqlstate, result.rows) == (None, [])
        with db.server.only_hits():
            assert statement(row_1).rows == [[b"alice"]]


@pytest.mark.parametrize(
    "begin", ["BEGIN; UPDATE t SET n = 5 WHERE id = 2", "BEGIN ISOLATION LEVEL SERIALIZABLE"]
)
def test_a_plan_made_where_the_cache_is_bypassed_hits_later(db, begin):
    db.run(f"PREPARE row_1 AS {ROW_1}")
    db.run(begin)
    assert db.uncached("EXECUTE row_1") == ALICE
    db.run("COMMIT")
    assert db.cached("EXECUTE row_1") == ALICE


def test_sql_cache_switches_prepared_statements_too(db):
    db.run(f"PREPARE row_1 AS {ROW_1}")
    assert db.cached("EXECUTE row_1") == ALICE
    db.run("BEGIN; SET LOCAL pg_local_cache.sql_cache = off")
    assert db.uncached("EXECUTE row_1") == ALICE
    db.run("COMMIT")
    assert db.hit("EXECUTE row_1") == ALICE


# The cache may take or decline these. Each resembles a lookup, and differs in a way that is easy to lose.
LOOKALIKES = [
    "SELECT * FROM t WHERE id = $1 AND id = 2",
    "SELECT * FROM t WHERE id = $1 AND id IN (1, 2)",
    "SELECT * FROM t WHERE id IN (1, 2) AND id IN (2, 3) AND id <> $1",
    "SELECT * FROM t WHERE id = $1 OR id = 2 ORDER BY id",
    "SELECT * FROM t WHERE NOT id = $1 ORDER BY id",
    "SELECT * FROM t WHERE id = n ORDER BY id",
    "SELECT * FROM t WHERE id = id ORDER BY id",
    "SELECT * FROM t WHERE id = ANY(ARRAY[$1, n]) ORDER BY id",
    "SELECT * FROM t WHERE id = ALL(ARRAY[$1, 2])",
    "SELECT * FROM t WHERE id = ALL('{}') ORDER BY id",
    "SELECT * FROM t WHERE id <> ANY(ARRAY[$1]) ORDER BY id",
    "SELECT * FROM t WHERE id >= $1 ORDER BY id",
    "SELECT * FROM t WHERE id = $1 + 0.4",
    "SELECT * FROM t WHERE id = $1::float8",
    "SELECT * FROM t WHERE id::oid = $1::oid",
    "SELECT * FROM t WHERE id = $1 AND false",
    "SELECT * FROM t WHERE id = $1 AND NULL",
    "SELECT * FROM t WHERE id = $1 AND current_user = 'nobody'",
    "SELECT * FROM t WHERE id = $1 AND (n > 100 OR v LIKE 'a%') AND n BETWEEN 1 AND 10",
    "SELECT * FROM t WHERE id = $1 AND n IN (1,2,3,4,5,6,7,8,9,10,11,12)",
    "SELECT * FROM t WHERE id = $1 LIMIT 0",
    "SELECT * FROM t WHERE id = $1 LIMIT -$1",
    "SELECT * FROM t WHERE id = $1 OFFSET -$1",
    "SELECT * FROM t WHERE id = $1 OFFSET 1",
    "SELECT * FROM t WHERE id IN ($1, 2) LIMIT 9223372036854775807 OFFSET 1",
    "SELECT * FROM t WHERE id = $1 LIMIT (SELECT 0)",
    "SELECT v FROM t WHERE id = $1 ORDER BY n + 1",
    "SELECT v FROM t WHERE id IN ($1, 2, 3) ORDER BY n",
    "SELECT v FROM t WHERE id IN ($1, 2, 3) ORDER BY deleted_at NULLS FIRST, id DESC LIMIT 2",
    "SELECT v FROM t WHERE id IN ($1, 2, 3) ORDER BY -id",
    "SELECT v FROM t WHERE id IN ($1, 2, 3) ORDER BY id USING > OFFSET 1",
    "SELECT 1 FROM t WHERE id IN ($1, 2, 3) ORDER BY deleted_at DESC FETCH FIRST 1 ROW WITH TIES",
    "SELECT DISTINCT deleted_at FROM t WHERE id IN ($1, 2)",
    "SELECT count(*) FROM t WHERE id = $1 + 400",
    "SELECT 1 FROM t WHERE id = $1 + 400 HAVING true",
    "SELECT 1 FROM t WHERE id IN ($1, 2) GROUP BY ()",
    "SELECT row_number() OVER () FROM t WHERE id IN ($1, 2)",
    "SELECT generate_series(1, n) FROM t WHERE id = $1",
    "SELECT t, row_to_json(t), t IS NULL FROM t WHERE id = $1",
    "SELECT a, to_jsonb(x) FROM t AS x(a, b) WHERE a = $1",
    "SELECT ctid, xmin, tableoid FROM t WHERE id = $1",
    "SELECT v FROM t WHERE id = $1 AND ctid = '(0,2)'",
    "SELECT v FROM t TABLESAMPLE BERNOULLI (0) WHERE id = $1",
    "SELECT v, (SELECT max(n) FROM t) FROM t WHERE id = (SELECT $1)",
    "SELECT v FROM t, generate_series(1, 2) WHERE id = $1",
    "SELECT v FROM t WHERE id = $1 UNION ALL SELECT 'extra'",
    "WITH t AS (SELECT 1 AS id, 'shadow' AS v) SELECT v FROM t WHERE id = $1",
    'SELECT make_interval(days => n), CASE n WHEN 9 THEN v END, v COLLATE "C" FROM t WHERE id = $1',
    "SELECT 1 / n FROM t WHERE id = $1 + 2",
    "SELECT 1 / n FROM t WHERE id = $1 + 2 AND n <> 0",
    "SELECT 1 / n FROM t WHERE id IN ($1, 3) LIMIT 1",
    "SELECT 1 / (n - 9) FROM t WHERE id IN ($1, 2) OFFSET 1",
    "SELECT v FROM t WHERE id = $1 + 2 AND 1 / n + 1 > 0 AND n <> 0",
    "SELECT v FROM t WHERE id = $1 AND v::int > 0 AND current_user = 'nobody'",
    "SELECT v FROM t WHERE id = $1 / 0",
]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_lookalikes_answer_as_stock(db, protocol, subtests):
    db.cached("SELECT * FROM t WHERE id IN (1, 2, 3)")
    for query in LOOKALIKES:
        with subtests.test(query):
            result, _ = compare_with_stock(db, protocol, query, ONE)
            assert result.sqlstate in (None, b"22012", b"2201W", b"2201X", b"22P02")


def test_a_volatile_key_is_evaluated_for_each_row(db):
    db.cached("SELECT * FROM t WHERE id IN (1, 2, 3)")
    db.run("CREATE SEQUENCE calls START 100")
    assert db.run("SELECT v FROM t WHERE id = nextval('calls')") == []
    assert db.value("SELECT last_value FROM calls") == 102


def test_an_equals_sign_that_is_not_the_indexs_is_not_a_lookup(db):
    db.cached(ROW_1)
    db.run("CREATE OPERATOR public.= (LEFTARG = int, RIGHTARG = int, FUNCTION = int4lt)")
    assert db.read("SELECT v FROM t WHERE id OPERATOR(public.=) 2") == ALICE


def test_a_row_lock_is_really_taken(db, other):
    db.cached(ROW_1)
    assert db.run(f"BEGIN; {ROW_1} FOR UPDATE") == ALICE
    assert other.run(f"{ROW_1} FOR UPDATE SKIP LOCKED") == []


def test_a_prepared_lookup_follows_a_replaced_function(db):
    define = "CREATE OR REPLACE FUNCTION wanted() RETURNS int IMMUTABLE LANGUAGE sql RETURN {}"
    db.run(define.format(1))
    db.run("PREPARE lookup AS SELECT v FROM t WHERE id = wanted()")
    assert db.cached("EXECUTE lookup") == ALICE
    db.run(define.format(2))
    assert db.cached("EXECUTE lookup") == [("bobby",)]


@pytest.mark.parametrize(
    "statement",
    [
        f"CREATE TABLE copied AS {ROW_1}",
        f"CREATE MATERIALIZED VIEW copied AS {ROW_1}; REFRESH MATERIALIZED VIEW copied",
        f"CREATE VIEW copied AS {ROW_1}",
        "SELECT v INTO copied FROM t WHERE id = 1",
        f"CREATE TABLE copied (v text); INSERT INTO copied {ROW_1}",
    ],
)
def test_a_lookup_inside_another_statement(db, statement):
    db.cached(ROW_1)
    db.run(statement)
    assert db.run("TABLE copied") == ALICE


def test_copy_of_a_lookup(db):
    db.cached(ROW_1)
    with db.connection.cursor().copy(f"COPY ({ROW_1}) TO STDOUT") as copy:
        assert list(copy.rows()) == ALICE


FALSE, TRUE = ("bool", "false"), ("bool", "true")


# Each would fail if its parts were evaluated in another order than PostgreSQL's, which users rely on.
@pytest.mark.parametrize(
    ("query", "parameter"),
    [
        ("SELECT v FROM t WHERE id = coalesce($1, fail())", ONE),
        ("SELECT v FROM t WHERE id = 3 AND (10 / n > 1 OR $1)", TRUE),
        ("SELECT CASE WHEN $1 THEN v ELSE (1 / 0)::text END FROM t WHERE id = 1", TRUE),
        ("SELECT v FROM t WHERE $1 ~ '^[0-9]+$' AND id = $1::int", ("text", "abc")),
        ("SELECT v FROM t WHERE $1 <> 0 AND id = 10 / $1", ("int4", "0")),
        ("SELECT v FROM t WHERE id = $1 + 2 AND 10 / n = 5 AND abs(n) > 0", ONE),
        ("SELECT v FROM t WHERE id = 1 AND current_setting('no.such') = 'x' LIMIT $1", ZERO),
        ("SELECT v FROM t WHERE id = 1 AND $1 LIMIT -1", FALSE),
    ],
)
def test_one_part_of_a_query_guards_another(db, query, parameter):
    db.run("CREATE FUNCTION fail() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran'; END $$")
    db.cached("SELECT * FROM t WHERE id IN (1, 2, 3)")
    results = {protocol: compare_with_stock(db, protocol, query, parameter)[0] for protocol in PROTOCOLS}
    assert results["custom plan"].sqlstate == (b"2201W" if query.endswith("-1") else None)


@pytest.mark.parametrize(
    "definition",
    [
        "LANGUAGE sql AS 'SELECT value FROM s WHERE key = $1 AND expires_at > now()'",
        "LANGUAGE sql STABLE AS 'SELECT value FROM s WHERE key = wanted AND expires_at > now()'",
        "STABLE BEGIN ATOMIC SELECT value FROM s WHERE key = wanted AND expires_at > now(); END",
        "STABLE SECURITY DEFINER SET search_path = '' LANGUAGE sql AS "
        "'SELECT value FROM public.s WHERE key = $1 AND (expires_at IS NULL OR expires_at > now())'",
        "LANGUAGE plpgsql AS 'DECLARE found text; BEGIN "
        "SELECT value INTO found FROM s WHERE key = wanted AND expires_at > now(); RETURN found; END'",
    ],
)
def test_expiring_values_hit_inside_functions(db, definition):
    db.run(f"""
        CREATE UNLOGGED TABLE s (key text PRIMARY KEY, value text, expires_at timestamptz);
        INSERT INTO s VALUES ('live', 'a', 'infinity'), ('dead', 'b', now());
        SELECT local_cache.attach_table('s', expiry_column => 'expires_at');
        CREATE FUNCTION value_of(wanted text) RETURNS text {definition}""")
    # Past the five custom plans, too.
    for _ in range(4):
        assert db.cached("SELECT value_of('live'), value_of('dead')") == [("a", None)]
