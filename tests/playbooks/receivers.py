"""Replication clients that start to stream, and then neither read nor confirm."""

from contextlib import closing

from tests.playbooks.harness import DATABASE, eventually


def _stalled(host, kind, start, *first):
    connection = host.cluster.connect(DATABASE, replication=kind, application_name="stalled")
    for command in first:
        connection.execute(command)
    connection.pgconn.send_query(f"START_REPLICATION {start}".encode())
    streaming = "SELECT FROM pg_stat_replication WHERE application_name = 'stalled' AND state <> 'startup'"
    eventually(lambda: host.sql(f"SELECT EXISTS ({streaming})"))
    return closing(connection)


def stalled_standby(host):
    return _stalled(host, "true", host.sql("SELECT pg_current_wal_flush_lsn()::text"))


def stalled_consumer(host, slot, *first):
    """Of the publication p."""
    start = f"SLOT {slot} LOGICAL 0/0 (proto_version '1', publication_names 'p')"
    return _stalled(host, "database", start, *first)
