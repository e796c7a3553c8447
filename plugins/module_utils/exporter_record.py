"""What a host remembers of a cluster's monitoring, for a removal that the inventory tells nothing."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from .actions import delete
from .server import Server
from .state import read_json
from .system import replace_file


@dataclass(frozen=True)
class Record:
    data_dir: str
    socket: str
    # The first port of its exporters, if it has any.
    port: int | None = None
    # Each Prometheus that may have its targets: host, config and instance.
    registrations: list[dict[str, str]] = field(default_factory=list)
    # Those that had them. One that we installed stays, with its history, until monitoring is removed.
    left: list[dict[str, str]] = field(default_factory=list)

    @property
    def prometheus_places(self) -> list[dict[str, str]]:
        return self.registrations + [each for each in self.left if each not in self.registrations]

    def after_leaving(self, places: list[dict[str, str]]) -> Record:
        kept = self.prometheus_places if self.port else [e for e in self.prometheus_places if e not in places]
        registrations = [each for each in self.registrations if each not in places]
        return replace(self, registrations=registrations, left=[e for e in kept if e not in registrations])


class Records:
    """A cluster keeps its record through a change of port, or of data directory as in pg_upgrade."""

    def __init__(self, server: Server) -> None:
        self._path: Path = server.state_directory.path / "monitoring.json"
        self.blank = Record(str(server.data_dir), f"{server.socket_dir}/.s.PGSQL.{server.port}")
        records = [Record(**each) for each in read_json(self._path) or []]
        by_socket = [each for each in records if each.socket == self.blank.socket]
        by_data_dir = [each for each in records if each.data_dir == self.blank.data_dir]
        self.own = [*by_socket, *by_data_dir, self.blank][0]
        self.others = [each for each in records if each is not self.own]

    def save(self, own: Record) -> None:
        self.own = own
        if kept := [asdict(each) for each in (*self.others, own) if each.port or each.prometheus_places]:
            replace_file(self._path, json.dumps(kept, indent=2).encode(), 0o600)
        else:
            delete(self._path)
