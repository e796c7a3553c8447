"""One controlled restart: what comes before the job, and what is awaited after it."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from . import configure, health, membership, replication, staging
from .conffile import Configuration
from .drain import Drain
from .errors import Failure, listing
from .patroni_job import PatroniJob, await_health, await_successor
from .pgbouncer import PgBouncer
from .rehearsal import rehearse
from .replication import CATCH_UP_SECONDS
from .restart_job import Job, Journal
from .server import Server
from .service import manager_of
from .settings import LEADER_RESTARTS, SLOTS
from .state import State


@dataclass(frozen=True)
class Turn:
    """This server's place among the other members of its Patroni cluster, by their names."""

    # All that the cluster had when the run was planned.
    members: Collection[str] = ()
    restarted: Collection[str] = ()
    waiting: Collection[str] = ()
    leader_restart: str = LEADER_RESTARTS[0]


@dataclass
class Outcome:
    summary: list[str] = field(default_factory=list)
    # None if it leads its cluster by now, and so has to come after the others.
    outage: float | None = None
    successor: str | None = None


@dataclass(frozen=True)
class Restarter:
    server: Server
    drain: Drain
    pgbouncer: PgBouncer | None
    timeout: int

    def _job(self, state: State) -> Job:
        kind = PatroniJob if self.server.patroni else Job
        return kind(self.server, state, self.pgbouncer, self.timeout)

    def finish_interrupted(self, state: State) -> None:
        self._job(state).finish_interrupted()

    def databases_to_pause(self) -> list[str]:
        if self.pgbouncer is None:
            return []
        with self.server.cluster_session() as session:
            served = session.column(
                "SELECT datname FROM pg_database WHERE datallowconn AND NOT datistemplate"
            )
            # A standby's restart is no reason to hold the primary's clients.
            only_port = self.server.port if replication.is_standby(session) else None
        return self.pgbouncer.databases_to_pause(served, only_port)

    def _journal(self, turn: Turn, configuration: Configuration) -> Journal:
        server, postmaster, wanted = self.server, self.server.postmaster(), self.server.staged(configuration)
        stderr, running = postmaster.stderr_name(), server.running()
        is_same_database = running.settings.get("database") == wanted.settings.get("database")
        return Journal(
            unit=manager_of(server).unit,
            launch=postmaster.launch(),
            log_file=stderr if Path("/", stderr).is_file() else str(server.data_dir / "server.log"),
            wanted=wanted,
            previous=server.running(only_from=configuration.loaded_from),
            served_tables=health.served_tables(server) if is_same_database else [],
            switches_back=turn.leader_restart == "switchover_and_back",
            slots_before=None if turn.restarted else running.text(SLOTS),
        )

    def restart(self, turn: Turn) -> Outcome:
        postmaster = self.server.postmaster()
        try:
            return self._restart(turn)
        except Failure as error:
            # Once the server has been stopped, the job has put things back.
            if (
                self.server.patroni
                and not turn.restarted
                and postmaster.is_running()
                and self._withdraw(turn)
            ):
                raise Failure(
                    f"{error}\nNo member has restarted, so the DCS was put back as it was."
                ) from error
            raise

    def _withdraw(self, turn: Turn) -> bool:
        """The leader must not start, for whatever reason, with what no replica has proved."""
        with suppress(Failure):
            journal = self._journal(turn, self.server.configuration())
            if not self.server.interrupted_restart() and self.server.running().restart_reasons(
                journal.wanted
            ):
                self._job(replace(self.server.remember(), restart=asdict(journal))).unstage(journal.previous)
                return True
        return False

    def _leads(self, turn: Turn) -> bool:
        patroni = self.server.patroni
        return bool(patroni and await_health(patroni, turn.members).is_led_by(patroni.name))

    def _successor(self, turn: Turn) -> str | None:
        patroni = self.server.patroni
        if patroni is None:
            return None
        with self.server.cluster_session() as session:
            unlogged = membership.unlogged_tables(session)
        if membership.switches_over(turn.leader_restart, bool(patroni.api.cluster().successors()), unlogged):
            return await_successor(self.server, patroni, turn.restarted)
        return None

    def _restart(self, turn: Turn) -> Outcome:
        server, patroni = self.server, self.server.patroni
        if obstacle := manager_of(server).obstacle:
            raise Failure(obstacle)
        if self._leads(turn) and turn.waiting:
            return Outcome()
        if patroni:
            staging.await_patroni(server, patroni)
        rehearsed = server.configuration()
        rehearse(server, configure.staged_settings(rehearsed) if server.staged(rehearsed).build else None)
        with server.cluster_session() as session:
            interrupted = self.drain.prepare(session)
            keeps_up = replication.is_streaming(session) and replication.catches_up(session, CATCH_UP_SECONDS)
        # Draining takes a while, so the roles are read again.
        if (leads := self._leads(turn)) and turn.waiting:
            return Outcome()
        successor = self._successor(turn) if leads else None
        journal = replace(
            self._journal(turn, server.configuration()),
            paused_databases=self.databases_to_pause(),
            keeps_up=keeps_up and not successor,
            successor=successor,
            is_replica=bool(patroni) and not leads,
        )
        # The shutdown checkpoint is part of the outage, and writes whatever has been dirtied since this one.
        with server.cluster_session() as session:
            session.rows("CHECKPOINT")
        report = self._job(server.remember(asdict(journal))).restart(server.postmaster())
        if report is None:
            return Outcome()
        if patroni:
            await_health(patroni, turn.members)
        cut_short = [f"The restart interrupted {listing(interrupted)}."] if interrupted else []
        return Outcome(report["summary"] + cut_short, report["outage"], successor)
