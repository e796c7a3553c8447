"""In order: from two untouched clusters, through all that can happen to them, and back."""

import copy
import re
from contextlib import contextmanager
from itertools import pairwise

import psycopg
import pytest
import redis

from devtools.playbooks import kill_with_descendants
from plugins.module_utils.system import wait_until

OUR_LIBRARIES = ("pg_local_cache", "pg_cron")
ITEM = 'CRUD:app.public.items:{"id":8}'


def eventually(condition):
    assert wait_until(condition, 180, interval=0.2)


@pytest.fixture(scope="session")
def declared():
    """What the tests so far have added to the inventory."""
    return {}


@pytest.fixture(scope="session", autouse=True)
def original_dcs(clusters):
    return {cluster.name: cluster.dcs() for cluster in clusters}


def resp_client(member, token):
    return redis.Redis(member.address, 6380, password=token, retry=None, socket_timeout=60)


def assert_exporters_tell_who_leads(cluster):
    scrape = (
        "import urllib.request as web; print(web.urlopen('http://127.0.0.1:19187/metrics').read().decode())"
    )

    def report(member):
        page = member.host.check_output("python3 -c %s", scrape)
        return dict(re.findall(r"(?m)^pg_local_cache_(up|in_recovery|ready)\b.* (\d)$", page))

    assert report(cluster.leader) == {"up": "1", "in_recovery": "0", "ready": "1"}
    for replica in cluster.replicas:
        assert report(replica) == {"up": "1", "in_recovery": "1", "ready": "0"}


def assert_serves(cluster):
    """The leader answers the application and Redis clients from its cache, and the standbys serve nothing."""
    leader = cluster.leader
    eventually(lambda: leader.value("SELECT local_cache.health()")["ready"])
    hits = "SELECT hits FROM local_cache.tables() WHERE relation = 'counter'::regclass"
    before = leader.value(hits)
    eventually(lambda: leader.value(hits) > before)

    [token] = {member.resp_token() for member in cluster.members}
    [build] = {member.build() for member in cluster.members}
    assert build
    with resp_client(leader, token) as client:
        # Whatever this member cached when it last led is older than this.
        assert client.get(ITEM).decode() == leader.value(
            "SELECT row_to_json(items)::text FROM items WHERE id = 8"
        )
        name = str(cluster.direct.commits)
        assert client.set(ITEM, f'{{"name":"{name}"}}')
        assert leader.value("SELECT name FROM items WHERE id = 8") == name
        assert client.get(ITEM).decode() == f'{{"id":8,"name":"{name}"}}'
    for replica in cluster.replicas:
        assert not replica.reads_from_cache()
        with pytest.raises(redis.ConnectionError, match="refused"):
            resp_client(replica, token).get(ITEM)


@contextmanager
def rolling_restart(clusters):
    """One member at a time: the canary's replicas, its leader after a switchover, then the next cluster."""
    leaders = [cluster.leader for cluster in clusters]
    earlier = {member.name: len(member.outages()) for cluster in clusters for member in cluster.members}
    patronis = [cluster.patroni_itself() for cluster in clusters]
    yield
    outages = []
    for cluster, old_leader in zip(clusters, leaders, strict=True):
        assert cluster.leader is not old_leader
        new = {member.name: member.outages()[earlier[member.name] :] for member in cluster.members}
        of_leader = new.pop(old_leader.name)
        assert [len(each) for each in new.values()] == [1, 1]
        outages += [*sorted(outage for [outage] in new.values()), *of_leader]
    assert all(end < next_start for (_, end), (next_start, _) in pairwise(outages)), outages
    assert [cluster.patroni_itself() for cluster in clusters] == patronis


@contextmanager
def failing_on_the_first_replica(cluster):
    """The leader and the other replica never notice, and all is put back."""
    before, postmasters = cluster.state(), cluster.postmasters()
    yield
    assert len(cluster.postmasters().items() - postmasters.items()) == 1
    assert cluster.state() == before


def assert_undone(outcome, cause):
    assert not outcome.succeeded
    assert outcome.says(cause), outcome.output
    assert outcome.says("were restored, and the server is running again"), outcome.output


@contextmanager
def shutdown_held_up(members):
    """A server waits for its sessions to end, and a stopped process cannot. Yields a test for that wait."""

    def is_shutting_down(member):
        try:
            member.connect().close()
        except psycopg.OperationalError as error:
            return "shutting down" in str(error)
        return False

    sessions = [(member, member.connect()) for member in members]
    for member, session in sessions:
        member.host.check_output(f"kill -STOP {session.info.backend_pid}")
    try:
        yield lambda: any(map(is_shutting_down, members))
    finally:
        for member, session in sessions:
            member.host.check_output(f"kill -CONT {session.info.backend_pid}")
            session.close()


