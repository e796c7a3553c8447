"""The collection as ansible-galaxy installs it, used as docs/own-playbooks.md says."""

import json
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from devtools import manual
from devtools.machine import CHECKOUT, free_port, run
from plugins.module_utils import artifact
from tests.packaging.user import DATABASE, GUIDE, User

OUR_ANSIBLE = Path(sys.executable).parent
PLAYBOOKS = ["advise", "health", "monitoring", "rollback", "rollout", "tables"]
SHIPPED = r"(docs|library|meta|plugins|roles|extension(?!/test))/.*|playbooks/\w+\.yml"
# What a checkout holds once someone has followed the manual in it.
LITTER = [
    "hosts.yml",
    "inventories/production/hosts.yml",
    "group_vars/all/vault.yml",
    "extension/.deps/store.Po",
    "extension/src/store.o",
    "extension/src/store.bc",
    "extension/pg_local_cache.so",
    "plugins/module_utils/__pycache__/plan.cpython-311.pyc",
    ".mypy_cache/CACHEDIR.TAG",
]
# No playbook reaches this module on a host without systemd.
LEAVE_PROMETHEUS = (
    "ansible db -i hosts.yml -m pg_local_cache.lifecycle.prometheus"
    " -a 'instance=db state=absent config=prometheus.yml state_dir=prometheus-state'"
)


def value(cluster, query):
    with cluster.connect(DATABASE) as connection:
        return connection.execute(query).fetchone()[0]


def assert_serves_our_build(cluster):
    ours = artifact.build_id_of_sources(artifact.read_sources(CHECKOUT / "extension"))
    assert value(cluster, "SHOW pg_local_cache.build_id") == ours
    assert value(cluster, "SELECT hits FROM local_cache.tables() WHERE relation = 'items'::regclass") > 0


def test_the_tarball_holds_the_product_and_nothing_else(repository, tmp_path):
    used = shutil.copytree(repository, tmp_path / "checkout", symlinks=True)
    for name in LITTER:
        (used / name).parent.mkdir(parents=True, exist_ok=True)
        (used / name).touch()
    User(tmp_path, OUR_ANSIBLE).install(used, "collection build")
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as tarball:
        files = {member.name for member in tarball if not member.isdir()}
        manifest = json.load(tarball.extractfile("MANIFEST.json"))["collection_info"]
    tracked = run("git", "-C", repository, "ls-files").splitlines()
    assert files - {"MANIFEST.json", "FILES.json", "README.md", "CHANGELOG.md", "LICENSE"} == {
        name for name in tracked if re.fullmatch(SHIPPED, name)
    }
    assert files >= {"extension/Makefile", "roles/monitoring/files/rules.yml", "docs/runbook.md", "LICENSE"}
    assert manifest["dependencies"] == {}
    assert f"## {manifest['version']}\n" in (CHECKOUT / "CHANGELOG.md").read_text()


def test_every_playbook_resolves_with_nothing_but_the_requirements(repository, tmp_path):
    user = User(tmp_path, OUR_ANSIBLE)
    user.run(f"ansible-galaxy collection install -r {repository}/requirements.yml")
    user.install(repository, "collection build", ".tar.gz")
    assert sorted(path.stem for path in user.collection.glob("playbooks/*")) == PLAYBOOKS
    names = " ".join(f"pg_local_cache.lifecycle.{name}" for name in PLAYBOOKS)
    assert user.run(f"ansible-playbook -i db, --syntax-check {names}").output.count("playbook: ") == 6


def test_from_a_git_url_it_builds_and_rolls_out(repository, cluster, tmp_path):
    user = User(tmp_path, OUR_ANSIBLE)
    user.install(repository, "git+file:")
    user.declare(cluster, sys.executable)
    user.run("ansible-playbook -i hosts.yml pg_local_cache.lifecycle.rollout")
    assert_serves_our_build(cluster)


@pytest.mark.timeout(1200)
def test_from_a_tarball_every_module_runs(repository, cluster, ansible_core, host_python, tmp_path):
    """By default under the oldest ansible-core and the oldest Python that we claim."""
    user, ran = User(tmp_path, ansible_core), set()
    user.install(repository, "collection build", ".tar.gz")
    (settings,) = manual.examples("ini", page=GUIDE)
    (tmp_path / "ansible.cfg").write_text(settings.text)
    stores = [{"name": "public.flags", "expires": False}]
    user.declare(cluster, host_python, resp_enabled=True, resp_port=free_port(), kv_stores=stores)

    def traced(command):
        outcome = user.run(f"{command} -vvv")
        ran.update(re.findall(r"Using module file \S+/lifecycle/\S+/(\w+)\.py", outcome.output))
        return outcome

    def play(name):
        return traced(f"ansible-playbook -i hosts.yml {name}")

    assert play("pg_local_cache.lifecycle.advise").says("Lookups")
    # The example that rolls out goes first, since the others need a cache.
    examples = sorted(manual.examples("yaml", page=GUIDE), key=lambda each: "preflight" not in each.text)
    said = []
    for example in examples:
        (tmp_path / "own.yml").write_text(example.text)
        said.append(play("own.yml"))
        assert said[-1].count("ok").keys() == {"db"}, example
    for words in (
        "db is about to restart.",
        "Healthy hosts: 1 of 1.",
        "Attached: public.flags, public.items, public.orders",
    ):
        assert any(outcome.says(words) for outcome in said), words
    assert_serves_our_build(cluster)
    assert play("pg_local_cache.lifecycle.rollout").count("changed") == {"db": 0}

    traced(LEAVE_PROMETHEUS)
    play("pg_local_cache.lifecycle.rollback")
    assert value(cluster, "SHOW shared_preload_libraries") == ""

    modules = {path.stem: path.read_text() for path in (CHECKOUT / "plugins/modules").glob("*.py")}
    assert ran == {name for name, source in modules.items() if "run_module(" in source}
