"""Stores through rollout.yml and rollback.yml."""

import pytest

from devtools.pg_cron import add_pg_cron
from devtools.waiting import eventually
from tests.playbooks.stores.site import hidden

STORES = [
    {"name": "public.sessions", "kind": "table", "unlogged": True, "ttl": "30m", "writers": ["web"]},
    {"name": "public.attributes", "kind": "hstore", "expires": False},
]


@pytest.fixture(autouse=True)
def pg_cron(private_installation):
    add_pg_cron(private_installation)


def test_one_restart_brings_stores_that_outlast_a_rollback(host):
    def has_been_swept():
        return host.sql("SELECT ARRAY(SELECT key FROM sessions)") == ["live"]

    host.sql("CREATE ROLE web LOGIN")
    untouched = host.snapshot()
    controller = host.controller(kv_stores=STORES, tables_exclusive=True, memory_budget_mb=32)
    check = controller.run("rollout.yml", "--check")
    assert check.says("Create the unlogged store public.sessions.")
    assert check.says("emptied by a crash and by a failover: public.sessions.")
    assert host.snapshot() == untouched

    controller.run("rollout.yml")
    assert (host.starts, host.attached) == (2, ["attributes", "items", "sessions"])
    host.sql("SELECT sessions_set('live', '1'), sessions_set('expired', '1', '0 s')")
    hits = "SELECT hits FROM local_cache.tables() WHERE relation = 'sessions'::regclass"
    before = host.sql(hits)
    assert [host.sql("SELECT sessions_get('live')") for _ in range(2)] == [1, 1]
    assert host.sql(hits) == before + 1

    assert controller.run("rollout.yml").count("changed") == {"db0": 0}
    assert controller.run("health.yml").says("public.sessions")
    # On the real schedule, so at the next full minute.
    eventually(has_been_swept, 180)
    assert host.starts == 2

    host.sql("UPDATE cron.job SET schedule = '@reboot'")
    controller.run("rollback.yml")
    assert (host.starts, host.setting("shared_preload_libraries"), host.installed_files) == (3, "pg_cron", [])
    with host.cluster.connect("app", user="web") as web:
        web.execute("SELECT sessions_set('expired', '1', '0 s')")
        assert web.execute("SELECT sessions_increment('live')").fetchall() == [(2,)]
    assert host.sql("SELECT attributes_increment('k', 'n')") == 1
    host.cluster.pg_ctl("restart")
    eventually(has_been_swept)
    assert host.sql("SELECT sessions_get('live')") == 2


def test_stores_are_refused_added_and_dropped_on_a_cached_server(cached_host):
    host, starts = cached_host, cached_host.starts
    host.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    assert "The publication everything would send pg_cron's tables" in host.plan_refusal(stores=["s"])

    host.sql("DROP PUBLICATION everything")
    host.controller(kv_stores=["s", {"name": "t", "expires": False}]).run("rollout.yml")
    assert host.starts == starts + 1
    host.controller(kv_stores=[{"name": "s", "state": "absent", "confirm_drop": True}, "t"]).run(
        "rollout.yml"
    )
    assert (host.starts, host.attached) == (starts + 1, ["items", "t"])
    assert (
        host.sql("SELECT expiry_column FROM local_cache.mapping WHERE relation = 't'::regclass")
        == "expires_at"
    )


def test_a_missing_pg_cron_is_installed_or_refused(host, private_installation):
    package = f"postgresql-{private_installation.major}-cron"
    with hidden(private_installation.directory("pkglibdir") / "pg_cron.so"):
        plan = host.plan(stores=["s"], install_packages=True)
        assert (plan["packages"], "packages" in plan["steps"]) == ([package], True)
        assert f"Install it ({package} on Debian)" in host.plan_refusal(stores=["s"], install_packages=False)
