"""Where the managed server is: found by its socket, or through the state file while it is down."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from .errors import Failure
from .postmaster import Postmaster, data_dir_behind
from .state import RunLock, State, StateDirectory, StateFile
from .system import Account


class Location:
    def __init__(self, options: Mapping[str, Any]) -> None:
        """From the `server` option of a module."""
        self.options = options
        self.socket_dir = Path(options["socket_dir"]).resolve()
        self.port: int = options["port"]
        self.state_directory = StateDirectory.at(options["state_dir"])
        self.data_dir = self._find_data_dir()
        self.state_file: StateFile = self.state_directory.cluster(self.data_dir)
        self.lock = RunLock(self.state_file)
        self.account = Account.owning(self.data_dir)
        if os.geteuid() not in (0, self.account.uid):
            raise Failure("This account is neither root nor the server's. Let the play become root.")

    def _find_data_dir(self) -> Path:
        if data_dir := data_dir_behind(self.socket_dir, self.port):
            return data_dir
        for state in self.state_directory.clusters():
            if (state.socket_dir, state.port) == (str(self.socket_dir), self.port):
                return Path(state.data_dir)
        raise self._not_running()

    def _not_running(self) -> Failure:
        return Failure(
            f"No PostgreSQL server is running with a socket in {self.socket_dir} for port {self.port}. "
            "Start it, or correct pg_local_cache_pg_socket_dir and pg_local_cache_pg_port."
        )

    def postmaster(self) -> Postmaster:
        if postmaster := Postmaster.of(self.data_dir):
            return postmaster
        if self.interrupted_restart():
            raise Failure(
                "An interrupted restart left the server down. rollout.yml or rollback.yml starts it."
            )
        raise self._not_running()

    def interrupted_restart(self) -> State | None:
        state = self.state_file.read()
        return state if state and state.restart else None

    def step(self) -> AbstractContextManager[None]:
        return self.lock.step(self.options["run"], self.options["run_lease_seconds"])
