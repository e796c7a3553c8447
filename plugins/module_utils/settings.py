"""The extension's settings, and what it takes to get from those in force to those wanted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .errors import suggestion

PREFIX = "pg_local_cache."


@dataclass(frozen=True)
class Setting:
    """Values are text throughout, spelled as pg_settings spells them."""

    default: str
    bounds: tuple[int, int] | None = None
    reloadable: bool = False


SETTINGS = {
    "database": Setting("postgres"),
    "enabled": Setting("on", reloadable=True),
    "sql_cache": Setting("on", reloadable=True),
    "memory_budget_mb": Setting("384", (16, 1048576)),
    "cache_entries": Setting("0", (0, 2147483647)),
    "relation_states": Setting("1024", (128, 8192)),
    "max_dirty_keys": Setting("4096", (1, 1048576)),
}


def as_text(values: Mapping[str, object]) -> dict[str, str]:
    return {
        name: ("on" if value else "off") if isinstance(value, bool) else str(value)
        for name, value in values.items()
    }


def problems(values: Mapping[str, str]) -> list[str]:
    """PostgreSQL answers a bad value with a warning and the default, so it must be caught here."""
    found = []
    for name, value in values.items():
        setting = SETTINGS.get(name)
        if setting is None:
            found.append(f"pg_local_cache has no setting {name}.{suggestion(name, SETTINGS)}")
        elif setting.bounds:
            low, high = setting.bounds
            if not (value.isdecimal() and low <= int(value) <= high):
                found.append(f"pg_local_cache_{name} is {value}. Give a whole number from {low} to {high}.")
        elif len(value.encode()) > 63:
            found.append(f"pg_local_cache_{name} is longer than 63 bytes, which no name in PostgreSQL is.")
        elif setting.default in ("on", "off") and value not in ("on", "off"):
            found.append(f"pg_local_cache_{name} is {value}. Give true or false.")
    return found


@dataclass(frozen=True)
class Setup:
    """The cache as a server runs it, or would after a restart. Without a build it is not loaded."""

    build: str | None = None
    settings: dict[str, str] = field(default_factory=dict)

    def number(self, name: str) -> int:
        return int(self.settings.get(name, SETTINGS[name].default))

    def _changes(self, wanted: Setup, reloadable: bool) -> list[str]:
        return [
            f"{name} from {self.settings[name]} to {wanted.settings[name]}"
            for name, setting in SETTINGS.items()
            if setting.reloadable == reloadable
            and name in self.settings
            and name in wanted.settings
            and self.settings[name] != wanted.settings[name]
        ]

    def restart_reasons(self, wanted: Setup) -> list[str]:
        if wanted.build is None:
            return ["unload the library"] if self.build else []
        if self.build is None:
            return [f"load build {wanted.build}"]
        upgrade = [f"replace build {self.build} with {wanted.build}"] if self.build != wanted.build else []
        return upgrade + [f"change {change}" for change in self._changes(wanted, reloadable=False)]

    def reload_reasons(self, wanted: Setup) -> list[str]:
        return [f"change {change}" for change in self._changes(wanted, reloadable=True)]

    def differences(self, wanted: Setup) -> list[str]:
        return self.restart_reasons(wanted) + self.reload_reasons(wanted)
