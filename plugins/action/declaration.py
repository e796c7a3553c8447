"""Reads a host's variables against the preflight role's argument spec."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..module_utils import artifact
from ..plugin_utils import inventory
from ..plugin_utils.action import Action, Result, new_run_name

SERVER_VARIABLES = {
    "database": "database",
    "socket_dir": "pg_socket_dir",
    "port": "pg_port",
    "user": "pg_user",
    "service_manager": "service_manager",
    "systemd_unit": "systemd_unit",
    **{f"patroni_{name}": f"patroni_{name}" for name in ("url", "ca_file", "cert_file", "key_file")},
    "state_dir": "state_dir",
    "run_lease_seconds": "run_lease_seconds",
}


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        names = [name for name in task_vars if name.startswith(inventory.PREFIX)]
        variables = inventory.read({name: self._templar.template(task_vars[name]) for name in names})
        source = Path(variables["source_dir"] or inventory.COLLECTION / "extension").expanduser().resolve()
        server = {option: variables[name] for option, name in SERVER_VARIABLES.items()}
        return {
            "changed": False,
            "variables": {**variables, "source_dir": str(source)},
            "server": {**server, "run": new_run_name()},
            "build": artifact.build_id_of_sources(artifact.read_sources(source)),
        }
