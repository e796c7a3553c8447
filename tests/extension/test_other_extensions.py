"""Beside other libraries that hook the planner and the executor."""

import pytest

from tests.extension.harness import CAROL, ROW_1, WRITE_CAROL
from tests.extension.protocols import PROTOCOLS, compare_with_stock


@pytest.mark.parametrize(
    "libraries",
    ["pg_local_cache, pg_stat_statements, auto_explain", "auto_explain, pg_stat_statements, pg_local_cache"],
)
def test_pg_stat_statements_and_auto_explain(start_server, libraries):
    server = start_server(
        {
            "shared_preload_libraries": libraries,
            "pg_stat_statements.track_planning": "on",
            "auto_explain.log_analyze": "on",
            "auto_explain.log_verbose": "on",
        }
    )
    db = server.session()
    db.create_t()
    db.run("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()")
    db.run("SET auto_explain.log_min_duration = 0")
    db.run(WRITE_CAROL)
    assert db.cached(ROW_1) == server.stock.run(ROW_1) == CAROL
    tracked = "SELECT calls, rows FROM pg_stat_statements WHERE query = 'SELECT v FROM t WHERE id = $1'"
    assert db.run(tracked) == [(3, 3)]
    log = server.cluster.log_file.read_text()
    assert "Custom Scan (pg_local_cache_sql)" in log
    assert "Cache Hits: 1" in log

    # Without instrumentation the scan starts by another route.
    db.run("SET auto_explain.log_analyze = off")
    assert db.hit(f"{ROW_1} AND v <> ''") == CAROL
    assert "Filter: (t.v <> ''::text)" in server.cluster.log_file.read_text()

    for protocol in PROTOCOLS:
        for condition, hits in (("= $1 LIMIT 21", 1), ("IN ($1, 2) ORDER BY id DESC OFFSET 1", 2)):
            query = f"SELECT upper(v) FROM t WHERE v <> '' AND id {condition}"
            result, counted = compare_with_stock(db, protocol, query, ("int8", "1"))
            assert (result.rows, counted.hits) == ([[b"CAROL"]], hits)
