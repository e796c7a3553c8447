"""What a statement in pg_stat_statements does to a table, as far as its text tells.

The extension's own recogniser needs a parse tree, and is not installed yet when advice is asked for.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Optional, Union

from .table_list import TableName

_TOKEN = re.compile(
    r"""(?P<ignored> \s+ | --[^\n]* | /\*.*?\*/ )
      | (?P<constant> [eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)
                    | \$\d+ | \d[\w.]* )
      | (?P<name> "(?:[^"\0]|"")+" | [^\W\d][\w$]* )
      | :: | [<>=!~@#%^&|?]+ | .""",
    re.VERBOSE | re.DOTALL,
)
# Reserved words, so never a table's or a column's name unless they are quoted.
_UNCACHED = {"select", "group", "having", "window", "union", "intersect", "except", "into", "tablesample"}
_AFTER_WHERE = {"order", "limit", "offset", "fetch", "for"}
_RESERVED = {*_UNCACHED, *_AFTER_WHERE, "from", "only", "as", "where", "and", "or", "in", "any", "all"}
_RESERVED |= {"distinct", "with", "join", "not", "is", "collate"}
_SYSTEM_COLUMNS = {"ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"}
_CONSTANT = "$"
_MAX_DEPTH = 100
# Aggregates, and window, volatile and set-returning functions.
UNCACHED_FUNCTIONS = """
SELECT proname FROM pg_proc GROUP BY proname
HAVING bool_and(prokind IN ('a', 'w') OR provolatile = 'v' OR proretset)
"""


@dataclass(frozen=True)
class Name:
    text: str


# A string is a reserved word, an operator, punctuation or a constant. A list is what parentheses enclose.
Token = Union[str, Name, list["Token"]]
# The schema is left to the search path if it is None.
Reference = tuple[Optional[str], str]


@dataclass(frozen=True)
class Read:
    """Of one table. For each column that it compares by =, IN or = ANY, the names on the other side."""

    table: Reference
    compared: dict[str, set[str]] = field(default_factory=dict)
    lists: set[str] = field(default_factory=set)

    def is_by_key(self, key: Sequence[str], columns: Collection[str]) -> bool:
        is_fixed = (name in self.compared and self.compared[name].isdisjoint(columns) for name in key)
        return bool(key) and all(is_fixed) and len(self.lists.intersection(key)) <= 1


@dataclass(frozen=True)
class Write:
    table: Reference


def _tokens(text: str) -> list[Token]:
    """Nothing, if the parentheses do not match."""
    stack: list[list[Token]] = [[]]
    for match in _TOKEN.finditer(text):
        word = match[0]
        if word == "(":
            stack.append([])
            stack[-2].append(stack[-1])
        elif word == ")":
            stack.pop()
        elif match["name"] and word.lower() in _RESERVED:
            stack[-1].append(word.lower())
        elif match["name"]:
            stack[-1].append(Name(TableName.parse(word).table))
        elif not match["ignored"] and word != ";":
            stack[-1].append(_CONSTANT if match["constant"] else word)
        if not 0 < len(stack) <= _MAX_DEPTH:
            return []
    return stack[0] if len(stack) == 1 else []


def _levels(tokens: list[Token]) -> Iterator[list[Token]]:
    yield tokens
    for token in tokens:
        if isinstance(token, list):
            yield from _levels(token)


def _split(tokens: list[Token], separator: str) -> list[list[Token]]:
    cuts = [-1, *(at for at, token in enumerate(tokens) if token == separator), len(tokens)]
    return [tokens[start + 1 : end] for start, end in zip(cuts, cuts[1:])]


def _unwrapped(tokens: list[Token]) -> list[Token]:
    return _unwrapped(tokens[0]) if len(tokens) == 1 and isinstance(tokens[0], list) else tokens


