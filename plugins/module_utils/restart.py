"""One controlled restart: what comes before the job, and what is awaited after it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path

from . import configure, health, preload, replication, staging
from .drain import Drain
from .errors import Failure, listing
from .observe import server_manager
from .patroni import Patroni
from .patroni_job import PatroniJob, await_health, await_successor
from .pgbouncer import PgBouncer
from .rehearsal import rehearse
from .restart_job import Job, Journal
from .server import Server
from .settings import LEADER_RESTARTS, SLOTS, Setup
from .state import State


@dataclass(frozen=True)
class Turn:
    """This server's place among the other members of its Patroni cluster, by their names."""

    restarted: Collection[str] = ()
    waiting: Collection[str] = ()
    leader_restart: str = LEADER_RESTARTS[0]


@dataclass
class Outcome:
    summary: list[str] = field(default_factory=list)
    # None if it leads its cluster by now, and so has to come after the others.
    outage: float | None = None
    successor: str | None = None


def staged_setup(server: Server) -> Setup:
    """What the server would run after a restart."""
    configuration = server.configuration()
    libraries = configure.staged_preload(configuration)
    if not preload.has_ours(libraries):
        return Setup()
    settings = configure.staged_settings(configuration)
    return server.expected(server.installed_build(), settings, preload.has(libraries, preload.CRON))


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

    def _journal(self, wanted: Setup, successor: str | None, turn: Turn) -> Journal:
        server, postmaster = self.server, self.server.postmaster()
        stderr, is_standby = postmaster.stderr_name(), server.is_standby()
        is_same_database = server.running().settings.get("database") == wanted.settings.get("database")
        return Journal(
            unit=server_manager(server).unit,
            launch=postmaster.launch(),
            log_file=stderr if Path("/", stderr).is_file() else str(server.data_dir / "server.log"),
            wanted=wanted,
            previous=server.running(only_from=server.configuration().loaded_from),
            served_tables=health.served_tables(server) if is_same_database else [],
            # A standby's restart is no reason to hold the primary's clients.
            paused_databases=self.pgbouncer.databases_to_pause(server.port if is_standby else None)
            if self.pgbouncer
            else [],
            successor=successor,
            switches_back=turn.leader_restart == "switchover_and_back",
            is_replica=bool(
                server.patroni and not server.patroni.api.cluster().is_led_by(server.patroni.name)
            ),
            slots_before=None if turn.restarted else server.running().text(SLOTS),
        )

    def _successor(self, patroni: Patroni, turn: Turn) -> str | None:
        view = patroni.api.cluster()
        if not view.is_led_by(patroni.name) or turn.leader_restart == "in_place" or not view.successors():
            return None
        return await_successor(self.server, patroni, turn.restarted)

    def restart(self, turn: Turn) -> Outcome:
        server, patroni, wanted = self.server, self.server.patroni, staged_setup(self.server)
        if obstacle := server_manager(server).obstacle:
            raise Failure(obstacle)
        peers = [*turn.restarted, *turn.waiting]
        if patroni:
            if await_health(patroni, peers).is_led_by(patroni.name) and turn.waiting:
                return Outcome()
            staging.await_patroni(server, patroni)
        rehearse(server, configure.staged_settings(server.configuration()) if wanted.build else None)
        with server.cluster_session() as session:
            was_streaming = replication.is_streaming(session)
            interrupted = self.drain.prepare(session)
        # Draining takes a while, so the roles are read again.
        if patroni and await_health(patroni, peers).is_led_by(patroni.name) and turn.waiting:
            return Outcome()
        successor = self._successor(patroni, turn) if patroni else None
        state = server.remember(asdict(self._journal(wanted, successor, turn)))
        report = self._job(state).restart(server.postmaster())
        if report is None:
            return Outcome()
        if was_streaming or successor:
            self._await_catching_up()
        if patroni:
            await_health(patroni, peers)
        cut_short = [f"The restart interrupted {listing(interrupted)}."] if interrupted else []
        return Outcome(report["summary"] + cut_short, report["outage"], successor=successor)

    def _await_catching_up(self) -> None:
        with self.server.cluster_session() as session:
            if not replication.catches_up(session, self.timeout):
                raise Failure(
                    f"This standby has restarted, but has not caught up after {self.timeout} s. See its log, "
                    "and run again when it has."
                )
