"""Room for the RESP workers in max_worker_processes: the operator's own value, plus one for each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from . import configure, replication
from .conffile import Configuration
from .dcs import DcsConfiguration, Record
from .server import Server
from .settings import DEFAULT_SLOTS, SLOTS, Setup, slots_from

MOST = 262143
# Background workers have the type that their owner gives them, so they are told by what they are not.
_OTHER_WORKERS = """
SELECT count(*) FROM pg_stat_activity
 WHERE backend_type !~ '^(autovacuum|client|parallel|wal|io |slotsync|background writer|checkpointer)'
   AND backend_type !~ '^(archiver|startup|not initialized)|pg_local_cache|pg_cron'
"""


@dataclass(frozen=True)
class Slots:
    # What the files would give without ours.
    base: int = DEFAULT_SLOTS
    running: int = DEFAULT_SLOTS
    running_is_ours: bool = False
    running_workers: int = 0
    is_replicated: bool = False
    # The place of an assignment that beats our file.
    overridden: str | None = None
    # Patroni's value, once we have raised it. Another member may run with it already.
    floor: int = 0
    # By others' workers that are there to stay.
    taken: int = 0

    @property
    def base_has_changed(self) -> bool:
        """Since the server started. Our own assignment hides that from pending_restart."""
        is_sum = self.running_is_ours or self.floor > 0
        before = self.running - self.running_workers * is_sum
        # Replication keeps slots that our workers no longer use, so there a smaller base proves nothing.
        may_hold_spare = self.is_replicated or (is_sum and not self.running_workers)
        return not self.overridden and (self.base > before or (self.base < before and not may_hold_spare))

    def cron_problems(self) -> list[str]:
        """One slot for its launcher, and one for the sweep."""
        if self.base - self.taken >= 2:
            return []
        return [
            f"pg_cron needs 2 slots of {SLOTS}, which is {self.base} with {self.taken} taken. "
            "Raise it, on standbys first."
        ]

    def value_for(self, settings: Mapping[str, str] | None) -> str | None:
        """What we must assign, if anything. Without settings, what has to outlast a rollback."""
        workers = Setup(settings=dict(settings or {})).workers
        # A hot standby does not start with less than its primary has, and any member may become one.
        may_lower = not self.is_replicated and (settings is None or workers < self.running_workers)
        value = max(
            self.base + workers, self.floor, self.running if self.running_is_ours and not may_lower else 0
        )
        return str(value) if value > self.base and not self.overridden else None

    def added_to(self, settings: Mapping[str, str]) -> dict[str, str]:
        value = self.value_for(settings)
        return {**settings, SLOTS: value} if value else dict(settings)

    def problems(self, settings: Mapping[str, str]) -> list[str]:
        workers, value = Setup(settings=dict(settings)).workers, int(self.value_for(settings) or 0)
        if self.overridden and workers and (workers > self.running_workers or workers > self.base):
            return [
                f"The RESP workers need {workers} slots in {SLOTS}, which is set {self.overridden}, where "
                "the rollout cannot raise it. Move it to postgresql.conf, above any include of ours."
            ]
        if value > MOST:
            return [f"The RESP workers would take {SLOTS} to {value}, past its limit of {MOST}. Lower it."]
        return []


def observe(server: Server, configuration: Configuration, running: Setup) -> Slots:
    with server.cluster_session() as session:
        is_replicated, taken = replication.observe(session).is_replicated, session.value(_OTHER_WORKERS)
    if isinstance(configuration, DcsConfiguration):
        added = Record.of(configuration.dynamic).added_slots
        return Slots(
            base=configuration.slots - added,
            running=running.number(SLOTS),
            running_workers=running.workers,
            is_replicated=True,
            taken=taken,
            floor=configuration.slots if added else 0,
        )
    ours, command_line = configuration.settings_file, server.postmaster().launch().settings
    theirs = [each.value for each in configuration.assignments_of(SLOTS) if each.path != ours]
    override, place = configure.overriding_settings(configuration, command_line).get(SLOTS, (None, None))
    base = override or (theirs[-1] if theirs else str(DEFAULT_SLOTS))
    return Slots(
        base=slots_from(base),
        running=running.number(SLOTS),
        running_is_ours=SLOTS in server.running(only_from=ours).settings,
        running_workers=running.workers,
        is_replicated=is_replicated,
        overridden=place,
        taken=taken,
    )
