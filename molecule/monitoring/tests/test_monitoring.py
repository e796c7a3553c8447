"""From two untouched clusters to alerts in a real Prometheus, and back. The tests run in this order."""

import json
import shlex
import socket
from urllib.parse import urlencode

import pytest
import testinfra

from devtools import dashboard
from devtools.guests.model import SSH_CONFIG
from devtools.waiting import eventually
from plugins.module_utils import sweep
from plugins.module_utils.exporter_endpoint import Listener
from plugins.module_utils.system import wait_until

TOKEN = "a-token-never-to-be-shown"
CONFIG = "/etc/prometheus/prometheus.yml"
THEIR_EXPORTER = "prometheus-node-exporter"


class Watcher:
    def __init__(self):
        self.host = testinfra.get_host("ssh://watcher", ssh_config=str(SSH_CONFIG), sudo=True)

    def results(self, *queries):
        """Prometheus listens on the guest's loopback."""
        urls = [f"http://127.0.0.1:9090/api/v1/query?{urlencode({'query': query})}" for query in queries]
        script = (
            "import sys, urllib.request as r\nfor url in sys.argv[1:]: print(r.urlopen(url).read().decode())"
        )
        output = self.host.check_output(shlex.join(["python3", "-c", script, *urls]))
        return [json.loads(line)["data"]["result"] for line in output.splitlines() if line]

    def values(self, query, label="instance"):
        [result] = self.results(query)
        return {each["metric"][label]: float(each["value"][1]) for each in result}

    def awaits(self, query, expected, label="instance"):
        wait_until(lambda: self.values(query, label) == expected, 120, interval=0.5)
        assert self.values(query, label) == expected

    def awaits_alerts(self, *expected):
        """Those about the host's memory are about the machine that runs the tests."""
        firing = 'ALERTS{alertstate="firing", alertname!~".*(HostMemory|OomKill).*"}'
        named = f'label_join({firing}, "alert", ",", "alertname", "instance", "table", "store")'
        self.awaits(named, dict.fromkeys(expected, 1), "alert")

    def edit_configuration(self, script):
        self.host.check_output(f"sed -i '{script}' {CONFIG} && systemctl reload prometheus")


@pytest.fixture(scope="module")
def watcher():
    return Watcher()


@pytest.fixture(scope="module")
def primary(servers):
    return next(server for server in servers if server.name == "primary")


@pytest.fixture(scope="module")
def standby(servers):
    return next(server for server in servers if server.name == "standby")


@pytest.fixture(scope="module")
def declared():
    """Given on the command line, so that the rollback can go without."""
    return {
        "pg_local_cache_monitoring": True,
        "pg_local_cache_exporter_address": socket.gethostbyname("database"),
        "pg_local_cache_prometheus_host": "watcher",
        "pg_local_cache_prometheus_install": True,
        "pg_local_cache_alert_after_seconds": 0,
    }


def listeners(host):
    return {line.split()[3] for line in host.check_output("ss --listening --tcp --numeric -H").splitlines()}


def exporters_log(server):
    return server.host.check_output("journalctl --unit='pg_local_cache-*'")


def traces(host):
    files = host.check_output("find /etc /var/lib -name '*local_cache*' -o -name 'prometheus*'").split()
    return {
        "files": sorted(set(files)),
        "packages": host.check_output("dpkg-query --show | grep -E 'prom|libjs-' || true"),
        "account": host.user("local_cache_monitor").exists,
        "listeners": listeners(host),
    }


@pytest.fixture(scope="module")
def untouched(primary, watcher):
    """The database host has an exporter of its own, and the other a Grafana's directories."""
    primary.host.check_output(
        f"apt-get update && apt-get install -y --no-install-recommends python3-psycopg {THEIR_EXPORTER}"
    )
    watcher.host.check_output("mkdir -p /etc/grafana/provisioning/dashboards")
    eventually(lambda: "*:9100" in listeners(primary.host))
    return {
        "database": traces(primary.host),
        "watcher": traces(watcher.host),
        "objects": primary.state()["objects"],
        "their process": primary.host.service(THEIR_EXPORTER).systemd_properties["MainPID"],
    }


