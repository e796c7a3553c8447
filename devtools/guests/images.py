"""Guest images, built once and kept until this file changes. Runs as root."""

import fcntl
import hashlib
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from devtools.guests.model import ACCOUNT, RELEASES
from devtools.machine import CACHE, run

DIRECTORY = CACHE / "guests"
RECIPE = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]

# A database server as an operator would have it: no compiler, no headers and no psycopg.
INSTALLED = (
    "dbus",
    "iproute2",
    "libnss-myhostname",
    "libpam-systemd",
    "openssh-server",
    "postgresql",
    "procps",
    "python3",
    "sudo",
    "systemd-sysv",
)
INSTALLED_IN_VM = ("linux-image-cloud-amd64", "udev")
# Guests have no route out. These wait in a repository inside the image, for playbooks to install.
AVAILABLE = (
    "etcd-server",
    "gcc",
    "haproxy",
    "libc6-dev",
    "libkrb5-dev",
    "make",
    "patroni",
    "pgbouncer",
    "postgresql-{major}-cron",
    "postgresql-server-dev-{major}",
    "prometheus",
    "prometheus-node-exporter",
    "prometheus-postgres-exporter",
    "python3-apt",
    "python3-etcd",
    "python3-psycopg",
)
REPOSITORY = "srv/packages"
# Each scenario creates the clusters that it wants.
NO_MAIN_CLUSTER = (
    'mkdir -p "$1/etc/postgresql-common/createcluster.d" && '
    'echo "create_main_cluster = false" > "$1/etc/postgresql-common/createcluster.d/no-main.conf"'
)


@dataclass(frozen=True)
class Image:
    directory: Path

    @classmethod
    def named(cls, name: str, virtual: bool) -> "Image":
        return cls(DIRECTORY / f"{name}-{'vm' if virtual else 'container'}" / RECIPE)

    @property
    def root(self) -> Path:
        return self.directory / "root"

    @property
    def disk(self) -> Path:
        return self.directory / "disk.raw"

    @property
    def kernel(self) -> Path:
        return self.directory / "vmlinuz"

    @property
    def initrd(self) -> Path:
        return self.directory / "initrd.img"

    @property
    def ssh_key(self) -> Path:
        return self.directory / "id_ed25519"


def bootstrap(image: Image, name: str, virtual: bool) -> None:
    release = RELEASES[name]
    available = " ".join(AVAILABLE).format(major=release.postgres_major)
    repository = f'"$1/{REPOSITORY}"'
    download = (
        f'mkdir -p {repository}/partial && APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" '
        f"apt-get install --yes --download-only -o Dir::Cache::Archives={repository} {available}"
    )
    index = f"cd {repository} && apt-ftparchive packages . > Packages && apt-ftparchive release . > Release"
    run(
        "mmdebstrap",
        "--variant=apt",
        *(["--architectures=amd64"] if virtual else []),
        "--include=" + ",".join(INSTALLED + (INSTALLED_IN_VM if virtual else ())),
        "--dpkgopt=force-unsafe-io",
        f"--essential-hook={NO_MAIN_CLUSTER}",
        f"--customize-hook={download}",
        f"--customize-hook={index}",
        release.suite,
        image.root,
    )


def customize(image: Image) -> None:
    """Let Ansible in as an ordinary account with sudo, and cut the ties to the building machine."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", ACCOUNT, "-f", image.ssh_key)
    run("chroot", image.root, "useradd", "--create-home", "--password=*", ACCOUNT)
    files = {
        "etc/apt/sources.list": f"deb [trusted=yes] file:/{REPOSITORY} ./\n",
        "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
        "etc/resolv.conf": "",
        "etc/ssh/authorized_keys": image.ssh_key.with_suffix(".pub").read_text(),
        "etc/ssh/sshd_config.d/guest.conf": "AuthorizedKeysFile /etc/ssh/authorized_keys\n",
        f"etc/sudoers.d/{ACCOUNT}": f"{ACCOUNT} ALL=(ALL) NOPASSWD: ALL\n",
    }
    for path, content in files.items():
        (image.root / path).write_text(content)
    (image.root / "etc/hostname").unlink()
    # These would take the package lock, or the processor, at a random moment of a test.
    timers = ["apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer"]
    run("chroot", image.root, "systemctl", "mask", *timers)


def convert_to_disk(image: Image) -> None:
    # These take the guest's address from the kernel command line.
    run("chroot", image.root, "systemctl", "enable", "systemd-networkd", "systemd-network-generator")
    shutil.copy(image.root / "vmlinuz", image.kernel)
    shutil.copy(image.root / "initrd.img", image.initrd)
    run("mke2fs", "-q", "-t", "ext4", "-d", image.root, image.disk, "8G")
    shutil.rmtree(image.root)


def build(name: str, virtual: bool) -> None:
    image = Image.named(name, virtual)
    versions = image.directory.parent
    with versions.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if image.directory.exists():
            return
        print(f"Building the {versions.name} image", flush=True)
        # Older recipes, and whatever an interrupted build left.
        run("rm", "--recursive", "--force", "--one-file-system", versions)
        unfinished = Image(versions / "unfinished")
        unfinished.directory.mkdir(parents=True)
        bootstrap(unfinished, name, virtual)
        customize(unfinished)
        if virtual:
            convert_to_disk(unfinished)
        unfinished.directory.rename(image.directory)


if __name__ == "__main__":
    os.umask(0o022)
    # Closed to other accounts: the images hold set-uid programs and a private key.
    DIRECTORY.mkdir(mode=0o700, parents=True, exist_ok=True)
    build(sys.argv[1], virtual=sys.argv[2] == "vm")
