"""An application that keeps writing and reading while something is done to its server."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg

from plugins.module_utils.system import wait_until

PAUSE_SECONDS = 0.005
Connection = psycopg.Connection[tuple[int]]


@dataclass
class Traffic:
    """A writer increments one row of the table `counter`. It reads the row back, and so does a reader."""

    conninfo: str
    row: int
    pause: float
    commits: int = 0
    reads: int = 0
    errors: list[str] = field(default_factory=list)
    # Lost writes and stale reads.
    anomalies: list[str] = field(default_factory=list)
    # The seconds between each commit and the next.
    gaps: list[float] = field(default_factory=list)
    _acknowledged: int = 0
    _last_commit: float | None = None

    @property
    def longest_gap(self) -> float:
        return max(self.gaps)

    def write(self, connection: Connection) -> None:
        [(written,)] = connection.execute(f"UPDATE counter SET n = n + 1 WHERE id = {self.row} RETURNING n")
        now = time.monotonic()
        self.gaps.append(now - (self._last_commit or now))
        if written <= self._acknowledged:
            self.anomalies.append(f"wrote {written} after {self._acknowledged} was acknowledged")
        self._acknowledged, self._last_commit = written, now
        self.commits += 1
        # The first read fills the cache, and the second is served from it.
        for _ in range(2):
            self._check_row(connection)

    def read(self, connection: Connection) -> None:
        self._check_row(connection)
        self.reads += 1

    def _check_row(self, connection: Connection) -> None:
        acknowledged = self._acknowledged
        [(read,)] = connection.execute(f"SELECT n FROM counter WHERE id = {self.row}")
        if read < acknowledged:
            self.anomalies.append(f"read {read} after {acknowledged} was acknowledged")

    def repeat(self, step: Callable[[Connection], None], stop: threading.Event) -> None:
        while not stop.wait(self.pause):
            try:
                # PgBouncer's transaction mode cannot keep prepared statements in every version.
                with psycopg.connect(self.conninfo, autocommit=True, prepare_threshold=None) as connection:
                    while not stop.wait(self.pause):
                        step(connection)
            except psycopg.Error as error:
                self.errors.append(str(error))

    def await_progress(self, seconds: float = 120) -> None:
        commits, reads = self.commits, self.reads
        if not wait_until(lambda: self.commits > commits and self.reads > reads, seconds):
            raise TimeoutError(f"No commit or no read for {seconds} s. Last errors: {self.errors[-3:]}")


@contextmanager
def traffic(conninfo: str, row: int = 1, pause: float = PAUSE_SECONDS) -> Iterator[Traffic]:
    """There is a commit before the block and one after it, so an outage inside it is seen whole.

    Each application needs a row of its own, or another's writes could hide one that it has lost.
    """
    client, stop = Traffic(conninfo, row, pause), threading.Event()
    threads = [
        threading.Thread(target=client.repeat, args=[step, stop], daemon=True)
        for step in (client.write, client.read)
    ]
    for thread in threads:
        thread.start()
    try:
        client.await_progress()
        yield client
        client.await_progress()
    finally:
        stop.set()
        for thread in threads:
            # It may be waiting at a PgBouncer that was left paused.
            thread.join(10)