def test_check_mode_changes_nothing(controller, declared, untouched, primary, watcher):
    outcome = controller.run("monitoring.yml", "--check", "--diff", "--limit=primary", **declared)
    for change in ("provide the role", "install prometheus-postgres-exporter", "install Prometheus"):
        assert outcome.says(change)
    assert (traces(primary.host), traces(watcher.host)) == (untouched["database"], untouched["watcher"])
    assert primary.state()["objects"] == untouched["objects"]


def test_trust_is_refused_beyond_loopback(controller, declared, primary):
    file = primary.value("SHOW hba_file")
    primary.host.check_output(f"sed -i '1i local all app trust' {file}")
    outcome = controller.attempt("monitoring.yml", "--limit=primary", **declared)
    primary.host.check_output(f"sed -i 1d {file}")
    assert outcome.says("pg_hba.conf trusts local connections (line 1)"), outcome.output


def test_a_standby_may_come_first(controller, declared):
    outcome = controller.run("monitoring.yml", "--limit=standby", **declared)
    assert outcome.says("This standby's metrics start once its primary has monitoring too.")


def test_the_rollout_brings_monitoring(controller, declared, watcher):
    watcher.edit_configuration("s/15s/1s/")
    assert TOKEN not in controller.run("rollout.yml", "-vvv", "--diff", **declared).output
    watcher.awaits("pg_local_cache_in_recovery", {"primary": 0, "standby": 1})


def test_a_second_run_changes_nothing(controller, declared):
    assert controller.run("rollout.yml", **declared).count("changed") == {"primary": 0, "standby": 0}


def test_only_the_declared_listeners_are_new(declared, untouched, primary, watcher):
    # As in an upgrade, the package's scripts decide again whether to start its unit.
    primary.host.check_output("apt-get install --reinstall -y prometheus-postgres-exporter")
    ours = {f"{declared['pg_local_cache_exporter_address']}:{port}" for port in range(19187, 19191)}
    assert listeners(primary.host) - untouched["database"]["listeners"] == {*ours, "127.0.0.1:6380"}
    assert listeners(watcher.host) - untouched["watcher"]["listeners"] == {"127.0.0.1:9090"}
    assert not primary.host.service("prometheus-postgres-exporter").is_enabled


def test_the_exporter_can_open_no_network_connection(declared, primary):
    own_server = f"postgres://postgres@{declared['pg_local_cache_exporter_address']}:5432/app?sslmode=disable"
    assert "\npg_up 0" in Listener("database", 19187).get(f"/probe?target={own_server}")
    eventually(lambda: "address family not supported" in exporters_log(primary))


def test_traffic_arrives_as_metrics(primary, watcher):
    hits = 'pg_local_cache_table_hits_total{instance="primary", table="public.items"}'
    primary.value("SELECT name FROM items WHERE id = 500")
    before = primary.value("SELECT hits FROM local_cache.tables() WHERE relation = 'items'::regclass")
    for _ in range(25):
        primary.value("SELECT name FROM items WHERE id = 500")
    watcher.awaits(hits, {"primary": before + 25})
    watcher.awaits_alerts()


def test_every_query_of_the_dashboard_returns_data(primary, watcher):
    installed = watcher.host.file("/etc/grafana/pg_local_cache/dashboard.json").content_string
    provisioning = watcher.host.file("/etc/grafana/provisioning/dashboards/pg_local_cache.yml")
    assert installed == dashboard.render()
    assert provisioning.contains("path: /etc/grafana/pg_local_cache$")
    queries = [
        target["expr"].replace("$instance", "primary").replace("$__rate_interval", "5m")
        for panel in json.loads(installed)["panels"]
        for target in panel.get("targets", [])
    ]
    script = (
        "import socket, sys; client = socket.create_connection(('127.0.0.1', 6380)); "
        "client.sendall(sys.argv[1].encode()); print(client.makefile().read())"
    )
    commands = [["AUTH", TOKEN], ["GET", 'CRUD:app.public.items:{"id":7}'], ["QUIT"]]
    request = "".join(f"*{len(c)}\r\n" + "".join(f"${len(w)}\r\n{w}\r\n" for w in c) for c in commands)
    assert "item 7" in primary.host.check_output("python3 -c %s %s", script, request)

    def without_data():
        results = zip(queries, watcher.results(*queries), strict=True)
        return [query for query, result in results if not result or result[0]["value"][1] == "NaN"]

    wait_until(lambda: not without_data(), 60, interval=1)
    assert without_data() == []
    assert len(queries) > 40


