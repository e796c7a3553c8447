"""Every YAML example goes through whatever would read it."""

import importlib
import json
import re
import sys
from pathlib import Path

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from devtools import manual, prometheus
from devtools.machine import CHECKOUT, run
from devtools.module_reference import COLLECTION
from devtools.playbooks import ENVIRONMENT
from plugins.plugin_utils import inventory

# tests/packaging runs those of the one page, on an installed collection.
EXAMPLES = [each for each in manual.examples("yaml") if each.page.name != "own-playbooks.md"]
ANSIBLE = Path(sys.executable).parent
STRICT = ENVIRONMENT | {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true"}


def check_variables(variables):
    ours = {name: value for name, value in variables.items() if name.startswith(inventory.PREFIX)}
    # Templates name what the reader keeps in a vault.
    inventory.read(json.loads(re.sub(r"\{\{ vault_\w+ \}\}", "0123456789abcdef", json.dumps(ours))))


def check_inventory(path):
    listed = json.loads(run(ANSIBLE / "ansible-inventory", "-i", path, "--list", env=STRICT))

    def members(group):
        entry = listed.get(group, {})
        return entry.get("hosts", []) + [
            host for child in entry.get("children", []) for host in members(child)
        ]

    assert members("pg_local_cache")
    for host in members("pg_local_cache"):
        check_variables(listed["_meta"]["hostvars"].get(host, {}))


def check_task(task):
    ((name, arguments),) = ((key, value) for key, value in task.items() if key.startswith(COLLECTION))
    module = importlib.import_module(name.replace(COLLECTION, "plugins.modules"))
    # Those that run on the controller have no argument spec.
    if hasattr(module, "OPTIONS"):
        assert ArgumentSpecValidator(module.OPTIONS).validate(arguments).error_messages == []


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example, tmp_path):
    (path := tmp_path / "example.yml").write_text(example.text)
    content = yaml.safe_load(example.text)
    if isinstance(content, list) and "hosts" in content[0]:
        run(ANSIBLE / "ansible-playbook", "--syntax-check", path, env=ENVIRONMENT)
    elif isinstance(content, list):
        for task in content:
            check_task(task)
    elif "pg_local_cache" in content:
        check_inventory(path)
    elif all(name.startswith(inventory.PREFIX) for name in content):
        check_variables({"pg_local_cache_database": "app"} | content)
    elif "scrape_configs" in content:
        run(prometheus.program("promtool"), "check", "config", path)
    else:
        pytest.fail("This is no inventory, playbook or Prometheus configuration. Add a check for its kind.")


@pytest.mark.parametrize("name", ["standalone", "patroni"])
def test_example_inventory(name):
    check_inventory(CHECKOUT / "inventories" / name)
