"""Sends the sources to the build module, and keeps what it makes on the controller."""

from __future__ import annotations

import base64
import fcntl
from pathlib import Path
from typing import Any

from ..module_utils import artifact
from ..module_utils.errors import Failure
from ..plugin_utils.action import Action, Result, run_directory


class ActionModule(Action):
    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        sources = artifact.read_sources(Path(arguments["source"]).expanduser())
        build = artifact.build_id_of_sources(sources)
        if arguments.get("build") not in (None, build):
            raise Failure(f"The sources in {arguments['source']} have changed since the plan. Run again.")
        temporary = run_directory()
        compiler = artifact.checksum((self._task.delegate_to or task_vars["inventory_hostname"]).encode())
        directory = Path(arguments.get("artifact_dir") or temporary / compiler).expanduser().resolve()
        path = directory / artifact.file_name(build, arguments["major"], arguments["platform"])
        with (temporary / artifact.checksum(bytes(path))).open("w") as turn:
            # Hosts that need the same build wait here for the first of them to get it.
            fcntl.flock(turn, fcntl.LOCK_EX)
            if path.exists():
                return {"changed": False, "artifact": str(path), "missing_packages": []}
            if not self._task.check_mode:
                arguments["source"] = self.send("source.tar.gz", artifact.pack(sources))
            result = self.run_module(arguments, task_vars)
            if "content" in result:
                artifact.keep(path, base64.b64decode(result.pop("content")))
            return {**result, "artifact": str(path)}
