"""Boots guests, runs one command beside them, and takes them down.

Runs as root, as the first process of new process, mount, network and cgroup namespaces. However it ends,
the kernel ends every guest with it and drops every mount and interface.
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from devtools.guests import container, images, network, vm
from devtools.guests.model import ACCOUNT, RUNTIME_DIR, SSH_CONFIG, Guest, Request
from devtools.machine import CommandError, run
from plugins.module_utils.system import wait_until

BOOT_SECONDS = 300
STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
HOSTS_FILE = RUNTIME_DIR / "hosts"
SSH_OPTIONS = f"""\
User {ACCOUNT}
IdentityFile {RUNTIME_DIR}/%h.key
IdentitiesOnly yes
BatchMode yes
ControlPath {RUNTIME_DIR}/%h.control
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
LogLevel ERROR
"""


@dataclass(frozen=True)
class Running:
    name: str
    process: subprocess.Popen[bytes]
    console: Path

    def _is_up(self) -> bool:
        booted = "systemctl is-system-running | grep -xE 'running|degraded'"
        with suppress(CommandError):
            return bool(run("ssh", "-F", SSH_CONFIG, "-o", "ConnectTimeout=10", self.name, booted))
        return False

    def wait_until_booted(self) -> None:
        is_settled = wait_until(lambda: self.process.poll() is not None or self._is_up(), BOOT_SECONDS, 0.2)
        if not is_settled or self.process.poll() is not None:
            raise SystemExit(f"{self.name} did not boot:\n{self.console.read_text(errors='replace')[-4000:]}")


def stop_with_the_caller(request_file: Path) -> None:
    """The caller holds a lock on its request for as long as it lives."""
    with request_file.open() as lifeline:
        fcntl.flock(lifeline, fcntl.LOCK_EX)
    os.kill(os.getpid(), signal.SIGTERM)


def ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def stop(number: int, _frame: object) -> None:
    ignore_stop_signals()
    raise SystemExit(128 + number)


def mount_private_file_systems() -> None:
    run("mount", "--types=tmpfs", "--options=mode=755", "tmpfs", "/run")
    run("mount", "--types=sysfs", "sysfs", "/sys")
    # Guests see the unified hierarchy alone, whatever the machine uses.
    run("mount", "--types=cgroup2", "cgroup2", "/sys/fs/cgroup")


def create_runtime_directory(request: Request) -> None:
    RUNTIME_DIR.mkdir()
    os.chown(RUNTIME_DIR, request.uid, request.gid)
    SSH_CONFIG.write_text(SSH_OPTIONS)
    HOSTS_FILE.write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
    run("mount", "--bind", HOSTS_FILE, "/etc/hosts")


@contextmanager
def workspace() -> Iterator[tuple[Path, Path]]:
    """A directory and a cgroup: the two things that would outlive the namespaces."""
    with tempfile.TemporaryDirectory(prefix="pglc-running-", dir=images.DIRECTORY) as name:
        cgroup = Path("/sys/fs/cgroup", Path(name).name)
        cgroup.mkdir()
        try:
            yield Path(name), cgroup
        finally:
            ignore_stop_signals()
            end_descendants()
            for path, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(path)


def end_descendants() -> None:
    # From the first process of a namespace, -1 reaches the rest of that namespace and nothing else.
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.wait()


def boot(guest: Guest, number: int, request: Request, directory: Path, cgroup: Path) -> Running:
    image, interface = images.Image.named(guest.image, request.virtual), network.address(number)
    key = shutil.copy(image.ssh_key, RUNTIME_DIR / f"{guest.name}.key")
    os.chown(key, request.uid, request.gid)
    with HOSTS_FILE.open("a") as hosts:
        hosts.write(f"{interface.ip} {guest.name}\n")

    directory.mkdir()
    cgroup.mkdir()
    prepare = vm.prepare if request.virtual else container.prepare
    # The guest's systemd takes over the cgroup that it starts in.
    enter_cgroup = ["sh", "-c", 'echo 0 > "$0/cgroup.procs" && exec "$@"', str(cgroup)]
    console = directory / "console.log"
    with console.open("wb") as output:
        process = subprocess.Popen(
            enter_cgroup + prepare(guest.name, image, interface, directory),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    return Running(guest.name, process, console)


def supervise(request: Request) -> int:
    mount_private_file_systems()
    network.create_bridge()
    create_runtime_directory(request)
    with workspace() as (directory, cgroup):
        booting = [
            boot(guest, number, request, directory / guest.name, cgroup / guest.name)
            for number, guest in enumerate(request.guests, start=2)
        ]
        for guest in booting:
            guest.wait_until_booted()
        return subprocess.call(
            request.command,
            env=request.environment,
            user=request.uid,
            group=request.gid,
            extra_groups=request.groups,
        )


def main(request_file: Path) -> int:
    if os.getpid() != 1:
        raise SystemExit("The supervisor needs namespaces of its own: use devtools.guests.session.")
    os.umask(0o022)
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    fields = json.loads(request_file.read_text())
    fields["guests"] = [Guest(**guest) for guest in fields["guests"]]
    threading.Thread(target=stop_with_the_caller, args=[request_file], daemon=True).start()
    return supervise(Request(**fields))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
