"""A restart that Patroni carries out for us: in place, or by a switchover."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from . import replication
from .consumers import Consumer
from .errors import Failure, listing
from .patroni import Patroni
from .patroni_api import SYNCHRONOUS, ClusterView
from .postmaster import Postmaster
from .restart_job import Job, Journal, NeverStopped, Promoted
from .server import ELECTION_SECONDS, Server
from .service import Service, journal_since
from .settings import Setup, Target
from .system import run, wait_until

# Members report to the DCS once in each of Patroni's loops, and a dead one's entry outlives it for a while.
SETTLE_SECONDS = 90
FIRST_TRY_SECONDS = 0.25
# For a while a proxy may take the old leader and the new in turns, so one connection proves little.
CONNECTIONS_IN_A_ROW = 5
_BUSY = ("starting", "stopping", "restarting")
_LOGIN_VARIABLES = {"username": "PGUSER", "password": "PGPASSWORD"} | {
    name: f"PG{name.upper()}" for name in ("sslmode", "sslcert", "sslkey", "sslrootcert")
}


def await_health(patroni: Patroni, members: Collection[str] = ()) -> ClusterView:
    def is_healthy() -> bool:
        view = patroni.api.cluster()
        return view.is_paused or bool(view.newcomers(members)) or not view.faults(members)

    wait_until(is_healthy, SETTLE_SECONDS, interval=0.25)
    view = patroni.api.cluster()
    if faults := view.faults(members):
        raise Failure(
            f"The Patroni cluster {patroni.scope} is not fit to go on: {listing(faults)}. "
            "Put that right, and run again."
        )
    return view


def await_successor(server: Server, patroni: Patroni, verified: Collection[str]) -> str:
    """Patroni's own check of a candidate ignores its lag."""
    ready: list[str] = []

    def has_one() -> bool:
        view = patroni.api.cluster()
        able = [peer for peer in view.successors() if peer.name in verified and peer.is_healthy]
        names = [peer.name for peer in able if peer.role in SYNCHRONOUS or not view.is_synchronous]
        with server.cluster_session() as session:
            ready.extend(replication.caught_up(session, names, 2))
        return bool(ready)

    if not (verified and wait_until(has_one, SETTLE_SECONDS, interval=0.25)):
        raise Failure(
            "No replica that runs the new setup is caught up and may be promoted, so the leader was left "
            "running. Run again when there is one, or set pg_local_cache_patroni_leader_restart to in_place."
        )
    return ready[0]


class PatroniService:
    """Patroni answers only when it has finished, so its requests run beside us."""

    def __init__(self, patroni: Patroni, journal: Journal, timeout: int) -> None:
        self.patroni, self.unit, self.timeout = patroni, journal.unit, timeout
        self._next: tuple[str, dict[str, Any]] = (
            "/restart",
            {"role": "replica"} if journal.is_replica else {},
        )
        if journal.successor:
            self._next = ("/switchover", {"leader": patroni.name, "candidate": journal.successor})
        self._request: Future[tuple[int, str]] | None = None
        self._start_is_queued = False
        self._stale_until = 0.0

    def prepare(self, postmaster: Postmaster) -> None:
        pass

    def stop(self, postmaster: Postmaster) -> None:
        (path, body), self._next = self._next, ("/restart", {})
        request = ThreadPoolExecutor(1).submit(self.patroni.api.request, "POST", path, body, 2 * self.timeout)
        self._request, self._start_is_queued = request, True
        wait_until(lambda: request.done() or postmaster.status() == "stopping", self.timeout, interval=0.005)
        if postmaster.status() == "stopping" or not request.done():
            return
        status, text = request.result()
        if "conditions are not satisfied" in text:
            raise Promoted("This member was promoted just before its restart.")
        # After an unknown outcome it may yet happen.
        if status != HTTPStatus.OK and "unknown" not in text:
            raise NeverStopped(f"Patroni refused the {path[1:]}: {text.strip()}. See its log, and run again.")

    def start(self) -> None:
        """Patroni starts a stopped server at its next loop. Until then it reports the last failure."""
        if not self._start_is_queued:
            self._stale_until = time.monotonic() + 15
            with suppress(Failure):
                self.patroni.api.touch()
                if self.patroni.api.cluster().is_paused:
                    self.patroni.api.request("POST", "/restart", {}, self.timeout)
        self._start_is_queued = False

    def _state(self) -> str:
        with suppress(Failure):
            return self.patroni.api.state()
        return "unknown"

    def has_given_up(self) -> bool:
        return time.monotonic() > self._stale_until and "failed" in self._state()

    def is_settled(self) -> bool:
        return (self._request is None or self._request.done()) and self._state() not in _BUSY

    def log_since(self, moment: float) -> str:
        return journal_since(self.unit, moment) if self.unit else ""


