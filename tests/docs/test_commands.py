"""Command lines, as far as they go without touching a host."""

import re
import shutil
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from devtools import manual
from devtools.machine import CHECKOUT, run
from devtools.playbooks import ENVIRONMENT
from plugins.plugin_utils import inventory
from tests.docs.sessions import COMMANDS, calling

READERS_INVENTORY = "inventories/production"
# One of each, since many differ only in these options.
PLAYBOOK_LINES = {
    frozenset(command.words) - {"--check", "--diff"}: command for command in calling("ansible-playbook")
}


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """The checkout once the reader has written the README's hosts.yml, and copied the example inventory."""
    directory = tmp_path_factory.mktemp("workplace")
    (directory / "playbooks").symlink_to(CHECKOUT / "playbooks")
    shutil.copytree(CHECKOUT / "inventories", directory / "inventories", ignore=lambda *_: ["production"])
    shutil.copytree(CHECKOUT / "inventories/standalone", directory / READERS_INVENTORY)
    (directory / "hosts.yml").write_text(manual.examples("yaml", page="README.md")[0].text)
    return directory


def values_of(words, *options):
    return [value for option, value in pairwise(words) if option in options]


def test_the_files_and_python_modules_that_commands_name_exist():
    ours = {path.name for path in CHECKOUT.iterdir()} - {".venv"}
    for command in (each for each in COMMANDS if each.program):
        for word in command.words:
            if "/" in word and word.split("/")[0] in ours and not word.startswith(READERS_INVENTORY):
                assert (CHECKOUT / word).exists(), f"{command}: {word}"
        if command.program.endswith("python"):
            assert all(map(find_spec, values_of(command.words, "-m"))), command


@pytest.mark.parametrize("command", PLAYBOOK_LINES.values(), ids=str)
def test_a_playbook_and_its_inventory_parse_and_select_hosts(command, workplace):
    program, *arguments = command.words
    # --limit names hosts or groups of the reader's.
    if limits := values_of(arguments, "--limit", "-l"):
        names = re.findall(r"[\w.-]+", " ".join(limits))
        (workplace / "limits.yml").write_text(
            yaml.safe_dump({"pg_local_cache": {"hosts": dict.fromkeys(names)}})
        )
        arguments += ["-i", "limits.yml"]
    listing = ["env", f"--chdir={workplace}", Path(sys.executable).with_name(program), "--list-hosts"]
    strict = ENVIRONMENT | {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true"}
    assert re.search(r"hosts \([1-9]", run(*listing, *arguments, env=strict))
    extra = dict(
        each.split("=", 1) for each in values_of(arguments, "-e") if each.startswith(inventory.PREFIX)
    )
    inventory.read({"pg_local_cache_database": "app"} | extra)


@pytest.mark.parametrize("command", calling("make"), ids=str)
def test_make_knows_the_target(command, stock_installation):
    words = [
        re.sub(r"^PG_CONFIG=.*", f"PG_CONFIG={stock_installation.pg_config}", word) for word in command.words
    ]
    assert run("env", f"--chdir={CHECKOUT}", *words, "--dry-run")
