"""The distribution's exporter on a real server, in each state that the server can be in."""

import os
import re
import subprocess
from pathlib import Path

import psycopg
import pytest

from devtools import dashboard, prometheus
from devtools.machine import CHECKOUT
from devtools.waiting import eventually
from plugins.module_utils import exporter_queries, exporter_units, exporters, sweep
from plugins.module_utils.actions import write_public
from plugins.module_utils.errors import Failure
from plugins.module_utils.monitor_functions import NAME
from tests.monitoring.harness import DATABASE, scrape

STATE = ("up", "extension_created", "enabled", "in_recovery", "ready")
SERVED = 'table_served{table="public.items"}'


@pytest.fixture
def exporter(server):
    server.provide()
    with server.exporter() as listener:
        yield listener


def state(listener):
    samples = scrape(listener)
    return {name for name in STATE if samples[name]}


def test_every_column_of_metrics_is_exported_with_its_type_and_value(server, exporter):
    for _ in range(3):
        server.sql("SELECT v FROM items WHERE id = 1")
    columns = server.sql("SELECT to_jsonb(m) FROM local_cache.metrics() AS m")
    samples, text = scrape(exporter), exporter.get()

    assert {name: samples.get(name) for name in columns} == columns
    assert samples["sql_cache_hits_total"] == samples['table_hits_total{table="public.items"}'] == 2
    assert samples[f'build_info{{id="{server.sql("SHOW pg_local_cache.build_id")}"}}'] == 1
    types = dict(re.findall(r"(?m)^# TYPE pg_local_cache_(\w+) (\w+)", text))
    assert types == {name: "counter" if name.endswith("_total") else "gauge" for name in types}
    ours = "".join(line for line in text.splitlines(keepends=True) if "pg_local_cache_" in line)
    subprocess.run([prometheus.program("promtool"), "check", "metrics"], input=ours, text=True, check=True)


def test_rules_and_dashboard_name_only_metrics_that_exist(exporter, tmp_path):
    node = exporter_units.node_exporter(str(prometheus.program(exporter_units.PROGRAMS[1])))
    with prometheus.activated(node, tmp_path / "log") as listener:
        existing = set(re.findall(r"(?m)^\w+", exporter.get() + listener.get()))
    # These have rows only with a store, a memory limit, or a kernel that measures pressure.
    optional = {f"pg_local_cache_sweep_{name}" for name in exporter_queries._SWEEP}
    optional |= {f"pg_local_cache_cgroup_{name}" for name in exporter_queries._CGROUP}
    if not Path("/proc/pressure").exists():
        optional.add("node_pressure_memory_waiting_seconds_total")
    rules = re.sub(r"#.*", "", (CHECKOUT / "roles/monitoring/files/rules.yml").read_text())
    used = set(re.findall(r"\b(?:pg|node)_\w+\b", rules + dashboard.render()))
    assert used - existing - optional == {"pg_local_cache", "pg_local_cache_node"}


def test_a_table_of_any_name_is_one_series(server, exporter):
    server.sql(
        """CREATE SCHEMA "a.b"; CREATE TABLE "a.b"."Ж ""x"" \\" (id int PRIMARY KEY);
           SELECT local_cache.attach_table('"a.b"."Ж ""x"" \\"')"""
    )
    assert scrape(exporter)[r'table_served{table="\"a.b\".\"Ж \"\"x\"\" \\\""}'] == 1


def test_a_locked_table_does_not_hold_up_a_scrape(server, exporter):
    with server.cluster.connect(DATABASE) as migration:
        migration.execute("BEGIN; LOCK TABLE items")
        assert SERVED in scrape(exporter)


def test_the_kill_switch(server, exporter):
    server.sql("ALTER SYSTEM SET pg_local_cache.enabled = off")
    server.sql("SELECT pg_reload_conf()")
    eventually(lambda: state(exporter) == {"up", "extension_created"})


def test_a_run_outwaits_the_connection_that_a_restart_broke_but_not_a_lasting_fault(server, exporter):
    scrape(exporter)
    server.cluster.pg_ctl("restart")
    exporters.require_metrics(exporter, exporters.GOOD_SCRAPE)
    server.sql(f"REVOKE USAGE ON SCHEMA {NAME} FROM {NAME}; DROP FUNCTION {NAME}.tables")
    with pytest.raises(Failure, match="gets no metrics"):
        exporters.require_metrics(exporter, exporters.GOOD_SCRAPE, seconds=0)


@pytest.fixture
def library_gone(server):
    library = server.cluster.installation.directory("pkglibdir") / "pg_local_cache.so"
    aside = library.rename(library.with_suffix(".aside"))
    yield
    aside.rename(library)


def test_a_restart_without_the_library(server, exporter, library_gone):
    server.cluster.configure({"shared_preload_libraries": ""})
    server.cluster.pg_ctl("restart")
    eventually(lambda: "\npg_exporter_last_scrape_error 0" in exporter.get())
    assert state(exporter) == {"extension_created", "enabled"}
    assert not any(series.startswith("build_info") for series in scrape(exporter))


