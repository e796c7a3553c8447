"""Two spellings share an entry exactly when the primary key calls them equal."""

import psycopg
import pytest

from tests.extension.protocols import PROTOCOLS, compare_with_stock

KEYS = {
    "int2": ["-32768", "-1", "0", "32767"],
    "int4": ["-2147483648", "-1", "0", "65536", "2147483647"],
    "int8": ["-9223372036854775808", "-1", "0", "4294967296", "9223372036854775807"],
    "text": ["", " ", "a", "a ", "A", "é", "e\u0301", "键", "x" * 200],
    "varchar": ["", "a", "a ", "it's"],
    "bpchar": ["", "a", " a", "a\t", "b  "],
    "uuid": ["00000000-0000-0000-0000-000000000000", "ffffffff-0000-0000-0000-000000000001"],
}


def create_keyed(db, key_type, keys):
    db.run(f"CREATE TABLE keyed (v serial, id {key_type} PRIMARY KEY)")
    for key in keys:
        db.run("INSERT INTO keyed (id) VALUES (%s)", [key])
    db.attach("keyed")


@pytest.mark.parametrize("key_type", KEYS)
def test_each_key_type_hits_and_is_invalidated(db, key_type):
    keys = KEYS[key_type]
    create_keyed(db, key_type, keys)
    batch = (f"{key_type}[]", db.value("SELECT array_agg(id ORDER BY v DESC)::text FROM keyed"))
    for protocol in PROTOCOLS:
        for key in keys:
            query = "SELECT * FROM keyed WHERE id = $1"
            result, counted = compare_with_stock(db, protocol, query, (key_type, key))
            assert (len(result.rows), counted.hits) == (1, 1)
        result, counted = compare_with_stock(db, protocol, "SELECT * FROM keyed WHERE id = ANY($1)", batch)
        assert len(result.rows) == counted.hits == len(keys)
        db.run("UPDATE keyed SET v = v + 100")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_composite_key_of_every_type_in_any_order(db, protocol):
    columns = {f"k_{name}": (name, keys[-1]) for name, keys in KEYS.items()}
    definitions = ", ".join(f"{column} {name}" for column, (name, _) in columns.items())
    db.run(f"CREATE TABLE wide (v int, {definitions}, PRIMARY KEY ({', '.join(sorted(columns))}))")
    db.run(f"INSERT INTO wide VALUES (0{', %s' * len(columns)})", [key for _, key in columns.values()])
    db.attach("wide")
    condition = " AND ".join(f"{column} = ${number}" for number, column in enumerate(columns, 1))
    for version in (b"0", b"1"):
        result, counted = compare_with_stock(
            db, protocol, f"SELECT v FROM wide WHERE {condition}", *columns.values()
        )
        assert (result.rows, counted.hits) == ([[version]], 1)
        db.run("UPDATE wide SET v = v + 1")


def test_the_parts_of_a_composite_key_do_not_run_together(db):
    pairs = [("ab", "c"), ("a", "bc"), ("abc", ""), ("", "abc"), ("a\x01", "b"), ("a", "\x01b")]
    db.run("CREATE TABLE pairs (a text, b text, PRIMARY KEY (a, b))")
    db.connection.cursor().executemany("INSERT INTO pairs VALUES (%s, %s)", pairs)
    db.attach("pairs")
    for pair in pairs:
        assert db.cached("SELECT a, b FROM pairs WHERE b = %s AND a = %s", pair[::-1]) == [pair]
    assert db.read("SELECT b FROM pairs WHERE a = 'a' ORDER BY b") == [("\x01b",), ("bc",)]
    assert db.read("SELECT b FROM pairs WHERE a = 'a' AND b IN ('bc', 'c')") == [("bc",)]


def test_included_columns_are_not_part_of_the_key(db):
    db.run("CREATE TABLE t (id int, v text, PRIMARY KEY (id) INCLUDE (v)); INSERT INTO t VALUES (1, 'a')")
    db.attach("t")
    assert db.cached("SELECT v FROM t WHERE id = 1") == [("a",)]
    db.run("UPDATE t SET v = 'b'")
    assert db.cached("SELECT v FROM t WHERE id = 1") == [("b",)]


