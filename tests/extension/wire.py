"""PostgreSQL's protocol, for what no driver offers: mixed formats, named portals and fast-path calls."""

import os
import socket
import struct

TEXT, BINARY = 0, 1
SYNC = b"S\0\0\0\4"


def message(kind, *fields):
    body = b"".join(field.encode() + b"\0" if isinstance(field, str) else field for field in fields)
    return kind + struct.pack("!i", len(body) + 4) + body


def int16s(values):
    return struct.pack(f"!{len(values) + 1}h", len(values), *values)


def open_portal(name, query, formats=()):
    """Parse, Bind and Describe."""
    return (
        message(b"P", "", query, int16s([]))
        + message(b"B", name, "", int16s([]), int16s([]), int16s(formats))
        + message(b"D", b"P", name)
    )


def execute(portal, rows=0):
    return message(b"E", portal, struct.pack("!i", rows))


def function_call(oid, *arguments):
    values = [struct.pack("!i", len(argument)) + argument for argument in arguments]
    return message(b"F", struct.pack("!Ihh", oid, 0, len(values)), *values, struct.pack("!h", TEXT))


def exchange(session, request):
    """The replies up to ReadyForQuery, as (kind, body). An error is cut down to its SQLSTATE."""
    replies = []
    with socket.socket(fileno=os.dup(session.connection.fileno())) as connection:
        # With a timeout the descriptor stays non-blocking, as libpq left it.
        connection.settimeout(120)
        connection.sendall(request)
        with connection.makefile("rb") as stream:
            while not replies or replies[-1][0] != b"Z":
                kind, length = struct.unpack("!ci", stream.read(5))
                body = stream.read(length - 4)
                replies.append((kind, body.partition(b"\0C")[2][:5] if kind == b"E" else body))
    return replies


def bodies(kind, replies):
    return [body for reply_kind, body in replies if reply_kind == kind]
