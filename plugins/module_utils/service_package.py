"""A Debian package that would start a listener on every interface as it is installed."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .actions import delete
from .errors import Failure
from .service import unit_properties
from .system import replace_file, run


def _apt(*arguments: str) -> str:
    quiet = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "LC_ALL": "C"}
    options = ["--yes", "--no-install-recommends", "--option=DPkg::Lock::Timeout=300"]
    return run(["apt-get", *options, *arguments], env={**os.environ, **quiet})


def _known_to_dpkg() -> set[str]:
    rows = run(["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n"]).splitlines()
    return {name for name, status in map(str.split, rows) if status != "not-installed"}


def _going_with(names: set[str]) -> set[str]:
    return set(re.findall(r"(?m)^(?:Purg|Remv) ([^ :\n]+)", _apt("--simulate", "purge", *names)))


@dataclass(frozen=True)
class ServicePackage:
    """The package, its program and its unit all have this name."""

    name: str
    state_dir: Path

    @property
    def _record(self) -> Path:
        return self.state_dir / f"package-{self.name}.json"

    @property
    def _mask_record(self) -> Path:
        return self.state_dir / f"package-{self.name}.masked"

    @property
    def unit(self) -> str:
        return f"{self.name}.service"

    @property
    def is_ours(self) -> bool:
        return self._record.exists()

    @property
    def is_unfinished(self) -> bool:
        return self._mask_record.exists()

    def unit_is_in_use(self) -> bool:
        unit = unit_properties(self.unit, "ActiveState", "UnitFileState")
        return not self.is_unfinished and (
            unit["ActiveState"] == "active" or unit["UnitFileState"] == "enabled"
        )

    def install(self, then: Callable[[], object] = lambda: None) -> None:
        """Leaves its unit stopped and disabled. `then` runs again if a run is killed before it is through."""
        self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Stale lists may still do, and if they do not the next command says so.
        with suppress(Failure):
            _apt("update")
        if not self.is_ours:
            coming = re.findall(r"(?m)^Inst ([^ :]+)", _apt("--simulate", "install", self.name))
            replace_file(self._record, json.dumps(sorted(set(coming) - _known_to_dpkg())).encode(), 0o600)
        # A unit of that name that is there already is the administrator's.
        if unit_properties(self.unit, "LoadState")["LoadState"] == "not-found":
            replace_file(self._mask_record, b"", 0o600)
        if self.is_unfinished:
            run(["systemctl", "mask", self.unit])
        _apt("install", "--no-remove", self.name)
        if self.is_unfinished:
            run(["systemctl", "unmask", self.unit])
            run(["systemctl", "disable", self.unit])
            # Masked, the unit got no record of its links, and the next upgrade would take it for enabled.
            as_package = {**os.environ, "DPKG_MAINTSCRIPT_PACKAGE": self.name}
            run(["deb-systemd-helper", "update-state", self.unit], env=as_package)
        then()
        delete(self._mask_record)

    def remove(self) -> None:
        """What came with it goes too, unless other software has come to need it."""
        added = set(json.loads(self._record.read_text())) & _known_to_dpkg()
        choices = (names for names in (added, added & {self.name}) if names and _going_with(names) <= names)
        if names := next(choices, None):
            _apt("purge", *names)
        self.forget()

    def forget(self) -> None:
        if self.is_unfinished:
            run(["systemctl", "unmask", self.unit])
        delete(self._mask_record, self._record, then_if_empty=[self.state_dir])
