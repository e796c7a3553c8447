"""The prometheus module beside a running Prometheus that someone else set up."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from devtools import prometheus
from devtools.machine import CHECKOUT, free_port, run
from devtools.waiting import eventually
from plugins.module_utils import exporter_units, resp_port
from plugins.module_utils.errors import Failure
from plugins.module_utils.exporter_endpoint import Listener, network_identity
from plugins.module_utils.prometheus import CONFIGURATION_LINES
from plugins.module_utils.system import Account

RULES = (CHECKOUT / "roles/monitoring/files/rules.yml").read_text()
THEIR_JOB = "  - job_name: theirs\n    basic_auth: {username: u, password: their-secret}\n"


@pytest.fixture(scope="module")
def exporters():
    """Two real exporters on neighboring ports."""
    port = free_port()
    while resp_port.obstacle("127.0.0.1", port + 1, Account(os.getuid(), os.getgid())):
        port = free_port()
    invocation = exporter_units.node_exporter(str(prometheus.program(exporter_units.PROGRAMS[1])))
    with ExitStack() as stack:
        for listener in (Listener("127.0.0.1", port), Listener("127.0.0.1", port + 1)):
            command = [*invocation.arguments, f"--web.listen-address={listener}"]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)
            eventually(lambda listener=listener: answer(listener, "/metrics"))
        yield {"address": "127.0.0.1", "port": port, "host": "db", "network": network_identity()}


def answer(listener, path):
    with suppress(Failure):
        return listener.get(path)


@dataclass
class Place:
    directory: Path
    exporters: dict

    @property
    def config(self):
        return self.directory / "their.yml"

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.directory.rglob("*")}

    def module(self, instance="db1", check_mode=False, **arguments):
        defaults = {"config": self.config, "state_dir": self.directory / "state", "rules": RULES}
        given = defaults | {
            "exporters": self.exporters,
            "instance": instance,
            "_ansible_check_mode": check_mode,
        }
        process = subprocess.run(
            [sys.executable, "-m", "plugins.modules.prometheus"],
            input=json.dumps({"ANSIBLE_MODULE_ARGS": given | arguments}, default=str),
            env=os.environ | {"PATH": f"{prometheus.program('promtool').parent}:{os.environ['PATH']}"},
            cwd=CHECKOUT,
            capture_output=True,
            text=True,
        )
        assert "their-secret" not in process.stdout
        return json.loads(process.stdout)


@pytest.fixture
def place(tmp_path, exporters):
    (directory := tmp_path / "etc").mkdir()
    place = Place(directory, exporters)
    place.config.write_text(CONFIGURATION_LINES + THEIR_JOB)
    return place


def test_a_running_prometheus_gains_and_loses_the_rules_with_its_configuration_untouched(place, tmp_path):
    before, web = place.files(), Listener("127.0.0.1", free_port())
    options = [
        "--config.file",
        "their.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={web}",
    ]

    def has_rules():
        return "PgLocalCacheTableNotServed" in web.get("/api/v1/rules")

    with ExitStack() as stack:
        server = subprocess.Popen([prometheus.program("prometheus"), *options], cwd=place.directory)
        stack.callback(stack.enter_context(server).kill)
        eventually(lambda: answer(web, "/-/ready"))

        assert place.module(check_mode=True)["changed"]
        assert place.files() == before
        result = place.module()
        assert result["changed"]
        assert "warnings" not in result
        eventually(has_rules)
        assert place.module("../db 2")["changes"] == [
            f"write {place.directory}/pg_local_cache/..%2Fdb%202.json"
        ]
        eventually(lambda: "../db 2" in web.get("/api/v1/targets"))
        assert not place.module()["changed"]

        assert place.module(state="absent")["changed"]
        assert has_rules()
        assert place.module("../db 2", state="absent")["changed"]
        eventually(lambda: not has_rules())
    assert place.files() == before
    run(prometheus.program("promtool"), "check", "config", place.config)


@pytest.mark.parametrize(
    ("configuration", "arguments", "words"),
    [
        (f"scrape_configs:\n{THEIR_JOB}", {}, CONFIGURATION_LINES),
        ("".join(f"# {line}\n" for line in CONFIGURATION_LINES.splitlines()), {}, "is not edited"),
        (f"{CONFIGURATION_LINES}{THEIR_JOB}unknown: 1\n", {}, "Correct it first"),
        (None, {"rules": RULES.replace("== 0", "=== 0")}, "does not accept the alert rules"),
        (None, {"config": "/nonexistent/prometheus.yml"}, "or set pg_local_cache_prometheus_install"),
        (None, {"memory_percent": 0}, "Give a number from 1 to 100"),
        (None, {"exporters": {"network": "another"}}, "Prometheus is on another host"),
        (None, {"exporters": {"address": "db.example"}}, "Give an IP address"),
    ],
    ids=["unmentioned", "commented", "invalid", "rules", "missing", "percent", "loopback", "address"],
)
def test_a_refusal_changes_nothing(place, configuration, arguments, words):
    if configuration:
        place.config.write_text(configuration)
    before = place.files()
    assert (
        words
        in place.module(**arguments | {"exporters": place.exporters | arguments.get("exporters", {})})["msg"]
    )
    assert place.files() == before


def test_damaged_rules_are_replaced_and_a_stopped_prometheus_is_pointed_out(place):
    assert "No running Prometheus" in str(place.module()["warnings"])
    (rules,) = place.directory.glob("*/*.rules.yml")
    rules.write_text("groups: 1")
    assert place.module()["changed"]
    assert rules.read_text() == RULES
