"""The hosts of a play as clusters, and why a cluster must be left alone. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..module_utils.errors import listing
from ..module_utils.membership import Member, Membership
from ..module_utils.store_steps import address_problems
from ..module_utils.system import is_local

Item = TypeVar("Item")

# Whichever member leads by then carries these out.
LEADERS_STEPS = ("extension", "kv_stores", "tables", "resp_cleanup")
# Variables that every server of a cluster has to share, and those that Patroni's members have to.
_SHARED = ("source_dir", "database", "resp_token")
_SHARED_UNDER_PATRONI = ("settings", "tables", "tables_exclusive", "kv_stores", "restart")


@dataclass(frozen=True)
class Host:
    name: str
    member: Member
    # By short name. The build id stands in for source_dir, and `machine` is ansible_host.
    variables: Mapping[str, Any] = field(default_factory=dict)
    steps: list[str] = field(default_factory=list)
    leaves_restart_pending: bool = False
    is_refused: bool = False

    @property
    def is_standby(self) -> bool:
        return self.member.replication.is_standby

    @property
    def pooled_databases(self) -> set[tuple[str, int, str | None]]:
        """What it would pause, by PgBouncer's address and port. None stands for every database."""
        host, port = self.variables.get("pgbouncer_host") or "", self.variables.get("pgbouncer_port")
        address = self.variables.get("machine", self.name) if is_local(host) else host
        return (
            {(address, port, name) for name in self.variables.get("pgbouncer_databases") or [None]}
            if port
            else set()
        )

    @property
    def role(self) -> str:
        if patroni := self.member.patroni:
            return "leader" if patroni.name == patroni.leader else "replica"
        return "standby" if self.is_standby else "primary"


@dataclass(frozen=True)
class Group:
    """The members of one Patroni cluster, its leader last; or a single server."""

    hosts: list[Host]

    @property
    def memberships(self) -> list[Membership]:
        return [host.member.patroni for host in self.hosts if host.member.patroni]

    @property
    def is_standby(self) -> bool:
        """Of another group. With its leader missing from the play, a Patroni cluster counts as one."""
        return all(host.is_standby for host in self.hosts)

    @property
    def name(self) -> str:
        return self.memberships[0].scope if self.memberships else self.hosts[0].name


@dataclass(frozen=True)
class Cluster:
    """Servers that hold the same data. Standby groups come first."""

    groups: list[Group]

    @property
    def hosts(self) -> list[Host]:
        return [host for group in self.groups for host in group.hosts]

    @property
    def name(self) -> str:
        return self.groups[-1].name


def _grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _group_key(host: Host) -> Hashable:
    patroni = host.member.patroni
    return (patroni.scope, frozenset(patroni.members.items())) if patroni else host.name


def _restart_order(host: Host) -> tuple[bool, bool]:
    return host.role == "leader", bool(host.member.patroni and host.member.patroni.is_synchronous_standby)


def clusters_of(hosts: Iterable[Host]) -> list[Cluster]:
    """Copies of one database share its identifier, and a standby among them could follow any."""
    clusters = []
    for family in _grouped(hosts, lambda host: host.member.replication.system_id):
        groups = [Group(sorted(each, key=_restart_order)) for each in _grouped(family, _group_key)]
        if any(group.is_standby for group in groups):
            clusters.append(Cluster(sorted(groups, key=lambda group: not group.is_standby)))
        else:
            clusters += [Cluster([group]) for group in groups]
    return clusters


def _disagreements(hosts: list[Host], names: Iterable[str]) -> list[str]:
    found = []
    for name in names:
        if other := next(
            (each for each in hosts if each.variables.get(name) != hosts[0].variables.get(name)), None
        ):
            subject = "the extension's settings" if name == "settings" else f"pg_local_cache_{name}"
            found.append(
                f"{hosts[0].name} and {other.name} are one cluster, but differ in {subject}. "
                "Declare that once, for their group."
            )
    return found


def _absent_members(group: Group) -> list[str]:
    present = {each.name for each in group.memberships}
    if absent := sorted(set(group.memberships[0].members) - present):
        return [
            f"The Patroni cluster {group.name} also has {listing(absent)}. Every member must be in the play: "
            "add it to the inventory, drop --limit, or put right what failed on it above. One that cannot "
            "start for want of the library needs `make -C extension install` first."
        ]
    return []


def _unfit(group: Group) -> list[str]:
    members = group.memberships
    faults = list(dict.fromkeys(fault for each in members for fault in each.faults))
    keeping_up = {name for each in members for name in (*each.caught_up, each.leader)}
    lagging = [f"{each.name} lags or does not stream" for each in members if each.name not in keeping_up]
    found = []
    if faults or lagging:
        found.append(
            f"The Patroni cluster {group.name} is not fit for this: {listing(faults or lagging)}. "
            "Put that right, and run again."
        )
    first = group.hosts[0]
    if other := next((each for each in group.hosts if each.member.libraries != first.member.libraries), None):
        found.append(
            f"{first.name} and {other.name} preload different libraries, and the DCS has room for one list. "
            "Set shared_preload_libraries there with patronictl edit-config, and restart the members."
        )
    return found


