"""Who does what in each round: a canary cluster, then batches, one member of each at a time. Pure."""

from __future__ import annotations

import math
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


@dataclass
class Rounds:
    waiting: list[Run]
    batch_size: int
    # The hosts whose failure has ended the restarts.
    halted_by: list[str] = field(default_factory=list)
    active: list[Run] = field(default_factory=list)
    has_begun: bool = False
    stopped: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, clusters: Iterable[Cluster], goal: str, batch_size: int, halted_by: list[str]) -> Rounds:
        return cls(
            [run for cluster in clusters if (run := Run.of(cluster, goal)).hosts], batch_size, halted_by
        )

    def most(self) -> int:
        """No run takes more rounds."""
        batches = 1 + math.ceil(max(0, sum(run.restarts for run in self.waiting) - 1) / self.batch_size)
        return batches * max((len(run.queue) + run.deferrals_left for run in self.waiting), default=0)

    @property
    def is_over(self) -> bool:
        return not self.waiting and not any(run.queue for run in self.active)

    def batches(self) -> list[list[Run]]:
        """Of those that restart, if nothing fails."""
        runs = [run for run in self.waiting if run.restarts]
        canaries = [] if self.has_begun else [run for run in runs if run.is_canary] or runs[:1]
        rest = [run for run in runs if not any(run is canary for canary in canaries)]
        later = [rest[start : start + self.batch_size] for start in range(0, len(rest), self.batch_size)]
        return [canaries, *later] if canaries else later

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
            if lost := [host for host in run.hosts if host in failed]:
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
        self.active = [run for run in self.active if run.queue]
        self.waiting = [run for run in self.waiting if run.queue]
        if not self.active:
            # What needs no restart, the kill switch for one, waits for nobody.
            self.active = [run for run in self.waiting if not run.restarts] + next(iter(self.batches()), [])
            self.waiting = [run for run in self.waiting if not any(run is each for each in self.active)]
            self.has_begun = True
        for run in self.active:
            orders |= run.advance()
        return orders
