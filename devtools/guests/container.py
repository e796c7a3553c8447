"""A guest under systemd-nspawn."""

from ipaddress import IPv4Interface
from pathlib import Path

from devtools.guests import network
from devtools.guests.images import Image
from devtools.machine import run


def prepare(name: str, image: Image, interface: IPv4Interface, directory: Path) -> list[str]:
    """Give the guest a root file system and a network, and return the command that boots it."""
    # The mount point is in the session's own /run, so that `directory` can simply be deleted.
    root, upper, work = Path("/run/roots", name), directory / "upper", directory / "work"
    for path in (root, upper, work):
        path.mkdir(parents=True)
    layers = f"lowerdir={image.root},upperdir={upper},workdir={work}"
    run("mount", "--types=overlay", f"--options={layers}", "overlay", root)
    return [
        "systemd-nspawn",
        "--boot",
        f"--directory={root}",
        f"--machine={name}",
        f"--network-namespace-path={network.plug_in_namespace(name, interface)}",
        # The machine need not run systemd itself.
        "--register=no",
        "--keep-unit",
        "--link-journal=no",
        "--resolv-conf=off",
        "--timezone=off",
        "--console=read-only",
    ]
