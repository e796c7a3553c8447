"""The list of tables as an inventory gives it."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Optional

from ansible.module_utils.parsing.convert_bool import boolean

from .errors import Failure, raise_all, suggestion

_PART = r'\s*("(?:[^"\0]|"")+"|[^\s."\0]+)\s*'
_NAME = re.compile(rf"(?:{_PART}\.)?{_PART}")
# PostgreSQL folds only ASCII letters, and cuts identifiers at 63 bytes.
_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_MAX_BYTES = 63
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


def _entry(entry: object) -> tuple[TableName, Options | None]:
    fields = {"name": entry} if isinstance(entry, str) else entry
    if not isinstance(fields, Mapping) or not isinstance(fields.get("name"), str):
        raise Failure(f"{entry!r} in pg_local_cache_tables is neither a name nor a mapping with a name.")
    name = TableName.parse(fields["name"])
    for key in fields:
        if key not in _KEYS:
            hint = suggestion(str(key), _KEYS) or f" The keys are {', '.join(_KEYS)}."
            raise Failure(f"Table {name} has the unknown key {key}.{hint}")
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
    """A table may be listed twice, as happens when lists are joined, provided the entries agree."""
    tables: TableList = {}
    problems = []
    for entry in entries:
        try:
            name, options = _entry(entry)
        except Failure as error:
            problems.append(str(error))
            continue
        if tables.setdefault(name, options) != options:
            problems.append(f"Table {name} is listed twice with different options. Keep one entry.")
    raise_all(problems)
    return tables


def entries(listed: TableList) -> list[dict[str, object]]:
    """What `parse` reads back as the same list."""
    return [
        {"name": name.sql, **(asdict(each) if each else {"state": "absent"})} for name, each in listed.items()
    ]
