"""Key-value stores on a server: observing them and changing them."""

from __future__ import annotations

from contextlib import ExitStack

from . import cron, store_catalog, store_list, sweep_catalog
from .database import DatabaseError, Session
from .errors import Failure
from .server import Server
from .store_list import StoreList
from .store_plan import Found
from .store_steps import Step, StoreChanges
from .tables import Patience


def plain_session(server: Server) -> Session:
    """Names, defaults and settings are compared as PostgreSQL prints them."""
    session = server.session()
    session.set("quote_all_identifiers", "off")
    session.set("IntervalStyle", "postgres")
    return session


def observe(server: Server, listed: StoreList) -> Found:
    with plain_session(server) as session:
        around, state = store_catalog.surroundings(session), sweep_catalog.observe(session)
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
        session = home = stack.enter_context(plain_session(server))
        if found.cron and any(step.how == "in_cron" for step in changes.steps):
            home = stack.enter_context(server.session(found.cron.database))
        for step in changes.steps:
            run = _run_concurrently if step.how == "concurrently" else _run
            run(home if step.how == "in_cron" else session, step, patience)
