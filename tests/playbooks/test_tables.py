"""Attaching, detaching, repairing and verifying tables."""

import json
import re
from contextlib import suppress

import psycopg

from plugins.module_utils import catalog
from plugins.module_utils.table_list import TableName
from tests.playbooks.harness import eventually, scratch_endpoint

WIDE = ", ".join(f"k{number}" for number in range(16))
SHAPES = f"""
CREATE TABLE good_unlogged (id int2 PRIMARY KEY); ALTER TABLE good_unlogged SET UNLOGGED;
CREATE TABLE good_types (a int8, b text, c varchar(3), d char(2), e uuid, PRIMARY KEY (a, b, c, d, e));
CREATE TABLE good_include (id int, at date, PRIMARY KEY (id) INCLUDE (at));
CREATE TABLE good_collation (id text COLLATE "C" PRIMARY KEY);
CREATE TABLE good_sixteen ({WIDE.replace(",", " int,")} int, PRIMARY KEY ({WIDE}));
CREATE TABLE good_former_parent (id int PRIMARY KEY);
CREATE TABLE gone () INHERITS (good_former_parent); DROP TABLE gone;
CREATE TABLE seventeen (k int, {WIDE.replace(",", " int,")} int, PRIMARY KEY (k, {WIDE}));
CREATE TABLE no_key (id int UNIQUE NOT NULL);
CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
CREATE TABLE numeric_key (a int, b numeric, PRIMARY KEY (a, b));
CREATE DOMAIN positive AS int; CREATE TABLE domain_key (id positive PRIMARY KEY);
CREATE TABLE secured (id int PRIMARY KEY); ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF parted DEFAULT;
CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);
CREATE VIEW a_view AS SELECT 1; CREATE MATERIALIZED VIEW a_matview AS SELECT 1; CREATE SEQUENCE a_sequence;
CREATE TABLE owned (id int PRIMARY KEY); ALTER EXTENSION plpgsql ADD TABLE owned;
CREATE TEMPORARY TABLE scratch (id int PRIMARY KEY);
"""
ICU_SHAPE = """
CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE folded (id text COLLATE folding PRIMARY KEY);
"""


def test_preflight_judges_tables_as_attach_table_does(cached_host):
    cluster = cached_host.cluster
    with cluster.connect("app") as connection:
        connection.execute(SHAPES)
        if connection.execute("SELECT FROM pg_collation WHERE collprovider = 'i'").rowcount:
            connection.execute(ICU_SHAPE)
        rows = connection.execute(
            """SELECT relnamespace::regnamespace::text, relname FROM pg_class
                WHERE oid >= 16384 AND relkind <> 't' OR relname IN ('pg_class', 'sql_features')"""
        )
        names = [TableName(*row) for row in rows]
        with scratch_endpoint(cluster).session("app") as session:
            foreseen = {
                name for name, each in catalog.candidates(session, names).items() if not each.obstacle
            }
        accepted = set()
        for name in names:
            with suppress(psycopg.Error):
                connection.execute("SELECT local_cache.attach_table(%s)", [name.sql])
                accepted.add(name)
    assert foreseen == accepted
    assert {name.table for name in accepted} == {"items", *re.findall(r"TABLE (good_\w+)", SHAPES)}


def test_any_name_works_and_stays_text(cached_host):
    names = [
        'public."Order Lines"',
        '"a.b"."c""d"',
        "public.товары",
        "public.user",
        'public."x\'; DROP TABLE items; -- 100%s {{ 1 }}"',
    ]
    cached_host.sql('CREATE SCHEMA "a.b"')
    for name in names:
        cached_host.sql(
            f'CREATE TABLE {name} ("Key %" text PRIMARY KEY); INSERT INTO {name} VALUES ($$it\'s\\$$)'
        )
    listed = {"tables": [*names, " PUBLIC . User "], "exclusive": True}
    assert len(cached_host.module("table", **listed)["attached"]) == len(names)
    assert not cached_host.module("table", **listed)["changed"]
    for name in names:
        cached_host.module("table", tables=[name], exclusive=True)
        assert TableName.parse(cached_host.module("health")["hit_table"]) == TableName.parse(name)
    assert cached_host.sql("SELECT count(*) FROM items") == 100
    refusal = cached_host.refusal("table", tables=["public.Order_Lines"])
    assert 'Did you mean public."Order Lines"?' in refusal


