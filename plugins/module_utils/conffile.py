"""PostgreSQL's configuration files, read as the server reads them but without needing it to run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SETTINGS_FILE = "pg_local_cache.conf"
HEADER = "# Written by the pg_local_cache rollout from its inventory. Changes made here are overwritten.\n"
INCLUDES = ("include", "include_if_exists", "include_dir")
MAX_INCLUDE_DEPTH = 10
LINE = re.compile(
    r"[ \t\r]*(?P<name>[\w.]+)[ \t\r]*=?[ \t\r]*"
    r"(?P<value>'(?:[^'\\]|\\.|'')*'|[^\s'#=]+)(?P<rest>[ \t\r]*(?:#.*)?)"
)
_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def quote(value: str) -> str:
    return "'{}'".format(value.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n"))


def unquote(token: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        if match["octal"]:
            return bytes([int(match["octal"], 8) % 256]).decode(errors="surrogateescape")
        return _ESCAPES.get(match["plain"], match["plain"]) if match["plain"] else "'"

    if not token.startswith("'"):
        return token
    return re.sub(r"''|\\(?P<octal>[0-7]{1,3})|\\(?P<plain>.)", unescape, token[1:-1])


@dataclass(frozen=True)
class Assignment:
    name: str
    value: str
    path: Path
    # Zero where Patroni is to write it.
    line: int = 0

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}" if self.line else str(self.path)


def parse(path: Path, text: str) -> Iterator[Assignment]:
    """Lines with syntax errors are passed over: the server itself reports those."""
    for number, line in enumerate(text.split("\n"), start=1):
        if match := LINE.fullmatch(line):
            yield Assignment(match["name"].lower(), unquote(match["value"]), path, number)


def _text(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape")


def _included_files(directive: Assignment) -> list[Path]:
    target = Path(os.path.normpath(directive.path.parent / directive.value))
    if directive.name != "include_dir":
        return [target]
    return sorted((file for file in target.glob("*.conf") if not file.name.startswith(".")), key=bytes)


@dataclass(frozen=True)
class Configuration:
    """Assignments, include directives among them, are in the server's order: the last one wins."""

    main_file: Path
    auto_file: Path
    texts: dict[Path, str]
    assignments: list[Assignment]

    @classmethod
    def read(cls, main_file: Path, data_dir: Path) -> Configuration:
        configuration = cls(main_file, data_dir / "postgresql.auto.conf", {}, [])
        configuration._read(main_file, 0)
        configuration._read(configuration.auto_file, 0)
        # Ours may be there without its include, when a run was killed between the two.
        if configuration.settings_file.is_file():
            configuration.texts[configuration.settings_file] = _text(configuration.settings_file)
        return configuration

    @property
    def settings_file(self) -> Path:
        return self.main_file.with_name(SETTINGS_FILE)

    @property
    def loaded_from(self) -> Path:
        """The file that the server names as the source of our settings."""
        return self.settings_file

    def our_includes(self) -> list[Assignment]:
        includes = (each for each in self.assignments if each.name in INCLUDES)
        return [each for each in includes if each.path.parent / each.value == self.settings_file]

    def beating_ours(self) -> list[Assignment]:
        """Others' assignments that come after our file, or will once it is included."""
        includes = self.our_includes()
        later = self.assignments[self.assignments.index(includes[-1]) :] if includes else []
        others = (each for each in self.assignments if each.path != self.settings_file)
        return [each for each in others if each in later or each.path == self.auto_file]

    def obstacles(self, is_adding: bool) -> list[str]:
        if self.texts.get(self.settings_file, HEADER).startswith(HEADER.strip()):
            return []
        return [
            f"{self.settings_file} was not written by a rollout, which needs that name. "
            "Move its settings to the inventory, and delete it."
        ]

    def _read(self, path: Path, depth: int) -> None:
        if depth > MAX_INCLUDE_DEPTH or not path.is_file():
            return
        self.texts[path] = _text(path)
        for assignment in parse(path, self.texts[path]):
            self.assignments.append(assignment)
            if assignment.name in INCLUDES:
                for included in _included_files(assignment):
                    self._read(included, depth + 1)

    def assignments_of(self, name: str) -> list[Assignment]:
        return [assignment for assignment in self.assignments if assignment.name == name]

    def winner(self, name: str) -> Assignment | None:
        return next(reversed(self.assignments_of(name)), None)
