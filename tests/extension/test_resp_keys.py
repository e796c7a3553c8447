"""How a RESP key names a row."""

import pytest

from tests.extension.resp import ALICE, attach_writable, endpoint_of, key

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


@pytest.mark.parametrize(
    ("column", "stored", "usual", "unusual"),
    [
        ("smallint", -7, [-7, "-7", "-007"], [" -7 "]),
        ("int", 0, [0, "-0"], ["+0"]),
        ("bigint", 2**63 - 1, [2**63 - 1, str(2**63 - 1)], []),
        ("bigint", -(2**63), [-(2**63)], []),
        ("text", 'é😀"\\:{\n', ['é😀"\\:{\n'], []),
        ("text", "", [""], []),
        ("varchar(3)", "12", ["12", 12], []),
        ("char(4)", "ab  ", ["ab", "ab  ", "ab     "], []),
        ("uuid", UUID, [UUID, UUID.upper()], [UUID.replace("-", ""), f"{{{UUID}}}"]),
    ],
)
def test_every_spelling_of_a_key_names_one_entry(client, db, column, stored, usual, unusual):
    db.run(f"CREATE TABLE t (id {column} PRIMARY KEY, v text)")
    attach_writable(db)
    assert client.cached(key(stored)) is None
    assert client.set(key(usual[-1]), v="first") == "OK"
    assert client.get(key(stored)) == {"id": stored, "v": "first"}
    for spelling in usual + unusual:
        assert client.hit(key(spelling)) == {"id": stored, "v": "first"}
    db.run("UPDATE t SET v = 'second'")
    for spelling in usual + unusual:
        assert client.read(key(spelling)) == {"id": stored, "v": "second"}

    # A hit needs no transaction, so a lock does not hold it up.
    db.run("BEGIN; LOCK t")
    for spelling in usual:
        assert client.hit(key(spelling)) == {"id": stored, "v": "second"}
    db.run("COMMIT")
    assert client.call("DEL", key(usual[-1])) == 1
    assert client.read(key(stored)) is None


def test_composite_keys_in_any_order_and_with_escapes(client, db):
    db.run("CREATE TABLE t (a text, b text, v int, PRIMARY KEY (b, a))")
    db.run("INSERT INTO t VALUES ('x', 'y😀', 1), ('😀x', 'y', 2)")
    db.attach("t")
    assert client.cached(key(a="x", b="y😀"))["v"] == 1
    assert client.cached(key(a="😀x", b="y"))["v"] == 2
    assert client.hit(r'CRUD:postgres.public.t: { "b" : "y\ud83d\ude00", "\u0061":"x" } ')["v"] == 1
    assert client.call("GET", 'CRUD:postgres.public.t:{"a":"x","a":"x"}').sqlstate == "22023"


def test_keys_that_name_no_row(client, db, t):
    db.run("CREATE TABLE unattached AS TABLE t; GRANT SELECT ON unattached TO PUBLIC")
    assert client.cached(key(1)) == ALICE
    assert client.read(key(2**32 + 1)) is None
    refusals = {
        "t:1": "42601",
        key(1) + "x": "42601",
        key(None): "42601",
        key([1]): "42601",
        key("1\0"): "42601",
        key("one"): "22P02",
        key(1.5): "22P02",
        key(2**63): "22003",
        key(2**64 + 1): "22003",
        key(v="alice"): "22023",
        key(id=1, v="alice"): "22023",
        key(1, "T"): "42P01",
        key(1, "t; DROP TABLE t"): "42P01",
        key(1, "t.t"): "42602",
        key(1, "unattached"): "55000",
        key(1, "pg_authid", "pg_catalog"): "42501",
        key(1).replace("postgres", "template1"): "3D000",
    }
    for command in ("GET", "MGET", "EXISTS"):
        assert {name: client.call(command, name).sqlstate for name in refusals} == refusals


def test_a_key_longer_than_its_column_is_not_cut_to_fit(client, db):
    db.run("CREATE TABLE t (id varchar(3) PRIMARY KEY, v text); INSERT INTO t VALUES ('abc', 'kept')")
    attach_writable(db)
    assert client.cached(key("abc"))["v"] == "kept"
    assert client.read(key("abc  ")) is None
    assert client.call("DEL", key("abc  ")) == 0
    assert client.set(key("abc  "), v="lost").sqlstate == "22000"
    assert db.run("TABLE t") == [("abc", "kept")]


def test_a_key_too_long_to_cache_is_read_from_the_table(client, db):
    db.run("CREATE TABLE t (id text PRIMARY KEY)")
    attach_writable(db)
    longest, longer = "k" * 1024, "k" * 1025
    assert [client.set(key(text)) for text in (longest, longer, longer)] == ["OK"] * 3
    assert client.cached(key(longest)) == {"id": longest}
    assert client.uncached(key(longer)) == {"id": longer}


def test_names_and_values_never_become_sql(client, db):
    table, column, value = "Tä b'; --", 'i"d', "'); DROP TABLE t; --"
    db.run(f'CREATE SCHEMA "S s"; CREATE TABLE "S s"."{table}" ("i""d" text PRIMARY KEY, "select" text)')
    attach_writable(db, f'"S s"."{table}"')
    name = key(table=table, schema="S s", **{column: value})
    assert client.set(name, select=value) == "OK"
    assert client.cached(name) == {column: value, "select": value}
    assert client.call("DEL", name) == 1


def test_clients_speak_utf8_to_a_database_that_does_not(start_server):
    server = start_server({"pg_local_cache.database": "latin"}, create_extension=False)
    server.session().run("CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    server.database = "latin"
    server.session().run("CREATE EXTENSION pg_local_cache")
    with endpoint_of(server) as endpoint:
        db, client = server.session(), endpoint.connect()
        db.run("CREATE TABLE thé (clé text PRIMARY KEY, v text)")
        attach_writable(db, "thé")
        # The second is what the first's UTF-8 bytes mean in Latin-1.
        names = {text: key(table="thé", clé=text).replace("postgres", "latin") for text in ("é", "Ã©", "e")}
        for text, name in names.items():
            assert client.set(name, v=f"ü{text}") == "OK"
        for text, name in names.items():
            assert client.cached(name) == {"clé": text, "v": f"ü{text}"}
        assert db.value("SELECT v FROM thé WHERE clé = 'é'") == "üé"
        assert client.set(names["e"], v="€").sqlstate == "22P05"
        assert db.value("SELECT mismatches FROM local_cache.verify('thé')") == 0
