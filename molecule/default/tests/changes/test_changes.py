"""Changes to a server that has the cache, and the restarts that each costs."""

from contextlib import contextmanager


@contextmanager
def restarts(servers, expected):
    before = [server.starts() for server in servers]
    yield
    assert [server.starts() - expected for server in servers] == before
    assert all(server.is_run_by_its_unit() for server in servers)


def test_the_kill_switch_takes_a_reload(servers, controller):
    with restarts(servers, 0):
        controller.run("rollout.yml", pg_local_cache_enabled=False)
        assert not any(server.reads_from_cache() for server in servers)

        controller.run("rollout.yml")
        assert all(server.reads_from_cache() for server in servers)


def test_a_staged_restart_is_finished_by_a_later_run(servers, controller):
    with restarts(servers, 0):
        staged = controller.run(
            "rollout.yml", pg_local_cache_memory_budget_mb=64, pg_local_cache_restart=False
        )
    assert staged.says("A restart is pending")
    assert {server.setting("memory_budget_mb") for server in servers} == {"32"}

    with restarts(servers, 1):
        controller.run("rollout.yml", pg_local_cache_memory_budget_mb=64)
    assert {server.setting("memory_budget_mb") for server in servers} == {"64"}


def test_an_upgrade_and_a_new_setting_share_one_restart(servers, controller, source_with):
    old_builds = {server.build() for server in servers}
    newer = source_with("/* The next release. */\n")

    with restarts(servers, 1):
        controller.run("rollout.yml", pg_local_cache_source_dir=newer, pg_local_cache_max_dirty_keys=1000)

    for server in servers:
        assert server.build() not in {None, *old_builds}
        assert server.setting("max_dirty_keys") == "1000"
        assert server.reads_from_cache()
