"""Adds to the lock module what only the controller can know: that the holder has died."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.action import Action, Result, is_known_dead


class ActionModule(Action):
    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        result = self.run_module(arguments, task_vars)
        if result.get("holder") and is_known_dead(result["holder"]):
            return self.run_module({**arguments, "dead_run": result["holder"]}, task_vars)
        return result
