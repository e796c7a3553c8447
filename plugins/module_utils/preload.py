"""The value of shared_preload_libraries. Other entries keep their order and their spelling."""

from __future__ import annotations

import re
from pathlib import PurePath

from .errors import Failure

SETTING = "shared_preload_libraries"
LIBRARY, CRON = "pg_local_cache", "pg_cron"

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


def has(value: str, library: str) -> bool:
    return any(_is(entry, library) for entry in _entries(value))


def has_ours(value: str) -> bool:
    return has(value, LIBRARY)


def loads(value: str, library: str) -> bool:
    """Like has, but a list that PostgreSQL cannot read loads nothing."""
    return bool(_LIST.fullmatch(value)) and has(value, library)


def mentions_ours(value: str) -> bool:
    return loads(value, LIBRARY)


def with_ours(value: str, spelling: str = LIBRARY) -> str:
    """First, so that our planner hook is the innermost; but Citus refuses to start unless it is first."""
    if has_ours(value):
        return value
    entries = _entries(value)
    entries.insert(1 if entries and _is(entries[0], "citus") else 0, spelling)
    return ",".join(entries)


def without(value: str, library: str) -> str:
    if not has(value, library):
        return value
    return ",".join(entry for entry in _entries(value) if not _is(entry, library)).lstrip()


def without_ours(value: str) -> str:
    return without(value, LIBRARY)


def edited(value: str, ours: bool, cron: bool | None = None) -> str:
    """With None, pg_cron is left as it is."""
    if cron and not has(value, CRON):
        value = ",".join([*_entries(value), CRON])
    elif cron is False:
        value = without(value, CRON)
    return with_ours(value) if ours else without_ours(value)


def with_ours_from(value: str, file: PurePath) -> str:
    return with_ours(without_ours(value), '"{}"'.format(str(file).replace('"', '""')))
