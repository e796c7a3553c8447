"""The list of tables as an inventory gives it."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Optional, TypeVar

from ansible.module_utils.parsing.convert_bool import boolean

from .errors import Failure, raise_all, suggestion

_PART = r'\s*("(?:[^"\0]|"")+"|[^\s."\0]+)\s*'
_NAME = re.compile(rf"(?:{_PART}\.)?{_PART}")
# PostgreSQL folds only ASCII letters, and cuts identifiers at 63 bytes.
_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_MAX_BYTES = 63
Value = TypeVar("Value")
_KEYS = ("name", "state", "writable", "namespace", "expiry_column")


def _identifier(part: str) -> str:
    whole = part[1:-1].replace('""', '"') if part.startswith('"') else part.translate(_FOLD)
    return whole.encode()[:_MAX_BYTES].decode(errors="ignore")


def quoted(identifier: str) -> str:
    return '"{}"'.format(identifier.replace('"', '""'))


@dataclass(frozen=True, order=True)
class TableName:
    schema: str
    table: str

    @classmethod
    def parse(cls, text: str) -> TableName:
        """No search path applies, so that an inventory means the same on every server."""
        match = _NAME.fullmatch(text)
        if not match:
            raise Failure(
                f"{text!r} is not a table name. Write schema.table, with double quotes around a part that "
                'has capitals, spaces or dots: sales."Order Lines".'
            )
        return cls(_identifier(match[1] or "public"), _identifier(match[2]))

    def __str__(self) -> str:
        parts = (self.schema, self.table)
        return ".".join(part if re.fullmatch("[a-z_][a-z0-9_]*", part) else quoted(part) for part in parts)

    @property
    def sql(self) -> str:
        return f"{quoted(self.schema)}.{quoted(self.table)}"


@dataclass(frozen=True)
class Options:
    writable: bool = False
    namespace: str | None = None
    expiry_column: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in vars(self).items() if value)


# None stands for `state: absent`.
TableList = dict[TableName, Optional[Options]]


def named(
    entry: object, kind: str, variable: str, keys: Sequence[str]
) -> tuple[TableName, Mapping[str, object]]:
    """An entry of an inventory's list is a name, or a mapping with one."""
    fields = {"name": entry} if isinstance(entry, str) else entry
    if not isinstance(fields, Mapping) or not isinstance(fields.get("name"), str):
        raise Failure(f"{entry!r} in {variable} is neither a name nor a mapping with a name.")
    name = TableName.parse(fields["name"])
    for key in fields:
        if key not in keys:
            hint = suggestion(str(key), keys) or f" The keys are {', '.join(keys)}."
            raise Failure(f"{kind} {name} has the unknown key {key}.{hint}")
    return name, fields


def by_name(
    entries: Iterable[object], kind: str, read: Callable[[object], tuple[TableName, Value]]
) -> dict[TableName, Value]:
    """A name may be listed twice, as happens when lists are joined, provided the entries agree."""
    found: dict[TableName, Value] = {}
    problems = []
    for entry in entries:
        try:
            name, value = read(entry)
            if found.setdefault(name, value) != value:
                raise Failure(f"{kind} {name} is listed twice with different options. Keep one entry.")
        except Failure as error:
            problems.append(str(error))
    raise_all(problems)
    return found


def _entry(entry: object) -> tuple[TableName, Options | None]:
    name, fields = named(entry, "Table", "pg_local_cache_tables", _KEYS)
    given = {key: str(value) for key, value in fields.items() if value is not None}
    state = given.get("state", "present")
    if state not in ("present", "absent"):
        raise Failure(f"Table {name} has state {state}. Give present or absent.")
    try:
        writable = boolean(given.get("writable", False))
    except TypeError:
        raise Failure(f"Table {name} has writable {given['writable']}. Give true or false.") from None
    if not 1 <= len(given.get("namespace", "default").encode()) <= 255:
        raise Failure(f"The namespace of table {name} must have 1 to 255 bytes. Change it, or drop it.")
    options = Options(writable, given.get("namespace"), given.get("expiry_column"))
    return name, options if state == "present" else None


def parse(entries: Iterable[object]) -> TableList:
    return by_name(entries, "Table", _entry)


def entries(listed: TableList) -> list[dict[str, object]]:
    """What `parse` reads back as the same list."""
    return [
        {"name": name.sql, **(asdict(each) if each else {"state": "absent"})} for name, each in listed.items()
    ]
