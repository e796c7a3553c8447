"""Tables for a terminal or a log."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

_FIGURE = re.compile(r"(-?[\d,.]+ ?(%|[a-zA-Z]{0,3})|-?)")


def printable(text: str) -> str:
    """A name may hold a line break or a terminal's escape code."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _width(text: str) -> int:
    spacing = (each for each in text if not unicodedata.combining(each))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in spacing)


def render(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """None is an empty cell. A column of figures is aligned to the right."""
    body = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    columns = []
    for heading, *cells in zip(headings, *body):
        width = max(map(_width, [heading, *cells]))
        to_right = any(cells) and all(map(_FIGURE.fullmatch, cells))
        padded = ((" " * (width - _width(cell)), cell) for cell in [heading, "-" * width, *cells])
        columns.append([pad + cell if to_right else cell + pad for pad, cell in padded])
    return ["  ".join(line).rstrip() for line in zip(*columns)]
