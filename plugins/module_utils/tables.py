"""From the tables that are attached to those that are listed."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from .catalog import Attachment, Candidate
from .database import DatabaseError, Session
from .errors import Failure, listing
from .table_list import Options, TableList, TableName


@dataclass(frozen=True)
class TableChanges:
    attach: dict[TableName, Options] = field(default_factory=dict)
    alter: dict[TableName, Options] = field(default_factory=dict)
    detach: list[TableName] = field(default_factory=list)

    def describe(self) -> list[str]:
        groups = {
            "detach": self.detach,
            "attach": list(self.attach),
            "change the options of": list(self.alter),
        }
        return [f"{verb} {listing(names)}" for verb, names in groups.items() if names]


def resolved(name: TableName, options: Options) -> Options:
    return replace(options, namespace=options.namespace or f"{name.schema}.{name.table}")


def present(listed: TableList) -> dict[TableName, Options]:
    return {name: options for name, options in listed.items() if options}


def changes(listed: TableList, attached: Mapping[TableName, Attachment], exclusive: bool) -> TableChanges:
    wanted = present(listed)
    detach = [name for name in attached if name not in wanted and (exclusive or name in listed)]
    alter = {
        name: options
        for name, options in wanted.items()
        if name in attached and attached[name].options != resolved(name, options)
    }
    return TableChanges({name: each for name, each in wanted.items() if name not in attached}, alter, detach)


def damaged(
    attached: Mapping[TableName, Attachment], candidates: Mapping[TableName, Candidate]
) -> tuple[list[TableName], list[str]]:
    """The tables that reconciling would bring back, and a sentence for each that it would not."""
    obstacles = {
        name: candidates[name].obstacle
        for name, each in attached.items()
        if each.unserved_because or each.lags_resp
    }
    return (
        [name for name, obstacle in obstacles.items() if not obstacle],
        [
            f"Table {name} is attached but cannot be cached: {each}."
            for name, each in obstacles.items()
            if each
        ],
    )


def outcome(attached: Mapping[TableName, Attachment], needed: TableChanges) -> dict[TableName, Options]:
    leaving = set(needed.detach)
    kept = {name: each.options for name, each in attached.items() if name not in leaving}
    return {
        **kept,
        **{name: resolved(name, each) for name, each in {**needed.attach, **needed.alter}.items()},
    }


def _problem(name: TableName, options: Options, candidate: Candidate) -> str | None:
    if candidate.hint is not None:
        return f"Table {name} does not exist.{candidate.hint} Create it, or correct pg_local_cache_tables."
    if candidate.obstacle:
        return f"Table {name} cannot be cached: {candidate.obstacle}. Change that, or give it state: absent."
    if options.expiry_column and options.expiry_column not in candidate.expiry_columns:
        return f"Table {name} has no timestamptz column {options.expiry_column}. Correct its expiry_column."
    return None


def problems(
    listed: TableList,
    candidates: Mapping[TableName, Candidate],
    after: Mapping[TableName, Options],
    room: int,
) -> list[str]:
    each = (_problem(name, options, candidates[name]) for name, options in present(listed).items())
    found = [problem for problem in each if problem]
    if len(after) > room:
        found.append(
            f"{len(after)} tables would be attached, and there is room for {room}. "
            "Raise pg_local_cache_relation_states."
        )
    for namespace, count in Counter(options.namespace for options in after.values()).items():
        if count > 1:
            sharers = listing(name for name, options in after.items() if options.namespace == namespace)
            found.append(f"{sharers} would share the namespace {namespace}. Give each its own.")
    return found


@dataclass(frozen=True)
class Patience:
    """Every later query on a table queues behind a waiting lock request, so ours wait briefly and often."""

    lock_timeout_ms: int
    retry_seconds: int

    def for_each(
        self, session: Session, names: Iterable[TableName], action: Callable[[TableName], object]
    ) -> None:
        session.set("lock_timeout", self.lock_timeout_ms)
        # It is the deadlock check that makes autovacuum give way, so it has to come before we give up.
        session.set("deadlock_timeout", max(1, self.lock_timeout_ms // 2))
        busy, deadline = list(names), time.monotonic() + self.retry_seconds
        while busy := [name for name in busy if not self._succeeds(action, name)]:
            if time.monotonic() >= deadline:
                raise Failure(
                    f"{listing(busy)} stayed locked for {self.retry_seconds} s{_holders(session, busy)}. "
                    "Run again later, or raise pg_local_cache_table_retry_seconds."
                )

    def _succeeds(self, action: Callable[[TableName], object], name: TableName) -> bool:
        try:
            action(name)
        except DatabaseError as error:
            if not error.is_lock_conflict:
                raise Failure(f"Table {name}: {error}") from error
            # Lets the queue that formed behind us drain.
            time.sleep(min(1.0, 4 * self.lock_timeout_ms / 1000))
            return False
        return True


def _holders(session: Session, names: list[TableName]) -> str:
    holders = session.column(
        """SELECT DISTINCT coalesce('process ' || pid, 'a prepared transaction') FROM pg_locks
            WHERE granted AND relation = ANY (%s::text[]::regclass[])
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database())""",
        [name.sql for name in names],
    )
    return f" by {listing(holders)}" if holders else ""


def detach(session: Session, names: Iterable[TableName], patience: Patience) -> None:
    patience.for_each(
        session, names, lambda name: session.value("SELECT local_cache.detach_table(%s::regclass)", name.sql)
    )


def attach(session: Session, tables: Mapping[TableName, Options], patience: Patience) -> None:
    def attach_one(name: TableName) -> None:
        options = tables[name]
        call = "SELECT local_cache.attach_table(%s::regclass, %s, %s::text, %s::name)"
        session.value(call, name.sql, options.writable, options.namespace, options.expiry_column)

    patience.for_each(session, tables, attach_one)


def reconcile(session: Session, names: Iterable[TableName], patience: Patience) -> None:
    patience.for_each(
        session,
        names,
        lambda name: session.value("SELECT local_cache.reconcile_table(%s::regclass)", name.sql),
    )
