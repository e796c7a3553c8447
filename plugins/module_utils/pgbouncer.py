"""Holding clients at PgBouncer while the server is away."""

from __future__ import annotations

import socket
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from .database import Console, DatabaseError, Endpoint
from .errors import Failure, listing, suggestion
from .system import is_local, wait_until
from .table_list import quoted

Row = dict[str, str]


def _is_this_machine(host: str) -> bool:
    with suppress(OSError):
        family, *_, address = socket.getaddrinfo("localhost" if is_local(host) else host, 0)[0]
        with socket.socket(family) as probe:
            probe.bind(address)
        return True
    return False


def _hosts(row: Row) -> list[str]:
    """A database may lead to several in turn. An empty one is a socket."""
    return row["host"].split(",")


@dataclass(frozen=True)
class Admin:
    """One login to the console."""

    console: Console
    timeout: float

    def show(self, subject: str) -> list[Row]:
        return self.console.command(["SHOW", subject], self.timeout)

    def refusal_of(self, verb: str, database: str, *expected: str) -> str | None:
        """Which of the expected errors the command met, if any."""
        try:
            self.console.command([verb, quoted(database)], self.timeout)
        except DatabaseError as error:
            if found := [words for words in expected if words in str(error)]:
                return found[0]
            raise
        return None

    def is_wholly_paused(self) -> bool:
        """Its own database cannot be paused, but first it checks our right to ask."""
        return self.refusal_of("PAUSE", "pgbouncer", "already suspended", "admin db") == "already suspended"

    def _listed(self) -> dict[str, Row]:
        return {row["name"]: row for row in self.show("DATABASES") if row["name"] != "pgbouncer"}

    def databases(self, candidates: Collection[str]) -> dict[str, Row]:
        """What the fallback entry * serves is listed only while it is in use, and just after it is named."""
        rows = self._listed()
        for name in candidates:
            # PgBouncer may put it away again between the two commands.
            for _ in range(3):
                if name in rows or name == "pgbouncer":
                    break
                if self.refusal_of("WAIT_CLOSE", name, "no such database"):
                    return rows
                rows |= self._listed()
        return rows

    def lasting_sessions(self, databases: Collection[str]) -> list[str]:
        """Databases with a client that keeps its server connection for as long as PAUSE would wait."""
        by_session = {row["database"] for row in self.show("POOLS") if row["pool_mode"] == "session"}

        def linked() -> set[tuple[str, str, str]]:
            return {
                (row["database"], row["ptr"], row["connect_time"])
                for row in self.show("CLIENTS")
                if row["link"]
                and row["database"] in databases
                and (row["database"] in by_session or row.get("replication", "none") != "none")
            }

        clients = linked()
        if not clients or wait_until(lambda: not clients & linked(), self.timeout, interval=0.1):
            return []
        return sorted({database for database, *_ in clients & linked()})


@dataclass(frozen=True)
class PgBouncer:
    endpoint: Endpoint
    password: str | None
    databases: list[str]
    timeout: float

    @contextmanager
    def _admin(self) -> Iterator[Admin]:
        place = f"PgBouncer at {self.endpoint.host}, port {self.endpoint.port},"
        try:
            with closing(self.endpoint.console(self.password)) as console:
                yield Admin(console, self.timeout)
        except TimeoutError:
            raise Failure(f"{place} did not answer within {self.timeout:g} s. See its log.") from None
        except DatabaseError as error:
            raise Failure(
                f"{place} refused: {error}\n"
                "Check the pg_local_cache_pgbouncer variables, and that the user is in admin_users."
            ) from error

    def targets(self, databases: list[str]) -> set[tuple[str, int]]:
        """Where these databases lead just now."""
        with self._admin() as admin:
            rows = [row for name, row in admin.databases(databases).items() if name in databases]
        is_elsewhere = not _is_this_machine(self.endpoint.host)
        return {
            (self.endpoint.host if not host or (is_elsewhere and is_local(host)) else host, int(row["port"]))
            for row in rows
            for host in _hosts(row)
        }

    def _leads_here(self, row: Row, port: int) -> bool:
        """Loopback and sockets mean PgBouncer's own host, which may be another."""
        hosts = (self.endpoint.host if is_local(host) else host for host in _hosts(row))
        return row["port"] == str(port) and any(map(_is_this_machine, hosts))

    def _require_one_process(self, admin: Admin) -> None:
        """Otherwise PAUSE could reach one process and RESUME another."""
        shares_port = any(
            row["key"] == "so_reuseport" and row["value"] != "0" for row in admin.show("CONFIG")
        )
        if shares_port and self.endpoint.host[0] not in "/@":
            raise Failure(
                f"With so_reuseport, port {self.endpoint.port} may lead to another PgBouncer each time. "
                "Name the socket directory of one in pg_local_cache_pgbouncer_host."
            )

    def databases_to_pause(self, served: Collection[str], only_local_port: int | None = None) -> list[str]:
        """Changes nothing. `served` are the server's databases. Others' pauses are not ours to resume."""
        with self._admin() as admin:
            self._require_one_process(admin)
            if admin.is_wholly_paused():
                return []
            rows = admin.databases(self.databases or served)
            if unknown := [name for name in self.databases if name not in rows]:
                raise Failure(
                    f"PgBouncer has no database {unknown[0]}.{suggestion(unknown[0], rows)} "
                    "Correct pg_local_cache_pgbouncer_databases."
                )
            names = [
                name
                for name in self.databases or rows
                if rows[name]["paused"] == "0"
                and (not only_local_port or self._leads_here(rows[name], only_local_port))
            ]
            if lasting := admin.lasting_sessions(names):
                raise Failure(
                    f"PgBouncer cannot pause {listing(lasting)}, where clients keep a server connection for "
                    "their whole session. Use transaction pooling, or list only the other databases in "
                    "pg_local_cache_pgbouncer_databases."
                )
        return names

    def pause(self, databases: list[str]) -> None:
        with self._admin() as admin:
            deadline = time.monotonic() + self.timeout
            for name in databases:
                try:
                    admin.console.command(["PAUSE", quoted(name)], deadline - time.monotonic())
                except TimeoutError:
                    raise Failure(
                        f"PgBouncer could not pause {name} within {self.timeout:g} s, so the server was not "
                        "restarted. A transaction is still open. Run again, or raise "
                        "pg_local_cache_pgbouncer_timeout_seconds."
                    ) from None

    def resume(self, databases: list[str]) -> None:
        """Without looking first, since a paused database of the fallback entry may not be listed."""
        with self._admin() as admin:
            for name in databases:
                admin.refusal_of("RESUME", name, "is not paused", "no such database")
