"""The RESP port: whether it can be had, and whether it answers."""

from __future__ import annotations

import socket
from ipaddress import ip_address

from .errors import Failure
from .system import Account

REPLY_SECONDS = 10


def obstacle(address: str, port: int, account: Account) -> str | None:
    """Binds as the workers will, but never listens. Port 0 tries only the address."""
    family = socket.AF_INET6 if ip_address(address).version == 6 else socket.AF_INET
    try:
        with account.assumed(), socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
    except OSError as error:
        return error.strerror
    return None


def ping(address: str, port: int, token: bytes) -> str:
    """Returns a sentence for the summary."""
    bound = ip_address(address)
    host = ("::1" if bound.version == 6 else "127.0.0.1") if bound.is_unspecified else address
    place = f"RESP on {host}, port {port}"
    try:
        with socket.create_connection((host, port), REPLY_SECONDS) as client, client.makefile("rb") as stream:
            client.sendall(b"*2\r\n$4\r\nAUTH\r\n$%d\r\n%b\r\n*1\r\n$4\r\nPING\r\n" % (len(token), token))
            first = stream.readline(256)
            if first.startswith(b"-ERR max number of clients"):
                return f"{place} has all the clients it can take, so the token could not be tried."
            # The reply is not shown: a stranger on the port might echo the token.
            if (first, stream.readline(256)) != (b"+OK\r\n", b"+PONG\r\n"):
                raise Failure(f"{place} did not accept the token. The server's log says why.")
    except OSError as error:
        raise Failure(f"{place} did not answer: {error}. The server's log says why.") from error
    return f"Verified: {place} answered AUTH and PING."
