"""The alert rules under promtool. Each case is a healthy, busy primary with a few series changed."""

import json
import re
from dataclasses import dataclass, field

import pytest
import yaml

from devtools import prometheus
from devtools.machine import CHECKOUT, CommandError, run
from plugins.module_utils import exporter_queries
from plugins.module_utils.prometheus import calibrated

RULES = (CHECKOUT / "roles/monitoring/files/rules.yml").read_text()
ALERTS = {
    rule["alert"].removeprefix("PgLocalCache"): rule
    for group in yaml.safe_load(RULES)["groups"]
    for rule in group["rules"]
    if "alert" in rule
}
STEP_MINUTES, STEPS = 4, 18
SHOWN_IN_SUMMARY = {"table": "public.items", "store": "public.sessions", "cgroup": "/system.slice"}


def per_second(rate):
    return [step * rate * STEP_MINUTES * 60 for step in range(STEPS + 1)]


def lately(before, *after):
    return [before] * (STEPS + 1 - len(after)) + list(after)


def restarted(values):
    """The counter starts again from zero, two steps before the end."""
    return values[:-2] + values[:2]


HEALTHY = {
    **dict.fromkeys(["up", "extension_created", "enabled", "ready", "table_served"], 1),
    **dict.fromkeys(["workers_configured", "workers_running", "worker_starts_total"], 4),
    **dict.fromkeys(["memory_budget_bytes", "estimated_memory_bytes", "cgroup_memory_limit_bytes"], 1000),
    "sql_cache_hits_total": per_second(1000),
    "sql_cache_misses_total": per_second(50),
    "sql_cache_fills_total": per_second(50),
    "table_hits_total": per_second(1000),
    "max_clients": 100,
    "active_clients": 20,
    "peak_active_clients": 30,
    "cgroup_memory_used_bytes": 500,
    "sweep_lag_seconds": 45,
    "scraped": 1,
    "node_scraped": 1,
    "pg_up": 1,
    "pg_exporter_last_scrape_error": 0,
    "pg_exporter_user_queries_load_error": 0,
    "node_memory_MemTotal_bytes": 1000,
    "node_memory_MemAvailable_bytes": 500,
    "node_pressure_memory_waiting_seconds_total": 0,
    "node_vmstat_oom_kill": 0,
}
IDLE = dict.fromkeys(["sql_cache_hits_total", "sql_cache_misses_total", "sql_cache_fills_total"], 0)
NOT_SERVING = IDLE | {"ready": 0, "table_served": 0, "sql_cache_bypasses_total": per_second(1000)}
STANDBY = NOT_SERVING | {"in_recovery": 1, "workers_running": 0, "worker_starts_total": 0}
NO_WORKERS = dict.fromkeys(["workers_configured", "workers_running", "worker_starts_total", "max_clients"], 0)
NO_WORKERS |= {"active_clients": 0, "peak_active_clients": 0}
SWITCHED_OFF = NOT_SERVING | {"cache_misses_total": per_second(500)}


def series_of_exporter():
    """By the short names that the cases use."""
    for prefix, query in json.loads(exporter_queries.file_text()).items():
        columns = {name: column["usage"] for each in query["metrics"] for name, column in each.items()}
        labels = "".join(
            f', {name}="{SHOWN_IN_SUMMARY.get(name)}"' for name in columns if columns[name] == "LABEL"
        )
        for name in (name for name in columns if columns[name] != "LABEL"):
            selector = f'{prefix}_{name}{{job="pg_local_cache", instance="db", server="s"{labels}}}'
            yield f"{prefix}_{name}".removeprefix("pg_local_cache_"), selector


OURS = dict(series_of_exporter())
NO_METRICS = dict.fromkeys(OURS)
SERIES = {
    **OURS,
    **{name: f'{name}{{job="pg_local_cache", instance="db"}}' for name in HEALTHY if name.startswith("pg_")},
    **{
        name: f'{name}{{job="pg_local_cache_node", instance="db"}}'
        for name in HEALTHY
        if name.startswith("node_")
    },
    "scraped": 'up{job="pg_local_cache", instance="db"}',
    "node_scraped": 'up{job="pg_local_cache_node", instance="db"}',
    "others_scraped": 'up{job="web", instance="db"}',
}


@dataclass
class Cases:
    """Changes that fire this alert and no other, and changes that come close and fire none."""

    firing: list[dict]
    silent: list[dict] = field(default_factory=list)


