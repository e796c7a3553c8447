"""SQL sessions on the managed server. The only place that knows psycopg."""

from __future__ import annotations

import re
import select
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .errors import Failure
from .psql import Psql, PsqlError
from .system import Account

try:
    import psycopg
    from psycopg.rows import namedtuple_row
except ImportError:
    HAS_PSYCOPG = False
else:
    HAS_PSYCOPG = True

NO_PSYCOPG = (
    "Python on this host cannot import psycopg 3. Install it (python3-psycopg on Debian), "
    "or point ansible_python_interpreter at a Python that has it."
)
# Whatever defaults the role or the database sets, our statements mean the same and never wait for long.
_SESSION_OPTIONS = (
    "-c search_path=pg_catalog,pg_temp -c statement_timeout=0 -c lock_timeout=5s -c jit=off "
    "-c idle_session_timeout=0 -c standard_conforming_strings=on "
    r"-c default_transaction_isolation=read\ committed -c client_min_messages=error"
)
_BUSY_STATES = ("55P03", "40P01")


class DatabaseError(Failure):
    def __init__(self, error: psycopg.Error | PsqlError) -> None:
        diag = None if isinstance(error, PsqlError) else error.diag
        parts = (diag.message_primary, diag.message_detail, diag.message_hint) if diag else ()
        super().__init__(" ".join(f"{part.rstrip('.')}." for part in parts if part) or str(error).strip())
        self.lacks_file = error.sqlstate == "58P01"
        self.is_lock_conflict = error.sqlstate in _BUSY_STATES
        # An error in connecting comes without its SQLSTATE.
        self.is_from_load = self.is_lock_conflict or bool(re.search("too many|connection slots", str(error)))


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    user: str
    # Of the managed server, even where this leads to its PgBouncer.
    data_dir: Path
    account: Account
    is_read_only: bool = False

    def for_reading(self) -> Endpoint:
        """Its sessions can change nothing, and do without psycopg where the host lacks it."""
        return replace(self, is_read_only=True)

    def _options(self, database: str) -> dict[str, Any]:
        if not (HAS_PSYCOPG or self.is_read_only):
            raise Failure(NO_PSYCOPG)
        return {
            "host": self.host,
            "port": self.port,
            "user": self.user,
            "dbname": database,
            "passfile": str(Path(self.account.home, ".pgpass")),
            "application_name": "pg_local_cache rollout",
            "client_encoding": "UTF8",
            "connect_timeout": 10,
        }

    def _open(self, database: str, **extra: Any) -> psycopg.Connection[Any]:
        options = {**self._options(database), **extra}
        try:
            with self.account.assumed():
                return psycopg.connect(autocommit=True, row_factory=namedtuple_row, **options)
        except psycopg.Error as error:
            raise DatabaseError(error) from error

    def session(self, database: str) -> Session:
        options = f"{_SESSION_OPTIONS} -c default_transaction_read_only={self.is_read_only}"
        if self.is_read_only and not HAS_PSYCOPG:
            return PsqlSession(
                Psql({**self._options(database), "options": options}, self.data_dir, self.account)
            )
        connection = self._open(database, options=options)
        session = Session(connection)
        # An older server refuses a connection that names this setting.
        if connection.info.server_version >= 170000:
            session.set("transaction_timeout", 0)
        return session

    def console(self, password: str | None) -> Console:
        if self.is_read_only and not HAS_PSYCOPG:
            return PsqlConsole(Psql(self._options("pgbouncer"), self.data_dir, self.account, password))
        return Console(self._open("pgbouncer", password=password))

    def rejects_connections(self, database: str) -> bool:
        """True while the server starts, stops or recovers from a crash."""
        options = self._options(database)
        if not HAS_PSYCOPG:
            return Psql(options, self.data_dir, self.account).is_rejected()
        conninfo = psycopg.conninfo.make_conninfo(**options)
        with self.account.assumed():
            return psycopg.pq.PGconn.ping(conninfo.encode()) == psycopg.pq.Ping.REJECT


class Session:
    """Every statement is its own transaction."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def rows(self, query: str, *parameters: object) -> list[Any]:
        try:
            cursor = self._connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise DatabaseError(error) from error

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.rows(query, *parameters)]

    def value(self, query: str, *parameters: object) -> Any:
        return next(iter(self.column(query, *parameters)), None)

    def set(self, name: str, value: object) -> None:
        self.rows("SELECT set_config(%s, %s, false)", name, str(value))


class PsqlSession(Session):
    def __init__(self, psql: Psql) -> None:
        self._psql = psql
        # As with psycopg, a failure to connect shows when the session is opened.
        self.rows("SELECT 1")

    def __exit__(self, *exception: object) -> None:
        """No connection outlasts a statement."""

    def rows(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self._psql.rows(query, parameters)
        except PsqlError as error:
            raise DatabaseError(error) from error

    def set(self, name: str, value: object) -> None:
        self._psql.set(name, str(value))


class Console:
    """PgBouncer's admin console, which has neither parameters nor a statement timeout."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def close(self) -> None:
        self._connection.close()

    def command(self, words: Sequence[str], seconds: float) -> list[dict[str, str]]:
        """Raises TimeoutError, after which the connection is good only for closing."""
        raw, deadline = self._connection.pgconn, time.monotonic() + seconds
        try:
            raw.send_query(" ".join(words).encode())
            while raw.is_busy():
                if not select.select([raw.socket], [], [], max(0, deadline - time.monotonic()))[0]:
                    raise TimeoutError
                raw.consume_input()
            result, *_ = iter(raw.get_result, None)
        except psycopg.Error as error:
            raise DatabaseError(error) from error
        if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
            raise DatabaseError(psycopg.Error(result.error_message.decode(errors="replace")))
        names = [(result.fname(column) or b"").decode() for column in range(result.nfields)]
        return [
            {name: (result.get_value(row, column) or b"").decode() for column, name in enumerate(names)}
            for row in range(result.ntuples)
        ]


class PsqlConsole(Console):
    def __init__(self, psql: Psql) -> None:
        self._psql = psql

    def close(self) -> None:
        """No connection outlasts a command."""

    def command(self, words: Sequence[str], seconds: float) -> list[dict[str, str]]:
        try:
            return self._psql.records(" ".join(words), seconds)
        except PsqlError as error:
            raise DatabaseError(error) from error
