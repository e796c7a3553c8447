"""Our part of the configuration: one entry of the preload list, one include, and one file of settings."""

from __future__ import annotations

import re
import stat
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import Optional

from . import preload
from .conffile import INCLUDES, LINE, SETTINGS_FILE, Assignment, Configuration, quote
from .errors import Failure
from .settings import MANAGED, PREFIX, SETTINGS, SLOTS, full_name
from .system import Account, replace_file, staging_path

# New texts in the order in which they may safely be written. None deletes.
Edits = dict[Path, Optional[str]]

HEADER = "# Written by the pg_local_cache rollout from its inventory. Changes made here are overwritten.\n"
MARK = "\t# added by the pg_local_cache rollout"
KEPT = "\t# kept by the pg_local_cache rollback: a standby needs as many as its primary"


def staged_preload(configuration: Configuration) -> str:
    winner = configuration.winner(preload.SETTING)
    return winner.value if winner else ""


def _settings_among(assignments: list[Assignment]) -> dict[str, Assignment]:
    return {each.name[len(PREFIX) :]: each for each in assignments if each.name.startswith(PREFIX)}


def staged_settings(configuration: Configuration) -> dict[str, str]:
    ours = [each for each in configuration.assignments if each.path == configuration.settings_file]
    slots = {each.name: each for each in ours if each.name == SLOTS}
    return {name: each.value for name, each in {**_settings_among(ours), **slots}.items()}


def _includes(configuration: Configuration) -> list[Assignment]:
    return [
        each
        for each in configuration.assignments
        if each.name in INCLUDES and each.path.parent / each.value == configuration.settings_file
    ]


def settings_of_others(configuration: Configuration) -> dict[str, Assignment]:
    ours = configuration.settings_file
    return _settings_among([each for each in configuration.assignments if each.path != ours])


def expected_settings(
    configuration: Configuration, command_line: Mapping[str, str], ours: Mapping[str, str]
) -> dict[str, str]:
    """What will be in force once these are our only assignments. Others' settings are not ours to judge."""
    others = settings_of_others(configuration)
    unclaimed = (name for name in SETTINGS if name not in others and PREFIX + name not in command_line)
    return {**{name: SETTINGS[name].default for name in unclaimed}, **ours}


def overriding_settings(
    configuration: Configuration, command_line: Mapping[str, str]
) -> dict[str, tuple[str, str]]:
    """Value and place of others' assignments that beat our file, or will once it is included."""
    includes = _includes(configuration)
    later = configuration.assignments[configuration.assignments.index(includes[-1]) :] if includes else []
    in_files = {
        each.name: (each.value, f"in {each.place}")
        for each in configuration.assignments
        if each.path != configuration.settings_file
        and (each in later or each.path == configuration.auto_file)
    }
    return {**in_files, **{name: (value, "on the command line") for name, value in command_line.items()}}


def obstacles(
    configuration: Configuration, command_line: Mapping[str, str], settings: Mapping[str, str] | None
) -> list[str]:
    """Why editing files cannot bring these settings into force, or without settings take the cache out."""
    found = []
    if not configuration.texts.get(configuration.settings_file, HEADER).startswith(HEADER.strip()):
        found.append(
            f"{configuration.settings_file} was not written by a rollout, which needs that name. "
            "Move its settings to the inventory, and delete it."
        )
    fixed = command_line.get(preload.SETTING)
    if fixed is not None and (settings is not None or preload.mentions_ours(fixed)):
        found.append(
            f"{preload.SETTING} is set on the server's command line, which no file can override. "
            "Move it to postgresql.conf and restart."
        )
    try:
        preload.paths(staged_preload(configuration))
    except Failure as error:
        found.append(str(error))
    overriding = overriding_settings(configuration, command_line)
    for name, value in (settings or {}).items():
        other, place = overriding.get(PREFIX + name, (value, ""))
        if other != value:
            found.append(
                f"{PREFIX}{name} is set to {other} {place}, which overrides the declared {value}. "
                "Remove that assignment, or declare the same value."
            )
    return found


def _with_value(line: str, value: str) -> str:
    match = LINE.fullmatch(line)
    assert match, "only parsed lines are rewritten"
    return line[: match.start("value")] + quote(value) + match["rest"]


