"""The distribution's exporters, each under a socket and a service of our own."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import exporter_queries
from .actions import delete, outdated, write_public
from .errors import Failure
from .exporter_endpoint import Listener
from .monitor_functions import NAME
from .service import unit_properties
from .system import run

# In the order of exporter_endpoint.JOBS.
PROGRAMS = ("prometheus-postgres-exporter", "prometheus-node-exporter")
UNIT_DIRECTORY = Path("/etc/systemd/system")
QUERY_DIRECTORY = Path("/etc/pg_local_cache-exporters")
_SOCKET = """# Written by pg_local_cache's monitoring.yml.
[Unit]
Description=Socket of {description}

[Socket]
ListenStream={listener}
FreeBind=true

[Install]
WantedBy=sockets.target
"""
# The service can open no network connection, so postgres_exporter's /probe leads nowhere.
_SERVICE = """# Written by pg_local_cache's monitoring.yml.
[Unit]
Description={description}
Requires={name}.socket
StartLimitIntervalSec=0

[Service]
User={account}
{environment}ExecStart={command}
Restart=always
RestartSec=2
MemoryMax=256M
RestrictAddressFamilies=AF_UNIX
CapabilityBoundingSet=
LockPersonality=true
MemoryDenyWriteExecute=true
NoNewPrivileges=true
PrivateDevices=true
ProtectClock=true
ProtectControlGroups=true
ProtectHome=read-only
ProtectHostname=true
ProtectKernelLogs=true
ProtectKernelModules=true
ProtectKernelTunables=true
ProtectProc=invisible
ProtectSystem=strict
RestrictNamespaces=true
RestrictRealtime=true
RestrictSUIDSGID=true
SystemCallArchitectures=native
SystemCallFilter=@system-service
UMask=0077
"""


@dataclass(frozen=True)
class Invocation:
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, str] = field(default_factory=dict)


def _usage(program: str) -> str:
    usage = run(["sh", "-c", '"$0" --help 2>&1', program])
    if "web.systemd-socket" not in usage:
        raise Failure(f"{program} is too old to take a socket from systemd. Upgrade it.")
    return usage


def postgres_exporter(program: str, queries: Path, socket_dir: Path, port: int, database: str) -> Invocation:
    # Each version has its own collectors, and no flag that turns them all off.
    collectors = dict.fromkeys(re.findall(r"--(?:\[no-\])?collector\.(\w+)\s", _usage(program)))
    arguments = [program, "--disable-default-metrics", "--disable-settings-metrics"]
    arguments += [f"--extend.query-path={queries}", *(f"--no-collector.{name}" for name in collectors)]
    # The exporter splits its data source at commas and spaces, so names go in variables of their own.
    environment = {
        "DATA_SOURCE_NAME": f"user={NAME} port={port} sslmode=disable",
        "PGHOST": str(socket_dir),
        "PGDATABASE": database,
        "PGAPPNAME": "pg_local_cache exporter",
        "PGOPTIONS": "-c search_path=pg_catalog -c statement_timeout=5s -c jit=off "
        r"-c idle_session_timeout=0 -c default_transaction_isolation=read\ committed",
    }
    return Invocation(arguments, environment, {queries: exporter_queries.file_text()})


def node_exporter(program: str) -> Invocation:
    _usage(program)
    collectors = [f"--collector.{name}" for name in ("meminfo", "pressure", "vmstat")]
    return Invocation(
        [program, "--collector.disable-defaults", *collectors, "--web.disable-exporter-metrics"]
    )


def _word(text: str) -> str:
    escaped = re.sub(r'[\\"\x00-\x1f]', lambda match: f"\\x{ord(match[0]):02x}", text)
    return '"{}"'.format(escaped.replace("%", "%%"))


@dataclass(frozen=True)
class Units:
    program: str
    port: int

    @property
    def name(self) -> str:
        return f"pg_local_cache-{self.program.removeprefix('prometheus-')}-{self.port}"

    @property
    def socket(self) -> Path:
        return UNIT_DIRECTORY / f"{self.name}.socket"

    @property
    def service(self) -> Path:
        return UNIT_DIRECTORY / f"{self.name}.service"

    @property
    def queries(self) -> Path:
        return QUERY_DIRECTORY / f"{self.port}.yml"

    def files(self, listener: Listener, invocation: Invocation) -> dict[Path, str]:
        description = f"{self.program} for pg_local_cache"
        service = _SERVICE.format(
            description=description,
            name=self.name,
            account=NAME,
            environment="".join(
                f"Environment={_word('='.join(pair))}\n" for pair in invocation.environment.items()
            ),
            command=" ".join(map(_word, [*invocation.arguments, "--web.systemd-socket"])),
        )
        socket = _SOCKET.format(description=description, listener=listener)
        return {**invocation.files, self.service: service, self.socket: socket}

    def is_listening(self) -> bool:
        return unit_properties(self.socket.name, "ActiveState")["ActiveState"] == "active"

    def is_current(self, files: Mapping[Path, str]) -> bool:
        socket = unit_properties(self.socket.name, "ActiveState", "UnitFileState")
        return not outdated(files) and socket == {"ActiveState": "active", "UnitFileState": "enabled"}

    def _stop(self) -> None:
        if names := [unit.name for unit in (self.socket, self.service) if unit.exists()]:
            run(["systemctl", "stop", *names])

    def start(self, files: Mapping[Path, str]) -> None:
        """Stopped first, so that a run that is killed never leaves an old process behind new files."""
        self._stop()
        write_public(files)
        run(["systemctl", "enable", "--now", self.socket.name])

    def remove(self) -> None:
        self._stop()
        if self.socket.exists():
            run(["systemctl", "disable", "--no-reload", self.socket.name])
        delete(self.socket, self.service, self.queries, then_if_empty=[QUERY_DIRECTORY])
        run(["systemctl", "daemon-reload"])

    def log(self) -> str:
        return run(["journalctl", f"--unit={self.service.name}", "--lines=5", "--output=cat"])


def units_at(port: int) -> list[Units]:
    return [Units(program, port + offset) for offset, program in enumerate(PROGRAMS)]
