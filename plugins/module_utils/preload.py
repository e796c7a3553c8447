"""The value of shared_preload_libraries. Other entries keep their order and their spelling."""

from __future__ import annotations

import re
from pathlib import PurePath

from .errors import Failure

SETTING = "shared_preload_libraries"
LIBRARY = "pg_local_cache"

# The grammar of PostgreSQL's SplitDirectoriesString.
_ENTRY = r'\s*(?:"(?:[^"]|"")*"\s*|[^\s,"][^,]*)'
_LIST = re.compile(rf"{_ENTRY}(?:,{_ENTRY})*", re.ASCII)


def _entries(value: str) -> list[str]:
    if not value.strip():
        return []
    if not _LIST.fullmatch(value):
        raise Failure(
            f"{SETTING} is '{value}', which PostgreSQL cannot read as a list, so it would preload nothing. "
            "Remove the stray comma or quote."
        )
    return re.findall(rf"({_ENTRY})(?:,|\Z)", value, re.ASCII)


def _path(entry: str) -> str:
    entry = entry.strip()
    return entry[1:-1].replace('""', '"') if entry.startswith('"') else entry


def _is(entry: str, library: str) -> bool:
    return PurePath(_path(entry)).name in (library, f"{library}.so")


def paths(value: str) -> list[str]:
    return [_path(entry) for entry in _entries(value)]


def has_ours(value: str) -> bool:
    return any(_is(entry, LIBRARY) for entry in _entries(value))


def mentions_ours(value: str) -> bool:
    """Like has_ours, but a list that PostgreSQL cannot read loads nothing."""
    return bool(_LIST.fullmatch(value)) and has_ours(value)


def with_ours(value: str, spelling: str = LIBRARY) -> str:
    """First, so that our planner hook is the innermost; but Citus refuses to start unless it is first."""
    if has_ours(value):
        return value
    entries = _entries(value)
    entries.insert(1 if entries and _is(entries[0], "citus") else 0, spelling)
    return ",".join(entries)


def without_ours(value: str) -> str:
    if not has_ours(value):
        return value
    return ",".join(entry for entry in _entries(value) if not _is(entry, LIBRARY)).lstrip()


def with_ours_from(value: str, file: PurePath) -> str:
    return with_ours(without_ours(value), '"{}"'.format(str(file).replace('"', '""')))
