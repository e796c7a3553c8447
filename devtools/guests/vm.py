"""A guest as an amd64 virtual machine under QEMU."""

import subprocess
from functools import cache
from ipaddress import IPv4Interface
from pathlib import Path

from devtools.guests import network
from devtools.guests.images import Image
from devtools.machine import run

QEMU = ("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio", "-m", "2G", "-smp", "2")
KVM = ("-accel", "kvm", "-cpu", "host")
EMULATION = ("-accel", "tcg")
KVM_TRIAL_SECONDS = 10


@cache
def accelerator(kernel: Path) -> tuple[str, ...]:
    """KVM if it can run this kernel. Some nested hypervisors offer a /dev/kvm that cannot."""
    trial = [*QEMU, *KVM, "-no-reboot", "-kernel", str(kernel), "-append", "console=ttyS0 panic=-1"]
    console = subprocess.run(
        ["timeout", "--signal=KILL", str(KVM_TRIAL_SECONDS), *trial],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    ).stdout
    # With no disk, this is as far as a kernel can get.
    works = b"Unable to mount root fs" in console
    print("Using KVM" if works else "KVM does not work here: emulating, which is much slower", flush=True)
    return KVM if works else EMULATION


def prepare(name: str, image: Image, interface: IPv4Interface, directory: Path) -> list[str]:
    """Give the guest a disk and a network, and return the command that boots it."""
    disk = directory / "disk.qcow2"
    run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", image.disk, disk)
    network.plug_in_tap(name)
    kernel_options = (
        f"root=/dev/vda rw console=ttyS0 net.ifnames=0 systemd.hostname={name} "
        f"ip={interface.ip}:::{interface.netmask}::eth0:off"
    )
    return [
        *QEMU,
        *accelerator(image.kernel),
        *("-kernel", str(image.kernel), "-initrd", str(image.initrd), "-append", kernel_options),
        *("-drive", f"file={disk},format=qcow2,if=virtio"),
        *("-netdev", f"tap,id=net,ifname={name},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev=net,mac={network.mac_address(interface)}"),
        *("-device", "virtio-rng-pci"),
    ]
