"""One host's advice as text, ending in variables for the inventory."""

from __future__ import annotations

import json
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from ..module_utils.errors import listing
from .inventory import PREFIX
from .terminal import size
from .text_table import render

HEADINGS = ("Table", "Lookups", "Writes", "CPU saved", "Memory", "Advice")
REJECTED_ROWS = 30


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """On one line, and marked if Ansible would take it for a template."""
        tag = "!unsafe" if re.search("{[{%#]", text) else "tag:yaml.org,2002:str"
        return self.represent_scalar(tag, text, style=None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def snippet(variables: Mapping[str, object]) -> list[str]:
    # Through JSON, which sheds the types that Ansible has wrapped the values in.
    plain = json.loads(json.dumps({PREFIX + name: value for name, value in variables.items()}))
    text = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    return text.removesuffix("\n").split("\n")


def _row(table: Mapping[str, Any]) -> list[object]:
    has_writes, seconds = table["writes"] is not None, table["saved_seconds"]
    saved = f"{seconds:,.0f} s" if abs(seconds) >= 10 else f"{seconds * 1000:,.0f} ms"
    return [
        table["name"],
        f"{table['lookups']:,}",
        f"{table['writes']:,}" if has_writes else "-",
        saved if has_writes and abs(seconds) >= 0.001 else "-",
        size(table["bytes"]) if table["bytes"] else "-",
        table["against"] or ("cache it" if has_writes else "depends on the primary's writes"),
    ]


def lines(host: str, database: str, advice: Mapping[str, Any], listed: Sequence[object]) -> list[str]:
    tables = list(advice["tables"])
    shown = sum(not table["against"] for table in tables) + REJECTED_ROWS
    rest = defaultdict(list)
    for table in tables[shown:]:
        rest[table["against"]].append(table["name"])
    notes = [*(f"Also {listing(names, 3)}: {reason}." for reason, names in rest.items()), *advice["notes"]]
    text = [
        f"Advice for database {database} on {host}, PostgreSQL {advice['major']}",
        "",
        *render(HEADINGS, map(_row, tables[:shown])),
        "",
        *(line for note in notes for line in textwrap.wrap(f"- {note}", 110, subsequent_indent="  ")),
    ]
    if variables := advice["variables"]:
        merged = {"database": database, **variables, "tables": [*listed, *variables["tables"]]}
        text += ["", f"# For the inventory of {host}", *snippet(merged)]
    return text
