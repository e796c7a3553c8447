"""A cached row and a cached plan give nobody more than the table would."""

import pytest

from tests.extension.harness import ALICE, ROW_1

DENIED = "42501"
JSON_READS = ["SELECT local_cache.get('t', 1)", "SELECT (local_cache.mget('t', ARRAY[1]))[1]"]


@pytest.fixture
def reader(server, db, t):
    db.run("CREATE ROLE reader LOGIN; GRANT SELECT ON t TO reader")
    session = server.session(user="reader")
    session.run(f"PREPARE row_1 AS {ROW_1}")
    assert session.hit("EXECUTE row_1") == ALICE
    return session


@pytest.fixture
def json_reader(db, reader):
    db.run("GRANT USAGE ON SCHEMA local_cache TO reader")
    for name in ("get(regclass, anyelement)", "mget(regclass, anyarray)"):
        db.run(f"GRANT EXECUTE ON FUNCTION local_cache.{name} TO reader")
    for query in JSON_READS:
        assert reader.hit(query) == [('{"id":1,"v":"alice"}',)]
    return reader


def test_a_revoked_privilege(db, reader):
    db.run("REVOKE SELECT ON t FROM reader")
    assert reader.outcome("EXECUTE row_1") == reader.outcome(ROW_1) == DENIED


def test_a_revoked_membership(db, json_reader):
    db.run("CREATE ROLE team ROLE reader; GRANT SELECT ON t TO team; REVOKE SELECT ON t FROM reader")
    queries = ["EXECUTE row_1", *JSON_READS]
    for query in queries:
        json_reader.cached(query)
    db.run("REVOKE team FROM reader")
    assert {json_reader.outcome(query) for query in queries} == {DENIED}


def test_set_role_under_a_prepared_statement(db, reader):
    db.run(f"CREATE ROLE stranger; PREPARE row_1 AS {ROW_1}")
    assert db.cached("EXECUTE row_1") == ALICE
    db.run("SET ROLE stranger")
    assert db.outcome("EXECUTE row_1") == DENIED


def test_column_privileges(db, json_reader):
    db.run("REVOKE SELECT ON t FROM reader; GRANT SELECT (id) ON t TO reader")
    assert json_reader.cached("SELECT id FROM t WHERE id = 1") == [(1,)]
    for query in ["EXECUTE row_1", "SELECT id FROM t WHERE id = 1 AND v = 'alice'", *JSON_READS]:
        assert json_reader.outcome(query) == DENIED
    db.run("GRANT SELECT (v) ON t TO reader")
    for query in JSON_READS:
        assert json_reader.cached(query) == [('{"id":1,"v":"alice"}',)]


def test_row_security_enabled_after_planning(db, json_reader):
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY only_2 ON t USING (id = 2)")
    assert db.read(ROW_1) == ALICE
    assert json_reader.uncached("EXECUTE row_1") == []
    for query in JSON_READS:
        assert json_reader.uncached(query) == [(None,)]


def test_a_function_in_the_query_still_needs_execute(db, reader):
    db.run("CREATE FUNCTION secret(text) RETURNS text STABLE LANGUAGE sql RETURN $1")
    query = "SELECT secret(v) FROM t WHERE id = 1"
    assert reader.cached(query) == ALICE
    db.run("REVOKE EXECUTE ON FUNCTION secret FROM PUBLIC")
    assert reader.outcome(query) == DENIED


def test_a_view_is_checked_as_its_own_relation(db, reader):
    db.run(f"CREATE VIEW private AS TABLE t; CREATE VIEW shown AS {ROW_1}; GRANT SELECT ON shown TO reader")
    assert reader.outcome("SELECT v FROM private WHERE id = 1") == DENIED
    db.run("REVOKE SELECT ON t FROM reader")
    assert reader.read("TABLE shown") == ALICE


def test_a_writer_needs_no_privilege_on_the_extension(db, reader):
    db.run("GRANT UPDATE, DELETE, TRUNCATE ON t TO reader")
    reader.run("UPDATE t SET v = 'x'; DELETE FROM t WHERE id = 2; TRUNCATE t")
    assert reader.read("EXECUTE row_1") == []


def test_get_needs_usage_on_the_tables_schema(db, json_reader):
    query = f"SELECT local_cache.get({db.value('SELECT %s::regclass::oid', ['t'])}::regclass, 1)"
    json_reader.hit(query)
    db.run("REVOKE USAGE ON SCHEMA public FROM PUBLIC")
    assert json_reader.outcome(query) == DENIED


@pytest.mark.parametrize("call", ["attach_table('t', writable => true)", "detach_table('t')"])
def test_an_owner_who_loses_the_table_while_waiting_for_it(db, json_reader, call):
    db.run("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA local_cache TO reader; ALTER TABLE t OWNER TO reader")
    db.run("BEGIN; ALTER TABLE t OWNER TO postgres")
    with json_reader.waiting_in(f"SELECT local_cache.{call}") as waiting:
        db.run("COMMIT")
    assert "you must be its owner" in str(waiting.exception())
    assert db.run("SELECT writable FROM local_cache.mapping") == [(False,)]
