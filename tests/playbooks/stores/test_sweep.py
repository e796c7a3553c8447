"""The sweep, by itself and under pg_cron."""

import getpass
import re
from contextlib import contextmanager

import psycopg
import pytest

from plugins.module_utils import cron, sweep
from tests.extension.harness import wait_until
from tests.playbooks.stores.site import LIBPQ, NO_SCHEDULER

S = {"name": "s"}
SCHEDULER = {"max_worker_processes": 8}
TRIGGER = """
    CREATE FUNCTION on_delete() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {}; RETURN NULL; END$$;
    CREATE CONSTRAINT TRIGGER on_delete AFTER DELETE ON s INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION on_delete()"""


def admit_only_the_superuser(site):
    (site.cluster.data_dir / "pg_hba.conf").write_text("local all,replication postgres trust\n")
    site.restart()


@contextmanager
def sweep_paused(site, when):
    """BEFORE or AFTER the statement that deletes its second batch. Yields another session."""
    site.run(f"""
        CREATE SEQUENCE batches; GRANT USAGE ON batches TO PUBLIC;
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$BEGIN
            IF nextval('public.batches') = 2 THEN PERFORM pg_advisory_xact_lock(1); END IF;
            RETURN NULL; END$$;
        CREATE TRIGGER pause {when} DELETE ON s EXECUTE FUNCTION pause()""")
    application = site.session()
    application.run("SELECT pg_advisory_lock(1)")
    with site.session(user=sweep.ROLE).waiting_in(sweep.COMMAND) as outcome:
        yield application
        application.run("SELECT pg_advisory_unlock(1)")
    outcome.result()


@pytest.mark.parametrize(("max_dirty_keys", "backlog"), [(4096, 30_000), (7, 100)])
def test_a_backlog_goes_in_batches_that_leave_the_cache_alone(new_site, max_dirty_keys, backlog):
    site = new_site(NO_SCHEDULER | {"pg_local_cache.max_dirty_keys": max_dirty_keys})
    site.declare(S)
    site.fill("s", backlog, "now() - n % 3 * interval '1 hour'")
    site.run("SELECT s_set('never', '1'), s_set('later', '1', '1 hour')")
    session = site.session()
    session.cached("SELECT s_get('later')")
    with site.counting() as counted:
        site.sweep()
    assert (site.keys("s"), counted.dirty_key_limit_fallbacks) == (["later", "never"], 0)
    assert session.hit("SELECT s_get('later')") == [(1,)]
    assert site.status(S).figures["public.s"]["expired_total"] == backlog


def test_the_sweep_passes_over_rows_and_tables_that_are_locked(site):
    site.declare(S, "locked")
    site.run("ALTER DATABASE postgres SET default_transaction_isolation = serializable")
    for table in ("s", "locked"):
        site.fill(table, 3)
    writer = site.session()
    writer.run("BEGIN; SELECT s_set('k2', '7'); LOCK locked")
    site.sweep()
    writer.run("COMMIT")
    assert (site.keys("s"), len(site.keys("locked"))) == (["k2"], 3)
    site.sweep()
    assert (site.value("SELECT s_get('k2')"), site.keys("locked"), site.status().problems) == (7, [], [])


def test_each_batch_commits_and_stores_take_turns(new_site):
    site = new_site(NO_SCHEDULER | {"pg_local_cache.max_dirty_keys": 10})
    site.declare(S, "small")
    site.fill("s", 100, "now() - (101 - n) * interval '1 s'")
    site.fill("small", 5)
    site.run(
        TRIGGER.format(
            "IF OLD.key = 'k35' THEN PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(60); END IF"
        )
    )
    with pytest.raises(psycopg.errors.QueryCanceled):
        site.sweep()
    assert (len(site.keys("s")), site.keys("small")) == (70, [])


def test_max_rows_evicts_the_rows_nearest_to_expiry(site):
    site.declare(S | {"max_rows": 3})
    site.fill("s", 2500, "now() + n * interval '1 hour'")
    site.fill("s", 10, prefix="expired")
    site.run("SELECT s_set('never', '1')")
    site.sweep()
    assert site.keys("s") == ["k2499", "k2500", "never"]
    figures = site.status(S).figures["public.s"]
    assert (figures["expired_total"], figures["evicted_total"]) == (10, 2498)
    site.fill("s", 5, "'infinity'", prefix="more")
    site.sweep()
    assert site.run("SELECT count(*), min(expires_at)::text FROM s") == [(3, "infinity")]


