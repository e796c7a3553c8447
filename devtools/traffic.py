"""An application that keeps writing and reading while something is done to its server."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg

PAUSE_SECONDS = 0.005


@dataclass
class Traffic:
    """Increments the one row of the table `counter`, and reads it back by its key."""

    conninfo: str
    commits: int = 0
    errors: list[str] = field(default_factory=list)
    # Lost writes and stale reads.
    anomalies: list[str] = field(default_factory=list)
    # The longest time between two commits, in seconds.
    longest_gap: float = 0.0
    _acknowledged: int = 0
    _last_commit: float | None = None

    def _write_and_read(self, connection: psycopg.Connection[tuple[int]]) -> None:
        [(written,)] = connection.execute("UPDATE counter SET n = n + 1 WHERE id = 1 RETURNING n")
        now = time.monotonic()
        self.longest_gap = max(self.longest_gap, now - (self._last_commit or now))
        if written <= self._acknowledged:
            self.anomalies.append(f"wrote {written} after {self._acknowledged} was acknowledged")
        self._acknowledged, self._last_commit = written, now
        self.commits += 1
        # The first read fills the cache, and the second is served from it.
        for _ in range(2):
            [(read,)] = connection.execute("SELECT n FROM counter WHERE id = 1")
            if read < written:
                self.anomalies.append(f"read {read} after {written} was acknowledged")

    def run_until(self, stop: threading.Event) -> None:
        while not stop.wait(PAUSE_SECONDS):
            try:
                # PgBouncer's transaction mode cannot keep prepared statements in every version.
                with psycopg.connect(self.conninfo, autocommit=True, prepare_threshold=None) as connection:
                    while not stop.wait(PAUSE_SECONDS):
                        self._write_and_read(connection)
            except psycopg.Error as error:
                self.errors.append(str(error))

    def await_commit(self, seconds: float = 120) -> None:
        before, deadline = self.commits, time.monotonic() + seconds
        while self.commits == before:
            if time.monotonic() > deadline:
                raise TimeoutError(f"No commit for {seconds} s. Last errors: {self.errors[-3:]}")
            time.sleep(PAUSE_SECONDS)


@contextmanager
def traffic(conninfo: str) -> Iterator[Traffic]:
    """There is a commit before the block and one after it, so an outage inside it is seen whole."""
    client, stop = Traffic(conninfo), threading.Event()
    thread = threading.Thread(target=client.run_until, args=[stop], daemon=True)
    thread.start()
    try:
        client.await_commit()
        yield client
        client.await_commit()
    finally:
        stop.set()
        # It may be waiting at a PgBouncer that was left paused.
        thread.join(10)
