"""Writes docs/modules.md from the modules' own documentation."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from devtools.machine import CHECKOUT, run
from devtools.playbooks import ENVIRONMENT

PAGE = CHECKOUT / "docs/modules.md"
COLLECTION = "pg_local_cache.lifecycle"
INTRODUCTION = f"""# Modules

<!-- Generated from plugins/modules/*.py by `python -m devtools.module_reference`. -->

Each name follows `{COLLECTION}.`, and `ansible-doc` shows the same text.
[Using the collection](own-playbooks.md#modules) says when to call a module rather than a role.
"""
OPTION_COLUMNS = ("Option", "Type", "Default", "Meaning")

Entries = Mapping[str, Mapping[str, Any]]


def prose(description: str | list[str]) -> str:
    text = description if isinstance(description, str) else " ".join(description)
    return re.sub(r"\b(?:[COVM]|RV)\((.*?)\)", r"`\1`", " ".join(text.split()))


def choices(option: Mapping[str, Any]) -> str:
    listed = ", ".join(f"`{choice}`" for choice in option.get("choices", []))
    return f" One of {listed}." if listed else ""


def table(columns: tuple[str, ...], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [columns, *rows]]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:], ""]) if rows else ""


def option_rows(options: Entries, parent: str = "") -> Iterator[list[str]]:
    for name, option in options.items():
        text, default = prose(option["description"]) + choices(option), option.get("default")
        shown = "" if default is None else f"`{default if isinstance(default, str) else json.dumps(default)}`"
        yield [f"`{parent}{name}`", option["type"], "required" if option.get("required") else shown, text]
        yield from option_rows(option.get("suboptions", {}), f"{parent}{name}.")


def section(name: str, page: Mapping[str, Any]) -> str:
    options = dict(page["doc"].get("options", {}))
    server = [["`server`", "dict", "required", "[The server](#the-option-server)."]]
    rows = (server if options.pop("server", None) else []) + list(option_rows(options))
    returned = [
        [f"`{key}`", each["type"], prose(each["description"])] for key, each in page["return"].items()
    ]
    parts = [
        f"## {name}\n",
        prose(page["doc"]["description"]) + "\n",
        table(OPTION_COLUMNS, rows),
        table(("Returns", "Type", "Meaning"), returned),
        f"```yaml\n{page['examples'].strip()}\n```\n",
    ]
    return "\n".join(filter(None, parts))


def render() -> str:
    names = sorted(path.stem for path in (CHECKOUT / "plugins/modules").glob("*.py"))
    program = Path(sys.executable).with_name("ansible-doc")
    found = json.loads(run(program, "--json", *(f"{COLLECTION}.{name}" for name in names), env=ENVIRONMENT))
    pages = {name: found[f"{COLLECTION}.{name}"] for name in names}
    index = [[f"[{name}](#{name})", page["doc"]["short_description"]] for name, page in pages.items()]
    server = pages["info"]["doc"]["options"]["server"]
    return "\n".join(
        [
            INTRODUCTION,
            table(("Module", "Job"), index),
            "## The option server\n",
            prose(server["description"]) + "\n",
            table(OPTION_COLUMNS, list(option_rows(server["suboptions"]))),
            *(section(name, page) for name, page in pages.items()),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render())
