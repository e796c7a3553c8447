"""The processes of the stress test.

Rows come in groups that are always written together and share a version, which only rises. A row's payload
follows from its key and version. Writes that will be rolled back use a negative version.

A second table, notes, has one writer, which takes each row through its versions by SQL or RESP at random.
Every third version of a note is its absence.
"""

import contextlib
import hashlib
import json
import random
import time
from collections import Counter

import psycopg

from tests.extension import resp

GROUPS = 40
GROUP_SIZE = 3
ROWS = GROUPS * GROUP_SIZE
NOTES = 4
# Of every size: in line, toasted, and too big to cache.
SCHEMA = f"""
    CREATE FUNCTION payload(id int, version int) RETURNS text IMMUTABLE LANGUAGE sql
        RETURN repeat(md5(id || ':' || version), 1 + (((id + version) % 18) ^ 2)::int);
    CREATE TABLE t (id int PRIMARY KEY, version int, payload text);
    ALTER TABLE t ALTER payload SET STORAGE EXTERNAL;
    INSERT INTO t SELECT id, 0, payload(id, 0) FROM generate_series(0, {ROWS - 1}) id;
    CREATE TABLE notes (LIKE t INCLUDING ALL);
    CREATE FUNCTION stable_version(wanted int) RETURNS int STABLE LANGUAGE sql
        AS 'SELECT version FROM t WHERE id = wanted'"""

# Set in each process: the last acknowledged version of each group and note, the event that ends the run,
# and a RESP connection.
acknowledged = None
acknowledged_notes = None
finished = None
client = None


def share(versions, note_versions, event, port):
    global acknowledged, acknowledged_notes, finished, client
    acknowledged, acknowledged_notes, finished = versions, note_versions, event
    client = resp.Connection(port)
    assert client.call("AUTH", resp.TOKEN) == "OK"


def call(*words):
    """A RESP command, sent again for as long as it is cancelled."""
    while isinstance(reply := client.call(*words), resp.Error):
        assert reply.sqlstate == "57014", reply
    return reply


def as_tuple(row):
    return row["id"], row["version"], row["payload"]


def payload(key, version):
    return hashlib.md5(f"{key}:{version}".encode()).hexdigest() * (1 + ((key + version) % 18) ** 2)


def pick_group(chance):
    """A few groups get most of the traffic, so that reads and writes collide."""
    return chance.randrange(4 if chance.random() < 0.7 else GROUPS)


def keys_of(group):
    return list(range(group * GROUP_SIZE, (group + 1) * GROUP_SIZE))


def repeat(step, cluster, seed, rounds=None):
    """Run a step so many times, or until the run ends, through cancellations and terminations."""
    chance, outcomes = random.Random(seed), Counter()
    while not finished.is_set() and outcomes["done"] != rounds:
        try:
            with contextlib.closing(cluster.connect()) as connection:
                connection.execute(f"SET application_name = {step.__name__}")
                while not finished.is_set() and outcomes["done"] != rounds:
                    step(connection, chance)
                    outcomes["done"] += 1
        except psycopg.errors.QueryCanceled:
            outcomes["cancelled"] += 1
        except psycopg.OperationalError as error:
            # A terminated backend may be gone before it says why. A crash stops the server.
            if error.sqlstate not in (None, "57P01"):
                raise
            outcomes["terminated"] += 1
    return outcomes


def write(connection, chance):
    groups = sorted({pick_group(chance) for _ in range(chance.choice([1, 1, 1, 5]))})
    undone = chance.random() < 0.15
    version = "-1" if undone else "version + 1"
    assignments = f"version = {version}, payload = payload(id, {version})"
    connection.execute("BEGIN")
    written = {}
    for group in groups:
        keys = keys_of(group)
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [group])
        [(written[group],), *_] = connection.execute(
            f"UPDATE t SET {assignments} WHERE id = ANY(%s) RETURNING version",
            [keys],
        )
        own = connection.execute("SELECT version FROM t WHERE id = %s", [chance.choice(keys)]).fetchall()
        assert own == [(written[group],)], "a transaction did not see its own write"
    if undone:
        connection.execute("ROLLBACK")
    elif chance.random() < 0.1:
        connection.execute(f"PREPARE TRANSACTION '{chance.getrandbits(64)}'")
    else:
        connection.execute("COMMIT")
        with acknowledged.get_lock():
            for group, latest in written.items():
                acknowledged[group] = max(acknowledged[group], latest)


