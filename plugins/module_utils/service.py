"""Whatever owns the postmaster, Patroni aside: systemd, or nothing at all when pg_ctl started it."""

from __future__ import annotations

import os
import re
import resource
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .errors import Failure
from .memory import CGROUP_ROOT
from .postmaster import Launch, Postmaster
from .server import Server
from .system import Account, run


class Service(Protocol):
    def prepare(self, postmaster: Postmaster) -> None:
        """Called while the old postmaster is still serving."""

    def stop(self, postmaster: Postmaster) -> None:
        """Begin a fast shutdown, which `start` will follow."""

    def start(self) -> None:
        """Begin to start the server."""

    def has_given_up(self) -> bool:
        """Whether the last start has failed."""

    def is_settled(self) -> bool:
        """Whether the service manager, too, regards the last start as over."""

    def log_since(self, moment: float) -> str:
        """Output that is not in any log file."""


def unit_properties(unit: str, *names: str) -> dict[str, str]:
    lines = run(["systemctl", "show", f"--property={','.join(names)}", "--", unit]).splitlines()
    return {**dict.fromkeys(names, ""), **dict(line.split("=", 1) for line in lines if "=" in line)}


def journal_since(unit: str, moment: float) -> str:
    with suppress(Failure):
        return run(["journalctl", f"--unit={unit}", f"--since=@{int(moment)}", "--output=cat"])
    return ""


class SystemdService:
    def __init__(self, unit: str) -> None:
        self.unit = unit
        self._start_is_queued = False

    def _restart(self) -> None:
        # A failed start must not use up the unit's start limit for the one that puts things right.
        run(["systemctl", "reset-failed", "--", self.unit])
        run(["systemctl", "restart", "--no-block", "--", self.unit])

    def prepare(self, postmaster: Postmaster) -> None:
        pass

    def stop(self, postmaster: Postmaster) -> None:
        """One job for both halves, so that systemd finishes the restart whatever happens to us."""
        self._restart()
        self._start_is_queued = True

    def start(self) -> None:
        if not self._start_is_queued:
            self._restart()
        self._start_is_queued = False

    def has_given_up(self) -> bool:
        unit = unit_properties(self.unit, "Job", "ActiveState", "SubState")
        is_down = unit["ActiveState"] in ("failed", "inactive") and not unit["Job"]
        return is_down or unit["SubState"].startswith("auto-restart")

    def is_settled(self) -> bool:
        return not unit_properties(self.unit, "Job")["Job"]

    def log_since(self, moment: float) -> str:
        return journal_since(self.unit, moment)


