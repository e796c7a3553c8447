"""Reports for people. A task's result would reach them quoted, escaped and wrapped by the callback."""

from __future__ import annotations

from collections.abc import Iterable

from ansible import constants
from ansible.utils.display import Display

from .text_table import printable


def show(lines: Iterable[str]) -> None:
    stdout_is_for_programs = "json" in vars(constants)["DEFAULT_STDOUT_CALLBACK"]
    Display().display("\n".join(["", *map(printable, lines), ""]) + "\n", stderr=stdout_is_for_programs)


def size(count: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB"]
    while count >= 1024 and len(units) > 1:
        count, units = count / 1024, units[1:]
    return f"{count:.{1 if count < 10 and units[0] != 'B' else 0}f} {units[0]}"