def kill_our_jobs(cluster):
    """A job is whatever holds a host's lock."""
    holders = "find /proc/[0-9]*/fd -lname '/var/lib/pg_local_cache/*' | cut -d/ -f3"
    jobs = [(member, member.host.run("sh -c %s", holders).stdout.split()) for member in cluster.members]
    assert any(pids for _, pids in jobs)
    for member, pids in jobs:
        if pids:
            member.host.check_output(f"kill -KILL {' '.join(pids)}")


def test_check_mode_changes_nothing(clusters, controller, original_dcs):
    versions = [cluster.patroni.get("/patroni")["patroni"]["version"][0] for cluster in clusters]
    assert versions == ["3", "4"]

    controller.run("rollout.yml", "--check", "--diff")

    for cluster in clusters:
        assert cluster.dcs() == original_dcs[cluster.name]
        assert [member.files_named_after_us() for member in cluster.members] == [[], [], []]


def test_a_first_rollout_that_does_not_start_never_reaches_the_leader(on_each, controller, broken):
    @on_each
    def _(cluster):
        with failing_on_the_first_replica(cluster):
            outcome = controller.attempt("rollout.yml", cluster.limit, **broken)
            assert_undone(outcome, "this build cannot start")


def test_the_rollout(clusters, controller, original_dcs):
    with rolling_restart(clusters):
        outcome = controller.run("rollout.yml", "-vvv", "--diff")

    for cluster in clusters:
        assert_serves(cluster)
        assert_exporters_tell_who_leads(cluster)
        assert cluster.leader.resp_token() not in outcome.output + str(cluster.dcs())
        assert theirs(cluster.dcs()) == original_dcs[cluster.name]
    assert len({cluster.leader.resp_token() for cluster in clusters}) == 2
    assert "never-to-be-shown" not in outcome.output


def theirs(dcs):
    """The configuration without our entries."""
    dcs = copy.deepcopy(dcs)
    dcs.pop("pg_local_cache", None)
    parameters = dcs["postgresql"]["parameters"]
    for name in list(parameters):
        if name.startswith(("pg_local_cache.", "cron.")) or name == "max_worker_processes":
            del parameters[name]
    libraries = [name.strip() for name in parameters["shared_preload_libraries"].split(",")]
    parameters["shared_preload_libraries"] = ",".join(name for name in libraries if name not in OUR_LIBRARIES)
    return dcs


def assert_nothing_is_left_to_do(clusters, controller, declared):
    before = [(cluster.postmasters(), cluster.dcs()) for cluster in clusters]

    outcome = controller.run("rollout.yml", **declared)

    assert outcome.count("changed") == {member.name: 0 for each in clusters for member in each.members}
    assert [(cluster.postmasters(), cluster.dcs()) for cluster in clusters] == before


def test_a_second_run_changes_nothing(clusters, controller, declared):
    assert_nothing_is_left_to_do(clusters, controller, declared)


def test_an_upgrade(clusters, controller, declared, source_with):
    old = {cluster.leader.build() for cluster in clusters}
    tokens = [cluster.leader.resp_token() for cluster in clusters]
    declared["pg_local_cache_source_dir"] = source_with("/* The next release. */\n")

    with rolling_restart(clusters):
        controller.run("rollout.yml", **declared)

    for cluster in clusters:
        assert cluster.leader.build() not in old
        assert_serves(cluster)
        assert_exporters_tell_who_leads(cluster)
    assert [cluster.leader.resp_token() for cluster in clusters] == tokens
    for cluster in clusters:
        # Sweeps are a minute apart, so a later test looks for this row.
        cluster.leader.rows(
            "INSERT INTO sessions VALUES ('expired', '1', now()), ('kept', '2', '2999-01-01')"
        )


@pytest.mark.parametrize("name", ["orders", "billing"])
def test_an_upgrade_that_does_not_start_ends_at_the_canarys_first_replica(clusters, controller, broken, name):
    canary, other = sorted(clusters, key=lambda cluster: cluster.name != name)
    untouched = other.postmasters(), other.state()

    with failing_on_the_first_replica(canary):
        choice = f"{{{{ cluster_name == '{name}' }}}}"
        outcome = controller.attempt("rollout.yml", pg_local_cache_canary=choice, **broken)
        assert_undone(outcome, "this build cannot start")

    assert (other.postmasters(), other.state()) == untouched
    assert_serves(canary)


