"""Restarts, crashes, upgrades, and servers or databases where the cache is not in use."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from devtools.cluster import empty_cluster
from devtools.machine import run
from tests.extension.harness import ALICE, CAROL, ROW_1, WRITE_CAROL, Server, wait_until

XIDS_PER_SEGMENT = 2**20


@pytest.fixture
def db(start_server):
    """A session on a server of the test's own, with t cached."""
    session = start_server().session()
    session.create_t()
    return session


def assert_cache_follows_writes(db):
    assert db.cached(ROW_1) == ALICE
    db.run(WRITE_CAROL)
    assert db.cached(ROW_1) == CAROL


def assert_ordinary_work_succeeds(db):
    assert db.read(ROW_1) == ALICE
    db.run(f"{WRITE_CAROL}; ALTER TABLE t ADD n int, ALTER id TYPE bigint; DELETE FROM t WHERE id = 2")
    assert db.read("SELECT v FROM t WHERE id IN (1, 2)") == CAROL
    db.run("BEGIN; TRUNCATE t; PREPARE TRANSACTION 'p'")
    db.run("ROLLBACK PREPARED 'p'")
    assert "pg_local_cache" not in str(db.run(f"EXPLAIN {ROW_1}"))


def test_a_write_prepared_before_a_restart(db):
    db.run(f"BEGIN; {WRITE_CAROL}; PREPARE TRANSACTION 'p'")
    db = db.server.restart()
    assert db.uncached(ROW_1) == ALICE
    assert db.cached("SELECT v FROM t WHERE id = 2") == [("bobby",)]
    db.run("COMMIT PREPARED 'p'")
    assert db.cached(ROW_1) == CAROL


def test_ddl_prepared_before_a_restart(db):
    db.run("BEGIN; ALTER TABLE t DISABLE TRIGGER USER; PREPARE TRANSACTION 'p'")
    db = db.server.restart()
    assert db.read(ROW_1) == ALICE
    db.run("COMMIT PREPARED 'p'")
    db.run(f"{WRITE_CAROL}; SELECT local_cache.reconcile_table('t')")
    assert db.cached(ROW_1) == CAROL


def test_kill_9_empties_an_unlogged_table_and_its_entries(db):
    server = db.server
    db.run("CREATE UNLOGGED TABLE scratch AS TABLE t; ALTER TABLE scratch ADD PRIMARY KEY (id)")
    db.attach("scratch")
    unlogged_row = "SELECT v FROM scratch WHERE id = 1"
    assert db.cached(unlogged_row) == ALICE
    db.run(f"BEGIN; {WRITE_CAROL}")
    os.kill(db.pid, signal.SIGKILL)
    wait_until(lambda: server.cluster.log_file.read_text().count("ready to accept connections") == 2)
    server.disconnect()
    db = server.session()
    assert db.read(unlogged_row) == []
    assert_cache_follows_writes(db)


def test_without_the_preload(db):
    db = db.server.restart({"shared_preload_libraries": ""})
    db.run("LOAD 'pg_local_cache'")
    assert_ordinary_work_succeeds(db)
    assert db.value("SELECT local_cache.get('t', 1)") == '{"id":1,"v":"carol","n":null}'
    health = db.value("SELECT local_cache.health()")
    assert (health["ready"], health["preloaded"]) == (False, False)
    assert db.server.metrics()["up"] == 0
    assert not db.status().served
    assert db.value("SELECT local_cache.detach_table('t')")
    db.run("DROP EXTENSION pg_local_cache")


def test_preloaded_but_not_created(start_server):
    db = start_server(create_extension=False).session()
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'alice'), (2, 'bobby')")
    assert_ordinary_work_succeeds(db)


def copy_database(db):
    """A database named copy, whose tables and triggers have the same OIDs as the original's."""
    db.server.disconnect()
    admin = db.server.session("template1")
    admin.run("CREATE DATABASE copy TEMPLATE postgres")
    return admin


def test_another_database_neither_uses_nor_disturbs_the_cache(db):
    server = copy_database(db).server
    assert_ordinary_work_succeeds(server.session("copy"))
    assert server.session().hit(ROW_1) == ALICE


@pytest.mark.parametrize("remove", ["DROP DATABASE postgres", "ALTER DATABASE postgres RENAME TO original"])
def test_another_database_takes_the_served_name(db, remove):
    admin = copy_database(db)
    with admin.server.cluster.connect("copy") as copy:
        copy.execute("UPDATE t SET v = 'copied'")
    admin.run(remove)
    admin.run("ALTER DATABASE copy RENAME TO postgres")
    assert admin.server.session().cached(ROW_1) == [("copied",)]


def test_a_write_while_the_database_had_another_name(db):
    db.server.disconnect()
    admin = db.server.session("template1")
    admin.run("ALTER DATABASE postgres RENAME TO away")
    with admin.server.cluster.connect("away") as away:
        away.execute(WRITE_CAROL)
    admin.run("ALTER DATABASE away RENAME TO postgres")
    assert admin.server.session().cached(ROW_1) == CAROL


@pytest.mark.since(15)
def test_a_database_dropped_and_recreated_with_the_same_oid(db):
    server = copy_database(db).server
    for name in ("first", "second"):
        server.disconnect()
        with server.cluster.connect("copy") as copy:
            copy.execute("UPDATE t SET v = %s", [name])
        admin = server.session("template1")
        admin.run("DROP DATABASE postgres")
        admin.run("CREATE DATABASE postgres TEMPLATE copy OID 90000")
        assert server.session().cached(ROW_1) == [(name,)]


