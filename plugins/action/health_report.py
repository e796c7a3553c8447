"""Gathers every host's result into one report."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..module_utils.errors import Failure
from ..module_utils.system import replace_file
from ..plugin_utils import fleet_health, terminal
from ..plugin_utils.action import Action, Result


def write(path: Path, content: str) -> None:
    remedy = "Correct pg_local_cache_health_json."
    try:
        if path.exists() and not path.is_file():
            raise Failure(f"{path} is not a regular file. {remedy}")
        replace_file(path.resolve(), content.encode(), 0o644)
    except OSError as error:
        raise Failure(f"The report could not be written to {path}: {error.strerror}. {remedy}") from error


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        hosts = {}
        for host in task_vars["ansible_play_hosts_all"]:
            # Raw, since a result holds no templates, and looking for them in every table's row is slow.
            variables = task_vars["hostvars"].raw_get(host)
            results = [variables.get(name, {}) for name in arguments["registered"]]
            hosts[host] = fleet_health.report_of(results)
        terminal.show(fleet_health.lines(hosts))
        if (name := str(arguments.get("json_file") or "").strip()) and not self._task.check_mode:
            write(Path(name).expanduser(), json.dumps(fleet_health.document(hosts)) + "\n")
        unhealthy = {host: report["problems"][0] for host, report in hosts.items() if report["problems"]}
        return {"changed": False, "unhealthy": unhealthy}
