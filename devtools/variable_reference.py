"""Writes docs/variables.md from the roles' argument specs."""

from collections.abc import Mapping
from typing import Any

from devtools.machine import CHECKOUT
from devtools.module_reference import choices, prose
from plugins.module_utils.settings import SETTINGS
from plugins.plugin_utils.inventory import OPTIONS, PREFIX, SETTING_OF, SPECS

PAGE = CHECKOUT / "docs/variables.md"
# By the variable that each section starts with.
SECTIONS = {
    "database": "Database and tables",
    "enabled": "Settings",
    "resp_enabled": "RESP",
    "restart": "Restart",
    "allow_pending_changes": "Lifting a refusal",
    "pgbouncer_port": "PgBouncer",
    "pg_port": "Finding the server",
    "install_packages": "Building",
    "state_dir": "State and run lock",
    **{
        next(iter(spec["options"])).removeprefix(PREFIX): spec["short_description"]
        for role, spec in SPECS.items()
        if role != "preflight"
    },
}
INTRODUCTION = """# Variables

<!-- Generated from roles/*/meta/argument_specs.yml by `python -m devtools.variable_reference`. -->

The playbooks work on the inventory group `pg_local_cache`. Only `pg_local_cache_database` is required.
Any other name that starts with `pg_local_cache_` and is not on this page is an error.

Numbers may be quoted, booleans may be `yes` or `no`, and an empty value counts as not set. In an INI
inventory or with `-e`, a list is written `a, b` or `[a, b]`. A setting that is not declared is not written to
the server's configuration, and takes the default shown.
"""


def row(variable: str, option: Mapping[str, Any]) -> str:
    text, default = prose(option["description"]), option.get("default")
    setting = SETTINGS.get(SETTING_OF.get(variable, ""))
    if setting and default is None and not option.get("required"):
        default = {"on": True, "off": False}.get(setting.default, setting.default)
        text += " From {:,} to {:,}.".format(*setting.bounds) if setting.bounds else ""
        text += " Needs no restart." if setting.reloadable else " A change restarts the server."
    text += choices(option)
    shown = "" if default is None else f"`{str(default).lower() if isinstance(default, bool) else default}`"
    return f"| `{variable}` | {option['type']} | {shown} | {text} |\n"


def render() -> str:
    page = INTRODUCTION
    for variable, option in OPTIONS.items():
        if heading := SECTIONS.get(variable.removeprefix(PREFIX)):
            page += f"\n## {heading}\n\n| Variable | Type | Default | Meaning |\n|---|---|---|---|\n"
        page += row(variable, option)
    return page


if __name__ == "__main__":
    PAGE.write_text(render())
