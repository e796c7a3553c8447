"""Whole playbooks, as an operator runs them."""

import re
import sys

from devtools.machine import install_packages, run
from devtools.playbooks import Controller
from plugins.module_utils import artifact

SHOW_SKIPPED = {"ANSIBLE_DISPLAY_SKIPPED_HOSTS": "true"}


def test_check_rollout_rerun_and_rollback(host):
    """With nothing prebuilt, and the collection's own sources."""
    untouched = host.snapshot()
    controller = host.controller(SHOW_SKIPPED, artifact_dir=None, source_dir=None, memory_budget_mb=32)

    check = controller.run("rollout.yml", "--check", "--diff")
    assert check.says("RESTART the server through pg_ctl")
    assert check.says("+pg_local_cache.memory_budget_mb = '32'")
    assert check.says("Attach public.items")
    assert (host.snapshot(), host.starts) == (untouched, 1)

    first = controller.run("rollout.yml")
    assert first.says("Verified: a read of public.items by its key came from the cache")
    assert re.search(r"refused\s+connections\s+for\s+\d+\.\d\d\s+s", first.output)
    assert host.setting("pg_local_cache.memory_budget_mb") == "32"
    assert host.sql("SELECT sql_cache_hits_total FROM local_cache.metrics()") > 0
    assert host.starts == 2
    assert "included:" not in first.output

    rolled_out = host.snapshot()
    second = controller.run("rollout.yml")
    assert second.count("changed") == {"db0": 0}
    assert second.output.count("\nTASK [") <= 20
    assert (host.snapshot(), host.starts) == (rolled_out, 2)

    assert controller.run("rollback.yml", "--check").says("RESTART the server")
    assert host.snapshot() == rolled_out
    controller.run("rollback.yml")
    assert (host.snapshot(), host.starts) == (untouched, 3)
    assert controller.run("rollback.yml").count("changed") == {"db0": 0}
    assert (host.snapshot(), host.starts) == (untouched, 3)


def test_an_upgrade_with_new_settings_takes_one_restart(cached_host):
    host, build = cached_host, cached_host.builds.next
    with host.library.open("rb") as mapped:
        old_content, starts = host.library.read_bytes(), host.starts
        host.controller(source_dir=build.source, memory_budget_mb=64, max_dirty_keys=9).run("rollout.yml")
        assert mapped.read() == old_content, "the old file was overwritten under the running server"
    assert (host.running_build, host.starts) == (build.id, starts + 1)
    assert host.sql("SELECT build FROM local_cache.updated") == build.id, "the update preceded the restart"
    assert host.setting("pg_local_cache.max_dirty_keys") == "9"


def test_without_restart_everything_is_staged_and_a_later_run_finishes(host):
    staged = host.controller(restart=False).run("rollout.yml")
    assert staged.says("A restart is pending, to load build")
    assert (host.starts, host.running_build) == (1, None)

    host.cluster.pg_ctl("restart")
    assert host.controller(restart=False).run("rollout.yml").says("came from the cache")
    assert host.starts == 2

    assert host.controller(restart=False).run("rollback.yml").says("A restart is pending, to unload")
    assert host.library.exists(), "the files went while the server had them loaded"
    host.controller().run("rollback.yml")
    assert (host.running_build, host.installed_files, host.starts) == (None, [], 3)


def test_the_kill_switch_takes_no_restart(cached_host):
    starts = cached_host.starts
    assert cached_host.controller(enabled=False).run("rollout.yml").says("The cache is off")
    assert cached_host.setting("pg_local_cache.enabled") == "off"
    # Damage cannot be seen while the cache is off, so the run that turns it on has to look again.
    cached_host.sql("ALTER TABLE items DISABLE TRIGGER ALL")
    assert cached_host.controller().run("rollout.yml").says("came from the cache")
    assert cached_host.starts == starts


def test_check_mode_reports_drift_and_tables_yml_repairs_without_restarting(cached_host):
    host = cached_host
    host.sql("CREATE TABLE extra (id int PRIMARY KEY)")
    host.sql("ALTER TABLE items DISABLE TRIGGER ALL; ALTER TABLE items ENABLE TRIGGER ALL")
    controller = host.controller(tables=["items", "extra"], memory_budget_mb=48)
    before, starts = host.snapshot(), host.starts

    drift = controller.run("rollout.yml", "--check")
    for words in ("change memory_budget_mb from 384 to 48", "Attach public.extra", "Repair public.items"):
        assert drift.says(words)
    assert host.snapshot() == before

    assert controller.run("tables.yml").says("Tables: 2 served")
    assert (host.configuration, host.starts) == (before["configuration"], starts)


