"""Eviction within the budget, growth of the index, and damaged entries."""

import ctypes
import os
from contextlib import ExitStack

import pytest

from devtools.machine import SERVER_ACCOUNT
from tests.extension.harness import CAROL, ROW_1, WRITE_CAROL

SMALLEST_BUDGET = {"pg_local_cache.memory_budget_mb": 16}
DEFAULT_BUDGET = {"pg_local_cache.memory_budget_mb": 384}


def create_rows(db, count, width):
    """Table t, each of whose values can be told from its key."""
    db.run(f"""
        CREATE FUNCTION expected(id int) RETURNS text IMMUTABLE LANGUAGE sql
            RETURN rpad(id::text, {width}, '.');
        CREATE UNLOGGED TABLE t (id int PRIMARY KEY, v text);
        INSERT INTO t SELECT id, expected(id) FROM generate_series(1, {count}) id""")
    db.attach("t")


def read_range(db, first, last):
    """Read each row once, check it, and return the counters."""
    with db.server.counting() as counted:
        wrong = db.value(f"""
            SELECT count(*) FROM generate_series({first}, {last}) id
            WHERE local_cache.get('t', id)
                IS DISTINCT FROM format('{{"id":%s,"v":"%s"}}', id, expected(id))""")
    assert wrong == 0
    return counted


def test_eviction_keeps_rows_within_the_budget(start_server):
    db = start_server(SMALLEST_BUDGET).session()
    create_rows(db, 40_000, "10 + id * 37 % 1500")
    for first in range(1, 40_000, 2000):
        for _ in range(4):
            read_range(db, first, first + 1999)
    metrics = db.server.metrics()
    allocated = db.value("SELECT sum(allocated_size) FROM pg_shmem_allocations WHERE name ~ 'pg_local_cache'")
    assert metrics["evictions_total"] > 0
    assert 8 * 2**20 < db.status().bytes <= allocated <= metrics["memory_budget_bytes"] == 16 * 2**20
    assert db.status().entries == metrics["entries"]
    assert db.run("SELECT * FROM local_cache.verify('t')") == [(metrics["entries"], 0)]


def test_a_cold_scan_does_not_push_out_the_hot_set(start_server):
    db = start_server(SMALLEST_BUDGET).session()
    create_rows(db, 50_000, 1000)
    for _ in range(3):
        read_range(db, 1, 2000)
    scan = read_range(db, 2001, 50_000)
    assert db.status().entries < scan.misses / 2
    assert read_range(db, 1, 2000).hits >= 1900


def test_a_full_cache_adopts_a_new_hot_set_of_another_size(start_server):
    db = start_server(SMALLEST_BUDGET).session()
    create_rows(db, 101_000, "CASE WHEN id <= 100000 THEN 150 ELSE 1900 END")
    assert read_range(db, 1, 100_000).fills < 100_000
    for _ in range(8):
        read_range(db, 100_001, 101_000)
    assert read_range(db, 100_001, 101_000).hits >= 950


@pytest.mark.parametrize("cap", [1, 1000])
def test_cache_entries_caps_the_rows(start_server, cap):
    db = start_server({"pg_local_cache.cache_entries": cap}).session()
    create_rows(db, 5000, 10)
    for first in range(1, 5000, 500):
        for _ in range(4):
            read_range(db, first, first + 499)
        assert db.server.metrics()["entries"] <= cap
    metrics = db.server.metrics()
    assert metrics["cache_capacity"] == cap
    assert metrics["entries"] > cap * 0.8


def test_the_space_of_invalidated_rows_is_used_again(start_server):
    db = start_server(SMALLEST_BUDGET).session()
    create_rows(db, 4000, 1000)
    for invalidate in ("UPDATE t SET v = v", "SELECT local_cache.invalidate('public.t')") * 5:
        db.run(invalidate)
        for _ in range(3):
            read_range(db, 1, 4000)
        assert read_range(db, 1, 4000).hits >= 3800


def test_a_growing_index_loses_no_row_and_no_invalidation(start_server):
    db = start_server(DEFAULT_BUDGET).session()
    create_rows(db, 100_000, 10)
    for last in (1000, 10_000, 100_000):
        read_range(db, 1, last)
        assert read_range(db, 1, last).hits == last
        assert db.run("SELECT * FROM local_cache.verify('t')") == [(db.status().entries, 0)]
    entries = db.status().entries
    db.run("UPDATE t SET v = v WHERE id <= 1000")
    assert db.status().entries == entries - 2 * 1000
    assert read_range(db, 1, 100_000).misses == 1000


