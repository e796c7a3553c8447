"""Where a cluster's two exporters listen, and what they say there."""

from __future__ import annotations

import http.client
import os
from contextlib import closing
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from .errors import Failure

# The value of the label `job`, by which the rules and the dashboard select. Each takes the next port.
JOBS = ("pg_local_cache", "pg_local_cache_node")


@dataclass(frozen=True)
class Listener:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def get(self, path: str = "/metrics") -> str:
        try:
            with closing(http.client.HTTPConnection(self.host, self.port, timeout=30)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise Failure(f"{self} did not answer: {error}.") from error
        if response.status != 200:
            raise Failure(f"{self} answered with status {response.status}.")
        return text


@dataclass(frozen=True)
class Endpoint:
    address: str
    port: int

    def __post_init__(self) -> None:
        try:
            ip_address(self.address)
        except ValueError:
            raise Failure(
                f"pg_local_cache_exporter_address is {self.address}. Give an IP address, such as 127.0.0.1."
            ) from None
        if not 1024 <= self.port <= 65534:
            raise Failure(f"pg_local_cache_exporter_port is {self.port}. Give a port from 1024 to 65534.")

    @property
    def is_loopback(self) -> bool:
        return ip_address(self.address).is_loopback

    def listeners(self, if_any_address: str | None = None) -> list[Listener]:
        """In the order of JOBS. To connect to all addresses, one of them has to be named."""
        host = if_any_address if if_any_address and ip_address(self.address).is_unspecified else self.address
        return [Listener(host, self.port + offset) for offset in range(len(JOBS))]

    def local_listeners(self) -> list[Listener]:
        return self.listeners("::1" if ":" in self.address else "127.0.0.1")


def network_identity() -> str:
    """Equal for two processes only if loopback is the same for both."""
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/net')}"
