"""Clusters, their refusals and the order of restarts, on simulated fleets."""

import random
from dataclasses import replace

import pytest

from plugins.module_utils.membership import Member, Membership
from plugins.module_utils.replication import Replication, Standby
from plugins.plugin_utils import fleet
from plugins.plugin_utils.fleet import Host
from plugins.plugin_utils.rounds import DEFERRALS, Rounds

STEPS = ["install", "configure", "restart"]


def host(name, system, is_standby=False, standbys=(), steps=STEPS, variables=None, **facts):
    links = Replication(
        system, Standby(name) if is_standby else None, [Standby(each, description=each) for each in standbys]
    )
    return Host(
        name, Member(links, **{"outruns_standbys": "restart" in steps, **facts}), variables or {}, list(steps)
    )


def plain(system, size, **options):
    names = [f"{system}-{number}" for number in range(size)]
    return [host(name, system, bool(n), () if n else names[1:], **options) for n, name in enumerate(names)]


def under_patroni(scope, size, system=None, leader=0, facts=None, **options):
    names = [f"{scope}-{number}" for number in range(size)]
    common = {
        "members": {name: f"http://{name}" for name in names},
        "leader": names[leader],
        "caught_up": names,
    }
    return [
        host(
            name,
            system or scope,
            n != leader,
            patroni=Membership(scope, name, **common | (facts or {})),
            **options,
        )
        for n, name in enumerate(names)
    ]


def refusals(hosts, goal="rollout"):
    return " ".join(problem for each in fleet.clusters_of(hosts) for problem in fleet.refusals(each, goal))


class Simulation:
    """Plays the hosts' part, and checks in every round what must always hold."""

    def __init__(self, chance, goal="rollout", batch_size=20, count=200):
        self.chance, self.goal, self.batch_size = chance, goal, batch_size
        self.clusters = {}
        for name in (f"c{number}" for number in range(count)):
            size, steps = chance.randint(1, 4), STEPS if chance.random() < 0.9 else ["configure"]
            self.clusters[name] = (
                under_patroni(name, size, leader=chance.randrange(size), steps=steps)
                if chance.random() < 0.6
                else plain(name, size, steps=steps)
            )
        self.hosts = {each.name: each for members in self.clusters.values() for each in members}
        self.leaders = {
            self.cluster_of(name): name for name, each in self.hosts.items() if not each.is_standby
        }
        self.failovers = dict.fromkeys(self.clusters, 0)
        self.restarted, self.finished, self.stopped, self.failed = [], set(), set(), set()
        self.begun = {}

    @staticmethod
    def cluster_of(name):
        return name.split("-")[0]

    def take_turn(self, name, order):
        """Returns whether the host deferred."""
        cluster = self.cluster_of(name)
        members = [each.name for each in self.clusters[cluster]]
        pending = {each for each in members if each != name and each not in self.restarted}
        assert not self.failed & set(members)
        if self.hosts[name].member.patroni:
            assert (set(order.waiting), set(order.restarted)) == (pending, set(members) - pending - {name})
            if self.failovers[cluster] < DEFERRALS and self.chance.random() < 0.15:
                self.leaders[cluster] = self.chance.choice(members)
                self.failovers[cluster] += 1
            if self.leaders[cluster] == name and order.waiting:
                return True
        elif self.leaders[cluster] == name:
            assert len(pending) == (len(members) - 1 if self.goal == "rollback" else 0)
        self.restarted.append(name)
        return False

    def play(self, fails=lambda name, order: False):
        shuffled = self.chance.sample(list(self.hosts.values()), len(self.hosts))
        clusters = fleet.clusters_of(shuffled)
        assert len(clusters) == len(self.clusters)
        assert not [problem for each in clusters for problem in fleet.refusals(each, self.goal)]
        rounds, deferred = Rounds.of(clusters, self.goal, self.batch_size, []), []
        for number in range(rounds.most()):
            orders, deferred = rounds.next(self.failed, deferred), []
            assert not self.failed & set(orders)
            turns = [
                n
                for n, order in orders.items()
                if order.action == "restart" and "restart" in self.hosts[n].steps
            ]
            assert len(turns) == len({self.cluster_of(name) for name in turns}) <= self.batch_size
            for name, order in orders.items():
                if order.action == "stop":
                    self.stopped.add(name)
                    continue
                if "restart" in self.hosts[name].steps:
                    self.begun.setdefault(self.cluster_of(name), number)
                if fails(name, order):
                    self.failed.add(name)
                elif name in turns and self.take_turn(name, order):
                    deferred.append(name)
                elif order.action == self.goal:
                    members = self.clusters[self.cluster_of(name)]
                    assert all(each.name in self.restarted for each in members if "restart" in each.steps)
                    self.finished.add(name)
            if rounds.is_over:
                break
        assert self.finished | self.stopped | self.failed == set(self.hosts)
        return self

    def batch_sizes(self):
        starts = list(self.begun.values())
        return [starts.count(number) for number in sorted(set(starts))]


