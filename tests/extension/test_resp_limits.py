"""Sizes, client slots, deadlines, and fairness between clients."""

import math
from pathlib import Path

import pytest

from plugins.module_utils.resp import CLIENT_SLOT_MIB, WORKER_MIB
from tests.extension.harness import wait_until
from tests.extension.resp import ALICE, BOBBY, WORKERS, attach_writable, decoded, key, request

MAX_VALUE = 64 * 1024


def store_rows_of_length(db, *lengths):
    """Rows 1, 2 and so on, whose JSON has exactly those lengths."""
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text)")
    for number, length in enumerate(lengths, 1):
        db.run("INSERT INTO t VALUES (%s, repeat('x', %s))", [number, length - len('{"id":1,"v":""}')])
    db.attach("t")


def test_wide_rows(client, db):
    store_rows_of_length(db, 8000, 9000, MAX_VALUE, MAX_VALUE + 1)
    assert client.cached(key(1))["id"] == 1
    assert client.uncached(key(2))["id"] == 2
    assert len(client.call("GET", key(3))) == MAX_VALUE
    assert client.call("GET", key(4)).sqlstate == client.call("MGET", key(1), key(4)).sqlstate == "54000"
    assert client.call("EXISTS", key(4)) == 1


NUMBERS = "repeat('1e131071,', 500) || '1'"


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("text", "repeat('x', 50000000)"),
        ("jsonb", f"('[' || {NUMBERS} || ']')::jsonb"),
        ("parcel", f"ROW(1, NULL, ('{{' || {NUMBERS} || '}}')::numeric[])"),
    ],
    ids=["text", "jsonb", "nested"],
)
@pytest.mark.parametrize(
    "unserve", ["", "CREATE TABLE child () INHERITS (t)"], ids=["served", "read by a query"]
)
def test_a_huge_row_is_refused_without_being_printed(client, db, column, value, unserve):
    def peak_kilobytes():
        status = Path(f"/proc/{db.value(f'SELECT pid {WORKERS}')}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0])

    db.run("CREATE TYPE parcel AS (size int, label jsonb, contents numeric[])")
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, v {column}); INSERT INTO t VALUES (1, {value})")
    db.attach("t")
    db.run(unserve)
    before = peak_kilobytes()
    assert (client.call("GET", key(1)).sqlstate, client.call("EXISTS", key(1))) == ("54000", 1)
    assert peak_kilobytes() - before < 25_000


@pytest.mark.parametrize(("workers", "clients"), [(1, 1), (3, 190)])
def test_preflight_knows_what_the_buffers_take(start_endpoint, workers, clients):
    server = start_endpoint(workers=workers, max_clients=clients).server
    expected = workers * (WORKER_MIB + math.ceil(clients / workers) * CLIENT_SLOT_MIB)
    assert 0 <= expected - server.metrics()["worker_memory_bytes"] / 2**20 < workers * 0.1


@pytest.mark.parametrize("command", ["MGET", "EXISTS", "DEL"])
def test_the_most_keys(endpoint, client, command):
    endpoint.writable_t()
    names = [key(number) for number in range(1, 1026)]
    assert client.call(command, *names) == f"ERR {command} takes at most 1024 keys"
    reply = client.call(command, *names[:-1])
    assert (decoded(reply) == [ALICE, BOBBY] + [None] * 1022) if command == "MGET" else (reply == 2)


def test_the_longest_reply(client, db):
    store_rows_of_length(db, MAX_VALUE)
    assert [len(row) for row in client.call("MGET", *[key(1)] * 127)] == [MAX_VALUE] * 127
    assert client.call("MGET", *[key(1)] * 128) == "ERR the reply would be longer than 8388608 bytes"
    assert client.call("PING") == "PONG"


def test_long_replies_take_turns_while_short_ones_pass(endpoint, client, db):
    store_rows_of_length(db, 8000, 7000)
    rows = client.mget(key(1), key(2))
    readers = [endpoint.connect(), endpoint.connect()]
    for number, reader in enumerate(readers, 1):
        reader.socket.sendall(request("MGET", *[key(number)] * 1024) + request("PING"))
        assert client.get(key(1)) == rows[0]
    for row, reader in zip(rows, readers, strict=True):
        assert (decoded(reader.reply()), reader.reply()) == ([row] * 1024, "PONG")


def stop_reading(endpoint):
    """A client that has asked for more than the sockets can hold."""
    before = endpoint.server.metrics()["output_backpressure_events_total"]
    client = endpoint.connect()
    client.socket.sendall(request("GET", key(1)) * 500)
    wait_until(lambda: endpoint.server.metrics()["output_backpressure_events_total"] > before)
    return client


def test_a_reader_that_pauses_holds_up_nobody_and_loses_nothing(endpoint, client, db):
    store_rows_of_length(db, MAX_VALUE, 100)
    paused = stop_reading(endpoint)
    assert client.cached(key(2))["id"] == 2
    assert [len(paused.reply()) for _ in range(500)] == [MAX_VALUE] * 500


