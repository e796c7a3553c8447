"""One host's part of health.yml: the rollout's verification, what only a gate judges, and figures."""

from __future__ import annotations

from dataclasses import dataclass, replace

from . import catalog, extension, health, store_list, stores, sweep_status, tables
from .database import DatabaseError, Session
from .errors import Failure, listing
from .host_report import NOT_ATTACHED, OFF, SERVED, STANDBY, HostReport, TableReport
from .server import Server
from .settings import PREFIX, Setup
from .store_list import StoreList
from .table_list import TableList, TableName

_LAST_ASSIGNMENTS = """
SELECT DISTINCT ON (lower(name)) replace(lower(name), %s, ''), setting FROM pg_file_settings
 WHERE starts_with(lower(name), %s) ORDER BY lower(name), seqno DESC
"""


@dataclass(frozen=True)
class Declared:
    setup: Setup
    # With those of the stores.
    tables: TableList
    exclusive: bool
    stores: StoreList


def _staged(server: Server) -> Setup:
    """With what overrides our assignments, such as ALTER SYSTEM."""
    staged = server.staged()
    with server.cluster_session() as session:
        winners = dict(session.rows(_LAST_ASSIGNMENTS, PREFIX, PREFIX))
    return replace(staged, settings={name: winners.get(name, each) for name, each in staged.settings.items()})


def _judge_setup(report: HostReport, server: Server, running: Setup, declared: Declared) -> None:
    wanted = declared.setup
    if running.text("enabled") == "off" and "enabled" not in wanted.settings:
        report.problems.append(
            f"{PREFIX}enabled was turned off outside the inventory. "
            "Remove that assignment and reload, or declare pg_local_cache_enabled: false."
        )
    elif running.text("enabled") == wanted.text("enabled") == "off":
        report.notes.append("The kill switch is thrown, as declared: every read goes to the table.")
    elif running.text("sql_cache") == "off":
        report.notes.append(f"Only sessions that turn on {PREFIX}sql_cache use the cache for their queries.")
    try:
        staged = _staged(server)
    except Failure as error:
        # A server that does not run the cache is already told to roll out.
        report.problems += [str(error)] if running.build else []
        return
    report.pending_restart = running.restart_reasons(staged)
    # Others may load pg_cron as they please.
    changes = replace(wanted, has_cron=True).differences(staged)
    strays = [each for each in changes if each not in wanted.differences(running)]
    if store_list.needs_sweep(declared.stores) and running.has_cron and staged.build and not staged.has_cron:
        strays.append("unload pg_cron")
    if running.build and strays:
        report.problems.append(
            f"What is staged is not as declared: a restart would {listing(strays)}. Run rollout.yml."
        )


def _examine_tables(report: HostReport, session: Session, declared: Declared) -> None:
    attached = catalog.attachments(session)
    needed = tables.changes(declared.tables, attached, declared.exclusive)
    idle = STANDBY if report.role == "standby" else None if catalog.is_serving(session) else OFF
    usage = catalog.usage(session)
    for name, each in attached.items():
        state = idle or (f"not served: {each.unserved_because}" if each.unserved_because else SERVED)
        report.tables.append(TableReport(str(name), state, *usage.get(name, ())))
    if report.role == "standby":
        # It may merely lag, and only its primary can be repaired.
        report.notes += [
            f"The primary has yet to {each}, or this standby lags." for each in needed.describe()
        ]
        return
    candidates = catalog.candidates(session, needed.attach)
    # What tables.yml would refuse over. Of a store, that is told with the stores.
    plain: TableList = {name: each for name, each in needed.attach.items() if name not in declared.stores}
    report.problems += tables.problems(plain, candidates, after={}, room=0)
    for name, candidate in candidates.items():
        obstacle = candidate.obstacle if candidate.hint is None else "it does not exist"
        report.tables.append(
            TableReport(str(name), f"{NOT_ATTACHED}: {obstacle}" if obstacle else NOT_ATTACHED)
        )
    report.problems += health.unserved(
        {name: each for name, each in attached.items() if name not in declared.tables}
    )


def _examine_database(report: HostReport, session: Session, declared: Declared) -> None:
    if not extension.observe(session).is_ours:
        if report.role == "standby":
            report.notes.append("The primary has yet to create the extension, or this standby lags.")
        return
    (metrics,) = session.rows("SELECT * FROM local_cache.metrics()")
    report.used_bytes, report.budget_bytes = metrics.used_bytes, metrics.memory_budget_bytes
    report.workers_running, report.workers_configured = metrics.workers_running, metrics.workers_configured
    if metrics.corrupt_entries_total:
        report.notes.append("Entries have failed their checksum and were dropped. Suspect the host's memory.")
    _examine_tables(report, session, declared)


def _examine_stores(report: HostReport, server: Server, declared: StoreList) -> None:
    changes = stores.observe(server, declared).changes(declared)
    status = sweep_status.observe(server, declared)
    report.sweeps = status.figures
    report.problems += changes.unmet_needs
    if drift := changes.describe():
        report.problems.append(f"The stores are not as declared: rollout.yml would {listing(drift)}.")
    report.problems += changes.problems + changes.risks + status.problems


def _verify(report: HostReport, session: Session) -> None:
    session.set("lock_timeout", "200ms")
    for table in (each for each in report.tables if each.state == SERVED):
        # Each call walks the whole index of the store.
        if not table.entries:
            table.rows_checked = table.mismatches = 0
            continue
        try:
            (row,) = session.rows("SELECT * FROM local_cache.verify(%s::regclass)", table.name)
        except DatabaseError as error:
            sentences = report.notes if error.is_lock_conflict else report.problems
            sentences.append(f"Table {table.name} could not be verified: {error}")
            continue
        table.rows_checked, table.mismatches = row
        if table.mismatches:
            report.problems.append(
                f"Table {table.name}: {table.mismatches} of {table.rows_checked} cached rows differed from "
                "the table, and were dropped. Set pg_local_cache_enabled: false until you know why."
            )


def examine(server: Server, declared: Declared, verify: bool) -> HostReport:
    """An error on the way is one more problem: what was learned until then is still reported."""
    report = HostReport()
    try:
        running = server.running()
        report.role = "standby" if server.is_standby() else "primary"
        report.build = running.build
        _judge_setup(report, server, running, declared)
        if running.build:
            with server.session() as session:
                _examine_database(report, session, declared)
                if verify:
                    _verify(report, session)
            _examine_stores(report, server, declared.stores)
        # Of these, the cause has been told, and tables.yml is no remedy.
        hopeless = {
            TableName.parse(each.name) for each in report.tables if each.state.startswith(NOT_ATTACHED + ":")
        }
        # Last, so that its reads are not among this run's figures.
        listed = {name: each for name, each in declared.tables.items() if name not in hopeless}
        report.problems[:0] = health.check(server, declared.setup, listed, declared.exclusive).problems
    except Failure as error:
        report.problems.append(str(error))
    report.status = "failed" if report.problems else "ok"
    return report
