"""Servers and sessions that know whether a read came from the cache."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import psycopg
from psycopg import pq

from devtools.cluster import SUPERUSER, running_copy
from devtools.waiting import eventually as wait_until

ROW_1 = "SELECT v FROM t WHERE id = 1"
ALICE = [("alice",)]
CAROL = [("carol",)]
WRITE_CAROL = "UPDATE t SET v = 'carol' WHERE id = 1"


class Session:
    def __init__(self, server, connection):
        self.server = server
        self.connection = connection
        self.pid = connection.info.backend_pid

    def run(self, sql, parameters=None, *, prepare=False):
        """The rows of the last statement, or None if it returns none."""
        cursor = self.connection.execute(sql, parameters, prepare=prepare)
        while cursor.nextset():
            pass
        return None if cursor.description is None else cursor.fetchall()

    def value(self, sql, parameters=None):
        [(value,)] = self.run(sql, parameters)
        return value

    def outcome(self, sql, parameters=None, **options):
        """The rows, or the SQLSTATE of the error."""
        try:
            return self.run(sql, parameters, **options)
        except psycopg.Error as error:
            if self.connection.broken:
                raise
            return error.sqlstate

    def read(self, sql, parameters=None):
        """Read twice, so that whatever the first read left in the cache is checked too."""
        rows = self.run(sql, parameters)
        assert self.run(sql, parameters) == rows
        return rows

    def hit(self, sql, parameters=None):
        """Rows that must already be in the cache."""
        with self.server.only_hits():
            return self.run(sql, parameters)

    def cached(self, sql, parameters=None):
        """Rows that must be in the cache by the second read."""
        rows = self.run(sql, parameters)
        assert self.hit(sql, parameters) == rows
        return rows

    def uncached(self, sql, parameters=None):
        """Rows that must neither come from the cache nor enter it."""
        with self.server.counting() as counted:
            rows = self.read(sql, parameters)
        assert (counted.hits, counted.fills) == (0, 0)
        return rows

    def attach(self, table):
        self.run("SELECT local_cache.attach_table(%s)", [table])

    def create_t(self, persistence=""):
        """The table that most tests use, with row 1 in the cache."""
        self.run(f"CREATE {persistence} TABLE t (id int PRIMARY KEY, v text)")
        self.run("INSERT INTO t VALUES (1, 'alice'), (2, 'bobby')")
        self.attach("t")
        assert self.cached(ROW_1) == ALICE

    def status(self, table="t"):
        """The table's row in tables()."""
        query = "SELECT to_jsonb(s) FROM local_cache.tables() s WHERE relation = %s::regclass"
        return SimpleNamespace(**self.value(query, [table]))

    @contextmanager
    def waiting_in(self, sql):
        """Leave a statement waiting for a lock or a standby; the block must release it. Yields a future."""
        waiting = """
            SELECT cardinality(pg_blocking_pids(pid)) > 0 OR wait_event = 'SyncRep'
            FROM pg_stat_activity WHERE pid = %s"""
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(self.run, sql)
            wait_until(lambda: future.done() or self.server.stock.value(waiting, [self.pid]))
            assert not future.done(), f"did not wait: {future.result()}"
            try:
                yield future
            except BaseException:
                self.connection.cancel()
                raise


class Server:
    def __init__(self, cluster, database="postgres"):
        self.cluster = cluster
        self.database = database
        self.major = cluster.installation.major
        self._sessions = []
        self._stock = None

    def session(self, database=None, **options):
        self._sessions.append(Session(self, self.cluster.connect(database or self.database, **options)))
        return self._sessions[-1]

    @property
    def stock(self):
        """A session that plans as stock PostgreSQL does. Switching one over would discard its plans."""
        if self._stock is None:
            self._stock = self.session(options="-c pg_local_cache.sql_cache=off")
        return self._stock

    def accepts_connections(self):
        address = f"host={self.cluster.socket_dir} port={self.cluster.port} user={SUPERUSER}"
        return pq.PGconn.ping(address.encode()) == pq.Ping.OK

    def disconnect(self):
        for session in self._sessions:
            session.connection.close()
        self._sessions.clear()
        self._stock = None

    def stop(self, mode="fast"):
        self.disconnect()
        self.cluster.pg_ctl("stop", f"--mode={mode}")

    def restart(self, settings=None, mode="fast"):
        """Returns a session on the restarted server."""
        self.stop(mode)
        self.cluster.configure(settings or {})
        self.cluster.start()
        return self.session()

    def metrics(self):
        return self.stock.value("SELECT to_jsonb(m) FROM local_cache.metrics() m")

    @contextmanager
    def counting(self):
        """After the block, holds how far each counter moved: hits, misses, fills, evictions and so on."""
        counted = SimpleNamespace()
        before = self.metrics()
        yield counted
        for name, value in self.metrics().items():
            if name.endswith("_total"):
                setattr(counted, name.removeprefix("sql_cache_").removesuffix("_total"), value - before[name])

    @contextmanager
    def only_hits(self):
        with self.counting() as counted:
            yield
        assert (counted.hits > 0, counted.misses, counted.bypasses) == (True, 0, 0)


@contextmanager
def standby_of(primary):
    with running_copy(primary.cluster, {}) as cluster:
        wait_until(lambda: primary.stock.run("SELECT FROM pg_stat_replication WHERE replay_lsn IS NOT NULL"))
        standby = Server(cluster)
        yield standby
        standby.disconnect()