def test_disabled_triggers_raise_an_alert_and_tables_yml_clears_it(controller, primary, watcher):
    primary.rows("ALTER TABLE items DISABLE TRIGGER ALL")
    watcher.awaits_alerts("PgLocalCacheTableNotServed,primary,public.items,")
    controller.run("tables.yml", "--limit=primary")
    watcher.awaits_alerts()


def test_a_sweep_that_is_behind_raises_an_alert_on_the_primary_alone(primary, watcher):
    with primary.connect() as holder:
        # The lock keeps the sweep from the store.
        holder.execute("LOCK TABLE sessions IN EXCLUSIVE MODE")
        primary.rows("UPDATE local_cache_kv.sweeps SET caught_up_at = now() - interval '1 hour'")
        watcher.awaits("pg_local_cache_sweep_lag_seconds > bool 300", {"primary": 1, "standby": 1})
        watcher.awaits_alerts("PgLocalCacheSweepBehind,primary,,public.sessions")
    # The next scheduled sweep catches up.
    watcher.awaits_alerts()


def test_a_current_pg_cron_runs_the_sweep_at_full_length(primary):
    """tests/playbooks/stores may have only 1.4, whose sweeps are cut short."""
    assert primary.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_cron'") >= "1.5"
    runs = (
        "SELECT DISTINCT command FROM cron.job_run_details WHERE status = 'succeeded' AND command ~ '^CALL'"
    )
    eventually(lambda: primary.rows(runs))
    assert primary.rows(runs) == [(sweep.COMMAND,)]


def test_a_promoted_standby_reports_as_a_primary(standby, watcher):
    assert standby.value("SELECT pg_promote()")
    watcher.awaits("pg_local_cache_ready", {"primary": 1, "standby": 1})
    watcher.awaits_alerts()


def test_no_secret_is_in_what_the_exporters_log_or_show(primary):
    log = exporters_log(primary)
    # The standby's exporter has had its connections refused, which is when it prints its data source.
    assert "local_cache_monitor" in log
    shown = [
        log,
        primary.host.check_output("ps axeww; systemctl cat 'pg_local_cache-*'"),
        Listener("database", 19187).get(),
    ]
    assert not [text for text in shown if TOKEN in text]
    assert primary.value("SELECT rolpassword FROM pg_authid WHERE rolname = 'local_cache_monitor'") is None


def test_a_prometheus_that_is_no_longer_declared_loses_the_targets_and_keeps_its_history(controller, watcher):
    controller.run("monitoring.yml")
    assert not watcher.host.file("/etc/prometheus/pg_local_cache").exists
    watcher.awaits("max_over_time(pg_local_cache_in_recovery[1h])", {"primary": 0, "standby": 1})


def test_a_rollback_that_knows_no_monitoring_variable_removes_all_but_the_history(
    controller, untouched, servers, primary, watcher
):
    watcher.edit_configuration("s/ 1s/ 15s/")
    written = watcher.host.file("/var/lib/prometheus/metrics2/wal/00000000").size
    controller.run("rollback.yml")
    history = watcher.host.check_output("echo /var/lib/prometheus/*")
    assert watcher.host.file(f"{history}/wal/00000000").size >= written > 0
    watcher.host.check_output(f"rm -r {history} && rmdir /var/lib/prometheus")
    assert traces(watcher.host) == untouched["watcher"]
    assert traces(primary.host) == untouched["database"]
    for server in servers:
        assert "local_cache_monitor" not in server.state()["objects"]
    assert primary.host.service(THEIR_EXPORTER).systemd_properties["MainPID"] == untouched["their process"]
