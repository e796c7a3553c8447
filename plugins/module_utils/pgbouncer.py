"""Holding clients at PgBouncer while the server is away."""

from __future__ import annotations

import socket
import time
from contextlib import closing, suppress
from dataclasses import dataclass

from .database import Endpoint
from .errors import Failure, suggestion
from .table_list import quoted


def is_local(host: str) -> bool:
    """Whether a name means whichever machine uses it."""
    return host[:1] in "/@" or host in ("localhost", "::1") or host.startswith("127.")


def _is_this_machine(host: str) -> bool:
    with suppress(OSError):
        family, *_, address = socket.getaddrinfo("localhost" if is_local(host) else host, 0)[0]
        with socket.socket(family) as probe:
            probe.bind(address)
        return True
    return False


@dataclass(frozen=True)
class PgBouncer:
    endpoint: Endpoint
    password: str | None
    databases: list[str]
    timeout: float

    def _command(self, *words: str, seconds: float | None = None) -> list[dict[str, str]]:
        try:
            with closing(self.endpoint.console(self.password)) as console:
                return console.command(words, self.timeout if seconds is None else seconds)
        except Failure as error:
            raise Failure(
                f"PgBouncer at {self.endpoint.host}, port {self.endpoint.port}, refused {words[0]}: {error}\n"
                "Check the pg_local_cache_pgbouncer variables, and that the user is in admin_users."
            ) from error

    def _rows(self) -> dict[str, dict[str, str]]:
        return {row["name"]: row for row in self._command("SHOW", "DATABASES") if row["name"] != "pgbouncer"}

    def _paused(self) -> dict[str, bool]:
        return {name: row["paused"] == "1" for name, row in self._rows().items()}

    def targets(self, databases: list[str]) -> set[tuple[str, int]]:
        """Where these databases lead just now."""
        rows = (row for name, row in self._rows().items() if name in databases)
        is_elsewhere = not _is_this_machine(self.endpoint.host)
        hosts = ((row["host"], int(row["port"])) for row in rows)
        return {
            (self.endpoint.host if not host or (is_elsewhere and is_local(host)) else host, port)
            for host, port in hosts
        }

    def _leads_here(self, row: dict[str, str], port: int) -> bool:
        """Loopback and sockets mean PgBouncer's own host, which may be another."""
        host = self.endpoint.host if is_local(row["host"]) else row["host"]
        return row["port"] == str(port) and _is_this_machine(host)

    def databases_to_pause(self, only_local_port: int | None = None) -> list[str]:
        """Those that someone else has paused are not ours to resume."""
        rows, paused = self._rows(), self._paused()
        for name in self.databases:
            if name not in paused:
                raise Failure(
                    f"PgBouncer has no database {name}.{suggestion(name, paused)} "
                    "Correct pg_local_cache_pgbouncer_databases."
                )
        names = (name for name in self.databases or paused if not paused[name])
        return [
            name for name in names if not only_local_port or self._leads_here(rows[name], only_local_port)
        ]

    def pause(self, databases: list[str]) -> None:
        deadline = time.monotonic() + self.timeout
        for name in databases:
            try:
                self._command("PAUSE", quoted(name), seconds=deadline - time.monotonic())
            except TimeoutError:
                raise Failure(
                    f"PgBouncer could not pause {name} within {self.timeout:g} s, so the server was not "
                    "restarted. A transaction is still open, or the pool is in session mode. Run again, "
                    "or raise pg_local_cache_pgbouncer_timeout_seconds."
                ) from None

    def resume(self, databases: list[str]) -> None:
        paused = self._paused()
        for name in databases:
            if paused.get(name):
                self._command("RESUME", quoted(name))