@pytest.mark.parametrize("goal", ["rollout", "rollback"])
@pytest.mark.parametrize("seed", range(3))
def test_200_clusters_restart_once_each_behind_a_canary(seed, goal):
    done = Simulation(random.Random(seed), goal).play()
    assert sorted(done.restarted) == sorted(
        name for name, each in done.hosts.items() if "restart" in each.steps
    )
    assert done.finished == set(done.hosts)
    canary, *full, last = done.batch_sizes()
    assert (canary, set(full)) == (1, {20})
    assert last <= 20
    assert sum(done.failovers.values()) > 20


@pytest.mark.parametrize("action", ["restart", "rollout"])
@pytest.mark.parametrize("position", [0, 1, 30])
def test_a_failure_stops_its_cluster_and_later_batches(position, action):
    run = Simulation(random.Random(position))

    def fails(name, order):
        is_chosen = list(run.begun)[position : position + 1] == [run.cluster_of(name)]
        return is_chosen and order.action == action and not run.failed

    run.play(fails)
    assert run.batch_sizes() == {0: [1], 1: [1, 20], 30: [1, 20, 20]}[position]
    (broken,) = map(run.cluster_of, run.failed)
    for name, each in run.hosts.items():
        if run.cluster_of(name) != broken:
            may_go = run.cluster_of(name) in run.begun or "restart" not in each.steps
            assert name in (run.finished if may_go else run.stopped)


def test_a_failed_build_stops_other_clusters_only_if_it_is_the_chosen_canarys():
    def first_orders(chosen, failed):
        hosts = [*plain("a", 2), *plain("b", 1), *plain("c", 1)]
        hosts = [replace(each, variables={"canary": each.name == chosen}) for each in hosts]
        orders = Rounds.of(fleet.clusters_of(hosts), "rollout", 5, []).next(failed)
        return {name: order.action for name, order in orders.items()}

    assert first_orders(None, []) == {"a-1": "restart"}
    assert first_orders("c-0", []) == {"c-0": "restart"}
    assert first_orders(None, ["a-1"]) == {"a-0": "stop", "b-0": "restart"}
    assert first_orders("a-0", ["a-1"]) == {"a-0": "stop", "b-0": "stop", "c-0": "stop"}


def test_a_canary_that_an_earlier_run_left_failing_still_holds_the_others_back():
    rounds = Rounds.of(fleet.clusters_of(plain("a", 1, steps=["tables"]) + plain("b", 2)), "rollout", 5, [])
    assert list(rounds.next([])) == ["a-0"]
    assert {order.action for order in rounds.next(["a-0"]).values()} == {"stop"}