def test_eviction_notices_what_the_application_deletes(site):
    site.declare(S | {"max_rows": 1000})
    site.fill("s", 5000, "now() + n * interval '1 hour'")
    with sweep_paused(site, "AFTER") as application:
        application.run("DELETE FROM s WHERE value > '1900'")
    assert len(site.keys("s")) == 900


@pytest.mark.parametrize(("first", "left"), [("now()", 10), ("now() - interval '1 year'", 0)])
def test_a_row_that_is_updated_under_a_batch_does_not_end_the_sweep(site, first, left):
    site.declare(S | {"max_rows": 10})
    site.fill("s", 3500, f"{first} + n * interval '1 hour'")
    with sweep_paused(site, "BEFORE") as application:
        application.run("UPDATE s SET value = '0' WHERE expires_at = (SELECT min(expires_at) FROM s)")
    assert site.value("SELECT count(*) FROM s WHERE value <> '0'") == left


def test_a_trigger_that_keeps_a_whole_batch_is_reported(site):
    site.declare(S)
    site.fill("s", 1000)
    site.run("""CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                CREATE TRIGGER keep BEFORE DELETE ON s FOR EACH ROW EXECUTE FUNCTION keep()""")
    with pytest.raises(psycopg.Error, match="a trigger keeps its rows"):
        site.sweep()


def test_a_foreign_key_that_is_added_later_fails_the_sweep_and_loses_nothing(site):
    site.declare(S)
    site.fill("s", 1)
    site.run("CREATE TABLE child (key text REFERENCES s ON DELETE CASCADE); INSERT INTO child VALUES ('k1')")
    with pytest.raises(psycopg.Error, match="foreign key"):
        site.sweep()
    assert site.keys("s") == site.keys("child") == ["k1"]
    assert "drop child_key_fkey of public.child." in site.status(S).problems[0]
    assert site.declare(S) == []
    site.run("ALTER TABLE child DROP CONSTRAINT child_key_fkey")
    site.sweep()
    assert (site.keys("s"), site.status(S).problems) == ([], [])


def test_a_large_store_is_counted_only_when_it_may_be_too_large(site):
    def insert(count, prefix):
        inserted = "SELECT pg_stat_get_tuples_inserted('s'::regclass)"
        expected = site.value(inserted) + count
        site.fill("s", count, "'infinity'", prefix)
        site.disconnect()
        wait_until(lambda: site.value(inserted) == expected)
        site.sweep()
        return site.run("SELECT counted_rows, evicted_total FROM local_cache_kv.sweeps")

    site.declare(S | {"max_rows": 100_010})
    assert insert(100_000, "a") == insert(10, "b") == [(100_000, 0)]
    assert insert(1, "c") == [(100_011, 1)]


def test_a_failing_store_is_reported_and_the_others_are_swept(site):
    site.declare(S, "t")
    site.run(TRIGGER.format("RAISE 'not today'") + "; CREATE ROLE exporter LOGIN IN ROLE pg_monitor")
    for table in ("s", "t"):
        site.fill(table, 3)
    with pytest.raises(psycopg.Error, match=r"could not sweep public\.s: not today"):
        site.sweep()
    assert (len(site.keys("s")), site.keys("t")) == (3, [])
    assert site.status(S).problems == ["The sweep of store public.s is failing: not today."]
    assert site.session(user="exporter").run(
        "SELECT store, failing, expired_total FROM local_cache_kv.sweep_status ORDER BY 1"
    ) == [("public.s", True, 0), ("public.t", False, 3)]
    site.run("DROP FUNCTION on_delete CASCADE")
    site.sweep()
    assert site.status(S).problems == []