def test_a_configuration_that_does_not_start_never_reaches_the_leader(on_each, controller, declared):
    too_much = {**declared, "pg_local_cache_memory_budget_mb": 8192, "pg_local_cache_allow_low_memory": True}

    @on_each
    def _(cluster):
        # A rehearsal only counts the memory. A server that Patroni starts now cannot map it.
        for member in cluster.members:
            patroni = member.host.service("patroni").systemd_properties["MainPID"]
            member.host.check_output(f"runuser -u postgres -- prlimit --pid={patroni} --as={6 * 2**30}")

        with failing_on_the_first_replica(cluster):
            outcome = controller.attempt("rollout.yml", cluster.limit, **too_much)
            assert_undone(outcome, "could not map anonymous shared memory")
        assert_serves(cluster)


def test_the_leader_since_the_upgrade_sweeps_the_store(on_each):
    @on_each
    def _(cluster):
        leader = cluster.leader
        eventually(lambda: leader.rows("SELECT key FROM sessions") == [("kept",)])


def test_a_failover(clusters, on_each, controller, declared):
    @on_each
    def _(cluster):
        crashed = cluster.leader
        # Frozen first, so that nothing shuts down in good order, and stopped, so that systemd leaves it dead.
        for command in ("kill --signal=STOP", "stop --no-block", "kill --signal=KILL"):
            crashed.host.check_output(f"systemctl {command} patroni")

        eventually(lambda: cluster.patroni.leader() not in (None, crashed.name))
        cluster.direct.await_progress()
        crashed.host.check_output("systemctl start patroni")
        cluster.patroni.await_whole()
        cluster.pooled.await_progress()

        cluster.pooled.errors.clear()
        assert_serves(cluster)

    assert_nothing_is_left_to_do(clusters, controller, declared)


def test_the_health_gate_passes(controller, declared):
    outcome = controller.run("health.yml", pg_local_cache_health_verify=True, **declared)

    assert outcome.says("Healthy hosts: 6 of 6.")


@pytest.mark.parametrize(
    ("at_the_leader", "with_its_job"),
    [(False, True), (True, False), (True, True)],
    ids=["with its job at a replica", "at the switchover", "with its job at the switchover"],
)
def test_a_killed_run_is_finished_by_the_next(
    clusters, on_each, controller, doomed_controller, declared, at_the_leader, with_its_job
):
    budget = declared["pg_local_cache_memory_budget_mb"] = (
        int(clusters[0].leader.setting("memory_budget_mb")) + 1
    )

    @on_each
    def _(cluster):
        with (
            shutdown_held_up([cluster.leader] if at_the_leader else cluster.replicas) as is_held,
            doomed_controller.start("rollout.yml", cluster.limit, **declared) as run,
        ):
            eventually(lambda: is_held() or run.poll() is not None)
            assert run.poll() is None, run.communicate()[0]
            kill_with_descendants(run.pid)
            if with_its_job:
                kill_our_jobs(cluster)
            assert cluster.pgbouncer_is_paused() == at_the_leader
        if not with_its_job:
            eventually(lambda: not cluster.pgbouncer_is_paused())

        controller.run("rollout.yml", cluster.limit, **declared)

        assert {member.setting("memory_budget_mb") for member in cluster.members} == {str(budget)}
        assert_serves(cluster)
        for member in cluster.members:
            # Ansible's own copy of the module, which a killed module cannot delete.
            member.host.check_output("rm -rf /tmp/ansible_*.restart_payload_*")


def test_the_rollback(clusters, controller, original_dcs):
    slots = [cluster.dcs()["postgresql"]["parameters"]["max_worker_processes"] for cluster in clusters]

    with rolling_restart(clusters):
        controller.run("rollback.yml")

    for cluster, raised in zip(clusters, slots, strict=True):
        dcs = cluster.dcs()
        assert "pg_local_cache" not in str(dcs["postgresql"])
        assert theirs(dcs) == original_dcs[cluster.name]
        assert dcs["postgresql"]["parameters"]["max_worker_processes"] == raised
        for member in cluster.members:
            assert member.build() is None
            assert member.files_named_after_us() == []
        leader = cluster.leader
        assert leader.rows("SELECT extname FROM pg_extension ORDER BY 1") == [("pg_cron",), ("plpgsql",)]
        # The store stays, with what sweeps it.
        assert leader.rows("SELECT rolname FROM pg_roles WHERE rolname ~ 'cache'") == [
            ("local_cache_sweeper",)
        ]
        assert leader.value("SHOW cron.database_name") == "app"
        assert leader.rows("SELECT key FROM sessions") == [("kept",)]
    assert set(controller.run("rollback.yml").count("changed").values()) == {0}
