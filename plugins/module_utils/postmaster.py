"""The server's main process, as the operating system shows it."""

from __future__ import annotations

import os
import re
import resource
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .system import Account, processes, run

_STATUS_LINE = 7
_LIMITS = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})


def data_dir_behind(socket_dir: Path, port: int) -> Path | None:
    try:
        return Path((socket_dir / f".s.PGSQL.{port}.lock").read_text().split("\n")[1])
    except (FileNotFoundError, IndexError):
        return None


def _pid_file(data_dir: Path) -> list[str]:
    try:
        return (data_dir / "postmaster.pid").read_text().splitlines()
    except FileNotFoundError:
        return []


def fields_of(path: Path) -> dict[str, list[str]]:
    """A file of `Name: words` lines, such as /proc/meminfo."""
    pairs = (line.partition(":") for line in path.read_text(errors="replace").splitlines())
    return {name: words.split() for name, _, words in pairs}


@dataclass(frozen=True)
class Launch:
    """How a process was started: enough to start it the same way again."""

    arguments: list[str]
    environment: dict[str, str]
    uid: int
    gid: int
    groups: list[int]
    umask: int
    limits: list[list[int]]
    oom_score_adj: int

    @classmethod
    def of(cls, proc: Path) -> Launch:
        def words(name: str) -> list[str]:
            return os.fsdecode((proc / name).read_bytes()).split("\0")[:-1]

        account, status = Account.owning(proc), fields_of(proc / "status")
        with account.assumed():
            arguments, environment = words("cmdline"), words("environ")
        # The kernel lists limits in the order of their numbers, after a heading.
        rows = (proc / "limits").read_text().splitlines()[1:]
        limits = [
            [number, *(resource.RLIM_INFINITY if word == "unlimited" else int(word) for word in pair)]
            for number, pair in enumerate(row[26:].split()[:2] for row in rows)
            if number in _LIMITS
        ]
        return cls(
            arguments=arguments,
            environment=dict(entry.split("=", 1) for entry in environment if "=" in entry),
            uid=account.uid,
            gid=account.gid,
            groups=[int(group) for group in status["Groups"]],
            umask=int(status["Umask"][0], 8),
            limits=limits,
            oom_score_adj=int((proc / "oom_score_adj").read_text()),
        )

    @property
    def options(self) -> dict[str, Any]:
        """For subprocess. The postmaster has changed directory since, but the shell left a note of it."""
        directory = self.environment.get("PWD", "/")
        options = {"env": self.environment, "cwd": directory if os.path.isdir(directory) else "/"}
        identity = {"user": self.uid, "group": self.gid, "extra_groups": self.groups}
        return {**options, "umask": self.umask, **(identity if os.geteuid() == 0 else {})}

    @property
    def settings(self) -> dict[str, str]:
        """From `-c name=value` and `--name=value`. pg_settings misses those of an unloaded library."""
        matches = (re.fullmatch(r"(?:-c|--)?([\w.-]+)=(.*)", word) for word in self.arguments[1:])
        return {match[1].replace("-", "_").lower(): match[2] for match in matches if match}

    def value_at_next_start(self, setting: str, *overrides: str) -> str:
        return run([*self.arguments, *overrides, "-C", setting], timeout=60, **self.options).rstrip("\n")


@dataclass(frozen=True)
class Postmaster:
    data_dir: Path
    pid: int

    @classmethod
    def of(cls, data_dir: Path) -> Postmaster | None:
        lines = _pid_file(data_dir)
        postmaster = cls(data_dir, int(lines[0])) if lines and lines[0].isdecimal() else None
        return postmaster if postmaster and postmaster.is_running() else None

    @property
    def proc(self) -> Path:
        return Path(f"/proc/{self.pid}")

    @property
    def account(self) -> Account:
        return Account.owning(self.proc)

    def is_running(self) -> bool:
        """Judged by the working directory, since a stale pid file may name a stranger or a zombie."""
        try:
            data_dir = self.data_dir.stat()
            with self.account.assumed():
                return os.path.samestat((self.proc / "cwd").stat(), data_dir)
        except OSError:
            return False

    def status(self) -> str:
        """One of starting, ready, standby and stopping."""
        lines = _pid_file(self.data_dir)
        if lines[:1] != [str(self.pid)]:
            return "stopping"
        return lines[_STATUS_LINE].strip() if len(lines) > _STATUS_LINE else "starting"

    def request_fast_shutdown(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGINT)

    def _is_parent_of(self, process: Path) -> bool:
        return fields_of(process / "status")["PPid"] == [str(self.pid)]

    def terminate_child(self, pid: int) -> bool:
        """As pg_terminate_backend would, which a server that is stopping no longer offers. False if gone."""
        with suppress(OSError):
            if self._is_parent_of(Path(f"/proc/{pid}")):
                os.kill(pid, signal.SIGTERM)
                return True
        return False

    def program_was_replaced(self) -> bool:
        with self.account.assumed():
            return os.readlink(self.proc / "exe").endswith(" (deleted)")

    def cgroups(self) -> dict[str, str]:
        """Paths by controller; the unified hierarchy's is under the empty name."""
        lines = (line.split(":", 2) for line in (self.proc / "cgroup").read_text().splitlines())
        return {controllers: path for _, controllers, path in lines}

    def launch(self) -> Launch:
        return Launch.of(self.proc)

    def _original_stderr(self) -> Path:
        """The logging collector, when there is one, is the only process that still has it."""
        for process in processes():
            with suppress(OSError):
                is_child = self._is_parent_of(process)
                if is_child and (process / "cmdline").read_bytes().rstrip(b"\0 ").endswith(b": logger"):
                    return process / "fd/2"
        return self.proc / "fd/2"

    def stderr_name(self) -> str:
        """A path, or something like pipe:[1234]."""
        link = self._original_stderr()
        with self.account.assumed():
            return os.readlink(link)

    def reopen_stderr(self) -> int:
        link = self._original_stderr()
        # Only the server's account may follow the link, yet the file may be one that only root can write.
        with self.account.assumed():
            handle = os.open(link, os.O_PATH)
        try:
            descriptor = os.open(
                f"/proc/self/fd/{handle}", os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
            )
        finally:
            os.close(handle)
        os.set_blocking(descriptor, True)
        return descriptor
