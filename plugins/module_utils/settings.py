"""The extension's settings, and what it takes to get from those in force to those wanted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address

from .errors import suggestion

PREFIX = "pg_local_cache."
# The one setting of PostgreSQL's own that our file may hold.
SLOTS, DEFAULT_SLOTS = "max_worker_processes", 8
LEADER_RESTARTS = ("auto", "switchover", "switchover_and_back", "in_place")
# Relative, so it is in the data directory, and the settings are the same on every host.
TOKEN_FILE = "pg_local_cache_resp.token"


@dataclass(frozen=True)
class Setting:
    """Values are text throughout, spelled as pg_settings spells them."""

    default: str
    bounds: tuple[int, int] | None = None
    reloadable: bool = False


RESP_SETTINGS = {
    "port": Setting("0", (0, 65535)),
    "bind_address": Setting("127.0.0.1"),
    "role": Setting("local_cache_worker"),
    "workers": Setting("4", (1, 32)),
    "max_clients": Setting("256", (1, 8192)),
    "max_clients_per_worker": Setting("64", (1, 256)),
    "idle_timeout_ms": Setting("300000", (100, 2147483647)),
    "statement_timeout_ms": Setting("2000", (1, 2147483647)),
    "lock_timeout_ms": Setting("250", (1, 2147483647)),
    "singleflight_wait_ms": Setting("25", (0, 1000)),
    "max_pipeline_commands": Setting("256", (1, 65536)),
    "auth_token_file": Setting(""),
}
SETTINGS = {
    "database": Setting("postgres"),
    "enabled": Setting("on", reloadable=True),
    "sql_cache": Setting("on", reloadable=True),
    "memory_budget_mb": Setting("384", (16, 1048576)),
    "cache_entries": Setting("0", (0, 2147483647)),
    "relation_states": Setting("1024", (128, 8192)),
    "max_dirty_keys": Setting("4096", (1, 1048576)),
    **RESP_SETTINGS,
}
MANAGED = {**SETTINGS, SLOTS: Setting(str(DEFAULT_SLOTS))}


def slots_from(text: str) -> int:
    """As PostgreSQL reads it. A value that it rejects is reported with the configuration's other errors."""
    digits = text.strip().lower().removeprefix("+")
    try:
        if digits.startswith("0x"):
            return int(digits, 16)
        # It rounds a fraction, which is what a template's division leaves.
        return int(digits, 8) if digits.startswith("0") and digits.isdecimal() else round(float(digits))
    except (ValueError, OverflowError):
        return DEFAULT_SLOTS


def full_name(name: str) -> str:
    return name if name == SLOTS else PREFIX + name


def variable_of(name: str) -> str:
    return f"pg_local_cache_resp_{name}" if name in RESP_SETTINGS else f"pg_local_cache_{name}"


def completed(values: Mapping[str, str]) -> dict[str, str]:
    """With RESP on, what the rollout acts on is spelled out, so that no other file decides it."""
    if not int(values.get("port", "0")):
        return dict(values)
    defaults = {name: SETTINGS[name].default for name in ("bind_address", "role", "workers")}
    return {**defaults, **values, "auth_token_file": TOKEN_FILE}


def _is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True


def is_beyond_loopback(address: str) -> bool:
    return _is_address(address) and not ip_address(address).is_loopback


def as_text(values: Mapping[str, object]) -> dict[str, str]:
    return {
        name: ("on" if value else "off") if isinstance(value, bool) else str(value)
        for name, value in values.items()
    }


def problems(values: Mapping[str, str]) -> list[str]:
    """PostgreSQL answers a bad value with a warning and the default, so it must be caught here."""
    found = []
    for name, value in values.items():
        setting, variable = SETTINGS.get(name), variable_of(name)
        if setting is None:
            found.append(f"pg_local_cache has no setting {name}.{suggestion(name, SETTINGS)}")
        elif setting.bounds:
            low, high = setting.bounds
            if not (value.isdecimal() and low <= int(value) <= high):
                found.append(f"{variable} is {value}. Give a whole number from {low} to {high}.")
        elif len(value.encode()) > 63:
            found.append(f"{variable} is longer than 63 bytes, which no name in PostgreSQL is.")
        elif setting.default in ("on", "off") and value not in ("on", "off"):
            found.append(f"{variable} is {value}. Give true or false.")
        elif name == "bind_address" and not _is_address(value):
            found.append(f"{variable} is {value}. Give an IPv4 or IPv6 address.")
        elif name == "role" and (value in ("public", "none") or value.startswith("pg_")):
            found.append(f"{variable} is {value}, a name that PostgreSQL reserves. Give another.")
    return found


def cron_settings(database: str) -> dict[str, str]:
    """For a pg_cron that we bring. Workers need no login, so jobs run on whichever member leads."""
    return {"cron.database_name": database, "cron.use_background_workers": "on"}


@dataclass(frozen=True)
class Target:
    """What the configuration is to hold. Without settings, the cache is taken out."""

    settings: Mapping[str, str] | None
    # The value that we must give max_worker_processes, if any.
    slots: str | None = None
    # Whether to preload pg_cron. None leaves it as it is.
    cron: bool | None = None
    # False leaves the settings in Patroni's DCS, and takes only the library out.
    is_loading: bool = True


@dataclass(frozen=True)
class Setup:
    """The cache as a server runs it, or would after a restart. Without a build it is not loaded."""

    build: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    has_cron: bool = False

    def text(self, name: str) -> str:
        return self.settings.get(name, MANAGED[name].default)

    def number(self, name: str) -> int:
        return int(self.text(name))

    @property
    def workers(self) -> int:
        """Zero while RESP is off."""
        return self.number("workers") if self.number("port") else 0

    def _changes(self, wanted: Setup, reloadable: bool) -> list[str]:
        return [
            f"{name} from {self.settings[name] or 'none'} to {wanted.settings[name] or 'none'}"
            for name, setting in MANAGED.items()
            if setting.reloadable == reloadable
            and name in self.settings
            and name in wanted.settings
            and self.settings[name] != wanted.settings[name]
        ]

    def restart_reasons(self, wanted: Setup) -> list[str]:
        if wanted.build is None:
            changes = [f"change {change}" for change in self._changes(wanted, reloadable=False)]
            return ["unload the library"] if self.build else changes
        cron = ["load pg_cron"] if wanted.has_cron and not self.has_cron else []
        if self.build is None:
            return [f"load build {wanted.build}", *cron]
        upgrade = [f"replace build {self.build} with {wanted.build}"] if self.build != wanted.build else []
        return upgrade + cron + [f"change {change}" for change in self._changes(wanted, reloadable=False)]

    def reload_reasons(self, wanted: Setup) -> list[str]:
        return [f"change {change}" for change in self._changes(wanted, reloadable=True)]

    def differences(self, wanted: Setup) -> list[str]:
        return self.restart_reasons(wanted) + self.reload_reasons(wanted)
