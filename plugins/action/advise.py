"""Prints what the advise module returns."""

from __future__ import annotations

from typing import Any

from ..plugin_utils import advice_text, terminal
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        result = self.run_module(arguments, task_vars)
        if not result.get("failed"):
            host, database = task_vars["inventory_hostname"], arguments["server"]["database"]
            terminal.show(advice_text.lines(host, database, result, arguments.get("tables") or []))
        return result