class DirectService:
    """Does what pg_ctl would, but from the old postmaster's own arguments, environment, limits and log.

    `pg_ctl restart` would keep only the arguments, and pass those through a shell.
    """

    def __init__(self, launch: Launch, log_file: Path) -> None:
        self.launch = launch
        self.log_file = log_file
        self._log: int | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def prepare(self, postmaster: Postmaster) -> None:
        self._log = postmaster.reopen_stderr()
        # The new postmaster inherits this process's cgroups. In the ssh session's, it could end with it.
        for controllers, path in postmaster.cgroups().items():
            for hierarchy in [controllers.replace("name=", "")] if controllers else ["", "unified"]:
                members = CGROUP_ROOT / hierarchy / path.lstrip("/") / "cgroup.procs"
                with suppress(OSError):
                    if str(os.getpid()) not in members.read_text().split():
                        members.write_text(str(os.getpid()))

    def stop(self, postmaster: Postmaster) -> None:
        postmaster.request_fast_shutdown()

    def start(self) -> None:
        if self._log is None:
            with Account(self.launch.uid, self.launch.gid).assumed():
                self._log = os.open(self.log_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        for number, soft, hard in self.launch.limits:
            with suppress(ValueError):
                resource.setrlimit(number, (soft, hard))
        with suppress(PermissionError):
            Path("/proc/self/oom_score_adj").write_text(str(self.launch.oom_score_adj))
        self._process = subprocess.Popen(
            self.launch.arguments,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
            **self.launch.options,
        )

    def has_given_up(self) -> bool:
        return self._process is None or self._process.poll() is not None

    def is_settled(self) -> bool:
        return True

    def log_since(self, moment: float) -> str:
        return ""


@dataclass(frozen=True)
class Manager:
    """`unit` is set under systemd. With an `obstacle`, a restart is not ours to make."""

    unit: str | None = None
    obstacle: str | None = None
    is_patroni: bool = False

    def __str__(self) -> str:
        if self.is_patroni:
            return "Patroni"
        return f"systemd ({self.unit})" if self.unit else "pg_ctl"


def _enclosing_units(postmaster: Postmaster) -> dict[str, dict[str, str]]:
    """The services in whose cgroups the postmaster is. Not every hierarchy is systemd's, so all are tried."""
    if not Path("/run/systemd/system").is_dir():
        return {}
    parts = {part for path in postmaster.cgroups().values() for part in path.split("/")}
    names = sorted(part for part in parts if part.endswith(".service"))
    return {name: unit_properties(name, "MainPID", "ExecStart", "Names") for name in names}


def _under_patroni(postmaster: Postmaster) -> Manager:
    """Patroni's unit is never restarted. It is of interest for its journal alone."""
    return Manager(next(iter(_enclosing_units(postmaster)), None), is_patroni=True)


def _owning_unit(postmaster: Postmaster, named: str | None) -> str | None:
    """Whatever is started from cron or ssh is inside some unit too, which is not thereby the server's."""
    units = _enclosing_units(postmaster)
    for unit, properties in units.items():
        if named and {named, f"{named}.service"} & set(properties["Names"].split()):
            return unit
        if not named and properties["MainPID"] == str(postmaster.pid):
            return unit
    if named:
        raise Failure(f"The server does not run in {named}. Correct pg_local_cache_systemd_unit.")
    for unit, properties in units.items():
        # Stopping the server behind such a unit's back may make systemd end the new one as well.
        if re.search("postgres|postmaster|pg_ctl", unit + properties["ExecStart"], re.IGNORECASE):
            raise Failure(
                f"The server runs in {unit}, but not as a system unit's main process. If that unit restarts "
                "it, name it in pg_local_cache_systemd_unit; otherwise set pg_local_cache_service_manager."
            )
    return None


def _require_unsupervised(postmaster: Postmaster) -> None:
    # pg_ctl leaves this variable behind. A supervisor would start a second server, or stop the container.
    if postmaster.pid == 1 or "PG_GRANDPARENT_PID" not in postmaster.launch().environment:
        raise Failure(
            "The server was started by neither systemd nor pg_ctl. "
            "If nothing supervises it, set pg_local_cache_service_manager to pg_ctl."
        )


def _require_reusable_log(postmaster: Postmaster) -> None:
    try:
        os.close(postmaster.reopen_stderr())
    except OSError as error:
        raise Failure(
            f"The server logs to {postmaster.stderr_name()}, which a new process could not open "
            f"({error.strerror}). Start it with pg_ctl --log."
        ) from error


def _discover(postmaster: Postmaster, choice: str, named_unit: str | None) -> Manager:
    try:
        if choice != "pg_ctl" and (unit := _owning_unit(postmaster, named_unit)):
            if os.geteuid() != 0:
                raise Failure(f"Only root can restart {unit}. Let the play become root.")
            return Manager(unit)
        if choice == "systemd":
            raise Failure(
                "The server runs in no systemd unit of its own. Correct pg_local_cache_service_manager."
            )
        if choice == "auto":
            _require_unsupervised(postmaster)
        _require_reusable_log(postmaster)
    except Failure as error:
        return Manager(obstacle=f"{error} Or set pg_local_cache_restart to false, and restart it yourself.")
    return Manager()


def manager_of(server: Server) -> Manager:
    if server.patroni:
        return _under_patroni(server.postmaster())
    return _discover(server.postmaster(), server.options["service_manager"], server.options["systemd_unit"])
