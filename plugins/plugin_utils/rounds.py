"""Who does what in each round: a canary cluster, then batches, one member of each at a time. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ..module_utils.errors import listing
from .fleet import Cluster, Group

# How often one Patroni cluster may change its leader in mid-run before we give up.
DEFERRALS = 2


@dataclass(frozen=True)
class Order:
    """`action` names a task file of the fleet role. Members are named as Patroni names them."""

    action: str
    restarted: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    reason: str = ""


@dataclass(frozen=True)
class Stage:
    action: str
    hosts: list[str]
    # Set when this is one Patroni member's turn.
    group: Group | None = None


@dataclass
class Run:
    """One cluster's way through its stages."""

    name: str
    hosts: list[str]
    queue: list[Stage]
    restarts: bool
    is_canary: bool
    deferrals_left: int
    pooled_databases: set[tuple[str, int, str | None]]
    current: Stage | None = None

    @classmethod
    def of(cls, cluster: Cluster, goal: str) -> Run:
        hosts = [host for host in cluster.hosts if not host.is_refused]
        names, restarts = [host.name for host in hosts], any("restart" in host.steps for host in hosts)
        changing = {host.name for host in hosts if {"configure", "restart"} & set(host.steps)}
        # Standbys get the library first and lose it last.
        groups = cluster.groups[::-1] if goal == "rollback" else cluster.groups
        turns = [
            Stage("restart", [host.name], group if group.memberships else None)
            for group in groups
            for host in group.hosts
            if host.name in changing
        ]
        if turns and not restarts:
            turns = [Stage("restart", [name for name in names if name in changing])]
        first = [Stage("deactivate", names)] if goal == "rollback" else []
        return cls(
            name=cluster.name,
            hosts=names,
            queue=[*first, *turns, Stage(goal, names)],
            restarts=restarts,
            is_canary=any(host.variables.get("canary") for host in hosts),
            deferrals_left=DEFERRALS if any(turn.group for turn in turns) else 0,
            pooled_databases={each for host in hosts for each in host.pooled_databases},
        )

    def shares_pooler_with(self, other: Run) -> bool:
        """The first to finish would resume the other's clients."""
        return any(
            own[:2] == theirs[:2] and (own[2] == theirs[2] or None in (own[2], theirs[2]))
            for own in self.pooled_databases
            for theirs in other.pooled_databases
        )

    def requeue(self, stage: Stage) -> None:
        """After the other members of its group."""
        places = [place for place, other in enumerate(self.queue) if other.group is stage.group]
        self.queue.insert(places[-1] + 1 if places else 0, stage)
        self.deferrals_left -= 1

    def advance(self) -> dict[str, Order]:
        self.current = stage = self.queue.pop(0)
        if stage.group is None:
            return dict.fromkeys(stage.hosts, Order(stage.action))
        queued = {other.hosts[0] for other in self.queue if other.group is stage.group}
        order = Order(stage.action)
        for host, member in zip(stage.group.hosts, stage.group.memberships):
            if host.name not in stage.hosts:
                is_waiting = host.name in queued and "restart" in host.steps
                (order.waiting if is_waiting else order.restarted).append(member.name)
        return {stage.hosts[0]: order}


def _in_batches(runs: list[Run], size: int) -> list[list[Run]]:
    batches: list[list[Run]] = []
    for run in runs:
        fitting = (
            each for each in batches if len(each) < size and not any(map(run.shares_pooler_with, each))
        )
        if batch := next(fitting, None):
            batch.append(run)
        else:
            batches.append([run])
    return batches


@dataclass
class Rounds:
    # Those that have yet to begin.
    batches: list[list[Run]]
    # The hosts whose failure has ended the restarts.
    halted_by: list[str] = field(default_factory=list)
    active: list[Run] = field(default_factory=list)
    has_sent_canary: bool = False
    stopped: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, clusters: Iterable[Cluster], goal: str, batch_size: int, halted_by: list[str]) -> Rounds:
        """What needs no restart goes first: the kill switch, or a canary that an earlier run left failing."""
        runs = [run for cluster in clusters if (run := Run.of(cluster, goal)).hosts]
        quiet = [run for run in runs if not run.restarts]
        restarting = sorted((run for run in runs if run.restarts), key=lambda run: not run.is_canary)
        canaries = max(1, sum(run.is_canary for run in restarting))
        batches = _in_batches(restarting[:canaries], batch_size) + _in_batches(
            restarting[canaries:], batch_size
        )
        return cls([quiet, *batches] if quiet else batches, halted_by)

    def most(self) -> int:
        """No run takes more rounds."""
        lengths = [max(len(run.queue) + run.deferrals_left for run in batch) for batch in self.batches]
        restarting = [length for length, batch in zip(lengths, self.batches) if batch[0].restarts]
        # A canary that is lost before its turn is replaced by another cluster, which may be larger.
        return sum(lengths) + (max(restarting) - restarting[0] if restarting else 0)

    @property
    def waiting(self) -> list[Run]:
        return [run for batch in self.batches for run in batch]

    @property
    def is_over(self) -> bool:
        return not any(run.queue for run in self.active + self.waiting)

    def _next_batch(self) -> list[Run]:
        self.batches = [left for batch in self.batches if (left := [run for run in batch if run.queue])]
        batch = self.batches.pop(0) if self.batches else []
        if batch and batch[0].restarts and not self.has_sent_canary:
            self.has_sent_canary = True
            if not batch[0].is_canary:
                batch, self.batches = batch[:1], [batch[1:], *self.batches]
        return batch

    def _stop(self, run: Run, reason: str, failed: Collection[str]) -> dict[str, Order]:
        left = [host for host in run.hosts if host not in failed] if run.queue else []
        run.queue.clear()
        self.stopped.update(dict.fromkeys(left, reason))
        return dict.fromkeys(left, Order("stop", reason=reason))

    def _stop_what_must_not_go_on(
        self, failed: Collection[str], deferred: Collection[str]
    ) -> dict[str, Order]:
        orders: dict[str, Order] = {}
        for run in self.active + self.waiting:
            if lost := [host for host in run.hosts if host in failed and host not in self.stopped]:
                # Before its turn, only a canary's failure says anything of the other clusters.
                self.halted_by += lost if run.current or run.is_canary else []
                orders |= self._stop(run, f"{listing(lost)}, in the same cluster, has failed", failed)
            elif run.current and run.current.group and run.current.hosts[0] in deferred:
                run.requeue(run.current)
                if run.deferrals_left < 0:
                    self.halted_by += run.current.hosts
                    orders |= self._stop(run, f"the leader of {run.name} keeps changing", failed)
        for run in self.waiting:
            if self.halted_by and run.restarts:
                orders |= self._stop(
                    run, f"{listing(self.halted_by)}, in an earlier batch, has failed", failed
                )
        return orders

    def next(self, failed: Collection[str], deferred: Collection[str] = ()) -> dict[str, Order]:
        """`deferred` have found in the last round that they lead, while other members still wait."""
        orders = self._stop_what_must_not_go_on(failed, deferred)
        self.active = [run for run in self.active if run.queue] or self._next_batch()
        for run in self.active:
            orders |= run.advance()
        return orders