def test_bpchar_ignores_padding(db):
    create_keyed(db, "char(5)", ["ab"])
    assert db.cached("SELECT id, v FROM keyed WHERE id = 'ab'") == [("ab   ", 1)]
    assert db.hit("SELECT id, v FROM keyed WHERE id IN ('ab ', 'ab         ')") == [("ab   ", 1)]
    db.run("UPDATE keyed SET v = 2")
    assert db.cached("SELECT v FROM keyed WHERE id = 'ab '") == [(2,)]


@pytest.mark.parametrize(
    ("key_type", "keys", "parameter", "found"),
    [
        ("char(3)", ["a"], ("text", "a  "), 0),
        ("char(3)", ["a"], ("varchar", "a "), 1),
        ("varchar(3)", ["a", "a "], ("bpchar", "a"), 2),
        ("varchar(3)", ["abc"], ("varchar", "abc  "), 0),
        ("text", ["a", "a "], ("bpchar", "a "), 1),
        ("text", ["a"], ("name", "a"), 1),
        ("int2", ["1"], ("int4", "65537"), 0),
        ("int8", ["-1", "4294967295"], ("int4", "-1"), 1),
        ("int8", ["-1", "65535"], ("int2", "-1"), 1),
    ],
)
def test_a_parameter_of_another_type_compares_as_in_stock(db, key_type, keys, parameter, found):
    create_keyed(db, key_type, keys)
    for key in keys:
        db.cached("SELECT * FROM keyed WHERE id = %s", [key])
    for protocol in PROTOCOLS:
        result, _ = compare_with_stock(db, protocol, "SELECT * FROM keyed WHERE id = $1", parameter)
        assert len(result.rows) == found


def test_a_compressed_key_is_the_same_key(db):
    key = "k" * 900
    db.run("CREATE TABLE t (id text PRIMARY KEY, v int, pad text); ALTER TABLE t ALTER pad SET STORAGE PLAIN")
    db.run("INSERT INTO t VALUES (%s, 1, repeat('p', 3000))", [key])
    db.attach("t")
    assert db.value("SELECT pg_column_size(id) FROM t") < len(key)
    assert db.cached("SELECT v FROM t WHERE id = %s", [key]) == [(1,)]
    db.run("UPDATE t SET v = 2")
    assert db.cached("SELECT v FROM t WHERE id = %s", [key]) == [(2,)]
    assert db.hit("SELECT local_cache.get('t', id)::json->>'v' FROM t") == [("2",)]


@pytest.fixture
def icu(db):
    if not db.value("SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'"):
        pytest.skip("this server was built without ICU")


@pytest.mark.usefixtures("icu")
def test_a_key_with_a_nondeterministic_collation_is_refused(db):
    db.run("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    db.run("CREATE TABLE k (id text COLLATE caseless PRIMARY KEY)")
    with pytest.raises(psycopg.Error, match=r'public\.k: key column "id" has a nondeterministic collation'):
        db.attach("k")


@pytest.mark.usefixtures("icu")
def test_a_nondeterministic_collation_in_the_predicate(db):
    create_keyed(db, "text", ["abc", "ABC"])
    db.run("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    db.cached("SELECT v FROM keyed WHERE id = 'abc'")
    for condition in ("id = 'abc' COLLATE caseless", "id COLLATE caseless IN ('abc', 'x')"):
        assert db.read(f"SELECT v FROM keyed WHERE {condition}") == [(1,), (2,)]
    db.run("DELETE FROM keyed WHERE id = 'ABC'; ALTER TABLE keyed ALTER id TYPE text COLLATE caseless")
    assert db.uncached("SELECT v FROM keyed WHERE id = 'aBc'") == [(1,)]


@pytest.mark.usefixtures("icu")
def test_a_batch_is_ordered_by_the_collation_asked_for(db):
    create_keyed(db, 'text COLLATE "und-x-icu"', ["a", "B", "c"])
    batch = "SELECT id FROM keyed WHERE id IN ('c', 'B', 'a')"
    assert db.cached(f"{batch} ORDER BY id") == [("a",), ("B",), ("c",)]
    assert db.read(f'{batch} ORDER BY id COLLATE "C"') == [("B",), ("a",), ("c",)]
    assert db.read(f"{batch} ORDER BY id USING ~<~") == [("B",), ("a",), ("c",)]
