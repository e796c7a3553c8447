"""Getting a server ready for a short restart that interrupts little."""

from __future__ import annotations

from dataclasses import dataclass

from .database import Session
from .errors import Failure, listing
from .replication import POSITION
from .system import wait_until

# A session between pg_backup_start and pg_backup_stop is idle, and shows only by its name or last statement.
# Statements are matched but never reported: they may hold secrets.
_OBSTACLES = r"""
SELECT format('%%s (process %%s, user %%s, application %%L)',
              CASE WHEN is_backup THEN 'a backup'
                   ELSE format('a transaction open for %%s s', round(extract(epoch FROM age))) END,
              pid, usename, application_name)
  FROM pg_stat_activity,
       LATERAL (SELECT clock_timestamp() - xact_start AS age,
                       pid IN (SELECT pid FROM pg_stat_progress_basebackup)
                       OR application_name ~* '^(pg_dump|pgbackrest \[backup\]|barman.*backup)'
                       OR query ~* '\mpg_(backup_start|start_backup)\s*\(' AS is_backup) AS derived
 WHERE pid <> pg_backend_pid() AND backend_type IN ('client backend', 'walsender')
   AND (is_backup OR backend_type = 'client backend' AND age >= make_interval(secs => %s))
 ORDER BY xact_start
"""
# A shutdown refuses connections until the archiver has caught up. One that fails gives up within seconds.
_ARCHIVER_LAG = """
SELECT round(extract(epoch FROM clock_timestamp() - min(modification)))
  FROM pg_ls_archive_statusdir(), pg_stat_archiver
 WHERE name LIKE '%.ready' AND coalesce(last_failed_time <= last_archived_time, last_failed_time IS NULL)
   AND current_setting('archive_mode') IN ('always', CASE WHEN NOT pg_is_in_recovery() THEN 'on' END)
   AND concat(current_setting('archive_command'), current_setting('archive_library', true)) <> ''
"""
ARCHIVER_LAG_SECONDS = 10
# It also waits until every standby and subscriber has all the WAL.
_BACKLOGS = f"""
SELECT format('replication to %%L, which is %%s MiB behind and holds up a shutdown', application_name, mib)
  FROM pg_stat_replication, div(({POSITION}) - sent_lsn, 1024 * 1024) AS mib WHERE mib >= %s
"""
UNSENT_WAL_MIB = 64


@dataclass(frozen=True)
class Drain:
    long_transaction_seconds: int
    timeout_seconds: int
    interrupt: bool

    def _obstacles(self, session: Session) -> list[str]:
        found = session.column(_OBSTACLES, self.long_transaction_seconds)
        # PostgreSQL 14 still has exclusive backups, which belong to no session.
        if session.value("SELECT to_regproc('pg_is_in_backup')") and session.value(
            "SELECT pg_is_in_backup()"
        ):
            found.append("an exclusive backup")
        if (lag := session.value(_ARCHIVER_LAG) or 0) >= ARCHIVER_LAG_SECONDS:
            found.append(f"the archiver, which is {lag} s behind and holds up a shutdown")
        return found + session.column(_BACKLOGS, UNSENT_WAL_MIB)

    def prepare(self, session: Session) -> list[str]:
        """Returns what the restart is going to interrupt."""
        # This one may take minutes, in which new transactions and backups begin.
        session.rows("CHECKPOINT")
        is_quiet = wait_until(lambda: not self._obstacles(session), self.timeout_seconds, interval=0.25)
        obstacles = [] if is_quiet else self._obstacles(session)
        if obstacles and not self.interrupt:
            raise Failure(
                f"After {self.timeout_seconds} s the restart would still interrupt {listing(obstacles)}. "
                "The server was left running, and everything is staged. Run again later, raise "
                "pg_local_cache_drain_timeout_seconds, or set pg_local_cache_interrupt_transactions."
            )
        return obstacles
