"""Documentation that is derived from code, or repeats it, agrees with it."""

import importlib
import json
import sys
from pathlib import Path

import pytest
import yaml

from devtools import variable_reference
from devtools.machine import CHECKOUT, run
from devtools.playbooks import ENVIRONMENT
from plugins.plugin_utils import inventory

MODULES = sorted(path.stem for path in (CHECKOUT / "plugins/modules").glob("*.py"))


@pytest.fixture(scope="module")
def pages():
    names = [f"pg_local_cache.lifecycle.{name}" for name in MODULES]
    return json.loads(run(Path(sys.executable).with_name("ansible-doc"), "--json", *names, env=ENVIRONMENT))


def essentials(options):
    return {
        name: [option.get(key) for key in ("type", "required", "default", "choices", "elements")]
        + [essentials(option.get("options") or option.get("suboptions") or {})]
        for name, option in options.items()
    }


@pytest.mark.parametrize("name", MODULES)
def test_ansible_doc_describes_the_real_options(pages, name):
    page, module = (
        pages[f"pg_local_cache.lifecycle.{name}"],
        importlib.import_module(f"plugins.modules.{name}"),
    )
    assert essentials(page["doc"].get("options", {})) == essentials(getattr(module, "OPTIONS", {}))
    assert yaml.safe_load(page["examples"])
    assert page["return"]


def test_the_variable_reference_is_current():
    assert variable_reference.PAGE.read_text() == variable_reference.render(), (
        "Run: python -m devtools.variable_reference"
    )


def test_the_example_inventory_is_valid():
    example = yaml.safe_load((CHECKOUT / "inventories/standalone/hosts.yml").read_text())
    assert inventory.read(example["pg_local_cache"]["vars"])["settings"]["memory_budget_mb"] == 512
