"""Physical replication, as one server sees it: who follows it, and whom it follows."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .system import wait_until

# The controller reads these records too, and has no use for psycopg.
if TYPE_CHECKING:
    from .database import Session

# A standby that needs longer to replay what is already written counts as lagging.
CATCH_UP_SECONDS = 5
# A logical sender has a database; a base backup is not a standby yet. An idle slot waits for one.
_STANDBYS = """
SELECT r.application_name AS name, coalesce(s.slot_name, '') AS slot, r.sync_state <> 'async' AS confirms,
       format('%s at %s', r.application_name, coalesce(host(r.client_addr), 'a local socket')) AS description
  FROM pg_stat_replication AS r JOIN pg_stat_activity AS a USING (pid)
  LEFT JOIN pg_replication_slots AS s ON s.active_pid = r.pid
 WHERE a.datid IS NULL AND r.state <> 'backup'
   AND r.application_name NOT IN ('pg_basebackup', 'pg_receivewal', 'barman_receive_wal')
 UNION ALL
SELECT '', slot_name, false, 'the idle slot ' || slot_name
  FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT active
"""
POSITION = (
    "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END"
)
_CAUGHT_UP = """
SELECT application_name FROM pg_stat_replication WHERE state = 'streaming' GROUP BY 1
HAVING bool_and(CASE WHEN application_name = ANY (%s) THEN flush_lsn ELSE replay_lsn END >= %s::pg_lsn)
"""
# A standby that is delayed on purpose has caught up when it has received everything.
_HAS_REACHED = """
SELECT CASE current_setting('recovery_min_apply_delay') WHEN '0' THEN pg_last_wal_replay_lsn()
            ELSE pg_last_wal_receive_lsn() END >= %s::pg_lsn
"""


@dataclass(frozen=True)
class Standby:
    """As its upstream server knows it. Either name may be empty."""

    name: str = ""
    slot: str = ""
    is_synchronous: bool = False
    description: str = ""

    def is_same(self, other: Standby) -> bool:
        return self.slot == other.slot and (self.name == other.name or bool(self.slot))


@dataclass(frozen=True)
class Replication:
    # The same on a primary, its standbys, and any other copy of it.
    system_id: str = ""
    # How its upstream server knows this one, if it is a standby.
    as_standby: Standby | None = None
    standbys: list[Standby] = field(default_factory=list)
    # How many standbys must confirm a commit.
    confirmations: int = 0

    @property
    def is_standby(self) -> bool:
        return self.as_standby is not None

    @property
    def is_replicated(self) -> bool:
        return self.is_standby or bool(self.standbys)


def is_standby(session: Session) -> bool:
    return bool(session.value("SELECT pg_is_in_recovery()"))


def _as_standby(session: Session) -> Standby:
    options = session.value("SELECT conninfo FROM pg_stat_wal_receiver") or ""
    names = dict(re.findall(r"\b((?:fallback_)?application_name)=(.*?)(?= \w+=|$)", options))
    name = names.get("application_name") or names.get("fallback_application_name", "")
    return Standby(name[:63], session.value("SHOW primary_slot_name"))


def observe(session: Session) -> Replication:
    synchronous = session.value("SHOW synchronous_standby_names")
    count = re.search(r"(\d+)\s*\(", synchronous)
    return Replication(
        system_id=str(session.value("SELECT system_identifier FROM pg_control_system()")),
        as_standby=_as_standby(session) if is_standby(session) else None,
        standbys=[Standby(*row) for row in session.rows(_STANDBYS)],
        confirmations=int(count[1]) if count else int(bool(synchronous)),
    )


def caught_up(
    session: Session, names: Collection[str], seconds: float, delayed: Collection[str] = ()
) -> list[str]:
    """Those of the standbys that replay, within the time, all that this server had when it was asked."""
    position = session.value(POSITION)

    def arrived() -> list[str]:
        found = session.column(_CAUGHT_UP, [name[:63] for name in delayed], position)
        return [name for name in names if name[:63] in found]

    wait_until(lambda: len(arrived()) == len(names), seconds, interval=0.1)
    return arrived()


def is_streaming(session: Session) -> bool:
    return bool(session.value("SELECT status = 'streaming' FROM pg_stat_wal_receiver"))


def catches_up(session: Session, seconds: float) -> bool:
    """Whether this standby streams again, and replays all that its upstream server had by then."""
    if not wait_until(lambda: is_streaming(session) or not is_standby(session), seconds, interval=0.1):
        return False
    # Until the first message it is unknown, and an idle server at a segment's end sends none.
    upstream_end = "SELECT latest_end_lsn FROM pg_stat_wal_receiver"
    wait_until(lambda: session.value(upstream_end), 2, interval=0.05)
    position = session.value(upstream_end) or "0/0"
    return wait_until(
        lambda: not is_standby(session) or session.value(_HAS_REACHED, position), seconds, interval=0.1
    )