def read(connection, chance):
    group = pick_group(chance)
    keys = keys_of(group)
    oldest_allowed = acknowledged[group]
    prepare = chance.random() < 0.5
    columns = "id, version, payload"
    match chance.randrange(6):
        case 0:
            keys = [chance.choice(keys)]
            rows = connection.execute(
                f"SELECT {columns} FROM t WHERE id = %s", keys, prepare=prepare
            ).fetchall()
        case 1:
            query = f"SELECT {columns} FROM t WHERE id = ANY(%s) ORDER BY id"
            rows = connection.execute(query, [keys], prepare=prepare).fetchall()
        case 2:
            [(texts,)] = connection.execute("SELECT local_cache.mget('t', %s)", [keys], prepare=prepare)
            rows = [as_tuple(json.loads(text)) for text in texts]
        case 3:
            keys = [chance.choice(keys)]
            rows = [as_tuple(resp.decoded(call("GET", resp.key(*keys))))]
        case 4:
            rows = [as_tuple(row) for row in resp.decoded(call("MGET", *map(resp.key, keys)))]
        case _:
            # The pause ages the snapshot. The subquery keeps the outer scan away from the cache.
            query = """
                SELECT id, stable_version(id), payload FROM t
                WHERE id = ANY(%s) AND (SELECT pg_sleep(0.001)) IS NOT NULL ORDER BY id"""
            rows = connection.execute(query, [keys], prepare=prepare).fetchall()
    assert [key for key, _, _ in rows] == keys
    versions = {version for _, version, _ in rows}
    assert len(versions) == 1, f"one statement saw versions {versions}"
    [version] = versions
    assert version >= oldest_allowed, f"saw version {version} after {oldest_allowed} was acknowledged"
    assert all(text == payload(key, version) for key, _, text in rows), "a torn row"


def note_at(key, version):
    return {"id": key, "version": version, "payload": payload(key, version)} if version % 3 else None


def write_note(connection, chance):
    key = chance.randrange(NOTES)
    version = acknowledged_notes[key] + 1
    note, name = note_at(key, version), resp.key(key, "notes")
    if chance.random() < 0.5:
        call(*(["SET", name, json.dumps(note)] if note else ["DEL", name]))
    elif note:
        upsert = """
            INSERT INTO notes VALUES (%s, %s, %s)
            ON CONFLICT (id) DO UPDATE SET version = excluded.version, payload = excluded.payload"""
        connection.execute(upsert, as_tuple(note))
    else:
        connection.execute("DELETE FROM notes WHERE id = %s", [key])
    acknowledged_notes[key] = version
    assert fetch_note(connection, chance, key) == note, f"version {version} of note {key} was lost"


def fetch_note(connection, chance, key):
    if chance.random() < 0.75:
        return resp.decoded(call("GET", resp.key(key, "notes")))
    return connection.execute("SELECT local_cache.get('notes', %s)::json", [key]).fetchone()[0]


def read_note(connection, chance):
    key = chance.randrange(NOTES)
    oldest = acknowledged_notes[key]
    note = fetch_note(connection, chance, key)
    # A write may have committed and not been acknowledged yet.
    versions = range(oldest, acknowledged_notes[key] + 2)
    assert note in [note_at(key, version) for version in versions], f"note {key} is not in {versions}"


VICTIM = "FROM pg_stat_activity WHERE application_name IN ('read', 'write') ORDER BY random() LIMIT 1"
DISTURBANCES = [
    *[f"SELECT pg_cancel_backend(pid) FROM (SELECT pid {VICTIM}) s"] * 3,
    *[f"SELECT pg_terminate_backend(pid) FROM (SELECT pid {VICTIM}) s"] * 2,
    f"SELECT pg_cancel_backend(pid) {resp.WORKERS}",
    "SELECT local_cache.invalidate('public.t')",
    "VACUUM (TRUNCATE false) t",
    "ALTER TABLE t ADD extra int DEFAULT 1; ALTER TABLE t DROP extra; CLUSTER t USING t_pkey",
    "ALTER TABLE t DISABLE TRIGGER USER",
]


def disturb(connection, chance):
    connection.execute(chance.choice(DISTURBANCES))
    time.sleep(0.02)
    connection.execute("SELECT local_cache.reconcile_table('t')")
    assert connection.execute("SELECT mismatches FROM local_cache.verify('t')").fetchall() == [(0,)]
