"""The manual's pages, parsed: their examples, links and anchors."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from devtools.machine import CHECKOUT

PAGES = sorted(page for place in ("*.md", "docs/*.md", "roles/*/README.md") for page in CHECKOUT.glob(place))


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page.relative_to(CHECKOUT)}:{self.line}"


@cache
def _tokens(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text())


def examples(*languages: str, page: str | None = None) -> list[Example]:
    """The fenced blocks in these languages, or in any."""
    return [
        Example(each, token.map[0] + 1, token.info, token.content)
        for each in ([CHECKOUT / page] if page else PAGES)
        for token in _tokens(each)
        if token.type == "fence" and token.map and (not languages or token.info in languages)
    ]


def inline(page: Path) -> Iterator[Token]:
    return (child for token in _tokens(page) for child in token.children or [])


def links(page: Path) -> list[str]:
    return [str(token.attrs[key]) for token in inline(page) for key in ("href", "src") if key in token.attrs]


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    found: set[str] = set()
    for opening, heading in pairwise(_tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children or [])
            anchor = slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{slug}-{repeats}"
            found.add(anchor)
    return found
