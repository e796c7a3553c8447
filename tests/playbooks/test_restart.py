"""The restart: what it waits for, what it keeps, and what happens when it goes wrong."""

import json
import os
import signal
from pathlib import Path

import psycopg
import pytest

from devtools.machine import run
from plugins.module_utils.old_memory import OldMemory
from plugins.module_utils.postmaster import Postmaster
from tests.playbooks.harness import FAILS_TO_START, HeldShutdown, eventually, leads_to
from tests.playbooks.receivers import stalled_consumer, stalled_standby

IMPATIENT = {"long_transaction_seconds": 0, "drain_timeout_seconds": 1}


@pytest.mark.parametrize("collector", ["off", "on"])
def test_a_pg_ctl_server_keeps_its_options_environment_limits_and_log(new_host, collector):
    host = new_host({"logging_collector": collector})
    cluster = host.cluster
    cluster.pg_ctl("stop")
    run(
        *("env", f"--chdir={cluster.socket_dir}", "NEEDED=a b", "prlimit", "--nofile=777:888"),
        *("choom", "--adjust=123", "--"),
        *(cluster.installation.bindir / "pg_ctl", "start", "-D", "data", "--log", "other.log"),
        "--options=-c work_mem=7MB -c 'cluster_name=a \"b\" $c'",
        as_server=True,
    )
    before = Postmaster.of(cluster.data_dir)
    launch = before.launch()
    host.stage()
    host.module("restart")
    after = Postmaster.of(cluster.data_dir)
    assert after.pid != before.pid
    assert after.launch() == launch
    assert (launch.environment["NEEDED"], launch.oom_score_adj) == ("a b", 123)
    assert "777" in (after.proc / "limits").read_text()
    assert (host.setting("work_mem"), host.setting("cluster_name")) == ("7MB", 'a "b" $c')
    assert after.stderr_name() == str(cluster.socket_dir / "other.log")
    assert not host.module("restart")["changed"]


def test_it_checkpoints_first_and_shuts_down_cleanly(new_host):
    host = new_host({"log_checkpoints": "on"})
    host.stage()
    with host.cluster.connect():
        outage = host.module("restart")["outage_seconds"]
    log = host.cluster.log_file.read_text()
    assert log.index("checkpoint complete") < log.index("received fast shutdown request")
    assert "not properly shut down" not in log
    assert 0 < outage < 30


def test_the_old_servers_memory_is_held_only_while_there_is_room(host):
    def open_segments():
        return sum(leads_to(link, Path("/dev/zero (deleted)")) for link in Path("/proc/self/fd").iterdir())

    postmaster, old_memory = Postmaster.of(host.cluster.data_dir), OldMemory()
    old_memory.hold(postmaster, new_budget_mb=10**9)
    assert open_segments() == 0
    old_memory.hold(postmaster, new_budget_mb=16)
    if not open_segments():
        pytest.skip("needs root outside a container, ordinary pages and overcommit")
    host.cluster.pg_ctl("restart")
    assert open_segments() == 1
    old_memory.release()
    eventually(lambda: not open_segments())


def test_a_long_transaction_is_waited_for_but_not_for_ever(host):
    host.stage()
    with host.cluster.connect("app", autocommit=False, application_name="report") as connection:
        connection.execute("UPDATE items SET v = 'secret' WHERE id = 1")
        refusal = host.refusal("restart", **IMPATIENT)
        assert "a transaction open for" in refusal
        assert "'report'" in refusal
        assert "secret" not in refusal

        checkpoints = host.sql("SELECT checkpoint_lsn FROM pg_control_checkpoint()")
        with host.start_module("restart", long_transaction_seconds=0) as waiting:
            eventually(lambda: host.sql("SELECT checkpoint_lsn FROM pg_control_checkpoint()") != checkpoints)
            assert host.starts == 1
            connection.commit()
            assert json.load(waiting.stdout)["outage_seconds"]
    assert host.sql("SELECT v FROM items WHERE id = 1") == "secret"


