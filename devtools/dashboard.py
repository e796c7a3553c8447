"""Writes the Grafana dashboard, with Grafana's Foundation SDK."""

from dataclasses import dataclass

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueGraphMode, BigValueTextMode
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, DataSourceRef, VariableRefresh

from devtools.machine import CHECKOUT

FILE = CHECKOUT / "roles/monitoring/files/grafana/dashboard.json"
SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
PER_SECOND = units.OpsPerSecond


def gauge(name: str) -> str:
    return f'pg_local_cache_{name}{{instance="$instance"}}'


def rate(name: str) -> str:
    return f"rate({gauge(f'{name}_total')}[$__rate_interval])"


def node(name: str) -> str:
    return f'node_{name}{{job="pg_local_cache_node", instance="$instance"}}'


def top(expression: str) -> str:
    return f"topk(10, {expression})"


def share(part: str, rest: str) -> str:
    """No point at all while there is no traffic."""
    return f"({part}) / ({part} + {rest} > 0)"


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    # Queries by their legends.
    series: dict[str, str]

    def panel(self) -> timeseries.Panel:
        panel = (
            timeseries.Panel().title(self.title).datasource(SOURCE).unit(self.unit).min(0).span(8).height(8)
        )
        panel.legend(common.VizLegendOptions().show_legend(True))
        for letter, (legend, expression) in zip("ABCDEFGH", self.series.items(), strict=False):
            panel.with_target(prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend))
        return panel


def figure(title: str, unit: str, expression: str) -> stat.Panel:
    panel = stat.Panel().title(title).datasource(SOURCE).unit(unit).span(4).height(4)
    panel.color_mode(BigValueColorMode.NONE).graph_mode(BigValueGraphMode.NONE).text_mode(
        BigValueTextMode.VALUE
    )
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.with_target(prometheus.Dataquery().ref_id("A").expr(expression).instant())


def rates(**names: str) -> dict[str, str]:
    return {legend.replace("_", " "): rate(name) for legend, name in names.items()}


def gauges(**names: str) -> dict[str, str]:
    return {legend.replace("_", " "): gauge(name) for legend, name in names.items()}


HOST_MEMORY = f"1 - {node('memory_MemAvailable_bytes')} / {node('memory_MemTotal_bytes')}"
CGROUP_MEMORY = f"{gauge('cgroup_memory_used_bytes')} / {gauge('cgroup_memory_limit_bytes')}"
FIGURES = [
    ("Library loaded", "bool_yes_no", gauge("up")),
    ("Standby", "bool_yes_no", gauge("in_recovery")),
    ("Enabled", "bool_yes_no", gauge("enabled")),
    ("Ready", "bool_yes_no", gauge("ready")),
    ("Tables served", units.Short, gauge("tables_served")),
    ("Tables not served", units.Short, f"{gauge('tables_attached')} - {gauge('tables_served')}"),
]
ROWS = {
    "Cache": [
        Chart(
            "Hit ratio",
            units.PercentUnit,
            {
                "SQL": share(rate("sql_cache_hits"), rate("sql_cache_misses")),
                "RESP": share(f"{rate('cache_hits')} + {rate('negative_hits')}", rate("cache_misses")),
            },
        ),
        Chart(
            "Keys read by SQL",
            PER_SECOND,
            rates(hits="sql_cache_hits", misses="sql_cache_misses", bypasses="sql_cache_bypasses"),
        ),
        Chart(
            "Entries in and out",
            PER_SECOND,
            rates(
                SQL_fills="sql_cache_fills",
                evictions="evictions",
                invalidations="invalidations",
                whole_table_fallbacks="dirty_key_limit_fallbacks",
            ),
        ),
    ],
    "Tables, the top ten": [
        Chart("Hits", PER_SECOND, {"{{table}}": top(rate("table_hits"))}),
        Chart("Misses", PER_SECOND, {"{{table}}": top(rate("table_misses"))}),
        Chart("Invalidations", PER_SECOND, {"{{table}}": top(rate("table_invalidations"))}),
        Chart("Cached bytes", units.BytesIEC, {"{{table}}": top(gauge("table_bytes"))}),
        Chart("Cached entries", units.Short, {"{{table}}": top(gauge("table_entries"))}),
        Chart("Not served", units.Short, {"{{table}}": top(f"1 - {gauge('table_served')}")}),
    ],
    "Memory": [
        Chart(
            "Extension",
            units.BytesIEC,
            gauges(cached_rows="used_bytes", reserved="estimated_memory_bytes", budget="memory_budget_bytes"),
        ),
        Chart(
            "Share in use: the host, and cgroup limits",
            units.PercentUnit,
            {"{{cgroup}}": f'{CGROUP_MEMORY} or label_replace({HOST_MEMORY}, "cgroup", "host", "", "")'},
        ),
        Chart("OOM kills", units.Short, {"kills": f"increase({node('vmstat_oom_kill')}[$__rate_interval])"}),
    ],
    "RESP": [
        Chart(
            "Keys",
            PER_SECOND,
            rates(hits="cache_hits", absent="negative_hits", misses="cache_misses", writes="database_writes"),
        ),
        Chart(
            "Clients",
            units.Short,
            gauges(active="active_clients", peak="peak_active_clients", limit="max_clients"),
        ),
        Chart(
            "Workers",
            units.Short,
            gauges(
                running="workers_running",
                configured="workers_configured",
                lacking_grants="workers_with_incomplete_mappings",
            ),
        ),
        Chart(
            "Trouble with clients",
            PER_SECOND,
            rates(
                rejected="rejected_connections",
                wrong_token="authentication_failures",
                malformed="protocol_errors",
                backpressure="output_backpressure_events",
                dropped="slow_client_drops",
            ),
        ),
        Chart(
            "Trouble with workers",
            PER_SECOND,
            rates(starts="worker_starts", grants_missing="mapping_reload_failures"),
        ),
        Chart(
            "Misses that waited for another worker",
            PER_SECOND,
            rates(
                waited="singleflight_waiters", then_hit="singleflight_reuses", gave_up="singleflight_timeouts"
            ),
        ),
    ],
    "Stores": [
        Chart("Sweep lag", units.Seconds, {"{{store}}": gauge("sweep_lag_seconds")}),
        Chart("Sweep failing", units.Short, {"{{store}}": gauge("sweep_failing")}),
        Chart(
            "Rows swept",
            PER_SECOND,
            {"{{store}} expired": rate("sweep_expired"), "{{store}} evicted": rate("sweep_evicted")},
        ),
    ],
}


def render() -> str:
    board = dashboard.Dashboard("pg_local_cache").uid("pg_local_cache").tags(["postgresql"])
    board.refresh("30s").time("now-3h", "now").tooltip(DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
    servers = dashboard.QueryVariable("instance").label("Server").datasource(SOURCE)
    servers.query("label_values(pg_local_cache_up, instance)").refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    board.with_variable(servers)
    for each in FIGURES:
        board.with_panel(figure(*each))
    for title, charts in ROWS.items():
        board.with_row(dashboard.Row(title))
        for chart in charts:
            board.with_panel(chart.panel())
    model = board.build()
    for number, panel in enumerate(model.panels or [], start=1):
        panel.id_val = number
    return str(JSONEncoder(sort_keys=True, indent=2).encode(model)) + "\n"


if __name__ == "__main__":
    FILE.write_text(render())
