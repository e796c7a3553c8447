"""The two clusters, and an application on each that runs from the first test to the last."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

import pytest

from devtools.patroni import Patroni
from devtools.traffic import Traffic, traffic

# Four applications share the machine with six guests.
PAUSE_SECONDS = 0.04


@dataclass
class Cluster:
    name: str
    members: list
    patroni: Patroni
    direct: Traffic = field(repr=False)
    pooled: Traffic = field(repr=False)

    @property
    def limit(self):
        return f"--limit={self.name}"

    @property
    def leader(self):
        name = self.patroni.leader()
        [leader] = [member for member in self.members if member.name == name]
        return leader

    @property
    def replicas(self):
        leader = self.leader
        return [member for member in self.members if member is not leader]

    def dcs(self):
        return self.patroni.get("/config")

    def postmasters(self):
        return {member.name: member.started_at() for member in self.members}

    def state(self):
        """What a run that fails must leave as it was. Files count: Patroni may restart a server at will."""
        settings = "SELECT json_object_agg(name, setting) FROM pg_settings WHERE name ~ 'local_cache|preload'"
        return {
            "leader": (self.leader.name, self.leader.started_at()),
            "errors": len(self.direct.errors),
            "dcs": self.dcs(),
            "settings": [member.value(settings) for member in self.members],
            # After a first install that fails, the file stays. Nothing names it.
            "libraries": [member.build() and member.library.sha256sum for member in self.members],
        }

    def pgbouncer_is_paused(self):
        return self.members[0].pgbouncer_is_paused()

    def patroni_itself(self):
        """Its processes and its files, which no playbook may restart or edit."""
        command = "systemctl show --property=MainPID patroni && md5sum /etc/patroni/* /etc/patroni_env.conf"
        return [member.host.check_output("sh -c %s", command) for member in self.members]


@pytest.fixture(scope="session")
def clusters(servers):
    """The canary comes first."""
    with ExitStack() as stack:

        def cluster(name):
            members = [server for server in servers if server.cluster == name]
            patroni = Patroni([member.name for member in members], members[0].variables)
            patroni.await_whole()
            applications = [
                stack.enter_context(traffic(conninfo, row, PAUSE_SECONDS))
                for row, conninfo in enumerate([patroni.direct, patroni.pooled], start=1)
            ]
            return Cluster(name, members, patroni, *applications)

        yield [cluster("orders"), cluster("billing")]


@pytest.fixture(scope="session")
def on_each(clusters):
    """Decorates a function of one cluster, and runs it on both at once: most of a test is waiting."""

    def run(function):
        with ThreadPoolExecutor() as pool:
            results = [pool.submit(function, cluster) for cluster in clusters]
        failures = [(cluster, result.exception()) for cluster, result in zip(clusters, results, strict=True)]
        for cluster, failure in failures:
            if failure:
                failure.add_note(f"On the cluster {cluster.name}.")
        if errors := [failure for _, failure in failures if failure]:
            raise errors[0] if len(errors) == 1 else BaseExceptionGroup("On both clusters", errors)

    return run


@pytest.fixture(autouse=True)
def application_notices_only_a_wait(clusters):
    """A test in which PgBouncer's clients may see errors says so by clearing them."""
    yield
    for cluster in clusters:
        cluster.patroni.await_whole()
        assert not cluster.pgbouncer_is_paused()
        for application in (cluster.direct, cluster.pooled):
            application.await_progress()
            assert application.anomalies == []
        assert cluster.pooled.errors == []
