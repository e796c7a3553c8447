"""Subscribers, standbys and promotion."""

import pytest

from devtools.cluster import SUPERUSER
from tests.extension.harness import ALICE, CAROL, ROW_1, WRITE_CAROL, standby_of, wait_until

BATCH = "SELECT * FROM t WHERE id IN (1, 2, 3)"


@pytest.fixture
def subscribe(start_server):
    """Returns sessions on a publisher without the extension, and on a subscriber whose table t is cached."""

    def connect(options=""):
        server = start_server({"wal_level": "logical", "wal_writer_delay": "10ms"})
        subscriber = server.session()
        subscriber.create_t()
        subscriber.run("CREATE DATABASE origin")
        publisher = server.session("origin")
        publisher.run("""
            CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'alice'), (2, 'bobby');
            CREATE PUBLICATION everything FOR ALL TABLES""")
        # Within one cluster, CREATE SUBSCRIPTION would wait for itself if it made the slot.
        publisher.run("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')")
        origin = f"host={server.cluster.socket_dir} dbname=origin user={SUPERUSER}"
        subscriber.run(f"""
            CREATE SUBSCRIPTION copy CONNECTION '{origin}' PUBLICATION everything
            WITH (create_slot = false, copy_data = false {options})""")
        return publisher, subscriber

    return connect


def assert_replicated(publisher, subscriber):
    expected = publisher.run("TABLE t ORDER BY id")
    wait_until(lambda: subscriber.run("TABLE t ORDER BY id") == expected)
    assert subscriber.read(BATCH) == expected


def test_logical_replication_apply(subscribe):
    publisher, subscriber = subscribe()
    for write in (
        WRITE_CAROL,
        "UPDATE t SET id = 3 WHERE id = 2",
        "DELETE FROM t WHERE id = 3",
        "TRUNCATE t",
    ):
        subscriber.read(BATCH)
        subscriber.hit(ROW_1)
        publisher.run(write)
        assert_replicated(publisher, subscriber)


def test_a_trigger_under_apply_reads_the_applied_row(subscribe):
    publisher, subscriber = subscribe()
    subscriber.run("""
        CREATE TABLE seen (v text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE s text; BEGIN
            SELECT v INTO s FROM public.t WHERE id = 1;
            INSERT INTO public.seen VALUES (s);
            RETURN NEW;
        END $$;
        CREATE TRIGGER a_first AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note();
        ALTER TABLE t ENABLE ALWAYS TRIGGER a_first""")
    subscriber.cached(ROW_1)
    publisher.run(WRITE_CAROL)
    assert_replicated(publisher, subscriber)
    assert subscriber.run("TABLE seen") == CAROL


@pytest.mark.since(15)
def test_a_two_phase_subscription(subscribe):
    publisher, subscriber = subscribe(", two_phase = true")
    wait_until(lambda: subscriber.value("SELECT subtwophasestate = 'e' FROM pg_subscription"))
    assert subscriber.hit(ROW_1) == ALICE
    publisher.run(f"BEGIN; {WRITE_CAROL}; PREPARE TRANSACTION 'p'")
    wait_until(lambda: subscriber.run("SELECT FROM pg_prepared_xacts WHERE database = 'postgres'"))
    assert subscriber.uncached(ROW_1) == ALICE
    publisher.run("COMMIT PREPARED 'p'")
    assert_replicated(publisher, subscriber)
    assert subscriber.hit(ROW_1) == CAROL


@pytest.fixture
def primary(start_server):
    session = start_server().session()
    session.create_t()
    return session


def test_a_standby_reads_the_table_until_it_is_promoted(primary):
    primary.run("CREATE UNLOGGED TABLE scratch AS TABLE t; ALTER TABLE scratch ADD PRIMARY KEY (id)")
    primary.attach("scratch")
    unlogged_row = "SELECT v FROM scratch WHERE id = 1"
    with standby_of(primary.server) as server:
        standby = server.session()
        standby.run(f"PREPARE row_1 AS {ROW_1}")
        assert standby.uncached("EXECUTE row_1") == ALICE
        assert standby.uncached("SELECT local_cache.get('t', 1)::json->>'v'") == ALICE
        assert standby.value("SELECT local_cache.health()")["in_recovery"]
        for query in (unlogged_row, "SELECT local_cache.get('scratch', 1)"):
            assert standby.outcome(query) == standby.outcome("TABLE scratch") == "0A000"

        primary.run(WRITE_CAROL)
        primary.run("BEGIN; UPDATE t SET v = 'dave' WHERE id = 1; PREPARE TRANSACTION 'p'")
        wait_until(lambda: standby.run("TABLE t ORDER BY id")[0] == (1, "carol"))
        assert standby.uncached("EXECUTE row_1") == CAROL

        primary.server.stop()
        server.cluster.pg_ctl("promote")
        assert standby.read("EXECUTE row_1") == CAROL
        standby.run("COMMIT PREPARED 'p'")
        assert standby.cached("EXECUTE row_1") == [("dave",)]
        assert standby.read(unlogged_row) == []


def test_a_session_that_outlives_its_databases_name_on_a_standby(primary):
    # Only on a standby can a database be renamed under a session.
    with standby_of(primary.server) as server:
        old = server.session()
        assert old.read(ROW_1) == ALICE
        primary.server.disconnect()
        admin = primary.server.session("template1")
        admin.run("ALTER DATABASE postgres RENAME TO old")
        admin.run("CREATE DATABASE postgres")
        replacement = primary.server.session()
        replacement.run("CREATE EXTENSION pg_local_cache")
        replacement.create_t()
        primary.server.stop()
        server.cluster.pg_ctl("promote")

        new = server.session()
        assert new.cached(ROW_1) == ALICE
        assert old.read(ROW_1) == ALICE
        new.run(WRITE_CAROL)
        assert new.cached(ROW_1) == CAROL
