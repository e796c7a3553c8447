"""The server's replies are byte for byte those of stock PostgreSQL."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.extension.harness import ALICE, CAROL, ROW_1, WRITE_CAROL
from tests.extension.wire import (
    BINARY,
    SYNC,
    TEXT,
    bodies,
    exchange,
    execute,
    function_call,
    message,
    open_portal,
)

# Rows 1 and 2 hold these, and row 3 holds NULLs.
VALUES = {
    "bool": ["true", "false"],
    "int2": ["-32768", "0"],
    "int4": ["-2147483648", "2147483647"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "float4": ["'NaN'", "pi()"],
    "float8": ["'-Infinity'", "pi()"],
    "numeric(30, 5)": ["'NaN'", "-1234567890.1"],
    "text": ["''", "'café ' || repeat('z', 3000)"],
    "varchar(9)": ["'é'", "'ÿÿÿÿÿÿÿÿÿ'"],
    "char(4)": ["''", "'é'"],
    "json": ["""'{"é":  1}'""", "'null'"],
    "jsonb": ["""'{"é":  1.0}'""", "to_jsonb(array_fill(7, ARRAY[2000]))"],
    "text[]": ["ARRAY['{é}', NULL, '{\"\\']", '\'[0:1][1:2]={{a,""},{"{",NULL}}\''],
    "bytea": ["''", "(SELECT string_agg(sha256(n::text::bytea), '') FROM generate_series(1, 100) n)"],
    "uuid": ["md5('')::uuid", "md5('x')::uuid"],
    "date": ["'-infinity'", "'0044-03-15 BC'"],
    "timestamp(3)": ["'infinity'", "'2020-01-02 03:04:05.678'"],
    "timestamptz": ["'epoch'", "'2020-07-02 03:04:05.678901+02'"],
}
COLUMNS = [f"c{number}" for number in range(len(VALUES))]
FORMATS = {"text": [], "binary": [BINARY], "mixed": [number % 2 for number in range(len(COLUMNS) + 1)]}


@pytest.fixture
def typed(db):
    definitions = ", ".join(f"{column} {name}" for column, name in zip(COLUMNS, VALUES, strict=True))
    db.run(f"CREATE TABLE typed (dropped text, id int PRIMARY KEY, {definitions})")
    for key, values in enumerate(zip(*VALUES.values(), strict=True), 1):
        db.run(f"INSERT INTO typed VALUES ('gone', {key}, {', '.join(values)})")
    db.run("INSERT INTO typed (id) VALUES (3); ALTER TABLE typed DROP dropped")
    db.attach("typed")


def same_as_stock(db, request):
    """The replies, which are the same from the table and then from the cache."""
    expected = exchange(db.server.stock, request)
    db.run("SELECT local_cache.invalidate(namespace) FROM local_cache.mapping")
    assert exchange(db, request) == expected
    with db.server.counting() as counted:
        assert exchange(db, request) == expected
    # A statement that fails does not count its lookups.
    assert counted.hits > 0 or bodies(b"E", expected)
    return expected


def whole(query, formats=()):
    return open_portal("", query, formats) + execute("") + SYNC


@pytest.mark.usefixtures("typed")
@pytest.mark.parametrize(
    "settings",
    [
        "",
        "SET client_encoding = LATIN1",
        "SET client_encoding = SQL_ASCII",
        "SET DateStyle = German; SET TimeZone = 'Asia/Kolkata'; SET extra_float_digits = -3; "
        "SET bytea_output = escape",
    ],
)
def test_every_type_in_every_format(db, settings):
    for session in (db, db.server.stock):
        session.run(settings)
    for condition in ("", "AND id > 0", "AND now() IS NOT NULL", "ORDER BY -id"):
        query = f"SELECT * FROM typed WHERE id IN (1, 2, 3) {condition}"
        for request in [message(b"Q", query), *(whole(query, formats) for formats in FORMATS.values())]:
            assert len(bodies(b"D", same_as_stock(db, request))) == 3


@pytest.mark.usefixtures("typed")
@pytest.mark.parametrize(
    "targets",
    [
        "",
        'c7 AS "é", c7, id AS c7, c0',
        "c8::text, c6 + 1, 'literal', NULL",
        "c8, ARRAY[id], c15::timestamp - 'epoch'::timestamp IS NULL, typed",
        "c8::information_schema.character_data",
        ", ".join(["c3"] * 1600),
    ],
    ids=lambda targets: targets[:20],
)
def test_target_lists(db, targets):
    query = f"SELECT {targets} FROM typed WHERE id IN (2, 3)"
    for request in (message(b"Q", query), whole(query, [TEXT]), whole(query, [BINARY])):
        assert len(bodies(b"D", same_as_stock(db, request))) == 2


@pytest.mark.usefixtures("typed")
@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1"])
@pytest.mark.parametrize("keys", ["{1,NULL,2,404,3,1}", "{404}", "{}"])
def test_mget_is_sent_as_any_array_is(db, encoding, keys):
    db.run(f"SET client_encoding = {encoding}")
    call = f"local_cache.mget('typed', '{keys}'::int[])"
    for request in (lambda query: message(b"Q", query), whole, lambda query: whole(query, [BINARY])):
        sent_by_postgresql = exchange(db, request(f"SELECT (SELECT {call}) AS é"))
        assert len(bodies(b"D", sent_by_postgresql)) == 1
        assert exchange(db, request(f"SELECT {call} AS é")) == sent_by_postgresql


def test_any_array_of_strings(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text[]); INSERT INTO t VALUES (1)")
    db.attach("t")
    strings = st.text('{},"\\ a!#[]¢Ü键', max_size=70)

    @settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.none() | strings.map("{".__add__)) | st.lists(strings))
    def check(elements):
        db.run("UPDATE t SET v = %s::text[]", [elements])
        assert exchange(db, whole(ROW_1)) == exchange(db.server.stock, whole(ROW_1))

    check()


@pytest.mark.usefixtures("typed")
@pytest.mark.parametrize("formats", FORMATS)
def test_two_suspended_portals_take_turns(db, formats):
    query = "SELECT * FROM typed WHERE id IN (1, 2, 3)"
    request = open_portal("a", query, FORMATS[formats]) + open_portal("b", f"{query} AND id > 1 LIMIT 2")
    replies = same_as_stock(db, request + (execute("a", 1) + execute("b", 1)) * 5 + SYNC)
    assert len(bodies(b"D", replies)) == 5


@pytest.mark.usefixtures("t")
def test_errors_while_sending(db):
    db.run("UPDATE t SET v = '键' WHERE id = 2")
    for session in (db, db.server.stock):
        session.run("SET client_encoding = LATIN1")
    batch = "SELECT v FROM t WHERE id IN (1, 2)"
    untranslatable = same_as_stock(db, whole(batch))
    assert (len(bodies(b"D", untranslatable)), bodies(b"E", untranslatable)) == (1, [b"22P05"])
    assert bodies(b"E", same_as_stock(db, whole(batch, [2]))) == [b"22023"]
    assert db.hit(ROW_1) == ALICE


@pytest.mark.usefixtures("t")
def test_execute_in_binary(db):
    for session in (db, db.server.stock):
        session.run("PREPARE row_1 AS SELECT * FROM t WHERE id = 1")
    assert len(bodies(b"D", same_as_stock(db, whole("EXECUTE row_1", [BINARY])))) == 1


@pytest.mark.usefixtures("t")
@pytest.mark.parametrize(
    ("query", "updated"),
    [
        (ROW_1, "alice"),
        (f"{ROW_1} AND v = 'alice' ORDER BY v", "alice"),
        (f"{ROW_1} AND now() IS NOT NULL LIMIT 1", "alice"),
        ("SELECT upper(v) FROM t WHERE id IN (1, 2) AND v <> 'alice'", "bobby"),
        ("SELECT FROM t WHERE id IN (1, 2) ORDER BY id OFFSET 1", "bobby"),
    ],
)
def test_where_current_of_a_portal(db, query, updated):
    db.cached("SELECT v FROM t WHERE id = 2")
    update = "UPDATE t SET v = v WHERE CURRENT OF p RETURNING v"
    replies = exchange(db, open_portal("p", query) + execute("p", 1) + whole(update))
    assert bodies(b"E", replies) == []
    assert bodies(b"D", replies)[-1].endswith(updated.encode())


@pytest.mark.usefixtures("t")
@pytest.mark.parametrize(("function", "key"), [("get", b"1"), ("mget", b"{1,2}")])
def test_a_fast_path_call_is_refused(db, function, key):
    oid = db.value(f"SELECT 'local_cache.{function}(regclass, text)'::regprocedure::oid")
    assert bodies(b"E", exchange(db, function_call(oid, b"t", key))) == [b"42P18"]


@pytest.mark.usefixtures("t")
@pytest.mark.parametrize("writer", ["db", "other"])
def test_a_write_between_bind_and_execute(request, db, other, writer):
    db.run("BEGIN")
    exchange(db, open_portal("p", ROW_1) + SYNC)
    session = request.getfixturevalue(writer)
    session.run(WRITE_CAROL)
    assert session.read(ROW_1) == CAROL
    [row] = bodies(b"D", exchange(db, execute("p") + SYNC))
    assert row.endswith(b"alice")
    db.run("COMMIT")
    assert other.cached(ROW_1) == CAROL