def event(counter, count=1):
    """Silent once it is past, and when a restart takes the counter back to zero."""
    return Cases(
        [{counter: lately(7, 7 + count)}, {counter: lately(99, count)}], [{counter: lately(7, 0, 0)}]
    )


CASES = {
    "ExporterDown": Cases(
        [NO_METRICS | {"scraped": 0, "pg_up": None}, {"node_scraped": 0}],
        [{"scraped": lately(1, 0)}, {"others_scraped": 0}],
    ),
    "ServerUnreachable": Cases(
        [NO_METRICS | {"pg_up": 0, "pg_exporter_last_scrape_error": 1}], [{"pg_up": lately(1, 0)}]
    ),
    "QueriesFailing": Cases(
        [{"pg_exporter_last_scrape_error": 1}, {"pg_exporter_user_queries_load_error": 1}, NO_METRICS],
        [{"pg_exporter_last_scrape_error": lately(0, 1, 0)}],
    ),
    "LibraryMissing": Cases(
        [NOT_SERVING | NO_WORKERS | {"up": lately(1, 0, 0), "ready": lately(1, 0, 0)}, STANDBY | {"up": 0}],
        [{"up": lately(1, 0)}],
    ),
    "ExtensionMissing": Cases([NOT_SERVING | {"extension_created": 0}], [STANDBY | {"extension_created": 0}]),
    "SwitchedOff": Cases(
        [SWITCHED_OFF | {"enabled": 0}], [{"enabled": lately(1, 0, 0, 0), "ready": lately(1, 0, 0, 0)}]
    ),
    "NotReady": Cases([{"ready": 0}], [{"ready": lately(1, 0)}]),
    "TableNotServed": Cases([{"table_served": 0, "ready": 0}], [{"table_served": lately(1, 0)}]),
    "CorruptEntries": event("corrupt_entries_total"),
    "LowHitRatio": Cases(
        [{"sql_cache_misses_total": per_second(1100)}, IDLE | {"cache_misses_total": per_second(20)}],
        [{"sql_cache_misses_total": per_second(900)}, IDLE | {"cache_misses_total": per_second(9)}],
    ),
    "NotFilling": Cases(
        [IDLE | {"sql_cache_misses_total": per_second(20), "cache_hits_total": per_second(100)}],
        [{"sql_cache_fills_total": 0}],
    ),
    "MostlyBypassed": Cases(
        [{"sql_cache_bypasses_total": per_second(1100)}], [{"sql_cache_bypasses_total": per_second(1000)}]
    ),
    "Thrashing": Cases([{"evictions_total": per_second(1100)}], [{"evictions_total": per_second(900)}]),
    "TableChurning": Cases(
        [{"table_invalidations_total": per_second(1100)}], [{"table_invalidations_total": per_second(900)}]
    ),
    "DirtyKeyFallbacks": Cases(
        [{"dirty_key_limit_fallbacks_total": per_second(1)}],
        [{"dirty_key_limit_fallbacks_total": lately(0, 50, 50)}],
    ),
    "OverBudget": Cases([{"estimated_memory_bytes": 1001}], [{"estimated_memory_bytes": 1000}]),
    "HostMemoryLow": Cases(
        [{"node_memory_MemAvailable_bytes": 90}], [{"node_memory_MemAvailable_bytes": 110}]
    ),
    "HostMemoryPressure": Cases(
        [{"node_pressure_memory_waiting_seconds_total": per_second(0.2)}],
        [{"node_pressure_memory_waiting_seconds_total": per_second(0.05)}],
    ),
    "CgroupMemoryLow": Cases([{"cgroup_memory_used_bytes": 910}], [{"cgroup_memory_used_bytes": 890}]),
    "OomKill": event("node_vmstat_oom_kill"),
    "WorkersDown": Cases([{"workers_running": 3, "ready": 0}], [{"workers_running": lately(4, 3)}]),
    "WorkersRestarting": Cases(
        [{"worker_starts_total": lately(4, 5)}],
        [{"worker_starts_total": lately(9, 4)}, {"worker_starts_total": 9}],
    ),
    "IncompleteMappings": Cases(
        [{"workers_with_incomplete_mappings": 1}], [{"workers_with_incomplete_mappings": lately(0, 1)}]
    ),
    "MappingReloadFailures": event("mapping_reload_failures_total"),
    "ClientsNearLimit": Cases([{"active_clients": 95}], [{"active_clients": 85}, NO_WORKERS]),
    "ClientPeakNearLimit": Cases([{"peak_active_clients": lately(30, 95)}], [{"peak_active_clients": 95}]),
    "ConnectionsRejected": event("rejected_connections_total"),
    "AuthenticationFailures": event("authentication_failures_total", 50),
    "Backpressure": Cases(
        [{"output_backpressure_events_total": per_second(2)}],
        [{"output_backpressure_events_total": lately(0, 9000, 9000)}],
    ),
    "SlowClientsDropped": event("slow_client_drops_total"),
    "SweepFailing": Cases([{"sweep_failing": 1, "sweep_lag_seconds": 900}], [STANDBY | {"sweep_failing": 1}]),
    "SweepBehind": Cases(
        [{"sweep_lag_seconds": 400}], [{"sweep_lag_seconds": 250}, STANDBY | {"sweep_lag_seconds": 400}]
    ),
}
ALL_IS_WELL = {
    "a busy primary": {},
    "an idle primary": IDLE,
    "a standby": STANDBY,
    "a standby just promoted": {"in_recovery": lately(1, 0, 0), "worker_starts_total": lately(0, 4, 4)},
    "a full cache": {
        "used_bytes": 1000,
        "entries": 9,
        "cache_capacity": 9,
        "evictions_total": per_second(50),
    },
    "a restart": {name: restarted(per_second(100)) for name in ("sql_cache_hits_total", "evictions_total")},
}


