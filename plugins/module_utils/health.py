"""Proof, from the running server, that the cache works."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import catalog, extension, replication, resp_port, tables
from .catalog import Attachment
from .database import DatabaseError, Session
from .errors import Failure, listing
from .resp_token import TokenFile
from .server import Server
from .settings import TOKEN_FILE, Setup
from .system import wait_until
from .table_list import TableList, TableName, quoted

# A row may be too large, or being written, so a few are tried. The second read of one should hit.
PROBED_TABLES, PROBED_ROWS, READS = 50, 5, 3
# Workers start just after the server, and one that failed is tried again every second.
WORKER_START_SECONDS = 15


@dataclass
class Report:
    summary: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    hit_table: str | None = None


def _plan_nodes(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    for child in node.get("Plans", []):
        yield from _plan_nodes(child)


def _hits(session: Session, name: TableName, attachment: Attachment) -> bool:
    keys = [quoted(column) for column in attachment.key_columns]
    literals = ", ".join(f"quote_literal({key}) AS key{number}" for number, key in enumerate(keys))
    order = ", ".join(f"t.{key}" for key in keys)
    for row in session.rows(f"SELECT {literals} FROM {name.sql} AS t ORDER BY {order} LIMIT {PROBED_ROWS}"):
        condition = " AND ".join(f"{key} = {literal}" for key, literal in zip(keys, row))
        for _ in range(READS):
            plan = session.value(f"EXPLAIN (ANALYZE, FORMAT JSON) SELECT * FROM {name.sql} WHERE {condition}")
            scans = [node for node in _plan_nodes(plan[0]["Plan"]) if "Cache Bypasses" in node]
            if not scans:
                raise Failure(
                    f"A read of {name} by its key does not use the cache. See local_cache.explain()."
                )
            if scans[0]["Cache Hits"]:
                return True
    return False


def first_hit(session: Session, served: Mapping[TableName, Attachment]) -> TableName | None:
    """Reads rows by key, as an application would, until one comes from the cache."""
    session.set("pg_local_cache.sql_cache", "on")
    session.set("statement_timeout", "30s")
    session.set("lock_timeout", "200ms")
    # Tables known to have rows come first. Asking for the size of a file would lock its table.
    pages = session.column(
        """SELECT relpages FROM unnest(%s::text[]) WITH ORDINALITY AS listed(name, position)
             JOIN pg_class ON oid = name::regclass ORDER BY position""",
        [name.sql for name in served],
    )
    names = [name for _, name in sorted(zip(pages, served), key=lambda pair: not pair[0])]
    for name in names[:PROBED_TABLES]:
        try:
            if _hits(session, name, served[name]):
                return name
        except DatabaseError as error:
            if not error.is_lock_conflict:
                raise
    return None


def _served(session: Session) -> dict[TableName, Attachment]:
    if not (catalog.is_serving(session) and extension.observe(session).is_ours):
        return {}
    return {name: each for name, each in catalog.attachments(session).items() if each.serves_sql}


def served_tables(server: Server) -> list[str]:
    with server.cluster_session() as session:
        return [str(name) for name in _served(session)]


def require_still_served(server: Server, before: Collection[str]) -> None:
    if not before:
        return
    with server.session() as session:
        served = _served(session)
        if lost := sorted(set(before) - set(map(str, served))):
            raise Failure(f"It no longer serves {listing(lost)}.")
        first_hit(session, served)


def unserved(attached: Mapping[TableName, Attachment]) -> list[str]:
    """A sentence for each reason, since one migration can do the same to hundreds of tables."""
    by_reason = defaultdict(list)
    for name, each in attached.items():
        if each.unserved_because:
            by_reason[each.unserved_because.rstrip(".")].append(name)
    return [
        f"Table {names[0]} is not served: {reason}."
        if len(names) == 1
        else f"Tables {listing(names)} are not served. For each, {reason}."
        for reason, names in by_reason.items()
    ]


def _check_tables(report: Report, session: Session, listed: TableList, exclusive: bool) -> None:
    attached = catalog.attachments(session)
    drift = tables.changes(listed, attached, exclusive).describe()
    report.problems += [f"The tables are not as declared: tables.yml would {each}." for each in drift]
    if not catalog.is_serving(session):
        report.summary.append(
            f"Tables: {len(attached)} attached. The cache is off, so reads go to the tables."
        )
        return
    report.problems += unserved({name: each for name, each in attached.items() if name in listed})
    report.summary += unserved({name: each for name, each in attached.items() if name not in listed})
    served = {name: each for name, each in attached.items() if not each.unserved_because}
    report.summary.append(f"Tables: {len(served)} served" + (f" ({listing(served)})." if served else "."))
    if len(served) == len(attached):
        status = session.value("SELECT local_cache.health()")
        if not status["ready"]:
            report.problems.append(f"local_cache.health() is not ready: {listing(status['reasons'])}.")
    if hit := first_hit(session, served):
        report.hit_table = str(hit)
        report.summary.append(f"Verified: a read of {hit} by its key came from the cache.")
    elif served:
        report.summary.append("No cache hit could be shown: the rows tried were absent, too large or busy.")


def _check_resp(report: Report, server: Server, session: Session, running: Setup) -> None:
    all_run = "SELECT workers_running = workers_configured FROM local_cache.metrics()"
    if not wait_until(lambda: session.value(all_run), WORKER_START_SECONDS, interval=0.1):
        report.problems.append("Not every RESP worker is running. The server's log says why.")
    elif running.text("auth_token_file") == TOKEN_FILE:
        token = TokenFile(server.data_dir).read() or b""
        try:
            report.summary.append(resp_port.ping(running.text("bind_address"), running.number("port"), token))
        except Failure as error:
            report.problems.append(str(error))


def check(server: Server, wanted: Setup | None, listed: TableList, exclusive: bool) -> Report:
    """Without `wanted`, whatever build and settings are running will do."""
    report, running = Report(), server.running()
    if wanted:
        report.problems += [
            f"The server has yet to {each}. Run rollout.yml." for each in running.differences(wanted)
        ]
    if running.build is None:
        report.problems = report.problems or ["The library is not loaded. Run rollout.yml."]
        return report
    report.summary.append(
        f"PostgreSQL {server.layout.major} runs build {running.build} for database "
        f"{running.settings['database']}, with a budget of {running.settings['memory_budget_mb']} MiB."
    )
    with server.session() as session:
        if replication.is_standby(session):
            report.summary.append("It is a standby, and serves from the cache once promoted.")
        elif extension.observe(session).is_ours:
            if running.workers:
                _check_resp(report, server, session, running)
            _check_tables(report, session, listed, exclusive)
        else:
            report.problems.append(f"Database {server.database} lacks the extension. Run rollout.yml.")
    return report
