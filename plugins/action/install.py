"""Sends a build from the controller to the install module."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..module_utils import artifact
from ..module_utils.errors import Failure
from ..plugin_utils.action import Action, Result


class ActionModule(Action):
    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        if arguments.get("artifact"):
            path = Path(arguments["artifact"]).expanduser()
            try:
                content = path.read_bytes()
                checksum = arguments.get("checksum") or artifact.checksum_file(path).read_text()[:64]
            except FileNotFoundError as error:
                raise Failure(
                    f"{error.filename} is missing. A build and its checksum go together."
                ) from error
            arguments |= {"artifact": self.send(path.name, content), "checksum": checksum}
        return self.run_module(arguments, task_vars)
