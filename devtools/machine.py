"""The development machine: its packages, its cache directory and its accounts."""

import fcntl
import os
import pwd
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
IS_ROOT = os.geteuid() == 0
SUDO = () if IS_ROOT else ("sudo",)
# PostgreSQL refuses to run as root, and cannot read root's home.
SERVER_ACCOUNT = pwd.getpwnam("nobody") if IS_ROOT else pwd.getpwuid(os.geteuid())
CACHE = (Path("/var/cache") if IS_ROOT else Path.home() / ".cache") / "pg_local_cache-dev"


class CommandError(RuntimeError):
    """A program failed; the message holds its output."""


def run(*command: str | Path, as_server: bool = False, env: Mapping[str, str] | None = None) -> str:
    """Run a program to its end and return its standard output."""
    switch = as_server and IS_ROOT
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **(env or {})},
        cwd="/" if switch else None,
        user=SERVER_ACCOUNT.pw_uid if switch else None,
        group=SERVER_ACCOUNT.pw_gid if switch else None,
        extra_groups=[] if switch else None,
        check=False,
    )
    if result.returncode:
        words = " ".join(map(str, command))
        raise CommandError(f"{words} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


def is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, text=True, check=False).stdout == "installed"


@contextmanager
def _apt_turn() -> Iterator[None]:
    """apt fails rather than wait for another apt, such as that of a parallel test."""
    with open(__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield


def install_packages(*packages: str) -> None:
    """Install those Debian packages that are missing."""
    missing = [package for package in packages if not is_installed(package)]
    if missing:
        print("Installing", ", ".join(missing), flush=True)
        # Ubuntu's needrestart would otherwise restart any server whose libraries get upgraded on the way.
        apt = [*SUDO, "env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "apt-get"]
        with _apt_turn():
            run(*apt, "update")
            run(*apt, "install", "--yes", "--no-install-recommends", *missing)


def service_program(name: str, *packages: str) -> Path:
    """From the first of the packages that has it, only unpacked: installing would start a service here."""
    path = CACHE / "programs" / name
    if path.exists():
        return path
    with scratch_directory() as scratch:
        with _apt_turn():
            run(*SUDO, "apt-get", "update")
        package = next(each for each in packages if run("apt-cache", "madison", each))
        run("env", f"--chdir={scratch}", "apt-get", "download", package)
        (archive,) = scratch.glob("*.deb")
        install_packages(
            *re.findall(r"(?:^|, )(lib(?!js)[\w.+-]+)", run("dpkg-deb", "--field", archive, "Depends"))
        )
        run("dpkg-deb", "--extract", archive, scratch)
        (program,) = scratch.glob(f"usr/*bin/{name}")
        run("install", "-D", program, staged := path.with_name(scratch.name))
        staged.replace(path)
    return path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """A temporary directory that the server account can enter."""
    with tempfile.TemporaryDirectory(prefix="pglc-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def unpack_source_package(package: str, directory: Path) -> Path:
    """The upstream source of a Debian package, from the mirrors that apt already uses."""
    mirrors = run(
        "apt-get", "indextargets", "--format", "deb-src $(REPO_URI) $(RELEASE) main", "Component: main"
    )
    (directory / "sources.list").write_text("".join(set(mirrors.splitlines(keepends=True))))
    (directory / "lists/partial").mkdir(parents=True)
    private_state = [
        f"-oDir::Etc::SourceList={directory}/sources.list",
        "-oDir::Etc::SourceParts=/dev/null",
        f"-oDir::State::Lists={directory}/lists",
        f"-oDir::Cache={directory}",
    ]
    apt = ["env", f"--chdir={directory}", "apt-get", *private_state]
    run(*apt, "update")
    run(*apt, "source", "--download-only", package)
    (archive,) = directory.glob("*.orig.tar.bz2")
    (source := directory / "source").mkdir()
    run("tar", "--extract", "--file", archive, "--directory", source, "--strip-components=1")
    return source
