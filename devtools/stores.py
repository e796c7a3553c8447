"""Key-value stores on a throwaway cluster, made as a rollout makes them."""

from pathlib import Path
from typing import Any

from devtools.cluster import Cluster
from plugins.module_utils import store_list, stores
from plugins.module_utils.errors import raise_all
from plugins.module_utils.module import SERVER
from plugins.module_utils.server import Server
from plugins.module_utils.tables import Patience


def server_option(cluster: Cluster, state_dir: Path) -> dict[str, Any]:
    """What a module would be given for the cluster's database postgres."""
    specs: Any = SERVER["server"]["options"]
    return {name: spec.get("default") for name, spec in specs.items()} | {
        "database": "postgres",
        "socket_dir": str(cluster.socket_dir),
        "port": cluster.port,
        "state_dir": str(state_dir),
    }


def declare_without_cron(cluster: Cluster, *entries: object) -> list[str]:
    """For builds of PostgreSQL that have no pg_cron. Returns what was done."""
    server, listed = Server(server_option(cluster, cluster.socket_dir / "state")), store_list.parse(entries)
    found = stores.observe(server, listed)
    changes = found.changes(listed)
    raise_all(changes.problems)
    changes.steps = [step for step in changes.steps if step.how != "in_cron"]
    stores.apply(server, found, changes, Patience(1000, 60))
    return changes.describe()
