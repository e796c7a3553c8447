"""Consumers of logical replication. A shutdown waits until each confirms all changes, which some never do."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from .database import Session
from .postmaster import Postmaster
from .system import wait_until

_CONSUMERS = """
SELECT pid, application_name, slot_name, temporary
  FROM pg_stat_replication JOIN pg_replication_slots ON active_pid = pid WHERE slot_type = 'logical'
"""


@dataclass(frozen=True)
class Consumer:
    sender_pid: int
    name: str
    slot: str
    slot_is_temporary: bool


def observe(session: Session) -> list[Consumer]:
    return [Consumer(*row) for row in session.rows(_CONSUMERS)]


def disconnect_after(seconds: float, postmaster: Postmaster, consumers: Collection[Consumer]) -> list[str]:
    """Those that still hold up the shutdown by then. Returns their names."""

    def terminate() -> list[str]:
        return [repr(each.name) for each in consumers if postmaster.terminate_child(each.sender_pid)]

    if not consumers or wait_until(lambda: not postmaster.is_running(), seconds, interval=0.002):
        return []
    late = terminate()
    # A sender with a full socket blocks on its last message, until the next signal.
    wait_until(lambda: not terminate(), 5, interval=0.05)
    return late