def test_a_fill_that_waits_while_the_index_grows_cannot_publish_a_replaced_row(start_server):
    """A new bucket has had no change, and neither has one that was just split. Each fill waits for TOAST."""
    server = start_server(DEFAULT_BUDGET)
    db, gate = server.session(), server.session()
    db.run("""
        CREATE TABLE t (id int PRIMARY KEY, v text, toasted text);
        ALTER TABLE t ALTER toasted SET STORAGE EXTERNAL;
        INSERT INTO t SELECT generate_series(-19, 0), 'old', repeat('x', 4000);
        INSERT INTO t SELECT generate_series(1, 20000)""")
    db.attach("t")
    toast_index = db.value("""
        SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class c ON indrelid = reltoastrelid
         WHERE c.oid = 't'::regclass""")
    gate.run(f"BEGIN; REINDEX INDEX {toast_index}")
    reads = [f"SELECT v FROM t WHERE id = {key}" for key in range(-19, 1)]
    with ExitStack() as fills:
        for read in reads:
            fills.enter_context(server.session().waiting_in(read))
        db.run("UPDATE t SET v = 'new' WHERE id <= 0")
        # About as many rows as make each shard split once.
        db.run("SELECT count(local_cache.get('t', id)) FROM generate_series(1, 20000) AS id")
        gate.run("ROLLBACK")
    assert [db.value(read) for read in reads] == ["new"] * len(reads)


def flip_a_byte_of(marker, db):
    """Damage the cache's copy of a value, through the System V segment that postmaster.pid names."""
    segment_id = int((db.server.cluster.data_dir / "postmaster.pid").read_text().splitlines()[6].split()[1])
    libc = ctypes.CDLL(None, use_errno=True)
    libc.shmat.restype = ctypes.c_ssize_t
    # Root in a container may lack the capability to attach another account's segment.
    account = os.geteuid()
    os.seteuid(SERVER_ACCOUNT.pw_uid)
    try:
        base = libc.shmat(segment_id, None, 0)
    finally:
        os.seteuid(account)
    assert base != -1, os.strerror(ctypes.get_errno())
    areas = db.run("SELECT off, size FROM pg_shmem_allocations WHERE name ~ 'pg_local_cache'")
    positions = [(off, ctypes.string_at(base + off, size).find(marker)) for off, size in areas]
    [address] = [base + off + position for off, position in positions if position >= 0]
    ctypes.c_ubyte.from_address(address).value ^= 1
    libc.shmdt(ctypes.c_void_p(base))


def test_a_corrupt_entry_is_dropped_counted_and_read_from_the_table(start_server):
    db = start_server({"shared_memory_type": "sysv"}).session()
    db.create_t()
    db.run("UPDATE t SET v = 'marker' WHERE id = 1")
    assert db.cached(ROW_1) == [("marker",)]
    flip_a_byte_of(b"marker", db)
    with db.server.counting() as counted:
        assert db.read(ROW_1) == [("marker",)]
    assert (counted.corrupt_entries, counted.misses, counted.hits) == (1, 1, 1)


@pytest.mark.usefixtures("t")
def test_verify_finds_and_drops_an_entry_that_differs_from_the_table(server, db):
    # Editing the catalog by hand is the one way to stop the triggers unannounced.
    db.run("UPDATE pg_trigger SET tgenabled = 'D' WHERE tgrelid = 't'::regclass")
    server.session().run(WRITE_CAROL)
    db.run("UPDATE pg_trigger SET tgenabled = 'A' WHERE tgrelid = 't'::regclass")
    assert db.run("SELECT * FROM local_cache.verify('t')") == [(1, 1)]
    assert db.cached(ROW_1) == CAROL


def test_verify_checks_every_row_when_they_take_several_batches(db):
    db.run("CREATE TABLE t AS SELECT generate_series(1, 70000) AS id; ALTER TABLE t ADD PRIMARY KEY (id)")
    db.attach("t")
    db.run("SELECT count(local_cache.get('t', id)) FROM t")
    db.run("SET maintenance_work_mem = '1MB'")
    assert db.status().entries > 2**20 / 16
    assert db.run("SELECT * FROM local_cache.verify('t')") == [(db.status().entries, 0)]
