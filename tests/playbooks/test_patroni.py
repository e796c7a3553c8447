"""Patroni's modes and traps, on real clusters over loopback. The patroni scenario has the life cycle."""

import copy
import os
import secrets
import signal
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from devtools import loopback_patroni as patroni
from devtools.machine import scratch_directory
from devtools.playbooks import Outcome
from tests.playbooks.harness import DATABASE, FAILS_TO_START, Host, eventually
from tests.playbooks.receivers import stalled_consumer
from tests.playbooks.test_interruption import ANNOUNCE_AT_ONCE, run_until


@dataclass
class Members:
    """Member n is the host dbn, and the first leads at first."""

    members: list
    hosts: list

    @property
    def api(self):
        return self.members[0].api

    @property
    def leader(self):
        return self.api.cluster().leader.name

    @property
    def builds(self):
        return [host.running_build for host in self.hosts]

    @property
    def pids(self):
        return [host.cluster.postmaster_pid for host in self.hosts]

    def controller(self, environment=None, **variables):
        return self.hosts[0].controller(environment, others=self.hosts[1:], **variables)

    def set(self, **changes):
        assert self.api.patch(changes)

    def switch_over(self, candidate):
        body = {"leader": self.leader, "candidate": candidate}
        eventually(lambda: self.api.request("POST", "/switchover", body)[0] != 412)
        eventually(lambda: self.leader == candidate and not self.api.cluster().faults())


@pytest.fixture(scope="module")
def dcs(request):
    bindir = patroni.programs(request.config.getoption("--patroni"))
    with patroni.running_etcd() as address:
        yield bindir, address


@pytest.fixture
def new_cluster(dcs, stock_installation, builds, tmp_path):
    """Each member has an installation of its own, as on separate machines."""
    with ExitStack() as stack:

        def make(*tags, **dynamic):
            scope, members = patroni.Scope(f"pg{secrets.token_hex(3)}", *dcs, stack, dynamic), []
            for number, own in enumerate(tags):
                directory = stack.enter_context(scratch_directory())
                members.append(
                    scope.start(f"db{number}", stock_installation.private_copy(directory / "pg"), own)
                )
                patroni.await_up(members[0])
            patroni.await_up(*members)
            hosts = [
                Host(each.cluster, builds, tmp_path / scope.name / each.name, tmp_path) for each in members
            ]
            if "standby_cluster" not in dynamic:
                hosts[0].sql(f"CREATE DATABASE {DATABASE}", "postgres")
                hosts[0].sql(
                    "CREATE TABLE items (id int PRIMARY KEY, v text); INSERT INTO items VALUES (1, 'a')"
                )
            for host in hosts:
                eventually(lambda host=host: has_items(host))
            streaming = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
            eventually(lambda: hosts[0].sql(streaming) == len(hosts) - 1)
            return Members(members, hosts)

        yield make


def has_items(host):
    exists = host.sql(f"SELECT count(*) FROM pg_database WHERE datname = '{DATABASE}'", "postgres")
    return exists and host.sql("SELECT to_regclass('items')")


def test_refusals_change_nothing(new_cluster):
    cluster = new_cluster({}, {})
    (leader, replica), controller = cluster.hosts, cluster.controller()
    before = cluster.api.dynamic_configuration(), cluster.pids

    def refused(words, *options):
        outcome = controller.attempt("rollout.yml", *options)
        assert not outcome.succeeded
        assert outcome.says(words), outcome.output
        assert patroni.LOGIN["password"] not in outcome.output

    refused("also has db1. Every member must be in the play", "--limit=db0", "-vvv")

    cluster.set(pause=True)
    refused("it is paused")
    cluster.set(pause=None)

    # Patroni would undo pg_wal_replay_pause().
    replaying = replica.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'startup'")
    os.kill(replaying, signal.SIGSTOP)
    try:
        leader.sql("UPDATE items SET v = 'b'")
        refused("db1 lags or does not stream")
    finally:
        os.kill(replaying, signal.SIGCONT)

    member, original = cluster.members[1], copy.deepcopy(cluster.members[1].local)
    member.local["postgresql"]["parameters"] |= {"shared_preload_libraries": ""}
    member.reload()
    refused(f"shared_preload_libraries is set in {member.file}, which shadows Patroni's DCS")
    member.local = copy.deepcopy(original)
    member.local["postgresql"]["parameters"] |= {"pg_local_cache.memory_budget_mb": 32}
    member.local["restapi"]["allowlist"] = ["192.0.2.1"]
    member.reload()
    eventually(lambda: member.api.request("PATCH", "/config", {"absent": None})[0] == 403)
    message = replica.plan_refusal(settings={"memory_budget_mb": 64})
    assert f"memory_budget_mb is set to 32 in {member.file}" in message
    assert "refuses writes from this host" in replica.plan_refusal()
    member.local = original
    member.reload()

    leader.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
    assert "postgresql.auto.conf, line 3, which shadows" in leader.plan_refusal()
    leader.sql("ALTER SYSTEM RESET ALL")

    assert (cluster.api.dynamic_configuration(), cluster.pids) == before
    assert leader.installed_files == replica.installed_files == []

    cluster.set(postgresql={"parameters": {"max_connections": 120}})
    eventually(lambda: "120" in (leader.cluster.data_dir / "postgresql.conf").read_text())
    assert "pending changes into force: max_connections" in leader.plan_refusal()


