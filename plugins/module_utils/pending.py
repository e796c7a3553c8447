"""What else a restart or a reload would do: errors in the configuration, and changes that others staged."""

from __future__ import annotations

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import configure, preload
from .conffile import Configuration
from .database import Session
from .dcs import DcsConfiguration
from .errors import Failure
from .postmaster import Launch, Postmaster
from .settings import PREFIX, SLOTS

_FROM_FILES = ("default", "configuration file")


@dataclass(frozen=True)
class Pending:
    errors: list[str] = field(default_factory=list)
    on_restart: list[str] = field(default_factory=list)
    on_reload: list[str] = field(default_factory=list)


def other_libraries(value: str, brings_cron: bool) -> list[str] | None:
    try:
        return preload.paths(preload.edited(value, False, False if brings_cron else None))
    except Failure:
        return None


def _file_errors(session: Session, needs_restart: set[str], ours: Path) -> list[str]:
    # A change that waits for a restart is reported as an error too: by name, or with no place at all.
    rows = session.rows(
        """SELECT sourcefile, sourceline, lower(name) AS name, error FROM pg_file_settings
            WHERE error IS NOT NULL AND sourcefile IS NOT NULL ORDER BY seqno"""
    )
    return [
        f"{row.sourcefile}, line {row.sourceline}: {row.name + ': ' if row.name else ''}{row.error}"
        for row in rows
        if row.name not in needs_restart and Path(row.sourcefile) != ours
    ]


def _hba_errors(session: Session, hba_file: str) -> list[str]:
    """A reload keeps the old rules when these are wrong, but a start fails."""
    # From PostgreSQL 16 on, a rule may be in an included file.
    rules = session.rows(
        "SELECT to_jsonb(rule) ->> 'file_name' AS file, line_number, error FROM pg_hba_file_rules AS rule"
    )
    if not rules:
        return [f"{hba_file}: it has no entries"]
    return [f"{each.file or hba_file}, line {each.line_number}: {each.error}" for each in rules if each.error]


def _tls_errors(settings: Mapping[str, str], data_dir: Path) -> list[str]:
    """The running server has its certificate in memory, and would notice these only when starting."""
    if settings["ssl"] != "on":
        return []
    certificate, key = data_dir / settings["ssl_cert_file"], data_dir / settings["ssl_key_file"]
    optional = [data_dir / settings[name] for name in ("ssl_ca_file", "ssl_crl_file") if settings[name]]
    if missing := [path for path in (certificate, key, *optional) if not path.is_file()]:
        return [f"{path}: ssl is on, and this file is missing" for path in missing]
    if key.stat().st_uid not in (0, data_dir.stat().st_uid):
        return [f"{key}: this key belongs to neither root nor the server's account"]
    if key.stat().st_mode & (0o037 if key.stat().st_uid == 0 else 0o077):
        return [f"{key}: others have access to this key"]
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        # Other errors may only mean that the key has a passphrase.
        if error.reason == "KEY_VALUES_MISMATCH":
            return [f"{key}: this is not the key of {certificate}"]
    return []


def _differs(row: Any, staged: str, launch: Launch) -> bool:
    """Only postgres knows which spellings are equal, and without starting it knows only its own settings."""
    if staged in (row.setting, row.shown) or "." in row.name:
        return False
    return bool(launch.value_at_next_start(row.name) != row.reset_val)


def _is_our_slots_change(row: Any, configuration: Configuration) -> bool:
    """Our file assigns the value, or did when the server started."""
    if row.name != SLOTS or SLOTS in configure.overriding_settings(configuration, {}):
        return False
    is_staged = SLOTS in configure.staged_settings(configuration)
    return is_staged or row.sourcefile == str(configuration.settings_file)


def _changes_on_command_line(row: Any, configuration: Configuration, launch: Launch) -> bool:
    """Patroni writes to postgresql.conf what it is going to pass at the next start."""
    if not isinstance(configuration, DcsConfiguration) or _is_our_slots_change(row, configuration):
        return False
    written = (
        each.value for each in configuration.assignments_of(row.name) if each.path == configuration.main_file
    )
    return row.context == "postmaster" and next(written, row.setting) not in (
        row.setting,
        launch.settings.get(row.name),
    )


def observe(
    session: Session, postmaster: Postmaster, configuration: Configuration, brings_cron: bool = False
) -> Pending:
    # Reading the files first makes this session work out pending_restart, even if nobody has reloaded.
    rows = session.rows(
        """SELECT lower(name) AS name, setting, current_setting(name) AS shown, context, source,
                  sourcefile, reset_val, pending_restart
             FROM pg_settings WHERE (SELECT count(*) FROM pg_file_settings) >= 0 ORDER BY 1"""
    )
    flagged = {row.name for row in rows if row.pending_restart}
    errors = _file_errors(session, flagged, configuration.settings_file)
    settings = {row.name: row.setting for row in rows}
    errors += _hba_errors(session, settings["hba_file"]) + _tls_errors(settings, postmaster.data_dir)
    on_restart = ["PostgreSQL's upgraded programs"] if postmaster.program_was_replaced() else []
    on_reload = []
    others = {PREFIX + name for name in configure.settings_of_others(configuration)}
    launch = postmaster.launch()
    for row in rows:
        staged = configuration.winner(row.name)
        if row.name.startswith(PREFIX) and row.name not in others:
            continue
        if row.source == "command line":
            if _changes_on_command_line(row, configuration, launch):
                on_restart.append(row.name)
        elif row.name == preload.SETTING:
            lists = (row.setting, staged.value if staged else "")
            if other_libraries(lists[0], brings_cron) != other_libraries(lists[1], brings_cron):
                on_restart.append(row.name)
        elif row.context == "postmaster":
            # The flag outlives a change that was staged, reloaded and withdrawn.
            is_pending = row.pending_restart and (staged or row.source == "configuration file")
            if is_pending and not _is_our_slots_change(row, configuration):
                on_restart.append(row.name)
        elif staged is None:
            if row.source == "configuration file":
                on_reload.append(row.name)
        elif not errors and row.source in _FROM_FILES and _differs(row, staged.value, launch):
            on_reload.append(row.name)
    return Pending(errors, on_restart, on_reload)