def test_drop_extension(db):
    other = db.server.session()
    other.run(f"PREPARE row_1 AS {ROW_1}; EXECUTE row_1")
    db.run("DROP EXTENSION pg_local_cache CASCADE")
    db.run(WRITE_CAROL)
    assert other.read("EXECUTE row_1") == CAROL
    db.run("CREATE EXTENSION pg_local_cache")
    db.attach("t")
    assert other.cached("EXECUTE row_1") == CAROL


def test_dump_and_restore(db, start_server):
    db.run("SELECT local_cache.attach_table('t', writable => true, namespace => 'people')")
    dump = db.server.cluster.socket_dir / "dump"
    db.server.cluster.run("pg_dump", "--format=custom", "--file", dump, "postgres")
    restored = start_server(create_extension=False)
    restored.cluster.run("pg_restore", "--dbname=postgres", "--exit-on-error", dump)
    mappings = "TABLE local_cache.mapping"
    assert restored.session().run(mappings) == db.run(mappings) != []
    assert_cache_follows_writes(restored.session())


def test_pg_upgrade(db, installation):
    old = db.server.cluster
    db.server.stop()
    with empty_cluster(installation) as new:
        new.initdb()
        # pg_upgrade writes to its working directory. The new cluster has no preload yet, as is usual.
        run(
            *("env", f"--chdir={new.socket_dir}", installation.bindir / "pg_upgrade", "--username=postgres"),
            *("--old-bindir", installation.bindir, "--new-bindir", installation.bindir),
            *("--old-datadir", old.data_dir, "--new-datadir", new.data_dir),
            *(["--no-sync"] if installation.major >= 15 else []),
            as_server=True,
        )
        new.configure({"shared_preload_libraries": "pg_local_cache", "pg_local_cache.memory_budget_mb": 16})
        new.start()
        upgraded = Server(new)
        assert_cache_follows_writes(upgraded.session())
        upgraded.disconnect()


def skip_to_xid(server, xid):
    """Freeze every row, then move the transaction counter forward by less than half its range."""
    server.session().run("VACUUM FREEZE")
    server.stop()
    cluster = server.cluster
    cluster.run("pg_resetwal", "-x", str(xid), "-u", str(xid), cluster.data_dir)
    segment = cluster.data_dir / "pg_xact" / f"{xid // XIDS_PER_SEGMENT:04X}"
    run("truncate", f"--size={XIDS_PER_SEGMENT // 4}", segment, as_server=True)
    cluster.start()
    return server.session()


def test_transaction_id_wraparound(db):
    frozen_row = "SELECT v FROM t WHERE id = 2"
    for xid in (1_500_000_000, 3_000_000_000, 2**32 - 10):
        db = skip_to_xid(db.server, xid)
        assert db.cached(frozen_row) == [("bobby",)]
    old = db.server.session()
    old.run(
        "BEGIN; DECLARE c CURSOR FOR SELECT local_cache.get('t', 1)::json->>'v' FROM generate_series(1, 20)"
    )
    for version in range(20):
        db.run("UPDATE t SET v = %s WHERE id = 1", [str(version)])
        assert db.cached(ROW_1) == [(str(version),)]
        assert old.run("FETCH c") == ALICE
    assert db.value("SELECT txid_current()") > 2**32
    assert db.hit(frozen_row) == [("bobby",)]


def set_enabled(db, value, *sessions):
    db.run(f"ALTER SYSTEM SET pg_local_cache.enabled = {value}")
    db.run("SELECT pg_reload_conf()")
    for session in (db, *sessions):
        wait_until(lambda session=session: session.value("SHOW pg_local_cache.enabled") == value)


def test_the_kill_switch(db):
    reads = ["EXECUTE row_1", ROW_1, "SELECT local_cache.get('t', 1)::json->>'v'"]
    db.run(f"PREPARE row_1 AS {ROW_1}; EXECUTE row_1")
    set_enabled(db, "off")
    assert [db.uncached(read) for read in reads] == [ALICE] * 3
    assert not db.value("SELECT local_cache.health()")["ready"]
    db.run(WRITE_CAROL)
    set_enabled(db, "on")
    assert [db.cached(read) for read in reads] == [CAROL] * 3


def test_the_cache_starts_empty_after_the_kill_switch_even_if_nobody_read_meanwhile(db):
    set_enabled(db, "off")
    set_enabled(db, "on")
    with db.server.counting() as counted:
        assert db.read(ROW_1) == ALICE
    assert (counted.misses, counted.hits) == (1, 1)


def test_a_write_made_while_switched_off_commits_after_switching_on(db):
    writer = db.server.session()
    set_enabled(db, "off", writer)
    writer.run(f"BEGIN; {WRITE_CAROL}")
    set_enabled(db, "on", writer)
    assert db.read(ROW_1) == ALICE
    writer.run("COMMIT")
    assert db.cached(ROW_1) == CAROL


def test_a_session_that_reads_while_its_database_is_being_dropped(db):
    db.run("CREATE TABLE u (id int PRIMARY KEY)")
    db.attach("u")
    server = copy_database(db).server
    last, admin = server.session(), server.session("template1")
    last.run(WRITE_CAROL)
    last.cached(ROW_1)
    with ThreadPoolExecutor() as thread:
        dropping = thread.submit(admin.run, "DROP DATABASE postgres")
        # The drop empties the cache, and then gives other sessions a few seconds to leave.
        wait_until(lambda: last.value("SELECT entries = 0 FROM local_cache.metrics()"))
        assert last.read(ROW_1) == CAROL
        last.connection.close()
        server.stock.connection.close()
    dropping.result()
    admin.run("CREATE DATABASE postgres TEMPLATE copy")
    server.disconnect()
    db = server.session()
    assert db.read("SELECT FROM u WHERE id = 1") == []
    assert db.cached(ROW_1) == ALICE
