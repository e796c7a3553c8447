"""The distribution's Prometheus programs, for tests and benchmarks."""

import re
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from devtools.cluster import Cluster
from devtools.machine import scratch_directory, service_program
from plugins.module_utils import exporter_units
from plugins.module_utils.exporter_endpoint import Listener

# systemd's way to hand over a socket, which comes here as standard input.
_ACTIVATE = 'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" --web.systemd-socket 3<&0 </dev/null'


def program(name: str) -> Path:
    """Before Debian 13, promtool is in the server's package."""
    return service_program(name, name, "prometheus")


@contextmanager
def activated(invocation: exporter_units.Invocation, log: Path) -> Iterator[Listener]:
    """An exporter with the arguments and environment of its unit, on a free port of loopback."""
    for path, text in invocation.files.items():
        path.write_text(text)
    command: Sequence[str] = ["/bin/sh", "-c", _ACTIVATE, "sh", *invocation.arguments]
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        log.open("w") as output,
        subprocess.Popen(
            command, stdin=server.fileno(), stdout=output, stderr=output, env=invocation.environment
        ) as process,
    ):
        try:
            yield Listener(*server.getsockname())
        finally:
            process.kill()


@contextmanager
def exporter_of(cluster: Cluster, database: str) -> Iterator[Listener]:
    with scratch_directory() as scratch:
        executable = str(program(exporter_units.PROGRAMS[0]))
        invocation = exporter_units.postgres_exporter(
            executable, scratch / "queries.yml", cluster.socket_dir, cluster.port, database
        )
        with activated(invocation, cluster.socket_dir / "exporter.log") as listener:
            yield listener


def samples(text: str) -> dict[str, float]:
    """A scrape's values by series, without the label that the exporter adds to all of ours."""
    text = re.sub(r',server="[^"]*"|server="[^"]*",?', "", text).replace("{}", "")
    pairs = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in pairs}
