"""The demo's own cluster and inventory, there and back."""

import re

from devtools import demo

SETTINGS = "SELECT name, setting, source, sourcefile FROM pg_settings ORDER BY name"


def state_of(cluster):
    with cluster.connect(demo.DATABASE) as connection:
        settings = connection.execute(SETTINGS).fetchall()
        rows = connection.execute(
            "SELECT count(*), sum(hashtext(a::text)) FROM pgbench_accounts a"
        ).fetchone()
    dump = cluster.run("pg_dumpall", "--schema-only")
    return {
        "settings": settings,
        "files": {path.name: path.read_text() for path in cluster.data_dir.glob("*.conf")},
        # Roles, triggers and every other object. The key of \restrict differs in each dump.
        "objects": re.sub(r"(?m)^\\(un)?restrict .*", "", dump),
        "rows": rows,
    }


def test_second_rollout_changes_nothing_and_rollback_restores_everything(stock_installation):
    with demo.demo_cluster(stock_installation) as cluster:
        controller, untouched = demo.controller_for(cluster), state_of(cluster)

        controller.run("rollout.yml")
        demo.read_every_row(cluster)
        hits, _ = demo.hits_and_lookups(cluster)
        demo.read_every_row(cluster)
        assert demo.hits_and_lookups(cluster)[0] - hits > 0.99 * demo.ACCOUNTS
        assert "CREATE TRIGGER" in state_of(cluster)["objects"]

        postmaster = cluster.postmaster_pid
        assert controller.run("rollout.yml").count("changed") == {"demo": 0}
        assert cluster.postmaster_pid == postmaster

        controller.run("rollback.yml")
        assert state_of(cluster) == untouched