def _dotted(tokens: list[Token]) -> tuple[list[str], list[Token]]:
    """The parts of the qualified name at the start, and what follows it."""
    if not (tokens and isinstance(tokens[0], Name)):
        return [], tokens
    parts, rest = _dotted(tokens[2:]) if tokens[1:2] == ["."] else ([], tokens[1:])
    return [tokens[0].text, *parts], rest


def _table(tokens: list[Token]) -> tuple[Reference | None, list[Token]]:
    parts, rest = _dotted(tokens[1:] if tokens[:1] == ["only"] else tokens)
    return ((parts[-2] if parts[1:] else None, parts[-1]) if parts else None), rest


def _column(tokens: list[Token]) -> str | None:
    parts, rest = _dotted(_unwrapped(tokens))
    return parts[-1] if parts and not rest else None


def _conditions(tokens: list[Token]) -> Iterator[list[Token]]:
    """Those that every row must meet."""
    tokens = _unwrapped(tokens)
    if "or" in tokens:
        return
    if "and" not in tokens:
        yield tokens
        return
    for part in _split(tokens, "and"):
        yield from _conditions(part)


def _possible_columns(tokens: list[Token]) -> set[str]:
    """Names that are neither a type's nor a function's."""
    return {
        token.text
        for level in _levels(tokens)
        for before, token, after in zip(["", *level], level, [*level[1:], ""])
        if isinstance(token, Name) and before not in ("::", "as") and not isinstance(after, list)
    }


def _note_comparison(read: Read, condition: list[Token]) -> None:
    operator = "in" if "in" in condition else "="
    sides = _split(condition, operator)
    if len(sides) != 2 or any(word in condition for word in ("not", "is", "all", "collate")):
        return
    is_list = operator == "in" or "any" in condition
    pairs = [sides] if is_list else [sides, sides[::-1]]
    for left, right in pairs:
        # (a, b) = ($1, $2) compares each column.
        for name in filter(None, map(_column, _split(_unwrapped(left), ","))):
            read.compared.setdefault(name, _possible_columns(right))
            read.lists.update([name] if is_list else [])


def _is_uncached(tokens: list[Token], uncached_functions: Collection[str]) -> bool:
    for level in _levels(tokens):
        for token, after in zip(level, [*level[1:], ""]):
            if isinstance(token, Name):
                if token.text in (uncached_functions if isinstance(after, list) else _SYSTEM_COLUMNS):
                    return True
            elif isinstance(token, str) and token in _UNCACHED:
                return True
    return False


def _read(tokens: list[Token], uncached_functions: Collection[str]) -> Read | None:
    """From what follows SELECT."""
    if tokens[:1] == ["distinct"] or "for" in tokens or _is_uncached(tokens, uncached_functions):
        return None
    starts = [at for at, token in enumerate(tokens) if token == "from" and tokens[at - 1] != "distinct"]
    if not starts or "where" not in tokens or tokens[-2:] == ["with", Name("ties")]:
        return None
    where = tokens.index("where")
    table, alias = _table(tokens[starts[0] + 1 : where])
    alias = alias[1:] if alias[:1] == ["as"] else alias
    if not table or len(alias) > 1 or not all(isinstance(each, Name) for each in alias):
        return None
    end = min((tokens.index(word) for word in _AFTER_WHERE if word in tokens), default=len(tokens))
    read = Read(table)
    for condition in _conditions(tokens[where + 1 : end]):
        _note_comparison(read, condition)
    return read


def classify(text: str, uncached_functions: Collection[str]) -> Read | Write | None:
    """`uncached_functions` are what the query UNCACHED_FUNCTIONS returns."""
    tokens = _tokens(text)
    if tokens[:1] == [Name("prepare")] and "as" in tokens:
        tokens = tokens[tokens.index("as") + 1 :]
    tokens = _unwrapped(tokens)
    if tokens[:1] == ["select"]:
        return _read(tokens[1:], uncached_functions)
    for start in ([Name("update")], [Name("delete"), "from"]):
        if tokens[: len(start)] == start and (table := _table(tokens[len(start) :])[0]):
            return Write(table)
    return None
