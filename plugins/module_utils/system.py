"""Files, accounts, programs and waiting, on the managed host."""

from __future__ import annotations

import fcntl
import os
import platform
import pwd
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible.module_utils.common.sys_info import get_distribution, get_distribution_version

from .errors import Failure


@dataclass(frozen=True)
class Platform:
    """The name is what a compiled library is tied to, besides PostgreSQL's major version."""

    name: str
    has_apt: bool

    @classmethod
    def of_this_host(cls) -> Platform:
        if platform.system() != "Linux":
            raise Failure(f"This host runs {platform.system()}. pg_local_cache needs Linux.")
        # Point releases keep the ABI.
        release = str(get_distribution_version()).split(".")[0]
        name = f"{get_distribution()}{release}-{platform.machine()}".lower()
        return cls(name, has_apt=Path("/etc/debian_version").exists())


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    @classmethod
    def owning(cls, path: Path) -> Account:
        status = path.stat()
        return cls(status.st_uid, status.st_gid)

    @property
    def home(self) -> Path:
        return Path(pwd.getpwuid(self.uid).pw_dir)

    @contextmanager
    def assumed(self) -> Iterator[None]:
        """Peer authentication and /proc both go by the effective ids, so root needs no sudo for them."""
        if os.geteuid() != 0:
            yield
            return
        own_gid = os.getegid()
        os.setegid(self.gid)
        os.seteuid(self.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(own_gid)


def run(command: Sequence[str | Path], timeout: float | None = None, **options: Any) -> str:
    """Run a program to its end and return its standard output."""
    words = shlex.join(map(str, command))
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            check=False,
            **options,
        )
    except OSError as error:
        raise Failure(f"Could not run {words}: {error.strerror}.") from error
    except subprocess.TimeoutExpired as error:
        raise Failure(f"{command[0]} did not finish within {timeout} s.") from error
    if result.returncode:
        output = "\n".join((result.stderr or result.stdout).splitlines()[-30:])
        raise Failure(f"{command[0]} ended with status {result.returncode}:\n{output}")
    return str(result.stdout)


def wait_until(condition: Callable[[], object], seconds: float, interval: float = 0.01) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(interval)
    return True


def staging_path(path: Path) -> Path:
    # Hidden, so that include_dir never reads it; fixed, so that a killed run leaves no litter for long.
    return path.with_name(f".{path.name}.new")


def stage_file(path: Path, content: bytes, mode: int, owner: Account | None = None) -> Path:
    """Write the next content of a file beside it."""
    staged = staging_path(path)
    staged.unlink(missing_ok=True)
    with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        if owner and os.geteuid() == 0:
            os.fchown(file.fileno(), owner.uid, owner.gid)
        os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    return staged


def replace_file(path: Path, content: bytes, mode: int, owner: Account | None = None) -> None:
    """Readers, and processes that have the old file mapped, never see a mixture; nor does a power cut."""
    stage_file(path, content, mode, owner).replace(path)
    with opened_directory(path.parent) as directory:
        os.fsync(directory)


@contextmanager
def opened_directory(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def locked_directory(path: Path, seconds: float, busy: str) -> Iterator[None]:
    """The lock lasts until this process and all that it forked have let go."""

    def acquired() -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    with opened_directory(path) as descriptor:
        if not wait_until(acquired, seconds, interval=0.1):
            raise Failure(busy)
        yield


def remove_empty_directories(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.rmdir()


def processes() -> list[Path]:
    return [entry for entry in Path("/proc").iterdir() if entry.name.isdigit()]


def is_local(host: str) -> bool:
    """Whether a name means whichever machine uses it."""
    return host[:1] in "/@" or host in ("localhost", "::1") or host.startswith("127.")
