"""Key-value stores on a server: observing them, changing them, and how their sweep is doing."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from . import cron, store_catalog, store_list, sweep
from .database import DatabaseError, Session
from .errors import Failure, listing
from .server import Server
from .store_list import StoreList
from .store_plan import Found
from .store_steps import Step, StoreChanges
from .table_list import TableName
from .tables import Patience


def _session(server: Server) -> Session:
    """Names, defaults and settings are compared as PostgreSQL prints them."""
    session = server.session()
    session.set("quote_all_identifiers", "off")
    session.set("IntervalStyle", "postgres")
    return session


def observe(server: Server, listed: StoreList) -> Found:
    with _session(server) as session:
        around, state = store_catalog.surroundings(session), sweep.observe(session)
        places = {} if around.is_standby or not listed else store_catalog.places(session, listed)
        scheduler = cron.observe(server, session) if store_list.needs_sweep(listed) or state.exists else None
        return Found(around, places, store_catalog.all_stores(session), state, scheduler)


def _run_concurrently(session: Session, step: Step, patience: Patience) -> None:
    """It waits for older transactions, but nobody's reads or writes wait for it."""
    session.set("lock_timeout", max(patience.retry_seconds * 1000, patience.lock_timeout_ms))
    try:
        session.rows(*step.statements)
    except DatabaseError as error:
        reason = (
            f"other transactions stayed open for {patience.retry_seconds} s. "
            "Run again later, or raise pg_local_cache_table_retry_seconds."
        )
        raise Failure(
            f"Could not {step.sentences[0]}: {reason if error.is_lock_conflict else error}"
        ) from error


def _run(session: Session, step: Step, patience: Patience) -> None:
    # Statements that are sent together are one transaction.
    patience.for_each(session, [step.table], lambda _: session.rows(";\n".join(step.statements)))


def apply(server: Server, found: Found, changes: StoreChanges, patience: Patience) -> None:
    with ExitStack() as stack:
        session = home = stack.enter_context(_session(server))
        if found.cron and any(step.how == "in_cron" for step in changes.steps):
            home = stack.enter_context(server.session(found.cron.database))
        for step in changes.steps:
            run = _run_concurrently if step.how == "concurrently" else _run
            run(home if step.how == "in_cron" else session, step, patience)


@dataclass
class SweepStatus:
    problems: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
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


def sweep_status(server: Server, listed: StoreList) -> SweepStatus:
    """Of every store that is swept, listed or not."""
    status = SweepStatus()
    with _session(server) as session:
        # Reading someone else's view of that name would run their code as a superuser.
        has_view = sweep.observe(session).exists and session.value(
            "SELECT to_regclass('local_cache_kv.sweep_status') IS NOT NULL"
        )
        rows = session.rows("SELECT * FROM local_cache_kv.sweep_status ORDER BY store") if has_view else []
        figures = {TableName.parse(row.store): row for row in rows}
        status.figures = {
            str(name): {key: value for key, value in row._asdict().items() if key != "store"}
            for name, row in figures.items()
        }
        if session.value("SELECT pg_is_in_recovery()"):
            return status
        if unswept := [name for name in store_list.swept(listed) if name not in figures]:
            status.problems.append(f"No sweep is set up for {listing(unswept)}. Run rollout.yml.")
        why_behind = cache(partial(_why_behind, server, session))
        for name, row in figures.items():
            if row.failing:
                status.problems.append(f"The sweep of store {name} is failing: {row.error.rstrip('.')}.")
            elif row.seconds_behind > sweep.BEHIND_SECONDS:
                why = why_behind(row.seconds_since_sweep < sweep.BEHIND_SECONDS)
                status.problems.append(
                    f"The sweep of store {name} is {row.seconds_behind:.0f} s behind. {why}"
                )
            else:
                status.summary.append(
                    f"Store {name}: the sweep is {row.seconds_behind:.0f} s behind, and has deleted "
                    f"{row.expired_total} expired rows and evicted {row.evicted_total}."
                )
    return status
