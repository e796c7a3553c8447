"""Holding clients at PgBouncer while the server is away."""

from __future__ import annotations

import time
from contextlib import closing
from dataclasses import dataclass

from .database import Endpoint
from .errors import Failure, suggestion
from .table_list import quoted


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

    def _paused(self) -> dict[str, bool]:
        rows = self._command("SHOW", "DATABASES")
        return {row["name"]: row["paused"] == "1" for row in rows if row["name"] != "pgbouncer"}

    def databases_to_pause(self) -> list[str]:
        """Those that someone else has paused are not ours to resume."""
        paused = self._paused()
        for name in self.databases:
            if name not in paused:
                raise Failure(
                    f"PgBouncer has no database {name}.{suggestion(name, paused)} "
                    "Correct pg_local_cache_pgbouncer_databases."
                )
        return [name for name in self.databases or paused if not paused[name]]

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