def promtool_test(name, changes, alert=None):
    assert set(changes) <= set(SERIES)
    values = {
        name: value
        for name, value in (dict.fromkeys(OURS, 0) | HEALTHY | changes).items()
        if value is not None
    }
    expected = (
        [{"labels": f'{{alertname="PgLocalCache{alert}", instance="db"}}', "value": 1}] if alert else []
    )
    return {
        "name": name,
        "interval": f"{STEP_MINUTES}m",
        "input_series": [
            {
                "series": SERIES[name],
                "values": " ".join(map(str, value if isinstance(value, list) else lately(value))),
            }
            for name, value in values.items()
        ],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
                "eval_time": f"{STEP_MINUTES * STEPS}m",
                "exp_samples": expected,
            }
        ],
    }


@pytest.fixture
def promtool(tmp_path):
    def check(tests, rules=RULES):
        (tmp_path / "rules.yml").write_text(rules)
        plan = {"rule_files": ["rules.yml"], "evaluation_interval": f"{STEP_MINUTES}m", "tests": tests}
        (tmp_path / "tests.yml").write_text(json.dumps(plan))
        run(prometheus.program("promtool"), "test", "rules", tmp_path / "tests.yml")

    return check


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_fires_alone_on_its_fault_and_not_short_of_it(promtool, alert):
    firing = [promtool_test(f"firing {n}", changes, alert) for n, changes in enumerate(CASES[alert].firing)]
    silent = [promtool_test(f"silent {n}", changes) for n, changes in enumerate(CASES[alert].silent)]
    assert firing
    assert silent
    promtool(firing + silent)


def test_nothing_fires_while_all_is_well(promtool):
    promtool([promtool_test(name, changes) for name, changes in ALL_IS_WELL.items()])


def test_a_wrong_expectation_fails(promtool):
    with pytest.raises(CommandError, match="PgLocalCacheNotReady"):
        promtool([promtool_test("expects silence", {"ready": 0})])


def test_the_inventory_calibrates_the_rules(promtool):
    rules = calibrated(RULES, 0, 40, 'https://wiki.example/a b"{{x}}#top')
    at_once = promtool_test("no wait", {"ready": lately(1, 0), "cgroup_memory_used_bytes": 0}, "NotReady")
    promtool([promtool_test("lower", {"node_memory_MemAvailable_bytes": 900}, "CgroupMemoryLow")], rules)
    promtool([promtool_test("lower", {"cgroup_memory_used_bytes": 100}, "HostMemoryLow")], rules)
    promtool([at_once], calibrated(RULES, 0, 90, "docs/runbook.md"))
    assert rules.count('"https://wiki.example/a%20b%22%7B%7Bx%7D%7D#pglocalcache') == len(ALERTS)
    assert calibrated(RULES, 120, 90, "docs/runbook.md") == RULES


def test_each_alert_links_to_its_entry_in_the_runbook():
    entries = re.findall(r"(?m)^### (\w+)$", (CHECKOUT / "docs/runbook.md").read_text())
    assert entries == [rule["alert"] for rule in ALERTS.values()]
    for rule in ALERTS.values():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{rule['alert'].lower()}"