def _changed(configuration: Configuration, texts: Edits) -> Edits:
    return {path: text for path, text in texts.items() if text != configuration.texts.get(path)}


def _lines(configuration: Configuration) -> dict[Path, list[str]]:
    ours = configuration.settings_file
    return {path: text.split("\n") for path, text in configuration.texts.items() if path != ours}


def edits_to_add(configuration: Configuration, settings: Mapping[str, str]) -> Edits:
    lines = _lines(configuration)
    main = lines[configuration.main_file]
    winner = configuration.winner(preload.SETTING)
    if winner is None:
        # Ahead of the commented example, so that whoever enables that line later is not overridden by us.
        example = (n for n, line in enumerate(main) if re.match(rf"#\s*{preload.SETTING}\s*=", line))
        main.insert(next(example, 0), f"{preload.SETTING} = {quote(preload.LIBRARY)}{MARK}")
    elif not preload.has_ours(winner.value):
        file = lines[winner.path]
        file[winner.line - 1] = _with_value(file[winner.line - 1], preload.with_ours(winner.value))
    if not _includes(configuration):
        if main[-1]:
            main.append("")
        main.insert(-1, f"include_if_exists {quote(SETTINGS_FILE)}{MARK}")
    body = "".join(f"{full_name(name)} = {quote(settings[name])}\n" for name in MANAGED if name in settings)
    texts: Edits = {configuration.settings_file: HEADER + body}
    texts.update({path: "\n".join(file) for path, file in lines.items()})
    return _changed(configuration, texts)


def edits_to_remove(configuration: Configuration, kept_slots: str | None = None) -> Edits:
    """From every assignment: one that is overridden today could win tomorrow, with the library gone."""
    lines = _lines(configuration)
    includes = _includes(configuration)
    if kept_slots and includes:
        last = includes.pop()
        lines[last.path][last.line - 1] = f"{SLOTS} = {kept_slots}{KEPT}"
    dropped = {(each.path, each.line) for each in includes}
    for each in configuration.assignments_of(preload.SETTING):
        if preload.mentions_ours(each.value):
            line, rest = lines[each.path][each.line - 1], preload.without_ours(each.value)
            if MARK in line and not rest:
                dropped.add((each.path, each.line))
            lines[each.path][each.line - 1] = _with_value(line.replace(MARK, ""), rest)
    texts: Edits = {
        path: "\n".join(line for number, line in enumerate(file, start=1) if (path, number) not in dropped)
        for path, file in reversed(lines.items())
    }
    texts[configuration.settings_file] = None
    return _changed(configuration, texts)


def edits_for(
    configuration: Configuration, settings: Mapping[str, str] | None, slots: str | None = None
) -> Edits:
    """`slots` is the value that we must give max_worker_processes, if any."""
    if settings is None:
        return edits_to_remove(configuration, slots)
    return edits_to_add(configuration, {**settings, SLOTS: slots} if slots else settings)


def diff(configuration: Configuration, edits: Edits) -> list[dict[str, str]]:
    """Changed lines only: the lines around them may hold passwords."""

    def shown(lines: list[str]) -> str:
        return "".join(f"{line}\n" for line in lines).encode(errors="replace").decode()

    result = []
    for path, text in edits.items():
        old, new = configuration.texts.get(path, "").splitlines(), (text or "").splitlines()
        changes = [each for each in SequenceMatcher(None, old, new).get_opcodes() if each[0] != "equal"]
        result.append(
            {
                "before_header": str(path),
                "after_header": str(path),
                "before": "".join(shown(old[start:end]) for _, start, end, _, _ in changes),
                "after": "".join(shown(new[start:end]) for _, _, _, start, end in changes),
            }
        )
    return result


def write(configuration: Configuration, edits: Edits) -> None:
    for path, text in edits.items():
        if text is None:
            staging_path(path).unlink(missing_ok=True)
            path.unlink()
            continue
        # A link to a file stays a link. One that leads nowhere must not make root create a file there.
        target, model = (path.resolve(), path) if path.exists() else (path, configuration.main_file)
        content = text.encode(errors="surrogateescape")
        replace_file(target, content, stat.S_IMODE(model.stat().st_mode), Account.owning(model))
