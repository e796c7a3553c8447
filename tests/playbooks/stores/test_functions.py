"""What an application gets from a store."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.extension.harness import wait_until
from tests.extension.resp import endpoint_of, key

S = {"name": "s", "ttl": "1h", "writers": ["web"], "readers": ["report"]}
DENIED = "42501"


def remaining(site, name):
    return site.value("SELECT expires_at - now() FROM s WHERE key = %s", [name])


def lasts(site, name, hours):
    return timedelta(hours=hours, minutes=-10) < remaining(site, name) <= timedelta(hours=hours)


def expire(site, name):
    site.run("UPDATE s SET expires_at = now() WHERE key = %s", [name])


@pytest.mark.parametrize("expires", [True, False])
def test_each_value_type_is_set_read_from_the_cache_and_deleted(site, expires):
    cases = {
        "a": ({}, '{"x": 1}', {"x": 1}),
        "b": ({"value_type": "text"}, "it's", "it's"),
        "c": ({"value_type": "bytea"}, r"\x00ff", b"\0\xff"),
        "d": ({"kind": "jsonb"}, "[1]", [1]),
        "e": ({"kind": "hstore"}, "x=>1", '"x"=>"1"'),
    }
    site.declare(*({"name": n, "writers": "web", "expires": expires, **c[0]} for n, c in cases.items()))
    web = site.session(user="web")
    for name, (_, given, expected) in cases.items():
        assert web.value(f"SELECT {name}_get('k')") is None
        assert web.value(f"SELECT {name}_set_if_absent('k', %s)", [given]) is True
        assert web.value(f"SELECT {name}_set_if_absent('k', %s)", [given]) is False
        web.run(f"SELECT {name}_set('k', %s)", [given])
        assert web.cached(f"SELECT {name}_get('k')") == [(expected,)]
        plain = f"SELECT value FROM {name} WHERE key = %s" + " AND expires_at > now()" * expires
        assert web.hit(plain, ["k"]) == [(expected,)]
        assert [web.value(f"SELECT {name}_delete('k')") for _ in range(2)] == [True, False]
        assert web.value(f"SELECT {name}_get('k')") is None


def test_each_kind_uses_its_index(site):
    document, attributes = "jsonb_build_object('n' || n, n)", "hstore('n' || n, n::text)"
    cases = {
        "a": ({"kind": "table"}, document, "key = 'k7'", "a_pkey"),
        "b": ({"kind": "jsonb"}, document, """value @> '{"n7": 7}'""", "b_kv_path_ops"),
        "c": ({"kind": "jsonb", "index": "jsonb_ops"}, document, "value ? 'n7'", "c_kv_jsonb_ops"),
        "d": ({"kind": "hstore"}, attributes, "value ? 'n7'", "d_kv_gin"),
        "e": ({"kind": "hstore", "index": "gist"}, attributes, "value @> 'n7=>7'", "e_kv_gist"),
    }
    site.declare(*({"name": name, **case[0]} for name, case in cases.items()))
    for name, (_, value, condition, index) in cases.items():
        site.run(f"INSERT INTO {name} SELECT 'k' || n, {value} FROM generate_series(1, 5000) AS n")
        site.run(f"VACUUM ANALYZE {name}")
        query = f"SELECT key FROM {name} WHERE {condition}"
        assert index in str(site.run(f"EXPLAIN {query}"))
        assert site.run(query) == [("k7",)]


def test_a_ttl_is_the_stores_unless_given_and_null_is_never(site):
    site.declare(S)
    site.run("SELECT s_set('default', '1'), s_set('own', '1', '5 hours'), s_set('never', '1', ttl => NULL)")
    site.run("INSERT INTO s VALUES ('plain', '1')")
    assert lasts(site, "default", 1)
    assert lasts(site, "plain", 1)
    assert lasts(site, "own", 5)
    assert (
        site.value("SELECT expires_at::text FROM s WHERE key = 'never' AND expires_at > now()") == "infinity"
    )
    assert site.run("SELECT s_touch('own'), s_touch('never', '2 hours'), s_touch('no')") == [
        (True, True, False)
    ]
    assert lasts(site, "own", 1)
    assert lasts(site, "never", 2)


def test_an_expired_row_counts_as_absent(site):
    site.declare(S)
    site.run("SELECT s_set(k, '41', '-1 s') FROM unnest('{touch,delete,add,count}'::text[]) AS k")
    assert site.run("SELECT s_touch('touch'), s_delete('delete')") == [(False, False)]
    assert site.run("SELECT s_set_if_absent('add', '2'), s_increment('count', 5)") == [(True, 5)]
    assert site.run("SELECT s_get('touch'), s_get('add'), s_get('count')") == [(None, 2, 5)]
    assert lasts(site, "add", 1)
    # A live counter keeps its window.
    assert site.value("SELECT s_increment('count', -7, '9 hours')") == -2
    assert lasts(site, "count", 1)


def test_time_passes_within_a_transaction(site):
    site.declare(S)
    web = site.session(user="web")
    web.run("BEGIN")
    site.run("SELECT s_set('k', '1', '0 s')")
    assert web.run("SELECT value FROM s WHERE key = 'k' AND expires_at > now()") == [(1,)]
    assert web.value("SELECT s_get('k')") is None
    before = web.value("SELECT clock_timestamp()")
    assert web.value("SELECT s_set_if_absent('k', '2')") is True
    assert web.value("SELECT expires_at FROM s") > before + timedelta(hours=1)


def test_a_cached_row_expires_on_every_interface_with_no_sweep(new_site):
    site = new_site({"max_worker_processes": 1})
    with endpoint_of(site) as endpoint:
        site.declare(S)
        client, session, name = endpoint.connect(), site.session(), key(table="s", key="k")
        assert client.set(name, value=1) == "OK"
        assert lasts(site, "k", 1)

        def reads():
            row = session.value("SELECT local_cache.get('s', 'k')")
            (batched,) = session.value("SELECT local_cache.mget('s', ARRAY['k'])")
            rows = [
                row and json.loads(row),
                batched and json.loads(batched),
                client.get(name),
                *client.mget(name),
            ]
            return [
                *(each and each["value"] for each in rows),
                session.value("SELECT s_get('k')"),
                session.value("SELECT (SELECT 1) * count(*) FROM s WHERE expires_at > now()") or None,
            ]

        def is_cached_while_live(seconds):
            site.run("SELECT s_touch('k', %s)", [timedelta(seconds=seconds)])
            return reads() == reads() == [1] * 6

        assert any(is_cached_while_live(seconds) for seconds in (0.5, 2, 10, 60))
        wait_until(lambda: remaining(site, "k") < timedelta(0))
        assert session.hit("SELECT value FROM s WHERE key = 'k' AND expires_at > now()") == []
        assert session.hit("SELECT s_get('k')") == [(None,)]
        assert client.hit(name) is None
        assert reads() == [None] * 6
        assert (client.call("EXISTS", name), site.keys("s")) == (0, ["k"])


@pytest.mark.parametrize(
    ("options", "field"),
    [({}, ""), ({"value_type": "text"}, ""), ({"value_type": "bytea"}, ""), ({"kind": "hstore"}, ", 'hits'")],
)
def test_concurrent_increments_lose_nothing(site, options, field):
    site.declare(S | options)
    increment = f"SELECT s_increment('k'{field})"
    site.run(f"SELECT s_increment('k'{field}, 1000)")
    expire(site, "k")

    def count(session):
        return [session.value(increment) for _ in range(50)]

    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(count, [site.session(user="web") for _ in range(4)])
        site.sweep()
    assert sorted(n for each in counts for n in each) == list(range(1, 201))


def test_one_of_two_rivals_takes_an_expired_key(site):
    site.declare(S)
    site.run("SELECT s_set('lock', '0', '0 s')")
    first, second = site.session(), site.session()
    assert first.value("BEGIN; SELECT s_set_if_absent('lock', '1')") is True
    with second.waiting_in("SELECT s_set_if_absent('lock', '2')") as outcome:
        first.run("COMMIT")
    assert (outcome.result(), site.value("SELECT s_get('lock')")) == ([(False,)], 1)


def test_a_ttl_starts_after_any_wait(site):
    site.declare(S)
    holder, waiter = site.session(), site.session()
    row = "INSERT INTO s VALUES ('k', '1', {})".format
    live, expired, lock = row("'infinity'"), row("'-infinity'"), "SELECT FROM s FOR UPDATE"
    writes = ["set('k', '2')", "set_if_absent('k', '2')", "increment('k')"]
    for before, held, ending, calls in [
        (expired, lock, "COMMIT", writes),
        ("", live, "ROLLBACK", writes),
        ("", expired, "COMMIT", writes),
        (expired, "DELETE FROM s", "COMMIT", writes),
        ("", "LOCK s", "COMMIT", writes),
        (live, lock, "COMMIT", ["touch('k')"]),
    ]:
        for call in calls:
            site.run(f"DELETE FROM s; {before}")
            holder.run(f"BEGIN; {held}")
            with waiter.waiting_in(f"SELECT s_{call}"):
                released = holder.value("SELECT clock_timestamp() FROM pg_sleep(0.02)")
                holder.run(ending)
            assert site.value("SELECT expires_at FROM s") > released + timedelta(hours=1), (held, call)


def test_a_row_that_expires_during_a_wait_counts_as_absent(site):
    site.declare(S)
    holder, waiter = site.session(), site.session()
    for call, result, value in [
        ("increment('k', 5)", 5, 5),
        ("touch('k')", False, None),
        ("delete('k')", False, None),
    ]:
        site.run("SELECT s_set('k', '1')")
        holder.run("BEGIN; SELECT s_touch('k')")
        with waiter.waiting_in(f"SELECT s_{call}") as outcome:
            holder.run("SELECT s_touch('k', '0 s'); COMMIT")
        assert (outcome.result(), site.value("SELECT s_get('k')")) == ([(result,)], value), call
    site.run("SELECT s_set('k', '1', '0.5 s')")
    holder.run("BEGIN; LOCK s")
    with waiter.waiting_in("SELECT s_get('k')") as outcome:
        holder.run("SELECT pg_sleep_until(expires_at) FROM s; COMMIT")
    assert outcome.result() == [(None,)]


def test_who_fails_to_take_a_key_holds_no_lock_on_it(site):
    site.declare(S)
    holder, rival = site.session(), site.session()
    take, is_free = "SELECT s_set_if_absent('k', '1')", "SELECT key FROM s FOR UPDATE SKIP LOCKED"
    for before in ("DELETE FROM s", "SELECT s_touch('k', '0 s')"):
        site.run(before)
        holder.run(f"BEGIN; {take}")
        rival.run("BEGIN")
        with rival.waiting_in(take) as outcome:
            holder.run("COMMIT")
        assert (outcome.result(), rival.value(take), holder.value(is_free)) == ([(False,)], False, "k")
        rival.run("COMMIT")


def test_null_is_no_amount_and_no_field(site):
    kinds = {"j": {}, "t": {"value_type": "text"}, "b": {"value_type": "bytea"}, "h": {"kind": "hstore"}}
    entries = [
        {"name": f"{n}{int(e)}", "expires": e, **kind} for n, kind in kinds.items() for e in (True, False)
    ]
    site.declare(*entries)
    for entry in entries:
        good, bad = ("'n', 1", ["'n', NULL", "NULL, 1"]) if "kind" in entry else ("1", ["NULL"])
        call = f"SELECT {entry['name']}_increment('k', {{}})".format
        for count in (1, 2):
            assert {site.stock.outcome(call(each)) for each in bad} == {"22004"}
            assert site.value(call(good)) == count


def test_increment_keeps_other_fields_and_refuses_what_is_no_integer(site):
    site.declare(S, {"name": "h", "kind": "hstore"})
    site.run(
        "SELECT h_set('k', 'name=>x'), s_set('text', '\"x\"'), s_set('half', '0.5'), s_set('null', 'null')"
    )
    assert site.value("SELECT h_increment('k', 'n', 2)") == 2
    assert site.value("SELECT hstore_to_jsonb(h_get('k'))") == {"name": "x", "n": "2"}
    for name in ("text", "half", "null"):
        assert site.stock.outcome("SELECT s_increment(%s)", [name]) == "22P02"
    site.run("SELECT s_increment('most', 9223372036854775807)")
    assert site.stock.outcome("SELECT s_increment('most')") == "22003"


def test_functions_have_the_callers_privileges_and_not_the_callers_search_path(site):
    site.run("CREATE ROLE other LOGIN; CREATE SCHEMA own AUTHORIZATION web")
    site.run("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
    site.declare(S)
    site.run("GRANT EXECUTE ON FUNCTION s_get TO other")
    web, report = site.session(user="web"), site.session(user="report")
    web.run("CREATE FUNCTION own.clock_timestamp() RETURNS timestamptz RETURN timestamptz '2000-01-01Z'")
    web.run("CREATE TEMP TABLE s (key text); SET search_path = own, public, pg_catalog")
    web.run("SELECT s_set('k', '1')")
    assert report.cached("SELECT s_get('k')") == [(1,)]
    assert site.session(user="other").outcome("SELECT s_get('k')") == DENIED
    for call in ("set('k', '2')", "set_if_absent('j', '2')", "delete('k')", "touch('k')", "increment('k')"):
        assert report.outcome(f"SELECT s_{call}") == DENIED


def test_a_crash_empties_an_unlogged_store_in_table_and_cache(site):
    entries = {"name": "s", "unlogged": True}, "kept"
    site.declare(*entries)
    assert "Unlogged, and so emptied by a crash and by a failover: public.s." in site.changes(*entries).notes
    site.run("SELECT s_set('k', '1'), kept_set('k', '1'); CHECKPOINT")
    assert site.session().cached("SELECT s_get('k')") == [(1,)]
    session = site.restart(mode="immediate")
    assert session.read("SELECT s_get('k'), local_cache.get('s', 'k'), kept_get('k')") == [(None, None, 1)]
    assert (site.keys("s"), session.status("s").entries) == ([], 0)
    assert site.declare(*entries) == []


def test_the_collation_of_an_argument_changes_nothing(site):
    site.run("CREATE TABLE adopted (key text PRIMARY KEY, value jsonb, expires_at timestamptz NOT NULL)")
    site.run("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    site.declare("s", "adopted")
    session = site.session()
    for name in ("s", "adopted"):
        session.run(f"SELECT {name}_set('k', '1')")
        assert session.cached(f"SELECT {name}_get('k'::name)") == [(1,)]
        assert session.run(
            f"SELECT {name}_get('K' COLLATE caseless), {name}_delete('K' COLLATE caseless)"
        ) == [(None, False)]
