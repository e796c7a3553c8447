"""How the sweep is doing, and why if it is behind."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from . import cron, replication, store_list, sweep_catalog
from .database import Session
from .errors import listing
from .server import Server
from .store_list import StoreList
from .stores import plain_session
from .table_list import TableName

BEHIND_SECONDS = 300


@dataclass
class SweepStatus:
    problems: list[str] = field(default_factory=list)
    # The rows of local_cache_kv.sweep_status, by store.
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)


def _why_behind(server: Server, session: Session, is_running: bool) -> str:
    scheduler = cron.observe(server, session)
    job = scheduler.jobs.get(cron.job_names(server.database)[0])
    if not (scheduler.is_loaded and job and job.active):
        return "pg_cron is not running the sweep. Run rollout.yml."
    if is_running:
        return "The sweep runs, but the table stays locked or rows expire faster than it deletes them."
    if scheduler.is_serial and (other := cron.long_running_job(server, scheduler)):
        return (
            f"pg_cron 1.4 runs one background worker at a time, and is waiting for its {other}. "
            "End or shorten that job, or upgrade pg_cron."
        )
    if message := cron.last_failure(server, scheduler):
        return f"pg_cron's last run failed: {message.splitlines()[0].rstrip('.')}. See cron.job_run_details."
    return "pg_cron has not started it. See the server's log, and whether max_worker_processes is used up."


def observe(server: Server, listed: StoreList) -> SweepStatus:
    """Of every store that is swept, listed or not."""
    status = SweepStatus()
    with plain_session(server) as session:
        # Reading someone else's view of that name would run their code as a superuser.
        has_view = sweep_catalog.observe(session).exists and session.value(
            "SELECT to_regclass('local_cache_kv.sweep_status') IS NOT NULL"
        )
        rows = session.rows("SELECT * FROM local_cache_kv.sweep_status ORDER BY store") if has_view else []
        figures = {TableName.parse(row.store): row for row in rows}
        status.figures = {
            str(name): {key: value for key, value in row._asdict().items() if key != "store"}
            for name, row in figures.items()
        }
        if replication.is_standby(session):
            return status
        if unswept := [name for name in store_list.swept(listed) if name not in figures]:
            status.problems.append(f"No sweep is set up for {listing(unswept)}. Run rollout.yml.")
        why_behind = cache(partial(_why_behind, server, session))
        for name, row in figures.items():
            if row.failing:
                status.problems.append(f"The sweep of store {name} is failing: {row.error.rstrip('.')}.")
            elif row.seconds_behind > BEHIND_SECONDS:
                why = why_behind(row.seconds_since_sweep < BEHIND_SECONDS)
                status.problems.append(
                    f"The sweep of store {name} is {row.seconds_behind:.0f} s behind. {why}"
                )
    return status