def test_synchronous_mode_with_a_nofailover_member_and_a_switch_back(new_cluster, request):
    mode = "quorum" if request.config.getoption("--patroni") == "4" else True
    theirs = {"shared_preload_libraries": "pg_stat_statements", "work_mem": "5MB"}
    cluster = new_cluster(
        {}, {"nofailover": True}, {}, synchronous_mode=mode, postgresql={"parameters": theirs}
    )
    original = cluster.api.dynamic_configuration()
    controller = cluster.controller(patroni_leader_restart="switchover_and_back", memory_budget_mb=64)
    assert controller.run("rollout.yml", "--check", "--diff").says("SWITCH OVER to a replica")
    assert cluster.api.dynamic_configuration() == original

    outcome = controller.run("rollout.yml")
    assert outcome.says("Switched over to db2")
    assert outcome.says("Switched back"), outcome.output
    assert (cluster.leader, cluster.builds) == ("db0", [cluster.hosts[0].builds.current.id] * 3)
    assert cluster.hosts[1].setting("shared_preload_libraries") == "pg_local_cache,pg_stat_statements"
    assert outcome.says("came from the cache")

    cluster.set(pause=True)
    refused = cluster.controller(enabled=False, memory_budget_mb=32).attempt("rollout.yml", "--limit=db0")
    assert refused.says("Every member must be in the play")
    assert (
        cluster.api.dynamic_configuration()["postgresql"]["parameters"]["pg_local_cache.memory_budget_mb"]
        == "64"
    )
    eventually(lambda: all(host.setting("pg_local_cache.enabled") == "off" for host in cluster.hosts))
    cluster.set(pause=None)

    cluster.hosts[0].sql("CREATE UNLOGGED TABLE sessions AS SELECT 1")
    assert cluster.controller().run("rollback.yml").says("would empty the unlogged tables public.sessions")
    assert cluster.hosts[0].sql("SELECT count(*) FROM sessions") == 1
    assert (cluster.leader, cluster.builds) == ("db0", [None] * 3)
    assert cluster.api.dynamic_configuration() == original


def test_a_failover_in_mid_run(new_cluster):
    """The member that was to go first leads by then, so it goes last."""
    cluster = new_cluster({}, {})
    controller = cluster.controller(ANNOUNCE_AT_ONCE, long_transaction_seconds=0)
    with (
        cluster.hosts[1].cluster.connect(autocommit=False) as delaying,
        controller.start("rollout.yml") as run,
    ):
        delaying.execute("SELECT 1")
        run_until(run, "Restart PostgreSQL")
        cluster.switch_over("db1")
        delaying.close()
        outcome = Outcome(True, run.stdout.read())
    assert run.returncode == 0, outcome.output
    assert outcome.says("Switched over to db0")
    assert (cluster.builds, cluster.hosts[0].attached) == (
        [cluster.hosts[0].builds.current.id] * 2,
        ["items"],
    )


