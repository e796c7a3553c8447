"""What a host remembers about each of its clusters, and which run may change one."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .errors import Failure
from .system import locked_directory, remove_empty_directories, replace_file, staging_path

VERSION = 1
# A step of a dead run may still be at work: the restart job, which must be left to finish.
STEP_WAIT_SECONDS = 900


@dataclass(frozen=True)
class State:
    """Written before the first change, and again before each restart. Rollback deletes it last."""

    data_dir: str
    socket_dir: str
    port: int
    config_file: str
    pkglibdir: str
    sharedir: str
    # Present from just before the server is stopped until it is back: see restart_job.Journal.
    restart: dict[str, Any] | None = None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise Failure(f"{path} is damaged ({error}). Delete it and run again.") from error


@dataclass(frozen=True)
class StateFile:
    directory: Path

    @property
    def path(self) -> Path:
        return self.directory / "state.json"

    def read(self) -> State | None:
        content = read_json(self.path)
        if content is None:
            return None
        if content.pop("version", None) != VERSION:
            raise Failure(f"{self.path} was written by a newer release of this collection. Use that release.")
        return State(**content)

    def write(self, state: State) -> None:
        self.create_directory()
        replace_file(self.path, json.dumps({"version": VERSION, **asdict(state)}, indent=2).encode(), 0o600)

    def delete(self) -> None:
        staging_path(self.path).unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    def create_directory(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)


@dataclass(frozen=True)
class StateDirectory:
    path: Path

    @classmethod
    def at(cls, path: str | None) -> StateDirectory:
        parent = Path("/var/lib") if os.geteuid() == 0 else Path.home() / ".local/state"
        return cls(Path(path) if path else parent / "pg_local_cache")

    def _named_after(self, kind: str, subject: Path) -> Path:
        return self.path / f"{kind}-{hashlib.sha256(bytes(subject.resolve())).hexdigest()[:12]}"

    def cluster(self, data_dir: Path) -> StateFile:
        return StateFile(self._named_after("cluster", data_dir))

    def replaced_builds(self, pkglibdir: Path) -> Path:
        return self._named_after("builds", pkglibdir)

    def files(self) -> list[StateFile]:
        return [StateFile(directory) for directory in sorted(self.path.glob("cluster-*"))]

    def clusters(self) -> list[State]:
        """Those whose data directory still exists."""
        states = (file.read() for file in self.files())
        return [state for state in states if state and os.path.isdir(state.data_dir)]


@dataclass(frozen=True)
class RunLock:
    """A run is many short processes, so no kernel lock can span it.

    The holder's name is therefore in a file, which each step checks and touches under the kernel's lock
    on the directory. A run that was wrongly taken for dead stops at its next step.
    """

    file: StateFile

    @property
    def _path(self) -> Path:
        return self.file.directory / "run.json"

    def holder(self) -> str | None:
        holder: str | None = read_json(self._path)
        return holder

    def _refuse_other_run(self, run: str | None, lease: float, dead_run: str | None) -> None:
        holder = self.holder()
        if holder in (None, run, dead_run):
            return
        silent = time.time() - self._path.stat().st_mtime
        if silent < lease:
            raise Failure(
                f"Another run is at work on this server ({holder}). Wait for it to end. "
                f"If it has died, its lock lapses in {lease - silent:.0f} s."
            )

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        self.file.create_directory()
        busy = "A step of an earlier run, probably a restart, is still at work. See the server's log."
        with locked_directory(self.file.directory, STEP_WAIT_SECONDS, busy):
            yield

    def acquire(self, run: str, lease: float, dead_run: str | None) -> None:
        self._refuse_other_run(run, lease, dead_run)
        with self._exclusive():
            self._refuse_other_run(run, lease, dead_run)
            replace_file(self._path, json.dumps(run).encode(), 0o600)

    def release(self, run: str) -> None:
        if self.holder() == run:
            self._path.unlink()
            self._tidy()

    def _tidy(self) -> None:
        remove_empty_directories(self.file.directory, self.file.directory.parent)

    @contextmanager
    def step(self, run: str | None, lease: float) -> Iterator[None]:
        """Guards one change. A module that is used outside any run passes no name."""
        try:
            with self._exclusive():
                if run is None:
                    self._refuse_other_run(None, lease, None)
                elif self.holder() is None:
                    raise Failure(
                        "This run does not hold the lock. Take it with the lock module, or run again."
                    )
                elif self.holder() != run:
                    raise Failure("Another run has taken over this server. Run again once it has ended.")
                try:
                    yield
                finally:
                    if run and self.holder() == run:
                        self._path.touch()
        finally:
            self._tidy()
