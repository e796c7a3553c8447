"""The table with which a run ends."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import text_table

_PAST = {
    "packages": "installed packages",
    "install": "installed",
    "configure": "configured",
    "resp": "RESP",
    "restart": "restarted",
    "extension": "extension",
    "kv_stores": "stores",
    "tables": "tables",
    "resp_cleanup": "RESP",
    "uninstall": "uninstalled",
}


@dataclass
class Line:
    host: str
    cluster: str | None = None
    role: str | None = None
    steps: list[str] = field(default_factory=list)
    leaves_restart_pending: bool = False
    has_failed: bool = False
    stopped_because: str | None = None
    # All that the host's tasks have registered.
    results: Iterable[Mapping[str, Any]] = ()

    def _failure(self) -> str:
        for result in self.results:
            if result.get("failed") or result.get("unreachable"):
                message = textwrap.shorten(
                    re.sub(r"^\d+ problems:\s*-", "", str(result.get("msg"))), 100, placeholder=" ..."
                )
                return f"{'UNREACHABLE' if result.get('unreachable') else 'FAILED'}: {message}"
        return "FAILED: see above"

    def outcome(self, check_mode: bool) -> str:
        if self.stopped_because:
            return f"STOPPED: {self.stopped_because}"
        if self.has_failed:
            return self._failure()
        steps = dict.fromkeys(step if check_mode else _PAST[step] for step in self.steps if step in _PAST)
        facts = [f"{'would change' if check_mode else 'changed'}: {', '.join(steps)}"] if steps else []
        for result in self.results:
            if result.get("successor"):
                facts.append(f"switched over to {result['successor']}")
            elif "outage_seconds" in result:
                facts.append(f"down for {result['outage_seconds']:.2f} s")
        if not facts and any(result.get("changed") for result in self.results):
            facts.append("would change" if check_mode else "changed")
        return "; ".join(facts + ["RESTART PENDING"] * self.leaves_restart_pending) or "unchanged"


def table(lines: Iterable[Line], check_mode: bool) -> list[str]:
    rows = ([line.host, line.cluster, line.role, line.outcome(check_mode)] for line in lines)
    return text_table.render(["Host", "Cluster", "Role at start", "Outcome"], rows)
