"""Readers beside pgbench's read-write script never see a balance from before the last commit."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

BALANCES = {
    "aid": "SELECT abalance FROM pgbench_accounts WHERE aid = %s",
    "tid": "SELECT tbalance FROM pgbench_tellers WHERE tid = %s",
    "bid": "SELECT bbalance FROM pgbench_branches WHERE bid = %s",
}
LAST_COMMIT = "SELECT position, aid, tid, bid FROM pgbench_history ORDER BY position DESC LIMIT 1"


def read_while(writing, session, prepare):
    """Each balance that the last commit changed, with the last commits before and after reading it."""
    observations = []
    while not writing.done():
        [(before, *keys)] = session.run(LAST_COMMIT)
        balances = {
            (column, key): session.run(query, [key], prepare=prepare)[0][0]
            for (column, query), key in zip(BALANCES.items(), keys, strict=True)
        }
        [(after, *_)] = session.run(LAST_COMMIT)
        observations += [(row, balance, before, after) for row, balance in balances.items()]
    return observations


def test_no_reader_sees_a_row_older_than_the_last_commit(server, db):
    server.cluster.run("pgbench", "--initialize", "--scale=1", "--init-steps=dtGp", "postgres")
    # Every transaction holds the only branch when it writes history, so positions are in commit order.
    db.run("ALTER TABLE pgbench_history ADD position serial PRIMARY KEY")
    db.run("INSERT INTO pgbench_history (aid, tid, bid, delta) VALUES (1, 1, 1, 0)")
    for table in ("accounts", "tellers", "branches"):
        db.attach(f"pgbench_{table}")
    db.run("SELECT count(local_cache.get('pgbench_accounts', aid)) FROM pgbench_accounts")

    with server.counting() as counted, ThreadPoolExecutor() as threads:
        options = ["--no-vacuum", "--client=3", "--transactions=1000", "--rate=1500"]
        writing = threads.submit(server.cluster.run, "pgbench", *options, "postgres")
        readers = [
            threads.submit(read_while, writing, server.session(), prepare) for prepare in (False, True)
        ]
    assert "3000/3000" in writing.result()
    assert min(counted.hits, counted.invalidations) > 0

    changes = defaultdict(list)
    for position, delta, *keys in db.run("SELECT position, delta, aid, tid, bid FROM pgbench_history"):
        for row in zip(BALANCES, keys, strict=True):
            changes[row].append((position, delta))
    for reader in readers:
        for row, balance, before, after in reader.result():
            assert balance in balances_between(changes[row], before, after), row


def balances_between(changes, first, last):
    balances = [sum(delta for position, delta in changes if position <= first)]
    for _, delta in sorted(change for change in changes if first < change[0] <= last):
        balances.append(balances[-1] + delta)
    return balances
