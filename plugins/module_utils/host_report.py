"""What health.yml learns of one host. The controller needs this much, and none of the code that finds it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

SERVED, STANDBY, OFF, NOT_ATTACHED = "served", "standby", "cache off", "not attached"


@dataclass
class TableReport:
    name: str
    state: str
    entries: int = 0
    bytes: int = 0
    hits: int = 0
    misses: int = 0
    rows_checked: int | None = None
    mismatches: int | None = None


@dataclass
class HostReport:
    """Without a role, the server could not be asked."""

    status: str = "failed"
    role: str | None = None
    build: str | None = None
    pending_restart: list[str] = field(default_factory=list)
    used_bytes: int = 0
    budget_bytes: int = 0
    workers_running: int = 0
    workers_configured: int = 0
    tables: list[TableReport] = field(default_factory=list)
    sweeps: dict[str, dict[str, Any]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
