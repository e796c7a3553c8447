"""What our action plugins share."""

from __future__ import annotations

import getpass
import multiprocessing
import os
import re
import secrets
import socket
from abc import abstractmethod
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.action import ActionBase

from ..module_utils.errors import Failure

Result = dict[str, Any]


class Action(ActionBase):
    @abstractmethod
    def work(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result: ...

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        try:
            return self.work(dict(self._task.args), task_vars or {})
        except Failure as error:
            return {"failed": True, "msg": str(error)}

    def run_module(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> Result:
        """The module of the same name, on the host."""
        return dict(self._execute_module(module_args=arguments, task_vars=task_vars))

    def send(self, name: str, content: bytes) -> str:
        """Returns the path on the host, which lasts until the task ends."""
        directory = self._connection._shell.tmpdir or self._make_tmp_path()
        path: str = self._connection._shell.join_path(directory, name)
        self._transfer_data(path, content)
        self._fixup_perms2((directory, path), execute=False)  # type: ignore[no-untyped-call]
        return path


def run_directory() -> Path:
    """On the controller. It is private to this run, and goes with it."""
    directory = Path(vars(constants)["DEFAULT_LOCAL_TMP"], "pg_local_cache")
    directory.mkdir(exist_ok=True)
    return directory


def new_run_name() -> str:
    """Tasks run in workers, whose parent is ansible-playbook."""
    controller = multiprocessing.parent_process() or multiprocessing.current_process()
    return f"{getpass.getuser()}@{socket.gethostname()}, process {controller.pid}, run {secrets.token_hex(4)}"


def is_known_dead(run: str) -> bool:
    """Only a run from this machine can be."""
    match = re.fullmatch(rf".*@{re.escape(socket.gethostname())}, process (\d+), run \w+", run)
    try:
        if match:
            os.kill(int(match[1]), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False
