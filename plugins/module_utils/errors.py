"""The one kind of error that is meant for the operator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class Failure(Exception):
    """The message names the cause and the remedy, and is shown without a traceback."""


def problems_text(problems: Sequence[str]) -> str:
    return problems[0] if len(problems) == 1 else "\n- ".join([f"{len(problems)} problems:", *problems])


def raise_all(problems: Sequence[str]) -> None:
    if problems:
        raise Failure(problems_text(problems))


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name, or nothing."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(given.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""


def listing(names: Iterable[object], most: int = 8) -> str:
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