def test_a_failed_build_changes_nothing(host):
    untouched = host.snapshot()
    outcome = host.controller(source_dir=host.builds.faulty_source("no such syntax")).attempt("rollout.yml")
    assert not outcome.succeeded
    assert outcome.says("The build failed, and the server was not touched")
    assert (host.snapshot(), host.starts) == (untouched, 1)


def test_clusters_of_one_host_share_one_build_and_roll_back_together(new_host):
    first, second = new_host(), new_host()
    untouched = first.snapshot()
    controller = first.controller(others=[second], artifact_dir=first.scratch / "kept", build_host="db0")
    outcome = controller.run("rollout.yml")
    compilation = outcome.output.split("Compile the extension")[1].split("TASK [")[0]
    assert (compilation.count("changed:"), compilation.count("ok:")) == (1, 1)
    assert first.running_build == second.running_build == first.builds.current.id
    (checksums,) = (first.scratch / "kept").glob("*.sha256")
    run("env", f"--chdir={checksums.parent}", "sha256sum", "--check", checksums)

    controller.run("rollback.yml")
    assert first.snapshot() == untouched


def test_an_ini_inventory_as_windows_saves_it(host):
    host.sql('CREATE TABLE "Order, Lines" (id int PRIMARY KEY)')
    variables = host.variables | {
        "pg_local_cache_memory_budget_mb": '"48"',
        "pg_local_cache_sql_cache": "no",
        "pg_local_cache_restart": "yes ",
        "pg_local_cache_tables": 'items, public."Order, Lines", public.items',
    }
    lines = [
        "[pg_local_cache]",
        "db0",
        "[pg_local_cache:vars]",
        *(f"{n} = {v}" for n, v in variables.items()),
    ]
    inventory = host.scratch / "hosts.ini"
    inventory.write_text("\r\n".join(lines))
    Controller(inventory).run("rollout.yml")
    assert host.attached == ['"Order, Lines"', "items"]
    assert host.setting("pg_local_cache.memory_budget_mb") == "48"
    assert host.setting("pg_local_cache.sql_cache") == "off"


def test_bad_variables_stop_the_run_before_the_host_is_touched(host):
    outcome = host.controller(memory_budget=64, relation_states=5).attempt("rollout.yml")
    assert outcome.says("Did you mean pg_local_cache_memory_budget_mb?")
    assert outcome.says("pg_local_cache_relation_states is 5. Give a whole number from 128 to 8192.")
    assert outcome.count("failed") == {"db0": 1}
    assert not host.state_dir.exists()


def test_check_mode_without_psycopg_gives_the_whole_plan(host):
    run(sys.executable, "-m", "venv", "--without-pip", host.scratch / "bare")
    bare = {"ansible_python_interpreter": host.scratch / "bare/bin/python"}
    check = host.controller().run("rollout.yml", "--check", **bare)
    for words in ("first installs python3-psycopg", "RESTART the server", "Attach public.items"):
        assert check.says(words)
    host.sql("ALTER SYSTEM SET shared_buffers = '20MB'")
    refused = host.controller(install_packages=False).attempt("rollout.yml", **bare)
    assert refused.says("cannot import psycopg 3")
    assert refused.says("pending changes into force: shared_buffers")
    assert not host.state_dir.exists()


def test_the_distributions_python_and_psycopg_will_do(host):
    install_packages("python3-psycopg")
    untouched = host.snapshot()
    for playbook in ("rollout.yml", "rollback.yml"):
        host.controller().run(playbook, ansible_python_interpreter="/usr/bin/python3")
    assert (host.snapshot(), host.starts) == (untouched, 3)


def test_python_and_make_agree_on_the_build_id(builds):
    build, pg_config = builds.next, builds.toolchain.pg_config
    assert run("make", "-s", "-C", build.source, "build-id", f"PG_CONFIG={pg_config}").strip() == build.id
    library = artifact.unpack(build.archive.read_bytes())[artifact.LIBRARY_FILE]
    assert artifact.build_id_of_library(library) == build.id