def test_the_extension_can_be_dropped_and_created_under_the_exporter(server, exporter):
    assert scrape(exporter)[SERVED] == 1
    server.sql("SELECT local_cache.detach_table('items'); DROP EXTENSION pg_local_cache")
    assert state(exporter) == {"up", "enabled"}
    server.sql("CREATE EXTENSION pg_local_cache; SELECT local_cache.attach_table('items')")
    assert scrape(exporter)[SERVED] == 1


def test_a_standby_before_and_after_promotion(server, new_server):
    server.provide()
    standby = new_server(primary=server)
    assert standby.provide() == standby.remove() == []
    with standby.exporter() as exporter:
        assert state(exporter) == {"up", "extension_created", "enabled", "in_recovery"}
        standby.cluster.pg_ctl("promote")
        assert state(exporter) == {"up", "extension_created", "enabled", "ready"}
        assert scrape(exporter)[SERVED] == 1


def test_defaults_of_the_database_do_not_matter(server):
    server.provide()
    server.sql("CREATE FUNCTION public.current_setting(text, boolean) RETURNS text RETURN 'lookalike'")
    for setting in ("default_transaction_isolation = serializable", "search_path = public, pg_catalog"):
        server.sql(f"ALTER ROLE ALL SET {setting}")
    with server.exporter() as exporter:
        assert scrape(exporter)[SERVED] == 1
        assert "lookalike" not in exporter.get()


def test_a_stores_sweep(server, exporter):
    def lag_and_failing():
        samples = scrape(exporter)
        return [samples[f'sweep_{name}{{store="public.items"}}'] for name in ("lag_seconds", "failing")]

    server.sql(";".join([*sweep.ROLE_CREATION, *sweep.TABLE_CREATION, *sweep.DEFINITION]))
    server.sql("INSERT INTO local_cache_kv.sweeps (store, expiries) VALUES ('items', 'no_such_view')")
    assert lag_and_failing() == [pytest.approx(0, abs=300), 0]
    server.sql("UPDATE local_cache_kv.sweeps SET caught_up_at = now() - interval '1 hour'")
    with pytest.raises(psycopg.Error, match="could not sweep"):
        server.sql(sweep.COMMAND, user=sweep.ROLE)
    assert lag_and_failing() == [pytest.approx(3600, abs=300), 1]


def test_the_limit_of_the_servers_cgroup(server):
    pid = server.cluster.postmaster_pid
    own = re.search(r":memory:/(.*)", Path(f"/proc/{pid}/cgroup").read_text())
    if not (own and os.access(parent := Path("/sys/fs/cgroup/memory", own[1]), os.W_OK)):
        pytest.skip("needs the right to nest a version 1 memory cgroup")
    server.provide()
    (inner := parent / f"pglc-{pid}/inner").mkdir(parents=True)
    try:
        (inner.parent / "memory.limit_in_bytes").write_text("512M")
        (inner / "cgroup.procs").write_text(str(pid))
        with server.exporter() as exporter:
            samples = scrape(exporter)
        label = f'{{cgroup="{Path("/", own[1], inner.parent.name)}"}}'
        assert samples[f"cgroup_memory_limit_bytes{label}"] == 512 << 20
        assert 0 < samples[f"cgroup_memory_used_bytes{label}"] < 512 << 20
        assert not any("/inner" in series for series in samples)
    finally:
        server.cluster.pg_ctl("stop")
        eventually(lambda: not (inner / "cgroup.procs").read_text())
        inner.rmdir()
        inner.parent.rmdir()


def test_the_limits_of_a_version_2_cgroup(server):
    """The same function, reading a tree of files as that kernel interface lays them out."""
    root, stat = server.cluster.socket_dir / "root", "anon 1\nfile 999\ninactive_file 100\nactive_file 50\n"
    files = {"proc/self/cgroup": "0::/db.slice/a.slice/pg.service\n"}
    for group, limit in {
        "db.slice": 4000,
        "db.slice/a.slice": "max",
        "db.slice/a.slice/pg.service": 2000,
    }.items():
        for name, text in {"max": f"{limit}\n", "current": "1000\n", "stat": stat}.items():
            files[f"sys/fs/cgroup/{group}/memory.{name}"] = text
    write_public({root / path: text for path, text in files.items()})
    server.provide()
    definition = server.sql(f"SELECT pg_get_functiondef('{NAME}.cgroups'::regproc)")
    server.sql(re.sub("'(/proc|/sys)/", rf"'{root}\1/", definition))

    assert server.sql(f"SELECT json_agg(c) FROM {NAME}.cgroups() AS c") == [
        {"cgroup": "/db.slice/a.slice/pg.service", "memory_limit_bytes": 2000, "memory_used_bytes": 850},
        {"cgroup": "/db.slice", "memory_limit_bytes": 4000, "memory_used_bytes": 850},
    ]


def test_the_dashboard_is_current():
    assert dashboard.FILE.read_text() == dashboard.render(), "Run: python -m devtools.dashboard"
