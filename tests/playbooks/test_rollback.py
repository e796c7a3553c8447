"""What a rollback must not break: users' objects, other databases, other clusters and standbys."""

import pytest

from tests.playbooks.harness import eventually


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("CREATE VIEW hot AS SELECT local_cache.get('items', 1)", "view public.hot"),
        ("CREATE VIEW cached AS SELECT * FROM local_cache.mapping", "view public.cached"),
        ("CREATE TABLE local_cache.mine (id int)", "table local_cache.mine"),
        ("CREATE TABLE history (entry local_cache.mapping[])", "column entry of table public.history"),
    ],
)
def test_a_dependent_object_stops_it_before_any_change(cached_host, statement, named):
    cached_host.sql(statement)
    before = cached_host.snapshot()
    assert f"the extension is needed by {named}." in cached_host.plan_refusal(goal="rollback")
    assert named in cached_host.refusal("extension", state="absent")
    assert cached_host.snapshot() == before


def test_copies_of_the_database_stay_writable_even_if_the_original_is_gone(cached_host):
    cached_host.sql("CREATE DATABASE copy TEMPLATE app", "postgres")
    cached_host.sql("DROP DATABASE app", "postgres")
    cached_host.controller().run("rollback.yml")
    assert cached_host.installed_files == []
    assert cached_host.sql("UPDATE items SET v = 'new' WHERE id = 1 RETURNING v", "copy") == "new"


def test_files_go_last(cached_host):
    assert "still loads the library" in cached_host.refusal("install", state="absent")
    assert cached_host.library.exists()


def test_files_stay_while_another_cluster_uses_them_even_a_stopped_one(new_host):
    first, second = new_host(), new_host()
    first.roll_out()
    second.roll_out()
    second.cluster.pg_ctl("stop")
    first.roll_back()
    assert first.plan(goal="rollback")["steps"] == []
    second.cluster.pg_ctl("start")
    assert second.module("health")["hit_table"]
    second.roll_back()
    assert second.installed_files == []
    assert not second.state_dir.exists()


def test_files_stay_for_a_cluster_that_was_set_up_by_hand(cached_host, new_host):
    by_hand = new_host({"shared_preload_libraries": "pg_local_cache"})
    cached_host.roll_back()
    assert str(by_hand.cluster.data_dir) in cached_host.plan(goal="rollback")["notes"][0]
    by_hand.cluster.pg_ctl("restart")


def test_a_primary_with_a_standby_is_refused_until_the_operator_allows_it(host, new_host):
    host.sql("SELECT pg_create_physical_replication_slot('away')")
    new_host(primary=host)
    eventually(lambda: host.sql("SELECT count(*) FROM pg_stat_replication"))
    outcome = host.controller().attempt("rollout.yml")
    assert outcome.says("not in the play (walreceiver at a local socket, the idle slot away)")
    assert host.installed_files == []
    host.controller(allow_standbys=True).run("rollout.yml")
    assert host.attached == ["items"]


def test_a_standby_accepts_writes_after_promotion_at_every_stage(host, new_host):
    standby = new_host(primary=host)
    assert standby.controller().run("rollout.yml").says("It is a standby")
    host.roll_out()
    eventually(lambda: standby.sql("SELECT count(*) FROM pg_trigger"))
    assert standby.controller().attempt("rollback.yml").says("Roll back its primary first")

    # Even where the modules are called directly, the library outlasts the triggers.
    standby.module("config", state="absent")
    standby.module("restart")
    assert "The library stays" in standby.refusal("install", state="absent")
    standby.cluster.pg_ctl("promote")
    assert standby.sql("UPDATE items SET v = 'new' WHERE id = 1 RETURNING v") == "new"


def test_a_primary_and_its_standby_roll_out_and_back_in_one_run(host, new_host):
    standby = new_host(primary=host)
    controller = host.controller(others=[standby])
    assert controller.run("rollout.yml").says("in this order: db1, db0")
    assert standby.running_build == host.running_build == host.builds.current.id
    assert controller.run("rollback.yml").says("in this order: db0, db1")
    assert (standby.running_build, standby.installed_files) == (None, [])
    standby.cluster.pg_ctl("promote")
    assert standby.sql("UPDATE items SET v = 'new' WHERE id = 1 RETURNING v") == "new"


def test_a_server_that_has_the_extension_but_not_the_library_is_repaired(cached_host):
    host = cached_host
    host.module("config", state="absent")
    host.module("restart")
    for path in host.installed_files:
        path.unlink()
    assert "Detaching needs the library" in host.plan_refusal(goal="rollback")
    assert host.controller().run("rollout.yml").says("came from the cache")
    assert host.sql("UPDATE items SET v = 'new' WHERE id = 1 RETURNING v") == "new"
