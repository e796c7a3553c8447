"""A server on which stores are declared as a rollout declares them, without Ansible's overhead."""

from contextlib import contextmanager

import pytest

from devtools.stores import server_option
from plugins.module_utils import server, store_list, stores, sweep, sweep_status, tables
from plugins.module_utils.errors import Failure
from plugins.modules import kv_stores
from tests.extension.harness import Server, wait_until

# pg_cron's launcher finds no slot.
NO_SCHEDULER = {"max_worker_processes": 0}
LIBPQ = {"cron.use_background_workers": "off"}
# What a refusal, or check mode, must leave as it was.
CATALOG = """
SELECT ARRAY(SELECT concat_ws(' ', relname, relpersistence, relacl, relnatts) FROM pg_class WHERE oid >= 16384
             UNION ALL SELECT proname || prosrc FROM pg_proc WHERE oid >= 16384
             UNION ALL SELECT extname FROM pg_extension UNION ALL SELECT rolname FROM pg_roles ORDER BY 1)"""


@contextmanager
def hidden(path):
    """A file of a private installation."""
    moved = path.rename(path.with_suffix(".hidden"))
    try:
        yield
    finally:
        moved.rename(path)


class Site(Server):
    def __init__(self, cluster, state_dir):
        super().__init__(cluster)
        self.options = server_option(cluster, state_dir)

    @property
    def managed(self):
        return server.Server(self.options)

    def run(self, sql, parameters=None):
        return self.stock.run(sql, parameters)

    def value(self, sql, parameters=None):
        return self.stock.value(sql, parameters)

    def module(self, *entries, check_mode=False, lock_timeout_ms=100, retry_seconds=60):
        patience = {"lock_timeout_ms": lock_timeout_ms, "retry_seconds": retry_seconds}
        return kv_stores.work({"server": self.options, "stores": list(entries), **patience}, check_mode)

    def declare(self, *entries, **patience):
        """Returns what was done. Check mode must have foretold it, and a second run must do nothing."""
        before = self.value(CATALOG)
        foretold = self.module(*entries, check_mode=True)["changes"]
        assert self.value(CATALOG) == before
        assert self.module(*entries, **patience)["changes"] == foretold
        with self.managed.session() as session:
            attachments = tables.present(store_list.as_tables(store_list.parse(entries)))
            tables.attach(session, attachments, tables.Patience(100, 60))
        again = self.module(*entries)
        assert (again["changed"], again["queries"]) == (False, [])
        return foretold

    def refusal(self, *entries):
        before = self.value(CATALOG)
        with pytest.raises(Failure) as failure:
            self.module(*entries)
        assert self.value(CATALOG) == before
        return str(failure.value)

    def changes(self, *entries):
        listed = store_list.parse(entries)
        return stores.observe(self.managed, listed).changes(listed)

    def status(self, *entries):
        return sweep_status.observe(self.managed, store_list.parse(entries))

    def sweep(self):
        """What pg_cron would run, now."""
        with self.cluster.connect(user=sweep.ROLE) as connection:
            connection.execute(sweep.COMMAND)

    def age(self, interval):
        """As if the last sweep were that long ago."""
        then = f"now() - interval '{interval}'"
        self.run(f"UPDATE local_cache_kv.sweeps SET caught_up_at = {then}, swept_at = {then}")

    def fill(self, table, count, expires_at="now() - interval '1 hour'", prefix="k"):
        """The expiry may use the row's number, n."""
        rows = f"SELECT '{prefix}' || n, to_jsonb(n), {expires_at} FROM generate_series(1, {count}) AS n"
        self.run(f"INSERT INTO {table} {rows}")

    def keys(self, table):
        return self.value(f"SELECT ARRAY(SELECT key FROM {table} ORDER BY 1)")

    def run_jobs_at_next_start(self, database=None):
        """Spares a test the wait for the next full minute."""
        self.session(database).run("UPDATE cron.job SET schedule = '@reboot' WHERE jobname ~ '^pg_local'")

    def await_jobs(self, database=None):
        """The outcomes of our two jobs."""
        session = self.session(database)
        runs = """SELECT status, return_message FROM cron.job_run_details JOIN cron.job USING (jobid)
                    WHERE jobname ~ '^pg_local' AND status IN ('succeeded', 'failed')"""
        wait_until(lambda: len(session.run(runs)) >= 2)
        assert {status for status, _ in session.run(runs)} == {"succeeded"}, session.run(runs)
