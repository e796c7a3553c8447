"""Every change of a declaration converges, or is refused and changes nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from plugins.module_utils.errors import Failure
from plugins.module_utils.store_sql import MARK
from plugins.module_utils.table_list import quoted
from tests.extension.harness import wait_until
from tests.playbooks.stores.site import NO_SCHEDULER, hidden

S = {"name": "s"}
ABSENT = {"state": "absent", "confirm_drop": True}
COLUMNS = "key text PRIMARY KEY, value jsonb, expires_at timestamptz NOT NULL"
DENIED = "42501"


def indexes(site):
    return site.value("SELECT ARRAY(SELECT indexname::text FROM pg_indexes WHERE tablename = 's' ORDER BY 1)")


def test_a_store_without_expiry_needs_neither_pg_cron_nor_the_sweep(new_site):
    site = new_site({"shared_preload_libraries": "pg_local_cache"})
    assert site.declare(S | {"expires": False}) == ["create the store public.s"]
    changes = site.changes(S)
    assert (changes.needs_cron, changes.cron_is_loaded, changes.packages) == (True, False, [])
    assert "pg_cron, which is not loaded" in site.refusal(S)


def test_options_change_and_the_rows_stay(site):
    site.declare(S | {"expires": False})
    site.run("SELECT s_set('k', '{\"a\": 1}')")
    entry = S
    for change, sentence, expected in [
        ({"ttl": "30 days"}, "add expiry to store public.s", []),
        ({"ttl": 90}, "let new rows of store public.s expire after 90 s", []),
        ({"ttl": None}, "let new rows of store public.s last", []),
        ({"max_rows": 10}, "evict rows from store public.s beyond 10", []),
        ({"max_rows": None}, "stop evicting rows from store public.s", []),
        ({"kind": "jsonb"}, "build the index public.s_kv_path_ops concurrently", ["s_kv_path_ops"]),
        ({"index": "jsonb_ops"}, "drop the index public.s_kv_path_ops", ["s_kv_jsonb_ops"]),
        ({"unlogged": True}, "rewrite store public.s as unlogged", ["s_kv_jsonb_ops"]),
        ({"unlogged": False, "kind": "table", "index": None}, "rewrite store public.s as logged", []),
    ]:
        entry = entry | change
        assert sentence in site.declare(entry)
        assert indexes(site) == ["s_kv_expiry", *expected, "s_pkey"]
        site.sweep()
        assert site.session().cached("SELECT s_get('k')") == [({"a": 1},)]
    assert site.value("SELECT expires_at::text FROM s") == "infinity"


def test_what_would_lose_or_revive_data_is_refused_and_its_remedy_works(site):
    site.declare(S)
    site.run("SELECT s_set('k', '1')")
    assert "value is of type jsonb, not text" in site.refusal(S | {"value_type": "text"})
    assert "value is of type jsonb, not public.hstore" in site.refusal(S | {"kind": "hstore"})
    assert "would be read again" in site.refusal(S | {"expires": False})
    site.run("ALTER TABLE s DROP COLUMN expires_at CASCADE, ALTER COLUMN value TYPE text")
    assert "unschedule the sweep" in site.declare(S | {"expires": False, "value_type": "text"})
    assert site.run("SELECT s_get('k'), s_increment('k')") == [("1", 2)]


def test_a_large_store_is_not_rewritten(site):
    site.declare(S | {"value_type": "text"})
    site.run("INSERT INTO s SELECT n, repeat('x', 1900) FROM generate_series(1, 5000) AS n")
    unlogged = S | {"value_type": "text", "unlogged": True}
    statement = 'ALTER TABLE "public"."s" SET UNLOGGED'
    assert f"reads and writes wait. Keep unlogged: false, or run {statement} yourself" in site.refusal(
        unlogged
    )
    site.run(statement)
    assert site.declare(unlogged) == []


def test_roles_come_and_go_and_other_grants_stay(site):
    site.run('CREATE SCHEMA kv; CREATE ROLE "Other One" LOGIN')
    entry = {"name": "kv.s"}
    site.declare(entry | {"writers": ["web"], "readers": ["report"]})
    site.run('GRANT USAGE ON SCHEMA kv TO "Other One"; GRANT SELECT ON kv.s TO "Other One"')
    sessions = [site.session(user=name) for name in ("web", "report", "Other One")]

    def may(call):
        return [each.outcome(f"SELECT kv.s_{call}('k')") != DENIED for each in sessions]

    assert (may("get"), may("delete")) == ([True, True, True], [True, False, False])
    site.declare(entry | {"writers": ["report"], "readers": ["web"]})
    assert (may("get"), may("delete")) == ([True, True, True], [False, True, False])
    assert site.declare(entry | {"readers": ["web"]}) == ["stop report using store kv.s"]
    assert (may("get"), may("delete")) == ([True, False, True], [False, False, False])
    assert "Role wbe, of store kv.s, does not exist. Did you mean web?" in site.refusal(
        entry | {"readers": "wbe"}
    )
    site.run("DROP OWNED BY web; DROP ROLE web")
    site.declare(entry)


def test_damage_is_repaired(site):
    entry = S | {"ttl": "1h", "writers": ["web"]}
    site.declare(entry)
    for damage in [
        "DROP FUNCTION s_get",
        "ALTER FUNCTION s_set SECURITY DEFINER",
        "COMMENT ON FUNCTION s_get IS 'reads a session'",
        "REVOKE DELETE ON s FROM web",
        "ALTER TABLE s ALTER expires_at DROP DEFAULT",
        "DROP INDEX s_kv_expiry",
        "DROP TABLE s CASCADE",
        "ALTER TABLE s RENAME TO old; DROP INDEX s_kv_expiry",
        "DROP PROCEDURE local_cache_kv.sweep",
        "DROP SCHEMA local_cache_kv CASCADE",
        "DROP OWNED BY local_cache_sweeper; DROP ROLE local_cache_sweeper",
        "UPDATE cron.job SET active = false",
        "DROP EXTENSION pg_cron",
    ]:
        site.run(damage)
        assert site.declare(entry), damage
        site.session(user="web").run("SELECT s_set('k', '1', '0 s')")
        site.sweep()
        assert site.keys("s") == [], damage


def test_a_table_that_fits_is_adopted_with_its_rows_owner_and_indexes(site):
    site.run(f"CREATE TABLE s ({COLUMNS}); CREATE INDEX own ON s (expires_at); ALTER TABLE s OWNER TO web")
    site.fill("s", 2, "now() + (n - 1.5) * interval '1 day'")
    changes = site.declare(S | {"kind": "jsonb", "writers": ["web"]})
    assert "adopt the table public.s as a store, and sweep its expired rows" in changes
    assert indexes(site) == ["own", "s_kv_path_ops", "s_pkey"]
    site.declare(S)
    site.sweep()
    assert site.session(user="web").cached("SELECT s_get('k2')") == [(2,)]
    assert (site.keys("s"), indexes(site)) == (["k2"], ["own", "s_pkey"])


def test_what_does_not_fit_is_refused(site):
    for made, reason in [
        ("CREATE VIEW s AS SELECT 1", "it is not an ordinary table"),
        ("CREATE TABLE s (id int PRIMARY KEY, expires_at timestamptz)", "no stored column named key"),
        ("CREATE TABLE s (key text PRIMARY KEY, value jsonb)", "Adopt it with expires: false"),
        (f"CREATE TABLE s ({COLUMNS.replace('text', 'uuid')})", "key is of type uuid, not text"),
        (f"CREATE TABLE s ({COLUMNS.replace('timestamptz', 'timestamp')})", "timestamp without time zone"),
        (f"CREATE TABLE s ({COLUMNS.replace(' NOT NULL', '')})", "may be NULL"),
        (f"CREATE TABLE s ({COLUMNS.replace(' PRIMARY KEY', '')})", "no primary key"),
        (f"CREATE TABLE s ({COLUMNS.replace(' PRIMARY KEY', '')}, n int, PRIMARY KEY (key, n))", "key alone"),
        (f"CREATE TABLE s ({COLUMNS}, note text)", "other columns (note)"),
        (f"CREATE UNLOGGED TABLE s ({COLUMNS})", "Adopt it with unlogged: true"),
        (f"CREATE TABLE s ({COLUMNS}); ALTER TABLE s ENABLE ROW LEVEL SECURITY", "row security"),
        ("CREATE FUNCTION s_get(int) RETURNS int RETURN 1", "the function public.s_get(integer)"),
        ("CREATE SEQUENCE s_kv_expiry", "needs the name public.s_kv_expiry"),
        ("CREATE TYPE s AS ENUM ()", "a type has that name"),
        ("DROP SCHEMA public", "schema of store public.s does not exist"),
    ]:
        site.run(f"DROP SCHEMA IF EXISTS public CASCADE; CREATE SCHEMA public; {made}")
        assert reason in site.refusal(S, "other")


def test_a_table_that_foreign_keys_refer_to_is_neither_adopted_nor_given_expiry(site):
    site.declare({"name": "t", "expires": False})
    site.run(f"CREATE TABLE s ({COLUMNS})")
    site.run(
        "CREATE TABLE child (a text REFERENCES s ON DELETE CASCADE, b text REFERENCES s, c text REFERENCES t)"
    )
    refusal = site.refusal(S, "t")
    assert all(f"child_{column}_fkey of public.child" in refusal for column in "abc")
    assert site.declare({"name": "t", "expires": False}) == []


def test_our_mark_on_an_ordinary_roles_function_means_nothing(site):
    site.run(f"""
        CREATE FUNCTION s_get(key text) RETURNS jsonb LANGUAGE sql AS '{MARK}\nSELECT NULL::jsonb';
        ALTER FUNCTION s_get OWNER TO web""")
    assert "needs the name of the function public.s_get(text)" in site.refusal(S)
    site.run(f"CREATE TABLE s ({COLUMNS}, note text)")
    assert "other columns (note)" in site.refusal(S)
    assert "is not a store" in site.refusal(S | ABSENT)
    assert site.changes().notes == []


def test_hstore_without_its_files_is_refused(site):
    with hidden(site.cluster.installation.directory("sharedir") / "extension/hstore.control"):
        assert "hstore, for public.s, is not installed on this host" in site.refusal(S | {"kind": "hstore"})


def test_only_a_confirmed_absent_drops_data(site):
    site.declare(S, "t")
    site.run("SELECT s_set('live', '1'), s_set('expired', '1', '0 s'); CREATE TABLE plain (id int)")
    assert site.declare("t") == site.declare() == []
    assert site.changes("t").notes == ["These stores are not in the inventory, and stay: public.s."]
    assert site.declare({"name": "t"} | ABSENT) == [
        "stop sweeping public.t",
        "DROP the store public.t and all its data",
    ]
    site.sweep()
    assert site.keys("s") == ["live"]
    assert "confirm_drop: true" in site.refusal(S | {"state": "absent"})
    assert "is not a store" in site.refusal({"name": "plain"} | ABSENT)
    for dependent, undoing in [
        ("CREATE VIEW needy AS TABLE s", "DROP VIEW needy"),
        ("CREATE VIEW needy AS SELECT s_get('k')", "DROP VIEW needy"),
        ("CREATE TABLE needy (key text REFERENCES s)", "DROP TABLE needy"),
        ("CREATE TABLE needy (copy s)", "DROP TABLE needy"),
    ]:
        site.run(dependent)
        assert "public.needy" in site.refusal(S | ABSENT)
        site.run(undoing)
    site.run("ALTER TABLE s ADD CHECK (key <> '')")
    site.declare(S | ABSENT)
    assert site.run("SELECT to_regclass('s'), to_regproc('s_get'), to_regnamespace('local_cache_kv')") == [
        (None,) * 3
    ]
    assert site.run("TABLE cron.job") == []


def test_names_are_only_ever_names(site):
    role, schema = 'it\'s "%s" \\', '"A.b $$ {x}"'
    site.run(f"CREATE SCHEMA {schema}; CREATE EXTENSION hstore SCHEMA {schema}")
    site.run(f"CREATE ROLE {quoted(role)} LOGIN")
    site.run("ALTER DATABASE postgres SET standard_conforming_strings = off")
    site.run("ALTER DATABASE postgres SET IntervalStyle = iso_8601")
    site.run("ALTER DATABASE postgres SET quote_all_identifiers = on")
    stems = ["Sessions", 'a""b\'c\\', "%I $1 $$;\n--", "select", "ключ" * 6 + "a", "x" * 49]
    entries = [
        {"name": f'{schema}."{stem}"', "kind": "hstore", "ttl": "2d", "max_rows": 1, "writers": [role]}
        for stem in stems
    ]
    site.declare(*entries)
    session = site.session(user=role)
    for stem in stems:
        session.run(f"""SELECT {schema}."{stem}_set_if_absent"('first', 'a=>1')""")
        assert session.value(f"""SELECT {schema}."{stem}_increment"('k', 'n')""") == 1
    site.sweep()
    assert [site.keys(entry["name"]) for entry in entries] == [["k"]] * len(stems)
    status = site.status(*entries)
    assert (status.problems, len(status.figures)) == ([], len(stems))
    site.declare(*(entry | ABSENT for entry in entries))


def test_publications_that_would_gain_a_table_are_refused(site):
    site.run("CREATE SCHEMA kv; CREATE PUBLICATION everything FOR ALL TABLES")
    refusal = site.refusal(S)
    for table in ("store public.s", "the sweep's table local_cache_kv.sweeps", "pg_cron's tables"):
        assert f"The publication everything would send {table} to its subscribers" in refusal
    unlogged = {"name": "u", "unlogged": True, "expires": False}
    site.declare(unlogged)
    assert "would send store public.u" in site.refusal(unlogged | {"unlogged": False})
    assert site.run("TABLE pg_publication_tables") == []
    site.declare(S | {"allow_publication": True})
    if site.major >= 15:
        site.run("DROP PUBLICATION everything; CREATE PUBLICATION one FOR TABLES IN SCHEMA kv")
        assert "The publication one would send store kv.s" in site.refusal("kv.s")
        site.declare("elsewhere")


def test_writers_do_not_wait_for_an_index_or_behind_a_lock_request(site):
    site.declare(S)
    holder, writer = site.session(), site.session(options="-c lock_timeout=20s")
    holder.run("BEGIN; SELECT s_set('held', '1')")
    with pytest.raises(Failure, match=f"public.s stayed locked for 0 s by process {holder.pid}"):
        site.module(S | {"ttl": 5}, retry_seconds=0)
    with pytest.raises(Failure, match=r"Could not build the index public\.s_kv_path_ops concurrently: other"):
        site.module(S | {"kind": "jsonb"}, retry_seconds=0)
    holder.run("COMMIT")
    assert site.declare(S | {"kind": "jsonb"})[0] == "drop the index public.s_kv_path_ops"

    holder.run("BEGIN; SELECT s_set('held', '2')")
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(site.module, S | {"kind": "jsonb", "index": "jsonb_ops"})
        wait_until(lambda: site.run("SELECT FROM pg_stat_activity WHERE wait_event = 'virtualxid'"))
        writer.run("SELECT s_set('k', '1')")
        holder.run("COMMIT")
        assert run.result()["changed"]


def test_a_standby_is_left_alone(site, new_site):
    site.declare(S | {"unlogged": True})
    standby = new_site(NO_SCHEDULER, primary=site)
    assert standby.module(S | {"unlogged": True, "ttl": 5}, "new")["changed"] is False
    changes = standby.changes(S, "new")
    assert (changes.needs_cron, changes.describe(), changes.problems) == (True, [], [])
    status = standby.status(S, "new")
    assert (status.problems, list(status.figures)) == ([], ["public.s"])


def test_stores_survive_dump_and_restore(site, new_site):
    entries = S | {"ttl": "1h", "max_rows": 5, "writers": ["web"]}, {"name": "h", "kind": "hstore"}
    site.declare(*entries)
    site.fill("s", 3)
    dump = site.cluster.socket_dir / "dump"
    site.cluster.run("pg_dump", "--format=custom", "--file", dump)
    copy = new_site(NO_SCHEDULER)
    copy.run("CREATE ROLE local_cache_sweeper LOGIN")
    copy.cluster.run("pg_restore", "--dbname=postgres", dump)
    copy.sweep()
    assert (copy.keys("s"), copy.declare(*entries)) == ([], [])