def _absent_standbys(cluster: Cluster) -> list[str]:
    # Within Patroni, members are known by name, and only the leader follows anything else.
    followers = (group.hosts[-1].member.replication.as_standby for group in cluster.groups)
    in_play, absent = [each for each in followers if each], []
    for host in cluster.hosts:
        for standby in host.member.replication.standbys:
            if match := next((each for each in in_play if each.is_same(standby)), None):
                in_play.remove(match)
            elif not host.variables.get("allow_standbys"):
                absent.append(standby.description)
    if not absent:
        return []
    return [
        f"{cluster.name} has physical standbys that are not in the play ({listing(absent)}). Without the "
        "same library and worker slots, a standby stops replaying, or fails writes once promoted. Add them "
        "to the play; or roll out to them first, and set pg_local_cache_allow_standbys."
    ]


def _short_of_slots(cluster: Cluster) -> list[str]:
    primary = cluster.hosts[-1]
    return [
        f"{primary.name} would run with max_worker_processes at {primary.member.slots}, and its standby "
        f"{host.name} at {host.member.slots}, which stops replay. Give both the same RESP workers, the same "
        "value of their own, and pg_local_cache_restart."
        for host in cluster.hosts
        if host.is_standby and not primary.is_standby and host.member.slots < primary.member.slots
    ]


def _stranded_extensions(cluster: Cluster) -> list[str]:
    if not all(group.is_standby for group in cluster.groups):
        return []
    return [
        f"The standby {host.name} still has the extension in {listing(host.member.inherited_extensions)}, "
        "and without the library it would fail writes once promoted. Roll back its primary first, or in the "
        "same run."
        for host in cluster.hosts
        if host.member.inherited_extensions
    ]


def _needs_every_member(hosts: list[Host], goal: str) -> bool:
    """The kill switch and a detach do not, and must work on a cluster in trouble."""
    return any(
        "restart" in host.steps
        or host.leaves_restart_pending
        or host.member.outruns_standbys
        or (goal == "rollback" and host.steps)
        for host in hosts
    )


def _unseen_members(group: Group, silent: Collection[str]) -> list[str]:
    """Patroni forgets a member soon after it goes down, and that one could not start again."""
    if not (silent and any(host.member.outruns_standbys for host in group.hosts)):
        return []
    return [
        f"{listing(silent)} could not be examined, and may belong to the Patroni cluster {group.name}. Put "
        "right what failed above. If it does not belong, leave it out with --limit."
    ]


def refusals(cluster: Cluster, goal: str, silent: Collection[str] = ()) -> list[str]:
    """`silent` are hosts of the play, declared for the same database, that could not say what they are."""
    found = []
    is_delicate = _needs_every_member(cluster.hosts, goal)
    if is_delicate and (refused := [host.name for host in cluster.hosts if host.is_refused]):
        return [
            f"{listing(refused)}, in the same cluster, cannot go ahead. Put right what it reported above."
        ]
    if goal == "rollout":
        found += _disagreements(cluster.hosts, _SHARED)
        found += address_problems({host.name: host.member.sweep_address for host in cluster.hosts})
    for group in (each for each in cluster.groups if each.memberships):
        found += _disagreements(group.hosts, ["restart"] if goal == "rollback" else _SHARED_UNDER_PATRONI)
        if not _needs_every_member(group.hosts, goal):
            continue
        if goal != "tables":
            found += _absent_members(group) or _unfit(group) or _unseen_members(group, silent)
        elif not group.hosts[-1].variables.get("allow_standbys"):
            found += _absent_members(group)
    if goal == "rollback":
        return found + _stranded_extensions(cluster)
    writers = (host for group in cluster.groups if not group.is_standby for host in group.hosts)
    if any(host.member.outruns_standbys for host in writers):
        found += _absent_standbys(cluster) + _short_of_slots(cluster)
    return found


def token_sources(cluster: Cluster) -> dict[str, str]:
    """Who has to copy a generated token from whom. The one that clients use today wins."""
    serving = [host for host in cluster.hosts if host.variables.get("resp_enabled") and not host.is_refused]
    if not serving or serving[0].variables.get("resp_token"):
        return {}
    source = next((host for host in reversed(serving) if host.member.token_fingerprint), serving[-1])
    token = source.member.token_fingerprint
    others = (host for host in serving if host is not source)
    return {host.name: source.name for host in others if not token or host.member.token_fingerprint != token}


def steps_of(cluster: Cluster) -> dict[str, list[str]]:
    """Each host's own, and under Patroni the leader's too."""
    steps: dict[str, list[str]] = {}
    for group in cluster.groups:
        shared = [step for step in LEADERS_STEPS if any(step in host.steps for host in group.hosts)]
        steps |= {host.name: list(dict.fromkeys(host.steps + shared)) for host in group.hosts}
    return steps
