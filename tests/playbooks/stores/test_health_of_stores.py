"""Stores as health.yml and advise.yml see them."""

import json

from tests.playbooks.harness import Host
from tests.playbooks.stores.site import LIBPQ, NO_SCHEDULER


def test_missing_drifted_behind_and_failing(site, builds, tmp_path):
    host = Host(site.cluster, builds, tmp_path / "state", tmp_path)

    def problems(*stores):
        arguments = {"build": builds.current.id, "stores": stores, "exclusive": True, "report": True}
        result = host.attempt("health", server={"database": site.database}, **arguments)
        return " ".join(result["report"]["problems"])

    assert "The stores are not as declared: rollout.yml would" in problems("s")
    assert "pg_local_cache_tables" not in problems("s")
    site.declare("s")
    assert problems("s") == ""
    assert "The stores are not as declared" in problems({"name": "s", "readers": ["web"]})
    site.age("10 min")
    assert "The sweep of store public.s is 6" in problems("s")
    site.run("UPDATE local_cache_kv.sweeps SET error = 'disk full'")
    controller = host.controller(
        database=site.database, tables=[], kv_stores=["s"], health_json=tmp_path / "health.json"
    )
    outcome = controller.attempt("health.yml")
    assert not outcome.succeeded
    assert outcome.says("- db0: The sweep of store public.s is failing: disk full.")
    assert json.loads((tmp_path / "health.json").read_text())["hosts"]["db0"]["sweeps"]["public.s"]["failing"]

    advice = controller.run("advise.yml", pg_local_cache_tables=["s"])
    assert advice.says("pg_local_cache_tables: []")

    site.cluster.configure({"shared_preload_libraries": "pg_local_cache"})
    assert "a restart would unload pg_cron" in problems("s")
    site.disconnect()
    site.cluster.pg_ctl("restart")
    assert "need pg_cron, which is not loaded" in problems("s")


def test_a_standby_that_could_not_sweep_once_promoted_fails(new_site, builds, tmp_path):
    primary = new_site(NO_SCHEDULER | LIBPQ)
    primary.declare("s")
    standby = Host(new_site(primary=primary).cluster, builds, tmp_path / "state", tmp_path)
    arguments = {"build": builds.current.id, "stores": ["s"], "report": True}
    refusal = standby.refusal("health", server={"database": primary.database}, **arguments)
    assert "the sweep would stop after a promotion" in refusal
