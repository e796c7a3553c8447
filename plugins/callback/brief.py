from __future__ import annotations

DOCUMENTATION = r"""
name: brief
type: stdout
short_description: Ansible's usual output, without this collection's bookkeeping
description:
  - Leaves out includes, and tasks that only read the inventory, lock or decide whose turn it is.
  - Shows a refusal once, without the lines of YAML that raised it.
  - With C(-v) it is the default callback.
author: The pg_local_cache project
extends_documentation_fragment:
  - default_callback
  - result_format_callback
"""

from typing import Any

from ansible.playbook.task_include import TaskInclude
from ansible.plugins.callback import default

COLLECTION = "pg_local_cache.lifecycle."
BOOKKEEPING = {COLLECTION + name for name in ("declaration", "fleet", "health_report", "lock")}


def part(outcome: Any, name: str) -> Any:
    """Before ansible-core 2.19 the parts of a result have only private names."""
    return getattr(outcome, name if hasattr(outcome, name) else f"_{name}")


class CallbackModule(default.CallbackModule):
    CALLBACK_NAME = COLLECTION + "brief"

    def v2_playbook_on_include(self, included_file: Any) -> None:
        if self._display.verbosity:
            super().v2_playbook_on_include(included_file)  # type: ignore[no-untyped-call]

    def v2_runner_on_ok(self, result: Any) -> None:
        task = part(result, "task")
        is_routine = isinstance(task, TaskInclude) or task.action in BOOKKEEPING
        if self._display.verbosity or not is_routine or part(result, "result").get("warnings"):
            super().v2_runner_on_ok(result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        task = part(result, "task")
        if not self._display.verbosity and task.action.startswith((COLLECTION, "ansible.builtin.fail")):
            if task.get_vars().get("preflight_is_trial"):
                return
            fields = part(result, "result")
            fields.pop("exception", None)
            # YAML shows text that has a line break as it is, without doubling its apostrophes.
            fields["msg"] = f"{fields.get('msg', '')}\n"
        super().v2_runner_on_failed(result, ignore_errors)
