"""Our part of the configuration: one entry of the preload list, one include, and one file of settings."""

from __future__ import annotations

import re
import stat
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import Optional

from . import preload
from .conffile import HEADER, LINE, SETTINGS_FILE, Assignment, Configuration, quote
from .errors import Failure
from .settings import MANAGED, PREFIX, SETTINGS, SLOTS, Target, cron_settings, full_name
from .system import Account, replace_file, staging_path

# New texts in the order in which they may safely be written. None deletes.
Edits = dict[Path, Optional[str]]

MARK = "\t# added by the pg_local_cache rollout"
FOR_STORES = "\t# added by the pg_local_cache rollout for its stores, which outlast a rollback"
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
    """Value and place of others' assignments that beat ours."""
    in_files = {each.name: (each.value, f"in {each.place}") for each in configuration.beating_ours()}
    return {**in_files, **{name: (value, "on the command line") for name, value in command_line.items()}}


def obstacles(
    configuration: Configuration, command_line: Mapping[str, str], settings: Mapping[str, str] | None
) -> list[str]:
    """Why we cannot bring these settings into force, or without settings take the cache out."""
    found = configuration.obstacles(is_adding=settings is not None)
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


def _append(lines: list[str], line: str) -> None:
    if lines[-1]:
        lines.append("")
    lines.insert(-1, line)


def _edits_to_add(configuration: Configuration, settings: Mapping[str, str], cron: bool | None) -> Edits:
    lines = _lines(configuration)
    main = lines[configuration.main_file]
    winner, old_list = configuration.winner(preload.SETTING), staged_preload(configuration)
    new_list = preload.edited(old_list, True, cron)
    if winner is None:
        # Ahead of the commented example, so that whoever enables that line later is not overridden by us.
        example = (n for n, line in enumerate(main) if re.match(rf"#\s*{preload.SETTING}\s*=", line))
        main.insert(next(example, 0), f"{preload.SETTING} = {quote(new_list)}{MARK}")
    elif new_list != old_list:
        file = lines[winner.path]
        file[winner.line - 1] = _with_value(file[winner.line - 1], new_list)
    if cron and not preload.has(old_list, preload.CRON):
        for name, value in cron_settings(settings["database"]).items():
            if not configuration.winner(name):
                _append(main, f"{name} = {quote(value)}{FOR_STORES}")
    elif cron is False:
        main[:] = [line for line in main if FOR_STORES not in line]
    if not configuration.our_includes():
        _append(main, f"include_if_exists {quote(SETTINGS_FILE)}{MARK}")
    body = "".join(f"{full_name(name)} = {quote(settings[name])}\n" for name in MANAGED if name in settings)
    texts: Edits = {configuration.settings_file: HEADER + body}
    texts.update({path: "\n".join(file) for path, file in lines.items()})
    return _changed(configuration, texts)


def _edits_to_remove(configuration: Configuration, kept_slots: str | None, cron: bool | None) -> Edits:
    """From every assignment: one that is overridden today could win tomorrow, with the library gone."""
    lines = _lines(configuration)
    includes = configuration.our_includes()
    if kept_slots and includes:
        last = includes.pop()
        lines[last.path][last.line - 1] = f"{SLOTS} = {kept_slots}{KEPT}"
    dropped = {(each.path, each.line) for each in includes}
    for each in configuration.assignments_of(preload.SETTING):
        if preload.mentions_ours(each.value):
            line, rest = lines[each.path][each.line - 1], preload.edited(each.value, False, cron)
            if MARK in line and not rest:
                dropped.add((each.path, each.line))
            lines[each.path][each.line - 1] = _with_value(line.replace(MARK, ""), rest)
    if cron is False:
        marked = (each for each in configuration.assignments if each.name.startswith("cron."))
        dropped |= {
            (each.path, each.line) for each in marked if FOR_STORES in lines[each.path][each.line - 1]
        }
    texts: Edits = {
        path: "\n".join(line for number, line in enumerate(file, start=1) if (path, number) not in dropped)
        for path, file in reversed(lines.items())
    }
    texts[configuration.settings_file] = None
    return _changed(configuration, texts)


def edits_for(configuration: Configuration, target: Target) -> Edits:
    if target.settings is None:
        return _edits_to_remove(configuration, target.slots, target.cron)
    slots = {SLOTS: target.slots} if target.slots else {}
    return _edits_to_add(configuration, {**target.settings, **slots}, target.cron)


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