def test_idle_slow_and_unauthenticated_clients_are_dropped(start_endpoint):
    endpoint = start_endpoint(idle_timeout_ms=1000)
    server = endpoint.server
    store_rows_of_length(server.session(), MAX_VALUE)
    idle, stranger = endpoint.connect(), endpoint.connect(token=None)
    stop_reading(endpoint)
    # Talking does not extend the time to authenticate.
    wait_until(lambda: "did not authenticate in time" in stranger.call("PING"))
    assert idle.is_closed_without_reply()
    wait_until(lambda: server.metrics()["active_clients"] == 0)
    assert server.metrics()["slow_client_drops_total"] == 1


@pytest.mark.parametrize(("max_clients", "per_worker", "limit"), [(5, 64, 5), (256, 2, 6)])
def test_client_slots(start_endpoint, max_clients, per_worker, limit):
    endpoint = start_endpoint(workers=3, max_clients=max_clients, max_clients_per_worker=per_worker)
    server = endpoint.server
    clients = [endpoint.connect() for _ in range(limit)]
    assert endpoint.connect(token=None).reply() == "ERR max number of clients reached"
    clients.pop().close()
    wait_until(lambda: server.metrics()["active_clients"] == limit - 1)
    assert endpoint.connect().call("PING") == "PONG"
    metrics = server.metrics()
    assert (metrics["max_clients"], metrics["peak_active_clients"]) == (limit, limit)
    assert metrics["client_limit_rejections_total"] == metrics["rejected_connections_total"] == 1
    assert metrics["worker_memory_bytes"] > limit * 2 * MAX_VALUE
    assert metrics["worker_memory_bytes"] + metrics["shared_memory_bytes"] <= metrics["memory_budget_bytes"]


def block_a_pipeline_of_writes(endpoint, count):
    """Returns the session that has locked table u, the blocked writer, and a client for table t."""
    db, writer, reader = endpoint.writable_t(), endpoint.connect(), endpoint.connect()
    db.run("CREATE TABLE u (LIKE t INCLUDING ALL)")
    attach_writable(db, "u")
    assert reader.cached(key(1)) == ALICE
    db.run("BEGIN; LOCK u")
    writer.socket.sendall(request("SET", key(1, "u"), "{}") * count)
    endpoint.wait_for_worker_in("Lock")
    return db, writer, reader


def test_a_hit_waits_for_one_blocked_write_at_most(endpoint, server):
    db, writer, reader = block_a_pipeline_of_writes(endpoint, 3)
    reader.send("GET", key(1))
    # The cancel stands for a lock timeout, at a moment of the test's choosing.
    server.stock.run(f"SELECT pg_sleep(0.01); SELECT pg_cancel_backend(pid) {WORKERS}")
    assert decoded(reader.reply()) == ALICE
    db.run("COMMIT")
    assert [writer.reply().sqlstate, writer.reply(), writer.reply()] == ["57014", "OK", "OK"]


def test_a_lock_on_one_table_leaves_the_others_served(start_endpoint):
    db, writer, reader = block_a_pipeline_of_writes(start_endpoint(lock_timeout_ms=100), 500)
    assert reader.get(key(2)) == BOBBY
    assert reader.set(key(1), v="carol") == "OK"
    db.run("COMMIT")
    replies = [writer.reply() for _ in range(500)]
    assert (replies[0].sqlstate, replies[-1]) == ("55P03", "OK")


def test_a_slow_command_is_cancelled_and_undone(start_endpoint):
    endpoint = start_endpoint(statement_timeout_ms=1000)
    db, client = endpoint.writable_t(), endpoint.connect()
    db.run("""
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
        CREATE CONSTRAINT TRIGGER dawdle AFTER UPDATE ON t INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION dawdle()""")
    assert client.set(key(1), v="carol").sqlstate == "57014"
    assert client.get(key(1)) == ALICE


def test_a_long_pipeline_yields_after_its_allowance(start_endpoint):
    endpoint = start_endpoint(max_pipeline_commands=4)
    db, blocker, greedy, modest = endpoint.writable_t(), *(endpoint.connect() for _ in range(3))
    assert greedy.cached(key(1)) == ALICE
    # While the worker waits for the lock, both clients' requests arrive.
    db.run("BEGIN; LOCK t")
    blocker.send("GET", key(2))
    endpoint.wait_for_worker_in("Lock")
    hits = endpoint.server.metrics()["cache_hits_total"]
    greedy.socket.sendall(request("GET", key(1)) * 500)
    modest.send("STATS")
    db.run("COMMIT")
    assert decoded(modest.reply())["cache_hits"] - hits <= 4
    assert [decoded(greedy.reply()) for _ in range(500)] == [ALICE] * 500
