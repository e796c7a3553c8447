"""The workers' start, death and shutdown."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest
import redis

from tests.extension.harness import WRITE_CAROL, standby_of, wait_until
from tests.extension.resp import ALICE, CAROL, ROLE, TOKEN, WORKERS, Endpoint, attach_writable, key


def test_resp_is_off_unless_asked_for(db, server):
    assert db.run(f"SELECT {WORKERS}") == []
    assert server.metrics()["worker_memory_bytes"] == 0


def test_the_worker_runs_as_its_role_and_listens_on_loopback_alone(endpoint, db):
    assert db.run(f"SELECT usename {WORKERS}") == [(ROLE,)]
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    listening = [local for _, local, _, state, *_ in sockets if state == "0A"]
    port = f":{endpoint.port:04X}"
    assert [local for local in listening if local.endswith(port)] == [f"0100007F{port}"]


def test_ipv6(start_endpoint):
    endpoint = start_endpoint(bind_address="::1")
    endpoint.writable_t()
    with redis.Redis("::1", endpoint.port, password=TOKEN) as client:
        assert json.loads(client.get(key(1))) == ALICE
    assert not endpoint.is_listening()


def test_connections_spread_evenly_and_terminated_workers_come_back(start_endpoint):
    endpoint = start_endpoint(workers=3, max_clients=12)
    server, db = endpoint.server, endpoint.writable_t()
    db.run("""
        CREATE FUNCTION sign() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.v = pg_backend_pid(); RETURN NEW; END';
        CREATE TRIGGER sign BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION sign()""")

    def workers_of(clients):
        assert {client.set(key(number)) for number, client in enumerate(clients)} == {"OK"}
        return Counter(db.run("SELECT v FROM t WHERE id < %s", [len(clients)]))

    clients = [endpoint.connect() for _ in range(6)]
    assert list(workers_of(clients).values()) == [2, 2, 2]
    db.run(f"SELECT pg_terminate_backend(pid) {WORKERS}")
    assert all(client.is_closed_without_reply() for client in clients)
    wait_until(lambda: server.metrics()["worker_starts_total"] == 6)
    endpoint.wait_for_workers()
    assert list(workers_of([endpoint.connect() for _ in range(12)]).values()) == [4, 4, 4]


def test_a_worker_killed_in_a_write(start_endpoint):
    endpoint = start_endpoint()
    server, db, client = endpoint.server, endpoint.writable_t(), endpoint.connect()
    assert client.set(key(1), v="carol") == "OK"
    db.run("BEGIN; SELECT FROM t WHERE id = 2 FOR UPDATE")
    client.send("DEL", key(1), key(2))
    endpoint.wait_for_worker_in("Lock")
    os.kill(server.stock.value(f"SELECT pid {WORKERS}"), signal.SIGKILL)
    assert client.is_closed_without_reply()
    wait_until(lambda: "reinitializing" in server.cluster.log_file.read_text())
    server.disconnect()
    wait_until(server.accepts_connections)
    endpoint.wait_for_workers()
    assert endpoint.connect().cached(key(1)) == CAROL


@pytest.mark.parametrize("mode", ["smart", "fast"])
def test_workers_and_their_clients_do_not_hold_up_shutdown(start_endpoint, mode):
    endpoint = start_endpoint(workers=2)
    db, idle, blocked = endpoint.writable_t(), endpoint.connect(), endpoint.connect()
    db.run("BEGIN; LOCK t; PREPARE TRANSACTION 'p'")
    blocked.send("GET", key(1))
    endpoint.wait_for_worker_in("Lock")
    endpoint.server.stop(mode)
    assert idle.is_closed_without_reply()
    assert blocked.is_closed_without_reply()
    assert not endpoint.is_listening()


def test_a_server_that_pg_upgrade_starts_has_no_workers(start_endpoint):
    """Clients would come back to the port, and write to a cluster that is being copied."""
    endpoint = start_endpoint(role="postgres", allow_superuser="on")
    endpoint.server.stop()
    endpoint.server.cluster.pg_ctl("start", "--options=-b")
    assert endpoint.server.metrics()["workers_configured"] == 0
    assert not endpoint.is_listening()


def test_autovacuum_learns_of_the_last_writes_of_a_worker_that_falls_idle(endpoint, client):
    db = endpoint.server.session()
    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    attach_writable(db)
    inserted = "SELECT pg_stat_get_tuples_inserted('t'::regclass)"
    # The second comes too soon after a report to start one of its own.
    assert client.set(key(1)) == "OK"
    wait_until(lambda: db.value(inserted) == 1)
    assert client.set(key(2)) == "OK"
    wait_until(lambda: db.value(inserted) == 2)


@pytest.mark.since(17)
def test_the_servers_transaction_timeout_does_not_end_a_worker(start_endpoint):
    endpoint = start_endpoint()
    db = endpoint.writable_t()
    db.run(f"""
        ALTER TABLE t ADD CHECK (pg_sleep(1.1) IS NOT NULL OR v <> '') NOT VALID;
        ALTER ROLE {ROLE} SET transaction_timeout = '1s'""")
    endpoint.server.restart()
    endpoint.wait_for_workers()
    assert endpoint.connect().set(key(1), v="carol") == "OK"


def test_a_standby_serves_nothing_until_it_is_promoted(start_endpoint):
    primary = start_endpoint()
    db = primary.writable_t()
    assert primary.connect().cached(key(1)) == ALICE
    with standby_of(primary.server) as server:
        standby = Endpoint(server, primary.port)
        db.run(f"BEGIN; {WRITE_CAROL}; INSERT INTO t VALUES (3, 'dave'); PREPARE TRANSACTION 'p'")
        primary.server.stop()
        assert server.stock.run(f"SELECT {WORKERS}") == []
        assert not standby.is_listening()

        server.cluster.pg_ctl("promote")
        standby.wait_for_workers()
        client = standby.connect()
        assert (client.read(key(1)), client.read(key(3))) == (ALICE, None)
        server.session().run("COMMIT PREPARED 'p'")
        assert (client.cached(key(1)), client.cached(key(3))["v"]) == (CAROL, "dave")
        assert client.call("DEL", key(1)) == 1
        standby.disconnect()
