"""Run a command on the guests' network, where Ansible and database clients reach each guest by name."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from typing import IO

from devtools.guests.model import RUNTIME_DIR, SSH_CONFIG, Guest, Request
from devtools.machine import CHECKOUT, SUDO, CommandError, install_packages, run

PACKAGES = (
    "apt-utils",
    "debian-archive-keyring",
    "iproute2",
    "mmdebstrap",
    "openssh-client",
    "openssl",
    "procps",
)
CONTAINER_PACKAGES = ("systemd-container",)
VM_PACKAGES = ("e2fsprogs", "qemu-system-x86", "qemu-utils")

AS_ROOT = (*SUDO, "env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin")
OWN_PROCESSES = (*AS_ROOT, "unshare", "--pid", "--mount-proc", "--kill-child")
OWN_MACHINE = (*OWN_PROCESSES, "--net", "--cgroup")
# -B, or root would leave files of its own in the checkout.
PYTHON_MODULE = (sys.executable, "-B", "-m")
ANSIBLE_ENVIRONMENT = {
    "ANSIBLE_SSH_COMMON_ARGS": f"-F {SSH_CONFIG}",
    # In the usual place, sessions whose guests share a name would share connections.
    "ANSIBLE_SSH_CONTROL_PATH_DIR": str(RUNTIME_DIR),
}


def obstacle() -> str | None:
    """Why this machine cannot run guests, if it cannot."""
    if not shutil.which("apt-get"):
        return "their tools are installed with apt-get, which is not here"
    if SUDO and not shutil.which("sudo"):
        return "they need root or sudo"
    try:
        run(*OWN_MACHINE, "mount", "--types=sysfs", "sysfs", "/sys")
    except CommandError as error:
        return f"they need namespaces of their own, and {str(error).strip()}"
    return None


def prepare_machine(guests: Iterable[Guest], virtual: bool) -> None:
    """Install the tools and build the images that these guests need."""
    install_packages(*PACKAGES, *(VM_PACKAGES if virtual else CONTAINER_PACKAGES))

    def build(image: str) -> None:
        arguments = ["devtools.guests.images", image, "vm" if virtual else "container"]
        subprocess.run([*OWN_PROCESSES, *PYTHON_MODULE, *arguments], cwd=CHECKOUT, check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(build, {guest.image for guest in guests}))


@contextmanager
def started(
    guests: Sequence[Guest],
    virtual: bool,
    command: Sequence[str],
    environment: Mapping[str, str],
    output: IO[bytes] | None = None,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start fresh guests, then the command, in the checkout. Leaving the block ends them all."""
    account = (os.getuid(), os.getgid(), os.getgroups())
    variables = {**os.environ, **ANSIBLE_ENVIRONMENT, **environment}
    request = Request(list(guests), virtual, list(command), variables, *account)
    with tempfile.NamedTemporaryFile("w", prefix="pglc-") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump(asdict(request), file)
        file.flush()
        supervisor = subprocess.Popen(
            [*OWN_MACHINE, *PYTHON_MODULE, "devtools.guests.supervisor", file.name],
            cwd=CHECKOUT,
            stdout=output,
            stderr=output,
        )
        try:
            yield supervisor
        finally:
            # A signal would not get through sudo and unshare. The supervisor watches this lock.
            fcntl.flock(file, fcntl.LOCK_UN)
            supervisor.wait()
