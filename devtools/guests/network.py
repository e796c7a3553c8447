"""One bridge, in the supervisor's network namespace, that joins the controller and the guests."""

from ipaddress import IPv4Interface, IPv4Network
from pathlib import Path

from devtools.machine import run

BRIDGE = "guests"
SUBNET = IPv4Network("10.77.0.0/24")


def address(number: int) -> IPv4Interface:
    """The controller is number 1."""
    return IPv4Interface((SUBNET[number], SUBNET.prefixlen))


def create_bridge() -> None:
    run("ip", "link", "set", "lo", "up")
    # Without an address of its own a bridge takes a port's, which changes as guests join.
    run("ip", "link", "add", BRIDGE, "address", mac_address(address(1)), "up", "type", "bridge")
    run("ip", "address", "add", str(address(1)), "dev", BRIDGE)


def mac_address(interface: IPv4Interface) -> str:
    return "52:54:" + interface.packed.hex(":")


def plug_in_namespace(name: str, interface: IPv4Interface) -> Path:
    """A network namespace whose eth0 has that address. The bridge's port is named after the guest."""
    run("ip", "netns", "add", name)
    guest_end = ("peer", "eth0", "netns", name)
    run("ip", "link", "add", "name", name, "master", BRIDGE, "up", "type", "veth", *guest_end)
    run("ip", "-netns", name, "address", "add", str(interface), "dev", "eth0")
    for device in ("lo", "eth0"):
        run("ip", "-netns", name, "link", "set", device, "up")
    return Path("/run/netns", name)


def plug_in_tap(name: str) -> None:
    run("ip", "tuntap", "add", "dev", name, "mode", "tap")
    run("ip", "link", "set", "dev", name, "master", BRIDGE, "up")