def test_clusters_that_would_pause_the_same_databases_are_in_different_batches():
    def behind(name, *databases):
        variables = {"pgbouncer_host": "pool", "pgbouncer_port": 6432, "pgbouncer_databases": databases}
        return host(name, name, variables=variables)

    own = [host(name, name, variables={"pgbouncer_port": 6432}) for name in "fg"]
    hosts = [behind("a"), behind("b", "x"), behind("c", "y"), behind("d"), behind("e", "x"), *own]
    batches = Rounds.of(fleet.clusters_of(hosts), "rollout", 5, []).batches
    assert ["".join(run.name for run in batch) for batch in batches] == ["a", "bcfg", "d", "e"]


def test_a_host_that_could_not_be_examined_may_be_a_member_that_patroni_has_forgotten():
    (cluster,) = fleet.clusters_of(under_patroni("a", 2))
    assert "a-2 could not be examined" in fleet.refusals(cluster, "rollout", ["a-2"])[0]


def test_a_leader_that_keeps_changing_ends_the_run():
    rounds, orders, actions = Rounds.of(fleet.clusters_of(under_patroni("a", 3)), "rollout", 5, []), {}, []
    while not rounds.is_over:
        orders = rounds.next([], list(orders))
        actions.append({order.action for order in orders.values()})
    assert actions == [{"restart"}] * (DEFERRALS + 1) + [{"stop"}]


def test_copies_of_one_database_are_clusters_of_their_own_unless_a_standby_could_follow_any():
    copies = [
        host("a", "same"),
        host("b", "same"),
        *under_patroni("p", 2, "same"),
        *under_patroni("q", 2, "same"),
    ]
    assert len(fleet.clusters_of(copies)) == 4
    (together,) = fleet.clusters_of([*copies, host("s", "same", is_standby=True)])
    assert together.hosts[0].name == "s"


@pytest.mark.parametrize(
    ("hosts", "words"),
    [
        (under_patroni("a", 3)[:2], "also has a-2"),
        (under_patroni("a", 3)[1:], "also has a-0"),
        (under_patroni("a", 2, facts={"faults": ["it is paused"]}), "it is paused"),
        (under_patroni("a", 3, facts={"caught_up": ["a-1"]}), "a-2 lags"),
        (under_patroni("a", 2, libraries=["x"])[:1] + under_patroni("a", 2)[1:], "different libraries"),
        (
            under_patroni("a", 2, variables={"tables": ["t"]})[:1] + under_patroni("a", 2)[1:],
            "pg_local_cache_tables",
        ),
        (plain("a", 3)[:2], "not in the play (a-2)"),
        (plain("a", 2, slots=12)[:1] + plain("a", 2, slots=8)[1:], "stops replay"),
        (plain("a", 2, variables={"source_dir": "new"})[:1] + plain("a", 2)[1:], "pg_local_cache_source_dir"),
        ([plain("a", 2)[0], replace(plain("a", 2)[1], is_refused=True)], "a-1, in the same cluster"),
    ],
)
def test_refusals(hosts, words):
    assert words in refusals(hosts)


def test_what_is_not_refused():
    assert not refusals(plain("a", 3, variables={"allow_standbys": True})[:1])
    assert not refusals(plain("a", 3)[1:2]), "a standby may go ahead alone"
    assert not refusals(plain("a", 3)[:1], "rollback"), "a standby that keeps the library is safe"
    kill_switch = under_patroni("a", 3, facts={"faults": ["it is paused"]}, steps=["configure"])
    assert not refusals(kill_switch[:1])


@pytest.mark.parametrize(
    ("tokens", "sources"),
    [
        ([None, None, None], {"a-1": "a-0", "a-2": "a-0"}),
        (["x", "x", "x"], {}),
        (["x", "y", None], {"a-1": "a-0", "a-2": "a-0"}),
        ([None, "y", "y"], {"a-0": "a-2"}),
    ],
)
def test_a_generated_token_is_shared(tokens, sources):
    hosts = [
        replace(each, member=replace(each.member, token_fingerprint=token))
        for each, token in zip(plain("a", 3, variables={"resp_enabled": True}), tokens, strict=True)
    ]
    assert fleet.token_sources(*fleet.clusters_of(hosts)) == sources
