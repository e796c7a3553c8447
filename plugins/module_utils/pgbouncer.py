"""Holding clients at PgBouncer while the server is away."""

from __future__ import annotations

import socket
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from ipaddress import ip_address

from .database import Endpoint
from .errors import Failure, suggestion
from .table_list import quoted


def _own_address(host: str) -> str | None:
    """The address behind a name, if it is this machine's. A socket directory counts as loopback."""
    with suppress(OSError):
        family, *_, address = socket.getaddrinfo(host if host[:1] not in "/@" else "localhost", 0)[0]
        with socket.socket(family) as probe:
            probe.bind(address)
        return str(address[0])
    return None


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
        return {(row["host"] or self.endpoint.host, int(row["port"])) for row in rows}

    def _leads_here(self, row: dict[str, str], port: int) -> bool:
        """Loopback and sockets mean PgBouncer's own host, which may be another."""
        address = _own_address(row["host"])
        is_relative = address is not None and ip_address(address).is_loopback
        return row["port"] == str(port) and bool(_own_address(self.endpoint.host) if is_relative else address)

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
