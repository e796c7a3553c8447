"""The detached part of a restart, which undoes it if the server does not come back well."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from . import consumers, health, preload, replication, staging
from .consumers import Consumer
from .database import DatabaseError
from .detached import Value, run_detached
from .errors import Failure, listing
from .old_memory import OldMemory
from .pgbouncer import PgBouncer
from .postmaster import Launch, Postmaster
from .server import Server
from .server_log import LogWatch
from .service import DirectService, Service, SystemdService
from .settings import SLOTS, Setup, Target
from .state import State
from .system import wait_until

# How long clients are held for a server that has not even begun to stop.
HOLD_SECONDS = 30
# How long a shutdown waits for a consumer of logical replication that could read on afterwards.
RESUMING_CONSUMER_SECONDS = 3


@dataclass(frozen=True)
class Journal:
    """All that is needed to finish a restart, or undo it, without a running server."""

    unit: str | None
    launch: Launch
    log_file: str
    wanted: Setup
    # With only those settings that came from our file.
    previous: Setup
    served_tables: list[str]
    paused_databases: list[str] = field(default_factory=list)
    # It is a standby that has to catch up again.
    keeps_up: bool = False
    # The rest is for Patroni. With a successor, the restart is a switchover to that member.
    successor: str | None = None
    switches_back: bool = False
    is_replica: bool = False
    # What max_worker_processes may go back to, as long as no member has come to run with more.
    slots_before: str | None = None

    @classmethod
    def load(cls, fields: dict[str, Any]) -> Journal:
        nested = {name: Setup(**fields[name]) for name in ("wanted", "previous")}
        return cls(**{**fields, **nested, "launch": Launch(**fields["launch"])})


class NeverStopped(Failure):
    """The server is running as it was."""


class Promoted(NeverStopped):
    """What was to be a replica's restart would now be the leader's."""


class StillRecovering(Failure):
    """Another restart would only begin the recovery again."""


class Job:
    """Runs detached, holding the cluster's lock."""

    def __init__(self, server: Server, state: State, pgbouncer: PgBouncer | None, timeout: int) -> None:
        assert state.restart
        self.server, self.state, self.pgbouncer, self.timeout = server, state, pgbouncer, timeout
        self.journal = Journal.load(state.restart)
        self.service = self._service()
        self.log = LogWatch(server.data_dir, Path(self.journal.log_file))
        self.summary: list[str] = []
        self.old_memory = OldMemory()
        self.began = time.time()
        self.outage = 0.0
        self._down_since = time.monotonic()
        # While true, the journal must stay, so that the next run starts the server.
        self._owes_a_start = False

    def _service(self) -> Service:
        if self.journal.unit:
            return SystemdService(self.journal.unit)
        return DirectService(self.journal.launch, Path(self.journal.log_file))

    def restart(self, postmaster: Postmaster) -> dict[str, Any] | None:
        """The outage and a summary; or None if a promotion came first, and nothing was done."""

        def work() -> dict[str, Any] | None:
            with suppress(Promoted):
                self._restart(postmaster)
                return {"outage": self.outage, "summary": self.summary}
            return None

        return self._run(work)

    def _restart(self, postmaster: Postmaster) -> None:
        self.service.prepare(postmaster)
        self.old_memory.hold(postmaster, self.journal.wanted.number("memory_budget_mb"))
        self._pause()
        self._stop(postmaster)
        self._start_or_restore()
        held = ", while PgBouncer held its clients" if self.journal.paused_databases else ""
        self.summary.append(f"Restarted once. The server refused connections for {self.outage:.2f} s{held}.")

    def finish_interrupted(self) -> None:
        """A server that is up is left alone, whoever started it: the plan judges it afresh."""

        def work() -> None:
            self._owes_a_start = True
            wait_until(self.service.is_settled, self.timeout, interval=0.1)
            self._await_end_of_recovery()
            if not Postmaster.of(self.server.data_dir):
                self._start_or_restore()
            self._owes_a_start = False

        self._run(work)

    def _run(self, work: Callable[[], Value]) -> Value:
        def job() -> Value:
            try:
                return work()
            finally:
                self._resume()
                if not self._owes_a_start:
                    self.server.state_file.write(replace(self.state, restart=None))
                    wait_until(self.service.is_settled, 30, interval=0.1)

        # Three stops and three starts, at the most.
        return run_detached("restart", job, 6 * self.timeout + 60)

    def _pause(self) -> None:
        if self.pgbouncer and self.journal.paused_databases:
            self.pgbouncer.pause(self.journal.paused_databases)

    def _resume(self) -> None:
        if self.pgbouncer and self.journal.paused_databases:
            self.pgbouncer.resume(self.journal.paused_databases)
        self.old_memory.release()

    def _stop(self, postmaster: Postmaster) -> None:
        connected: list[Consumer] = []
        resuming: list[Consumer] = []
        with suppress(Failure), self.server.cluster_session() as session:
            connected = consumers.observe(session)
            resuming = list(filter(self._keeps_slot, connected))
        self._owes_a_start = True
        try:
            self.service.stop(postmaster)
            if not self._await(lambda: postmaster.status() == "stopping", HOLD_SECONDS, self.timeout):
                raise NeverStopped(
                    f"The server had not begun to stop after {self.timeout} s. See its service's log."
                )
        except NeverStopped:
            self._owes_a_start = False
            raise
        self._down_since = time.monotonic()
        # A unit may stop it with SIGTERM, which waits for every client until systemd kills it.
        if isinstance(self.service, SystemdService) and postmaster.is_running():
            postmaster.request_fast_shutdown()
        self._disconnect(postmaster, resuming, RESUMING_CONSUMER_SECONDS, "It resumes from its slot.")
        self._disconnect(
            postmaster,
            [each for each in connected if each not in resuming],
            min(self.timeout, HOLD_SECONDS),
            "Its slot may be gone, and with it the changes that it had not read.",
        )
        self._await(lambda: not postmaster.is_running(), self.timeout, math.inf)

    def _keeps_slot(self, consumer: Consumer) -> bool:
        return not consumer.slot_is_temporary

    def _disconnect(self, postmaster: Postmaster, which: list[Consumer], seconds: float, fate: str) -> None:
        for name in consumers.disconnect_after(seconds, postmaster, which):
            self.summary.append(f"Disconnected logical replication to {name}, to let the server stop. {fate}")

    def _await(self, condition: Callable[[], bool], holding: float, longer: float) -> bool:
        """PgBouncer's clients are let go between the two waits."""
        if wait_until(condition, holding, interval=0.002):
            return True
        with suppress(Failure):
            self._resume()
        return wait_until(condition, longer, interval=0.1)

    def _accepts_connections(self) -> bool:
        postmaster = Postmaster.of(self.server.data_dir)
        return bool(
            postmaster
            and postmaster.status() in ("ready", "standby")
            and not self.server.endpoint.rejects_connections(self.server.database)
        )

    def _await_end_of_recovery(self) -> None:
        def is_over() -> bool:
            return self._accepts_connections() or not Postmaster.of(self.server.data_dir)

        if not wait_until(is_over, self.timeout):
            raise self._still_recovering()

    def _still_recovering(self) -> StillRecovering:
        return StillRecovering(
            f"The server is still not accepting connections after {self.timeout} s, and was left to finish "
            f"its recovery. Run again when it has.{self._log_lines()}"
        )

    def _start(self) -> None:
        self.service.start()
        deadline = time.monotonic() + self.timeout
        # A start that takes longer has failed, or is filling its own buffers with recovery.
        if not wait_until(self._accepts_connections, 1, interval=0.005):
            self.old_memory.release()
        while not wait_until(self._accepts_connections, 0.25, interval=0.005):
            is_running = Postmaster.of(self.server.data_dir) is not None
            if not is_running and (self.service.has_given_up() or time.monotonic() > deadline):
                raise Failure("The server did not start.")
            if time.monotonic() > deadline:
                raise self._still_recovering()
        self.outage += time.monotonic() - self._down_since

    def _check(self) -> None:
        try:
            if differences := self.server.running().differences(self.journal.wanted):
                raise Failure(f"The restart did not {listing(differences)}.")
            if self.journal.wanted.build and not self.server.is_standby():
                health.require_still_served(self.server, self.journal.served_tables)
            if self.journal.keeps_up:
                with suppress(Failure):
                    self._resume()
                self._require_catching_up()
        except Failure as error:
            # Returning clients may take every connection, or a lock. That is no reason for a second outage.
            if not (isinstance(error, DatabaseError) and error.is_from_load):
                raise Failure(f"The server came back unhealthy. {error}") from error

    def _require_catching_up(self) -> None:
        with self.server.cluster_session() as session:
            if not replication.catches_up(session, self.timeout):
                raise Failure(f"As a standby it has not caught up within {self.timeout} s.")

    def _start_or_restore(self) -> None:
        try:
            self._start()
            self._check()
        except StillRecovering:
            raise
        except (Failure, OSError) as error:
            try:
                outcome = self._retreat()
            except (Failure, OSError) as last:
                raise Failure(f"{error} Going back failed too. {last}{self._log_lines()}") from error
            self._owes_a_start = False
            raise Failure(
                f"{error} {outcome}, and the server is running again after an outage of {self.outage:.1f} s."
                + self._log_lines()
            ) from error
        self._owes_a_start = False

    def _retreat(self) -> str:
        previous = self.journal.previous
        try:
            self._return_to(previous)
        except (Failure, OSError) as error:
            if isinstance(error, StillRecovering) or previous.build is None:
                raise
            # Reads and writes work without the preload, so this beats a server that is down.
            self._return_to(Setup())
            return f"Going back failed too. {error} The cache was taken out of {preload.SETTING}"
        return "The previous library and settings were restored"

    def _cron_before(self) -> bool | None:
        return False if self.journal.wanted.has_cron and not self.journal.previous.has_cron else None

    def _target(self, setup: Setup) -> Target:
        # Even without the cache, a standby starts only with the worker slots that it had.
        slots = self.journal.previous.settings.get(SLOTS)
        return Target(setup.settings if setup.build else None, slots, self._cron_before())

    def unstage(self, setup: Setup) -> None:
        if setup.build:
            installation = self.server.installation_at(Path(self.state.pkglibdir), Path(self.state.sharedir))
            installation.restore(setup.build)
        read = partial(self.server.configuration_at, Path(self.state.config_file))
        staging.write(self.server, self._target(setup), read, is_undoing=True)

    def _distance_to(self, setup: Setup) -> list[str]:
        """Under Patroni the worker slots may have to stay raised."""
        settings = {name: value for name, value in setup.settings.items() if name != SLOTS}
        # A server that is up but has no connection to spare is left alone.
        with suppress(DatabaseError):
            # With the defaults, since a setting that only the failed setup had must be gone too.
            complete = self.server.expected(setup.build, settings) if setup.build else Setup()
            return self.server.running().restart_reasons(complete)
        return []

    def _return_to(self, setup: Setup) -> None:
        """Files first: whoever starts the server next, by whatever means, gets what worked."""
        failed = Postmaster.of(self.server.data_dir)
        self.unstage(setup)
        # A supervisor may begin a start of its own at any moment, even just before the files were back.
        for _ in range(2):
            wait_until(self.service.is_settled, 30, interval=0.1)
            self._await_end_of_recovery()
            if postmaster := Postmaster.of(self.server.data_dir):
                if postmaster != failed and not self._distance_to(setup):
                    return
                self._stop(postmaster)
            self._start()
            if not (differences := self._distance_to(setup)):
                return
        raise Failure(f"The restart did not {listing(differences)}.")

    def _log_lines(self) -> str:
        lines = self.log.new_lines(self.service.log_since(self.began))
        return "\n".join(["\nFrom the server's log:", *lines]) if lines else ""