def test_an_archiver_that_would_hold_up_the_shutdown_is_waited_for(new_host):
    host = new_host({"archive_mode": "on", "archive_command": "until test -e go; do sleep 0.1; done"})
    host.stage()
    host.sql("UPDATE items SET v = v; SELECT pg_switch_wal()")
    try:
        for waiting in host.cluster.data_dir.glob("pg_wal/archive_status/*.ready"):
            os.utime(waiting, (0, 0))
        assert "the archiver, which is" in host.refusal("restart", drain_timeout_seconds=0)
    finally:
        (host.cluster.data_dir / "go").touch()
    assert host.module("restart")["changed"]


def test_a_standby_that_would_hold_up_the_shutdown_is_waited_for(new_host):
    host = new_host({"wal_sender_timeout": 0, "wal_keep_size": "1GB"})
    host.stage()
    with stalled_standby(host):
        for _ in range(7):
            host.sql("UPDATE items SET v = v; SELECT pg_switch_wal()")
        assert "replication to 'stalled', which is" in host.refusal("restart", drain_timeout_seconds=0)
    assert host.module("restart")["changed"]


@pytest.mark.parametrize("rows", [1, 50_000], ids=["idle", "with a full socket"])
def test_a_logical_consumer_cannot_hold_up_the_shutdown_and_loses_nothing(new_host, rows):
    host = new_host({"wal_level": "logical", "wal_sender_timeout": 0})
    host.stage()
    host.sql("CREATE TABLE events (n int); CREATE PUBLICATION p FOR TABLE events")
    host.sql("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
    with stalled_consumer(host, "s"):
        host.sql(f"INSERT INTO events SELECT generate_series(1, {rows})")
        result = host.module("restart")
    assert "to 'stalled', to let the server stop. It resumes" in result["summary"][0]
    assert "not properly shut down" not in host.cluster.log_file.read_text()
    changes = (
        "pg_logical_slot_get_binary_changes('s', NULL, NULL, 'proto_version', '1', 'publication_names', 'p')"
    )
    assert host.sql(f"SELECT count(*) FROM {changes} WHERE get_byte(data, 0) = ascii('I')") == rows


def test_a_consumer_whose_slot_ends_with_it_gets_longer(new_host):
    host = new_host({"wal_level": "logical", "wal_sender_timeout": 0})
    host.stage()
    with stalled_consumer(host, "s", "CREATE_REPLICATION_SLOT s TEMPORARY LOGICAL pgoutput"):
        result = host.module("restart", start_timeout_seconds=8)
    assert "Its slot may be gone" in result["summary"][0]
    assert result["outage_seconds"] >= 8


def test_a_running_backup_is_interrupted_only_with_consent(host):
    host.stage()
    old = host.cluster.installation.major == 14
    connection = host.cluster.connect()
    connection.execute(
        "SELECT pg_start_backup('b', true, false)" if old else "SELECT pg_backup_start('b', true)"
    )
    assert "would still interrupt a backup" in host.refusal("restart", drain_timeout_seconds=0)
    result = host.module("restart", drain_timeout_seconds=0, interrupt_transactions=True)
    assert "The restart interrupted a backup" in result["summary"][-1]
    with pytest.raises(psycopg.OperationalError):
        connection.execute("SELECT 1")


def test_a_first_start_that_fails_is_undone(host):
    before = host.configuration
    outcome = host.controller(source_dir=host.builds.faulty(FAILS_TO_START).source).attempt("rollout.yml")
    assert not outcome.succeeded
    assert outcome.says("The previous library and settings were restored")
    assert outcome.says("FATAL: refusing to start")
    assert (host.configuration, host.setting("shared_preload_libraries")) == (before, "")
    host.roll_out()


@pytest.mark.parametrize(
    ("fault", "words"), [(FAILS_TO_START, "The server did not start"), ("", "came back unhealthy")]
)
def test_a_bad_upgrade_is_undone(host, fault, words):
    host.roll_out(memory_budget_mb=32)
    before = host.snapshot()
    # Staged twice: what comes back is what ran, not what was on disk last.
    host.stage(host.builds.faulty("(void) 0;"), memory_budget_mb=48)
    host.stage(host.builds.faulty(fault), memory_budget_mb=64, cache_entries=5)
    refusal = host.refusal("restart")
    assert words in refusal
    assert "restored, and the server is running again" in refusal
    assert host.snapshot() | {"state": None} == before | {"state": None}
    assert host.module("health", build=host.builds.current.id, settings={"memory_budget_mb": 32})["hit_table"]


def test_with_no_copy_of_the_previous_library_the_server_starts_without_the_cache(cached_host):
    cached_host.stage(cached_host.builds.faulty(FAILS_TO_START))
    (kept,) = cached_host.state_dir.glob("builds-*/*")
    kept.unlink()
    assert "The cache was taken out of shared_preload_libraries" in cached_host.refusal("restart")
    assert cached_host.setting("shared_preload_libraries") == ""


def test_a_locked_table_is_not_taken_for_a_sick_server(new_host):
    host = new_host({"max_prepared_transactions": 1})
    host.roll_out()
    host.sql("BEGIN; LOCK TABLE items; PREPARE TRANSACTION 'migration'")
    host.stage(memory_budget_mb=32)
    host.module("restart")
    assert (host.setting("pg_local_cache.memory_budget_mb"), host.starts) == ("32", 3)


def test_a_slow_start_is_never_restarted_again(host):
    gate = host.cluster.socket_dir / "gate"
    waits = 'while (!is_rehearsal && access(psprintf("%s/../gate", DataDir), F_OK)) pg_usleep(10000);'
    host.stage(host.builds.faulty(waits))
    assert "was left to finish its recovery" in host.refusal("restart", start_timeout_seconds=1)
    starting = host.cluster.postmaster_pid
    assert "was left to finish its recovery" in host.refusal(
        "restart", only="finish", start_timeout_seconds=1
    )
    gate.touch()
    host.module("restart", only="finish")
    assert host.cluster.postmaster_pid == starting


def test_the_restart_and_its_undoing_outlive_the_module(host):
    before = host.configuration
    host.stage(host.builds.faulty(FAILS_TO_START))
    held = HeldShutdown(host)
    held.kill_module()
    held.release()
    eventually(lambda: host.cluster.log_file.read_text().count("ready to accept connections") == 2)
    assert (host.configuration, host.setting("shared_preload_libraries")) == (before, "")


@pytest.mark.parametrize("playbook", ["rollout.yml", "rollback.yml"])
def test_a_restart_whose_job_was_killed_is_finished_by_the_next_run(host, playbook):
    untouched = host.snapshot()
    host.stage()
    held = HeldShutdown(host)
    held.kill_module()
    os.kill(held.job(), signal.SIGKILL)
    held.release()
    assert "An interrupted restart left the server down" in host.plan_refusal()
    host.controller().run(playbook)
    if playbook == "rollout.yml":
        assert (host.attached, host.starts) == (["items"], 2)
    else:
        assert host.snapshot() == untouched


def test_the_kill_switch_reaches_a_cluster_that_a_failed_canary_has_stopped(cached_host, new_host):
    canary, later = cached_host, new_host()
    later.roll_out()
    variables = {
        "enabled": False,
        "memory_budget_mb": 64,
        "long_transaction_seconds": 0,
        "drain_timeout_seconds": 0,
    }
    with canary.cluster.connect(autocommit=False) as delaying:
        delaying.execute("SELECT 1")
        outcome = canary.controller(others=[later], **variables).attempt("rollout.yml")
    assert outcome.says("STOPPED: db0, in an earlier batch, has failed")
    assert (later.setting("pg_local_cache.enabled"), later.starts) == ("off", 2)
    assert later.plan(settings={"enabled": False}, tables=["items"])["steps"] == []