def test_the_dcs_does_not_stay_changed_when_the_first_replica_cannot_restart(new_cluster):
    cluster = new_cluster({}, {}, postgresql={"parameters": {"work_mem": "5MB"}})
    replica, original = cluster.hosts[1], cluster.api.dynamic_configuration()
    replica.module("install", **replica.install_arguments(replica.builds.current))
    assert "db0 has joined since the run began" in replica.refusal("config", members=["db1"])
    assert cluster.api.dynamic_configuration() == original

    replica.module("config", settings={"port": 6380}, members=["db0", "db1"])
    with replica.cluster.connect(autocommit=False) as delaying:
        delaying.execute("SELECT 1")
        message = replica.refusal("restart", long_transaction_seconds=0, drain_timeout_seconds=0)
    assert "the DCS was put back" in message
    assert cluster.api.dynamic_configuration() == original


def test_a_rollback_after_half_a_rollout_leaves_every_member_with_the_same_worker_slots(new_cluster):
    cluster = new_cluster({}, {})
    for host in cluster.hosts:
        host.module("install", **host.install_arguments(host.builds.current))
    cluster.hosts[1].module("config", settings={"port": 6380})
    cluster.hosts[1].module("restart")
    outcome = cluster.controller(patroni_leader_restart="in_place").run("rollback.yml")
    assert outcome.says("max_worker_processes stays at 12")
    assert cluster.leader == "db0"
    assert [host.setting("max_worker_processes") for host in cluster.hosts] == ["12", "12"]
    assert cluster.builds == [None, None]
    assert cluster.hosts[0].plan(settings={"port": 6380})["member"]["slots"] == 12


def test_a_single_member_restarts_in_place_and_is_restored_when_that_fails(new_cluster):
    cluster = new_cluster({})
    (host,), original = cluster.hosts, cluster.api.dynamic_configuration()
    with (host.cluster.data_dir / "postgresql.base.conf").open("a") as base:
        base.write("shared_preload_libraries = 'pg_stat_statements'\n")
    assert cluster.api.request("POST", "/restart", {})[0] == 200
    assert "RESTART the leader in place" in " ".join(host.plan()["description"])

    host.stage(host.builds.faulty(FAILS_TO_START), port=6380)
    message = host.refusal("restart")
    assert "were restored" in message
    assert "refusing to start" in message
    assert (host.running_build, host.setting("max_worker_processes")) == (None, "8")
    assert cluster.api.dynamic_configuration()["postgresql"]["parameters"] == {}

    eventually(lambda: not host.sql("SELECT pg_is_in_recovery()"))
    host.roll_out()
    assert host.setting("shared_preload_libraries") == "pg_local_cache,pg_stat_statements"
    host.roll_back()
    assert host.setting("shared_preload_libraries") == "pg_stat_statements"
    assert cluster.api.dynamic_configuration() == {**original, "postgresql": {"parameters": {}}}


def test_a_consumer_of_a_permanent_slot_cannot_hold_up_the_leader(new_cluster):
    parameters = {"wal_level": "logical", "wal_sender_timeout": 0}
    slots = {"feed": {"type": "logical", "database": DATABASE, "plugin": "pgoutput"}}
    (host,) = new_cluster({}, postgresql={"parameters": parameters}, slots=slots).hosts
    eventually(lambda: host.sql("SELECT count(confirmed_flush_lsn) FROM pg_replication_slots"))
    host.stage()
    with stalled_consumer(host, "feed"):
        result = host.module("restart")
    assert "to 'stalled', to let the server stop. It resumes" in result["summary"][0]
    assert host.sql("SELECT slot_name FROM pg_replication_slots") == "feed"


def test_a_standby_cluster_goes_before_its_primary(new_cluster):
    main = new_cluster({})
    copies = new_cluster({}, {}, standby_cluster={"host": "127.0.0.1", "port": main.hosts[0].cluster.port})
    # The standby leader bears the name of the primary's member, as in many real inventories.
    alone = main.controller().attempt("rollout.yml")
    assert alone.says("has physical standbys that are not in the play"), alone.output

    outcome = main.hosts[0].controller(others=copies.hosts).run("rollout.yml")
    assert outcome.says("in this order: db2, db1, db0")
    assert (copies.leader, copies.builds + main.builds) == ("db1", [main.hosts[0].builds.current.id] * 3)
    eventually(lambda: copies.hosts[0].sql("SELECT count(*) FROM pg_trigger"))
    assert copies.controller().attempt("rollback.yml").says("Roll back its primary first")
