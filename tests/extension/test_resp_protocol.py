"""The commands that touch no table, and bytes that no client library would send."""

import json
import socket

import pytest

from tests.extension.resp import ALICE, BOBBY, ROLE, TOKEN, Error, decoded, key, request

MAX_REQUEST = 64 * 1024


@pytest.mark.parametrize(
    ("command", "reply"),
    [
        ("ping", "PONG"),
        ("PING hello", b"hello"),
        ("ECHO hello", b"hello"),
        ("SELECT 0", "OK"),
        ("SELECT 1", "ERR DB index is out of range"),
        ("CLIENT SETNAME shop", "OK"),
        ("CLIENT SETINFO LIB-NAME shop", "OK"),
        ("CLIENT TRACKING ON", "ERR unknown subcommand of CLIENT"),
        ("COMMAND", []),
        ("COMMAND DOCS", []),
        ("COMMAND COUNT", 0),
        ("COMMAND INFO get set", [None, None]),
        ("COMMAND GETKEYS GET a", "ERR unknown subcommand of COMMAND"),
        ("FLUSHALL", "ERR unknown command 'FLUSHALL'"),
        ("GET", "ERR wrong number of arguments for 'GET' command"),
        ("SET a b EX 10", "ERR SET takes no options; a row expires by its table's expiry column"),
        ("HELLO 4", "NOPROTO unsupported protocol version"),
        ("HELLO 3 AUTH default", "ERR syntax error in HELLO"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_simple_commands(client, command, reply):
    assert client.call(*command.split()) == reply
    client.socket.sendall(f"\r\n{command}\r\n".encode())
    assert client.reply() == reply


def test_stats_is_the_sql_function(client, db):
    expected = db.value("SELECT local_cache.stats()")
    for command in ("STAT", "STATS"):
        stats = decoded(client.call(command))
        assert (stats.keys(), stats["cache_hits"]) == (expected.keys(), expected["cache_hits"])


def test_quit_ends_the_pipeline(client):
    client.socket.sendall(request("QUIT") + request("PING"))
    assert client.reply() == "OK"
    assert client.is_closed_without_reply()


@pytest.mark.parametrize(("version", "null"), [(2, b"$-1\r\n"), (3, b"_\r\n")])
def test_hello_chooses_the_protocol(endpoint, t, version, null):
    client = endpoint.connect(token=None)
    assert client.call("HELLO", version).startswith("NOAUTH")
    greeting = client.call("HELLO", version, "AUTH", ROLE, TOKEN, "SETNAME", "shop")
    assert isinstance(greeting, dict if version == 3 else list)
    for _ in ("miss", "hit"):
        client.send("GET", key(3))
        assert client.replies.readline() == null


def test_nothing_runs_before_authentication(endpoint, client):
    endpoint.writable_t()
    assert client.cached(key(1)) == ALICE
    stranger = endpoint.connect(token=None)
    for name in ("GET", "MGET", "EXISTS", "DEL", "INVALIDATE", "ECHO", "INFO"):
        assert stranger.call(name, key(1)).startswith("NOAUTH")
    assert stranger.set(key(1), v="carol").startswith("NOAUTH")
    assert stranger.call("STATS").startswith("NOAUTH")
    assert client.hit(key(1)) == ALICE
    assert "at most 4096 bytes" in stranger.call("AUTH", "x" * 5000)


def test_five_failures_close_the_connection(endpoint, server):
    client = endpoint.connect(token=None)
    attempts = [
        ("AUTH", TOKEN[:-1]),
        ("AUTH", TOKEN + "\0"),
        ("AUTH", ""),
        ("AUTH", "postgres", TOKEN),
        ("HELLO", 3, "AUTH", "default", TOKEN.upper()),
        ("AUTH", TOKEN),
    ]
    with server.counting() as counted:
        client.socket.sendall(b"".join(request(*attempt) for attempt in attempts))
        assert [client.reply().split()[0] for _ in range(5)] == ["WRONGPASS"] * 5
        assert client.is_closed_without_reply()
    assert counted.authentication_failures == 5


@pytest.mark.parametrize(("ending", "reply"), [("EXEC", "EXECABORT"), ("DISCARD", "OK")])
def test_nothing_runs_between_multi_and_its_end(endpoint, client, ending, reply):
    endpoint.writable_t()
    assert client.cached(key(1)) == ALICE
    for command in (["MULTI"], ["SET", key(1), "{}"], ["GET", key(1)], ["MULTI"], ["DEL", key(2)]):
        assert isinstance(client.call(*command), Error)
    assert client.call(ending).startswith(reply)
    assert client.mget(key(1), key(2)) == [ALICE, BOBBY]


def test_requests_split_at_every_byte(endpoint, client, t):
    pipeline = request("GET", key(1)) + b"PING\r\n" + request("MGET", key(2), key(3))
    bystander = endpoint.connect()
    for split in range(1, len(pipeline)):
        client.socket.sendall(pipeline[:split])
        # The worker has read the first part by the time it answers someone who wrote later.
        assert bystander.call("PING") == "PONG"
        client.socket.sendall(pipeline[split:])
        assert (decoded(client.reply()), client.reply(), decoded(client.reply())) == (
            ALICE,
            "PONG",
            [BOBBY, None],
        )


def test_a_half_closed_connection_gets_its_replies_and_its_unfinished_write_is_dropped(endpoint, client):
    db = endpoint.writable_t()
    writes = b"".join(request("SET", key(number), "{}") for number in range(3, 303))
    client.socket.sendall(writes + request("DEL", key(1))[:-1])
    client.socket.shutdown(socket.SHUT_WR)
    assert client.replies.read() == b"+OK\r\n" * 300
    assert db.value("SELECT count(*) FROM t") == 302


@pytest.mark.parametrize(
    "garbage",
    [
        b"*99999999999999999999999\r\n",
        b"*-1\r\n",
        b"*20000\r\n",
        b"*1\r\n$4294967300\r\nPING\r\n",
        b"*1\r\n$-1\r\n",
        b"*1\r\n$65536\r\n",
        b"*1\r\n$2\r\nPING\r\n",
        b"*1\r\n*1\r\n$4\r\nPING\r\n",
        b"*1\n$4\nPING\n",
        b"*" + b"0" * MAX_REQUEST,
        b"x" * 3 * MAX_REQUEST,
    ],
    ids=lambda garbage: repr(garbage[:24]),
)
def test_a_protocol_error_is_reported_and_ends_the_connection(client, server, garbage):
    with server.counting() as counted:
        client.socket.sendall(b"PING\r\n" + garbage + b"PING\r\n")
        assert client.reply() == "PONG"
        assert client.reply().startswith("ERR Protocol error")
        assert client.is_closed_without_reply()
    assert counted.protocol_errors == 1


def test_the_longest_request(client):
    text = b"x" * (MAX_REQUEST - len(request("ECHO", "x" * 10_000)) + 10_000)
    assert client.call("ECHO", text) == text
    assert "at most 65536 bytes" in client.call("ECHO", text + b"x")


def test_an_error_that_quotes_the_client_is_one_line_of_utf8(client, t):
    assert client.call(b"\xff\r\n+OK") == "ERR unknown command '   +OK'"
    assert client.call("GET", key("1\r\n+OK" + "é" * 2000)).startswith("ERR invalid input syntax")
    assert client.call("PING") == "PONG"


def test_invalid_utf8_and_deep_json_are_errors(endpoint, client):
    db = endpoint.writable_t()
    assert client.call("GET", b'CRUD:postgres.public.t:{"id":"\xff"}').sqlstate == "22021"
    assert client.call("GET", b'CRUD:postgres.public.t\0:{"id":1}').sqlstate == "22021"
    assert client.call("SET", key(1), b'{"v":"\xc3"}').sqlstate == "22021"
    assert client.call("SET", key(1), b'{"v":"a"}\0').sqlstate == "22021"
    assert client.call("SET", key(1), json.dumps({"v": "a\0"})).sqlstate == "22P05"
    assert client.call("SET", key(1), '{"v":' + "[" * 60_000).sqlstate == "54001"
    assert client.call("GET", 'CRUD:postgres.public.t:{"id":' + "[" * 60_000).sqlstate == "42601"
    assert db.run("TABLE t ORDER BY id") == [(1, "alice"), (2, "bobby")]