def test_options_absent_and_exclusive(cached_host):
    host = cached_host
    host.sql("CREATE TABLE a (id int PRIMARY KEY, until timestamptz); CREATE TABLE b (id int PRIMARY KEY)")
    listed = [{"name": "a", "writable": "yes", "namespace": "short", "expiry_column": "until"}, "b"]
    preview = host.module("table", tables=listed, check_mode=True)
    assert "public.a (writable: True, namespace: short, expiry_column: until)" in preview["diff"]["after"]
    assert host.attached == ["items"]
    host.module("table", tables=listed)
    assert not host.module("table", tables=listed)["changed"]
    assert host.module("info")["tables"]["public.a"]["options"]["expiry_column"] == "until"

    assert host.module("table", tables=["a"])["attached"] == ["public.a"]
    assert not host.sql("SELECT bool_or(writable) FROM local_cache.mapping")
    assert not host.module("table", tables=["a"])["changed"]
    host.module("table", tables=[{"name": "b", "state": "absent"}, {"name": "never_was", "state": "absent"}])
    assert host.attached == ["a", "items"]
    host.module("table", tables=["b"], exclusive=True)
    assert host.attached == ["b"]
    assert "no timestamptz column id" in host.refusal(
        "table", tables=["items", {"name": "a", "expiry_column": "id"}]
    )
    assert host.attached == ["b"]


def test_renamed_tables_can_swap_places(cached_host):
    cached_host.sql("ALTER TABLE items RENAME TO old; CREATE TABLE items (id int PRIMARY KEY)")
    cached_host.module("table", tables=["items", "old"])
    assert cached_host.attached == ["items", "old"]
    assert not cached_host.module("table", tables=["items", "old"])["changed"]


def test_queries_do_not_queue_behind_a_busy_tables_detach(cached_host):
    host, detach = cached_host, {"tables": [], "exclusive": True}
    with host.cluster.connect("app", autocommit=False) as holder, host.cluster.connect("app") as reader:
        holder.execute("SELECT count(*) FROM items")
        refusal = host.refusal("table", retry_seconds=0, **detach)
        assert f"public.items stayed locked for 0 s by process {holder.info.backend_pid}" in refusal
        with host.start_module("table", **detach) as process:
            reader.execute("SET lock_timeout = '1s'")
            for _ in range(3):
                eventually(lambda: reader.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
                reader.execute("SELECT count(*) FROM items")
            holder.commit()
            assert json.load(process.stdout)["detached"] == ["public.items"]


def test_one_busy_table_does_not_hold_up_the_others(cached_host):
    host = cached_host
    host.sql("CREATE TABLE busy (id int PRIMARY KEY); CREATE TABLE quiet (id int PRIMARY KEY)")
    with host.cluster.connect("app", autocommit=False) as holder:
        holder.execute("INSERT INTO busy VALUES (1)")
        with host.start_module("table", tables=["busy", "quiet"]) as process:
            eventually(lambda: "quiet" in host.attached)
            host.sql("SET lock_timeout = '1s'; INSERT INTO busy VALUES (2)")
            holder.commit()
            assert json.load(process.stdout)["attached"] == ["public.busy", "public.quiet"]


def test_health_names_damage_and_reconcile_repairs_what_it_can(cached_host):
    host = cached_host
    host.sql("CREATE TABLE lost (id int PRIMARY KEY); SELECT local_cache.attach_table('lost')")
    host.sql("ALTER TABLE lost DROP CONSTRAINT lost_pkey; ALTER TABLE items DISABLE TRIGGER ALL")
    assert "Table public.items is not served" in host.refusal("health", tables=["items"])
    assert host.module("reconcile", check_mode=True)["repaired"] == ["public.items"]
    result = host.module("reconcile")
    assert result["repaired"] == ["public.items"]
    assert "public.lost is attached but cannot be cached: it has no primary key" in str(result["warnings"])
    assert not host.module("reconcile")["changed"]
    assert host.module("health", tables=["items"])["hit_table"] == "public.items"
    refusal = host.refusal("health", build="0" * 16, settings={"max_dirty_keys": 3}, exclusive=True)
    for words in ("replace build", "max_dirty_keys from 4096 to 3", "would detach public.items, public.lost"):
        assert words in refusal


def test_500_tables_take_the_same_tasks_as_one_unless_they_do_not_fit(host):
    names = [f"t{number}" for number in range(500)]
    host.sql("".join(f"CREATE TABLE {name} (id int PRIMARY KEY);" for name in names))
    refusal = host.plan_refusal(tables=names, settings={"relation_states": 128})
    assert "500 tables would be attached, and there is room for 128" in refusal
    host.roll_out()
    one = host.controller(tables=names[:1]).run("tables.yml")
    many = host.controller(tables=names).run("tables.yml")
    assert many.count("ok") == one.count("ok")
    assert many.says("Tables: 501 served")