class PatroniJob(Job):
    @property
    def patroni(self) -> Patroni:
        assert self.server.patroni
        return self.server.patroni

    def _service(self) -> Service:
        return PatroniService(self.patroni, self.journal, self.timeout)

    def _target(self, setup: Setup) -> Target:
        """Even the last resort leaves the settings alone: the other members run with them."""
        previous = self.journal.previous
        settings = previous.settings if previous.build else None
        return Target(settings, self.journal.slots_before, self._cron_before(), is_loading=bool(setup.build))

    def _keeps_slot(self, consumer: Consumer) -> bool:
        """Patroni drops a slot that the DCS does not list, and a new leader would not have it."""
        permanent = self.patroni.api.dynamic_configuration().get("slots") or {}
        return super()._keeps_slot(consumer) and consumer.slot in permanent

    def finish_interrupted(self) -> None:
        super().finish_interrupted()
        # If it stays unhealthy, the plan says how.
        with suppress(Failure):
            await_health(self.patroni)

    def _restart(self, postmaster: Postmaster) -> None:
        successor = self.journal.successor
        if successor is None:
            super()._restart(postmaster)
            return
        writable = [name for name in self.journal.paused_databases if self._reaches_primary([name])]
        self._pause()
        self._stop(postmaster)
        with suppress(Failure):
            self._hand_over(lambda view: view.is_led_by_another(self.patroni.name), writable)
        self._start_or_restore()
        self._require_catching_up()
        leader = await_health(self.patroni).leader
        assert leader
        if leader.name == self.patroni.name:
            self.summary.append(f"{successor} did not take over, so this member restarted and leads again.")
            return
        self.summary.append(f"Switched over to {leader.name}, and restarted as a replica.")
        if self.journal.switches_back:
            self._switch_back(leader.name, writable)

    def _switch_back(self, leader: str, writable: list[str]) -> None:
        name, api = self.patroni.name, self.patroni.api

        def may_lead() -> bool:
            view = api.cluster()
            is_confirming = any(peer.name == name and peer.role in SYNCHRONOUS for peer in view.peers)
            return is_confirming or not view.is_synchronous

        if not wait_until(may_lead, 25, interval=0.25):
            self.summary.append("Did not switch back, since this member is not a synchronous standby.")
            return
        self._pause()
        _, text = api.request("POST", "/switchover", {"leader": leader, "candidate": name}, self.timeout)
        if not wait_until(lambda: not api.cluster().is_led_by(leader), 5, interval=0.25):
            raise Failure(f"The rollout is in force, but Patroni did not switch back: {text.strip()}.")
        self._hand_over(lambda view: view.leader is not None and view.leader.is_healthy, writable)
        now = await_health(self.patroni).leader
        self.summary.append(
            "Switched back." if now and now.name == name else f"In switching back: {text.strip()}."
        )

    def _hand_over(self, is_done: Callable[[ClusterView], bool], writable: list[str]) -> None:
        """Clients that PgBouncer let go too early would reach the former leader, and fail to write."""
        if not (self.pgbouncer and self.journal.paused_databases):
            return
        wait_until(lambda: is_done(self.patroni.api.cluster()), ELECTION_SECONDS, interval=0.05)
        began = time.monotonic()

        def has_moved() -> bool:
            # A proxy that still leads to the stopped server holds a try for seconds. So the first are brief.
            patience = FIRST_TRY_SECONDS + (time.monotonic() - began) / 4
            return bool(writable) and self._reaches_primary(writable, patience)

        if not wait_until(has_moved, self.pgbouncer.timeout, 0.05):
            self.summary.append(
                f"PgBouncer was resumed {self.pgbouncer.timeout:g} s after the switchover, with no sign "
                "that it reaches the new leader."
            )
        self._resume()

    def _reaches_primary(self, databases: list[str], seconds: float = 5) -> bool:
        assert self.pgbouncer
        return all(self._is_primary(host, port, seconds) for host, port in self.pgbouncer.targets(databases))

    def _is_primary(self, host: str, port: int, seconds: float) -> bool:
        """With Patroni's own logins, which every member accepts from the others."""
        place = {"PGHOST": host, "PGPORT": str(port), "PGTARGETSESSIONATTRS": "primary"}
        for purpose, database in (("replication", "replication=true"), ("superuser", "postgres")):
            login = self.patroni.logins.get(purpose) or {}
            given = {
                variable: str(login[name]) for name, variable in _LOGIN_VARIABLES.items() if name in login
            }
            options = {**self.journal.launch.options, "env": {"PATH": os.defpath, **place, **given}}
            command: list[str | Path] = [
                self.server.layout.bindir / "psql",
                "-Xw",
                "-d",
                database,
                "-c",
                "SHOW port",
            ]
            with suppress(Failure):
                for _ in range(CONNECTIONS_IN_A_ROW):
                    run(command, seconds, **options)
                return True
        return False