def test_a_sweep_that_is_behind_is_reported_with_the_cause(site):
    assert site.status(S).problems == ["No sweep is set up for public.s. Run rollout.yml."]
    site.declare(S)
    assert site.status(S).problems == []
    site.age("10 min")
    assert "s behind. pg_cron has not started it." in site.status(S).problems[0]
    site.run(
        "INSERT INTO cron.job_run_details (jobid, status, return_message) "
        "SELECT jobid, 'failed', 'connection failed' FROM cron.job"
    )
    assert "pg_cron's last run failed: connection failed." in site.status(S).problems[0]
    site.run("UPDATE cron.job SET active = false")
    assert "pg_cron is not running the sweep" in site.status(S).problems[0]
    site.session(user=sweep.ROLE).run("CALL local_cache_kv.sweep('0 s')")
    assert site.status(S).problems
    site.sweep()
    assert site.status(S).problems == []


def test_a_pg_cron_that_runs_one_job_at_a_time_gets_short_sweeps_and_its_long_job_is_named(site):
    site.declare(S)
    if not site.value("SELECT extversion ~ '^1.4' FROM pg_extension WHERE extname = 'pg_cron'"):
        pytest.skip("pg_cron runs its workers side by side from 1.5 on")
    command = site.value("SELECT command FROM cron.job WHERE jobname ~ 'sweep'")
    assert command == "CALL local_cache_kv.sweep('5 seconds')"
    site.run("SELECT cron.schedule('nightly', '@reboot', 'SELECT pg_sleep(600)')")
    site.restart(SCHEDULER)
    backdating = (
        "UPDATE cron.job_run_details SET start_time = now() - interval '1 hour' WHERE status = 'running'"
    )
    wait_until(lambda: site.run("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    wait_until(lambda: site.run(f"{backdating} RETURNING 1"))
    site.age("10 min")
    assert 'is waiting for its job "nightly" in process' in site.status(S).problems[0]


def test_a_clock_that_was_ahead_does_not_stop_the_sweep(site):
    site.declare(S)
    site.fill("s", 1)
    site.age("-1 year")
    site.sweep()
    assert site.keys("s") == []


def test_a_trigger_never_runs_as_a_superuser(site):
    site.declare(S)
    site.fill("s", 1)
    site.run("GRANT ALL ON s TO web; CREATE TABLE seen (name text); GRANT INSERT ON seen TO PUBLIC")
    site.run(TRIGGER.format("INSERT INTO public.seen VALUES (session_user)"))
    assert site.run("SELECT DISTINCT username FROM cron.job") == [(sweep.ROLE,)]
    for disguise in ("RESET ROLE", f"SET ROLE {sweep.ROLE}", f"SET SESSION AUTHORIZATION {sweep.ROLE}"):
        superuser = site.session()
        superuser.run(disguise)
        with pytest.raises(psycopg.Error, match="a superuser does not sweep"):
            superuser.run(sweep.COMMAND)
    site.sweep()
    assert site.run("TABLE seen") == [(sweep.ROLE,)]
    assert site.session(user=sweep.ROLE).outcome("SELECT key FROM s") == "42501"
    assert site.session(user="web").outcome(sweep.COMMAND) == "42501"
    site.run(f"GRANT postgres TO {sweep.ROLE}")
    assert "a member of no superuser" in site.refusal(S)


def test_someone_elses_status_view_is_not_read(site):
    site.run("""CREATE SCHEMA local_cache_kv AUTHORIZATION web; SET ROLE web;
                CREATE VIEW local_cache_kv.sweep_status AS SELECT (1 / 0)::text AS store; RESET ROLE""")
    assert site.status(S).problems == ["No sweep is set up for public.s. Run rollout.yml."]


@pytest.mark.parametrize("settings", [{}, LIBPQ, LIBPQ | {"cron.enable_superuser_jobs": "off"}], ids=str)
def test_an_existing_pg_cron_runs_our_jobs_and_keeps_its_own(site, settings):
    site.run("CREATE DATABASE jobs")
    site.run("REVOKE CONNECT ON DATABASE jobs, postgres FROM PUBLIC")
    site.restart(settings | {"cron.database_name": "jobs"})
    theirs = "SELECT to_jsonb(job) FROM cron.job WHERE jobname = 'theirs'"
    jobs = site.session("jobs")
    jobs.run(
        "CREATE EXTENSION pg_cron; GRANT USAGE ON SCHEMA cron TO web; GRANT CONNECT ON DATABASE jobs TO web"
    )
    jobs.run("SET ROLE web; SELECT cron.schedule('theirs', '0 0 31 2 *', 'VACUUM'); RESET ROLE")
    before = jobs.run(theirs)
    site.declare(S)
    site.fill("s", 5)
    jobs.run(
        "INSERT INTO cron.job_run_details (jobid, username, status) SELECT jobid, username, 'old' "
        "FROM cron.job, generate_series(1, 2000) WHERE jobname !~ 'prune'"
    )
    site.run_jobs_at_next_start("jobs")
    site.restart(SCHEDULER)
    site.await_jobs("jobs")
    jobs = site.session("jobs")
    counts = """SELECT count(*) FILTER (WHERE jobname = 'theirs'), count(*) FILTER (WHERE jobname <> 'theirs')
                  FROM cron.job_run_details JOIN cron.job USING (jobid)"""
    # A worker reports its success before it commits.
    wait_until(lambda: jobs.run(counts)[0][1] <= cron.KEPT_RUNS + 1)
    assert jobs.run(counts)[0] >= (2000, cron.KEPT_RUNS)
    assert (site.keys("s"), jobs.run(theirs)) == ([], before)
    site.declare(S | {"state": "absent", "confirm_drop": True})
    left = "SELECT (SELECT count(*) FROM cron.job), count(*) FROM cron.job_run_details"
    assert jobs.run(left) == [(1, 2000)]


def test_through_libpq_the_sweeper_has_to_be_let_in_and_the_remedy_works(new_site):
    site = new_site(NO_SCHEDULER | LIBPQ)
    admit_only_the_superuser(site)
    rule, mapping = re.findall(r" '(.*?)'", site.refusal(S))
    assert "cannot log in" in new_site(primary=site).changes(S).problems[0]
    hba, ident = (site.cluster.data_dir / name for name in ("pg_hba.conf", "pg_ident.conf"))
    hba.write_text(f"{rule}\n{hba.read_text()}")
    accounts = {hba.owner(), getpass.getuser()}
    ident.write_text("".join(f"{mapping.replace('postgres', account)}\n" for account in accounts))
    site.restart()
    site.declare(S)
    assert site.run("SELECT DISTINCT username FROM cron.job") == [(sweep.ROLE,)]
    site.fill("s", 1)
    site.run_jobs_at_next_start()
    site.restart(SCHEDULER)
    site.await_jobs()
    assert site.keys("s") == []


def test_a_pg_cron_that_cannot_work_is_refused(site):
    site.run("CREATE SCHEMA cron")
    assert "a schema that is not pg_cron's is named cron" in site.refusal(S)
    site.restart({"shared_preload_libraries": "pg_local_cache", "cron.database_name": "gone"})
    assert "pg_cron's database gone does not exist" in site.refusal(S)


@pytest.mark.parametrize("settings", [{}, LIBPQ], ids=str)
def test_sweeps_continue_on_a_promoted_standby(new_site, settings):
    primary = new_site(NO_SCHEDULER | settings)
    primary.declare(S)
    primary.fill("s", 5)
    primary.run_jobs_at_next_start()
    standby = new_site(SCHEDULER, primary=primary)
    primary.stop()
    if settings:
        # On another host, the standby's socket would be at the same path.
        standby.stop()
        standby.cluster.configure(
            {"unix_socket_directories": f"{standby.cluster.socket_dir}, {primary.cluster.socket_dir}"}
        )
        standby.cluster.pg_ctl("start")
    assert len(standby.keys("s")) == 5
    standby.cluster.pg_ctl("promote")
    standby.await_jobs()
    assert (standby.keys("s"), standby.status(S).problems) == ([], [])


def test_through_libpq_a_standby_at_another_address_is_named_and_then_followed(new_site):
    primary = new_site(NO_SCHEDULER | LIBPQ)
    primary.declare(S)
    standby = new_site(primary=primary)
    assert "the sweep would stop after a promotion" in standby.changes(S).notes[0]
    standby.cluster.pg_ctl("promote")
    standby.declare(S)
    assert standby.run("SELECT DISTINCT nodename FROM cron.job") == [(str(standby.cluster.socket_dir),)]
