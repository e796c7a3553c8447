"""Many hosts' health reports as one. What hosts have in common is said once, so the text stays short."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timezone
from typing import Any

from ..module_utils.errors import listing
from ..module_utils.host_report import SERVED, STANDBY, HostReport
from .terminal import size
from .text_table import render

Report = Mapping[str, Any]
HOST_HEADINGS = ("Host", "Status", "Role", "Build", "Pending restart", "Memory used", "Workers", "Served")
TABLE_HEADINGS = ("Table", "Hosts", "Entries", "Memory", "Hit ratio", "Verified", "State")
NAMED_HOSTS = 3


def report_of(results: Sequence[Mapping[str, Any]]) -> Report:
    """From one host's task results. Without a report among them, the first complaint says why."""
    if report := results[-1].get("report"):
        return dict(report)
    complaint = next((each for each in results if each.get("msg")), {"msg": "It was not examined."})
    status = "unreachable" if complaint.get("unreachable") else "failed"
    return asdict(HostReport(status=status, problems=[str(complaint["msg"])]))


def document(hosts: Mapping[str, Report]) -> dict[str, Any]:
    return {
        "healthy": not any(report["problems"] for report in hosts.values()),
        "checked_at": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "hosts": hosts,
    }


def _host_row(host: str, report: Report) -> list[object]:
    status = report["status"].upper() if report["problems"] else report["status"]
    if not report["role"]:
        return [host, status] + [None] * (len(HOST_HEADINGS) - 2)
    is_serving = report["build"] and report["role"] == "primary"
    workers = f"{report['workers_running']} of {report['workers_configured']}"
    served = sum(table["state"] == SERVED for table in report["tables"])
    return [
        host,
        status,
        report["role"],
        report["build"] or "not loaded",
        "yes" if report["pending_restart"] else "no",
        f"{size(report['used_bytes'])} of {size(report['budget_bytes'])}" if report["budget_bytes"] else "-",
        workers if is_serving and report["workers_configured"] else "-",
        f"{served} of {len(report['tables'])}" if is_serving else "-",
    ]


def _table_row(name: str, state: str, by_host: Mapping[str, Report]) -> list[object]:
    def total(figure: str) -> int:
        return sum(table[figure] or 0 for table in by_host.values())

    reads = total("hits") + total("misses")
    is_verified = any(table["rows_checked"] is not None for table in by_host.values())
    return [
        name,
        listing(by_host, NAMED_HOSTS),
        f"{total('entries'):,}",
        size(total("bytes")),
        f"{total('hits') / reads:.1%}" if reads else "-",
        f"{total('rows_checked'):,}" if is_verified else "-",
        state,
    ]


def _table_rows(hosts: Mapping[str, Report]) -> list[list[object]]:
    """One row for each table and state, with those that need attention last, where they stay in view."""
    groups: dict[tuple[str, str], dict[str, Report]] = defaultdict(dict)
    for host, report in hosts.items():
        for table in report["tables"]:
            if table["state"] != STANDBY:
                groups[table["name"], table["state"]][host] = table
    order = sorted(groups, key=lambda group: (group[1] != SERVED, group))
    return [_table_row(name, state, groups[name, state]) for name, state in order]


def _sentences(hosts: Mapping[str, Report], kind: str) -> list[str]:
    speakers = defaultdict(list)
    for host, report in hosts.items():
        for sentence in report[kind]:
            speakers[" ".join(sentence.split("\n"))].append(host)
    said = [f"- {listing(names)}: {sentence}" for sentence, names in speakers.items()]
    return ["", f"{kind.capitalize()}:", *said] if said else []


def lines(hosts: Mapping[str, Report]) -> list[str]:
    tables = _table_rows(hosts)
    healthy = sum(not report["problems"] for report in hosts.values())
    return [
        *render(HOST_HEADINGS, [_host_row(host, report) for host, report in hosts.items()]),
        *(["", *render(TABLE_HEADINGS, tables)] if tables else []),
        *_sentences(hosts, "notes"),
        *_sentences(hosts, "problems"),
        "",
        f"Healthy hosts: {healthy} of {len(hosts)}.",
    ]
