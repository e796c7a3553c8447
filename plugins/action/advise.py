"""Prints what the advise module returns."""

from __future__ import annotations

from typing import Any

from ..module_utils import store_list, table_list
from ..plugin_utils import advice_text, terminal
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        result = self.run_module(arguments, task_vars)
        if not result.get("failed"):
            host, database = task_vars["inventory_hostname"], arguments["server"]["database"]
            # A store is attached by its own declaration.
            stores = store_list.parse(arguments.get("stores") or [])
            listed = [
                each
                for each in arguments.get("tables") or []
                if stores.keys().isdisjoint(table_list.parse([each]))
            ]
            terminal.show(advice_text.lines(host, database, result, listed))
        return result
