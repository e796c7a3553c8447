"""A server's RESP endpoint, and a client that hides nothing of the protocol."""

import json
import socket
from contextlib import contextmanager

from tests.extension.harness import wait_until

HOST = "127.0.0.1"
TOKEN = "a-token-for-tests"
ROLE = "local_cache_worker"
WORKERS = "FROM pg_stat_activity WHERE backend_type LIKE '%pg_local_cache%'"
# No test should meet a timeout that it did not ask for, however busy the machine.
PATIENT = {
    "workers": 1,
    "memory_budget_mb": 96,
    "auth_token": TOKEN,
    "statement_timeout_ms": 120_000,
    "lock_timeout_ms": 120_000,
}


def key(number=None, table="t", schema="public", **fields):
    fields = fields or {"id": number}
    return f"CRUD:postgres.{schema}.{table}:{json.dumps(fields, ensure_ascii=False)}"


ALICE = {"id": 1, "v": "alice"}
BOBBY = {"id": 2, "v": "bobby"}
CAROL = {"id": 1, "v": "carol"}


class Error(str):
    """An error reply."""

    @property
    def sqlstate(self):
        return self.partition("(SQLSTATE ")[2].rstrip(")")


def request(*words):
    parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%b\r\n" % (len(part), part) for part in parts)


def decoded(reply):
    assert not isinstance(reply, Error), reply
    return [decoded(item) for item in reply] if isinstance(reply, list) else reply and json.loads(reply)


class Connection:
    def __init__(self, port):
        self.socket = socket.create_connection((HOST, port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")

    def close(self):
        self.replies.close()
        self.socket.close()

    def send(self, *words):
        self.socket.sendall(request(*words))

    def reply(self):
        line = self.replies.readline()
        if not line:
            raise ConnectionResetError("the server closed the connection")
        assert line.endswith(b"\r\n")
        kind, text = line[:1], line[1:-2].decode()
        if kind == b"_" or line == b"$-1\r\n":
            return None
        if kind == b"$":
            value = self.replies.read(int(text))
            if (ending := self.replies.read(2)) == b"":
                raise ConnectionResetError("the server closed the connection within a reply")
            assert ending == b"\r\n"
            return value
        if kind == b"*":
            return [self.reply() for _ in range(int(text))]
        if kind == b"%":
            return {self.reply(): self.reply() for _ in range(int(text))}
        return {b"+": str, b"-": Error, b":": int}[kind](text)

    def call(self, *words):
        self.send(*words)
        return self.reply()

    def get(self, name):
        return decoded(self.call("GET", name))

    def mget(self, *names):
        return decoded(self.call("MGET", *names))

    def set(self, name, **row):
        return self.call("SET", name, json.dumps(row))

    def is_closed_without_reply(self):
        try:
            return self.replies.read(1) == b""
        except ConnectionResetError:
            return True


class Client(Connection):
    """A connection that knows whether a read came from the cache."""

    def __init__(self, endpoint):
        super().__init__(endpoint.port)
        self.server = endpoint.server

    def read(self, name):
        """Read twice, so that whatever the first read left in the cache is checked too."""
        row = self.get(name)
        assert self.get(name) == row
        return row

    def hit(self, name):
        """A row, or an absence, that must already be in the cache."""
        with self.server.counting() as counted:
            row = self.get(name)
        assert (counted.cache_hits + counted.negative_hits, counted.database_reads) == (1, 0)
        return row

    def cached(self, name):
        row = self.get(name)
        assert self.hit(name) == row
        return row

    def uncached(self, name):
        with self.server.counting() as counted:
            row = self.read(name)
        assert counted.database_reads == 2
        return row


class Endpoint:
    def __init__(self, server, port):
        self.server = server
        self.port = port
        self._clients = []

    def connect(self, token=TOKEN):
        self._clients.append(client := Client(self))
        if token:
            assert client.call("AUTH", token) == "OK"
        return client

    def disconnect(self):
        while self._clients:
            self._clients.pop().close()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def wait_for_workers(self):
        wait_until(lambda: (now := self.server.metrics())["workers_running"] == now["workers_configured"])

    def wait_for_worker_in(self, event):
        """Until a worker waits for that event, or for one of that type."""
        waiting = f"SELECT {WORKERS} AND '{event}' IN (wait_event, wait_event_type)"
        wait_until(lambda: self.server.stock.run(waiting))

    def writable_t(self):
        """Returns the session that made the table."""
        session = self.server.session()
        session.create_t()
        attach_writable(session)
        return session


def attach_writable(session, table="t"):
    session.run("SELECT local_cache.attach_table(%s, writable => true)", [table])


@contextmanager
def endpoint_of(server, *, wait=True, **settings):
    """Restart the server with RESP on."""
    # While it is bound but not listening, the port is free for the server and for nobody else.
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((HOST, 0))
        endpoint = Endpoint(server, reservation.getsockname()[1])
        server.session().run(f"CREATE ROLE {ROLE} LOGIN NOINHERIT")
        settings = PATIENT | {"port": endpoint.port} | settings
        server.restart({f"pg_local_cache.{name}": value for name, value in settings.items()})
        if wait:
            endpoint.wait_for_workers()
        try:
            yield endpoint
        finally:
            endpoint.disconnect()
