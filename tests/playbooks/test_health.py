"""health.yml as a gate: what it prints, what it fails on, and that it leaves no trace."""

import json
import re
import sys
from pathlib import Path

import pytest

from devtools.machine import free_port, install_packages, run
from devtools.playbooks import ENVIRONMENT, PLAYBOOKS, Controller
from devtools.waiting import eventually
from tests.playbooks.harness import DATABASE

TABLES = ["public.items"]


def examine(host, **arguments):
    arguments = {"build": host.builds.current.id, "tables": TABLES, "report": True, **arguments}
    result = host.attempt("health", **arguments)
    assert bool(result.get("failed")) == bool(result["report"]["problems"])
    return result["report"]


def problems(host, **arguments):
    return " ".join(examine(host, **arguments)["problems"])


def has_row(outcome, *cells):
    return re.search("^" + " +".join(cells) + "$", outcome.output, re.MULTILINE)


def reload(host, statement, setting, value):
    host.sql(statement)
    host.sql("SELECT pg_reload_conf()")
    eventually(lambda: host.setting(setting) == value)


def test_a_healthy_pair_under_ansibles_defaults(cached_host, new_host, tmp_path):
    host, standby = cached_host, new_host(primary=cached_host)
    for _ in range(4):
        host.sql("SELECT * FROM items WHERE id IN (1, 2, 3)")
    (plain := tmp_path / "plain.cfg").touch()
    controller = host.controller(
        {"ANSIBLE_CONFIG": str(plain)}, [standby], health_json=tmp_path / "health.json", health_verify="yes"
    )
    before = host.snapshot()
    outcome = controller.run("health.yml")
    build = host.running_build
    assert has_row(outcome, "db0", "ok", "primary", build, "no", r"\d+ B of 384 MiB", "-", "1 of 1")
    assert has_row(outcome, "db1", "ok", "standby", build, "no", "0 B of 384 MiB", "-", "-")
    assert has_row(outcome, "public.items", "db0", "3", r"\d+ B", "75.0%", "3", "served")
    assert (outcome.count("changed"), host.snapshot()) == ({"db0": 0, "db1": 0}, before)
    document = json.loads((tmp_path / "health.json").read_text())
    assert document["healthy"]
    assert [document["hosts"]["db0"]["tables"][0][key] for key in ("hits", "misses", "mismatches")] == [
        9,
        3,
        0,
    ]


def test_every_host_is_reported_whatever_is_wrong_with_it(cached_host, tmp_path):
    install_packages("openssh-client")
    good = cached_host.variables
    hosts = {
        "away": good
        | {"ansible_connection": "ssh", "ansible_host": "127.0.0.1", "ansible_port": free_port()},
        "misspelled": good | {"pg_local_cache_tabels": []},
        "undefined": good | {"pg_local_cache_database": "{{ nowhere }}"},
        "stopped": good | {"pg_local_cache_pg_port": 1},
        "wrong_database": good | {"pg_local_cache_database": "ap"},
        "good": good,
    }
    (inventory := tmp_path / "fleet.json").write_text(json.dumps({"pg_local_cache": {"hosts": hosts}}))
    outcome = Controller(inventory).attempt("health.yml", pg_local_cache_health_json=tmp_path / "out.json")
    assert not outcome.succeeded
    assert outcome.count("failed") == {name: int(name != "good") for name in hosts}
    assert has_row(outcome, "away", "UNREACHABLE")
    assert has_row(outcome, "good", "ok", "primary", ".*")
    assert outcome.says("- misspelled: pg_local_cache_tabels is not a variable")
    assert has_row(outcome, "- undefined:", ".*'nowhere' is undefined.*")
    assert outcome.says("- stopped: No PostgreSQL server is running")
    assert has_row(outcome, "- wrong_database:", '.*database "ap" does not exist.*')
    assert outcome.says("Healthy hosts: 1 of 6.")
    document = json.loads((tmp_path / "out.json").read_text())
    assert (document["healthy"], list(document["hosts"])) == (False, list(hosts))


# ansible-core ships no callback that prints JSON.
JSON_CALLBACK = """
import json
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"

    def v2_playbook_on_stats(self, stats):
        print(json.dumps({host: stats.summarize(host) for host in stats.processed}))
"""


def test_check_mode_writes_no_file_and_a_json_callback_keeps_its_output(cached_host, tmp_path):
    inventory = cached_host.controller(health_json=tmp_path / "health.json").inventory
    command = [Path(sys.executable).with_name("ansible-playbook"), "--check", "-i", inventory]
    (tmp_path / "json_recap.py").write_text(JSON_CALLBACK)
    callback = {"ANSIBLE_STDOUT_CALLBACK": "json_recap", "ANSIBLE_CALLBACK_PLUGINS": str(tmp_path)}
    output = run(*command, PLAYBOOKS / "health.yml", env=ENVIRONMENT | callback)
    assert json.loads(output)["db0"]["failures"] == 0
    assert not (tmp_path / "health.json").exists()


def test_an_inventory_without_the_group_does_not_pass(tmp_path):
    (inventory := tmp_path / "hosts.ini").write_text("[pg_localcache]\ndb0\n")
    outcome = Controller(inventory).attempt("health.yml")
    assert not outcome.succeeded
    assert outcome.says("no hosts in the group pg_local_cache")


def test_tables_yml_repairs_what_is_reported(cached_host):
    host = cached_host
    for name in ("new", "old", "unlisted", "altered"):
        host.sql(f"CREATE TABLE {name} (id int PRIMARY KEY)")
    host.sql(
        "SELECT local_cache.attach_table(name::regclass) FROM unnest('{old,unlisted,altered}'::text[]) name"
    )
    host.sql("ALTER TABLE items DISABLE TRIGGER ALL; DROP TRIGGER pg_local_cache_truncate ON unlisted")
    listed = ["items", "new", {"name": "old", "state": "absent"}, {"name": "altered", "namespace": "other"}]
    controller = host.controller(tables=listed)
    outcome = controller.attempt("health.yml")
    assert not outcome.succeeded
    assert has_row(outcome, "public.items", "db0", ".*", "not served: .*trigger.*")
    assert has_row(outcome, "public.new", "db0", ".*", "not attached")
    for words in ("attach public.new", "detach public.old", "options of public.altered"):
        assert outcome.says(words)
    assert has_row(outcome, "- db0:", "Table public.unlisted is not served.*")
    controller.run("tables.yml")
    assert problems(host, tables=listed) == ""
    assert "public.itmes does not exist. Did you mean public.items?" in problems(host, tables=["itmes"])


def test_drift_of_what_runs_and_of_what_is_staged(host):
    assert examine(host)["build"] is None
    host.stage()
    assert examine(host)["pending_restart"] == [f"load build {host.builds.current.id}"]
    host.roll_out()
    assert problems(host) == ""
    assert "yet to replace build" in problems(host, build="0" * 16)

    host.module("config", settings={"memory_budget_mb": 32})
    assert "a restart would change memory_budget_mb from 384 to 32" in problems(host)
    report = examine(host, settings={"memory_budget_mb": 32})
    assert report["pending_restart"] == ["change memory_budget_mb from 384 to 32"]
    assert report["problems"] == [
        "The server has yet to change memory_budget_mb from 384 to 32. Run rollout.yml."
    ]

    host.module("config", settings={"memory_budget_mb": 384})
    host.sql("ALTER SYSTEM SET pg_local_cache.memory_budget_mb = 64")
    assert "from 384 to 64" in problems(host, settings={"memory_budget_mb": 384})
    host.sql("ALTER SYSTEM RESET ALL")
    host.library.rename(aside := host.scratch / "library")
    assert "is not installed" in problems(host)
    aside.rename(host.library)
    host.sql("ALTER SYSTEM SET shared_preload_libraries = pg_local_cache, pg_cron")
    assert problems(host) == "", "another library is none of our business"
    host.sql("ALTER SYSTEM SET shared_preload_libraries = auto_explain")
    assert "a restart would unload the library" in problems(host)


def test_the_kill_switch_is_healthy_only_as_declared(cached_host):
    host = cached_host
    assert "yet to change enabled from on to off" in problems(host, settings={"enabled": False})
    reload(host, "ALTER SYSTEM SET pg_local_cache.enabled = off", "pg_local_cache.enabled", "off")
    assert "turned off outside the inventory" in problems(host)
    report = examine(host, settings={"enabled": False}, verify=True)
    assert (report["problems"], report["tables"][0]["state"]) == ([], "cache off")
    assert "kill switch" in report["notes"][0]
    assert "would detach" in problems(host, settings={"enabled": False}, tables=[], exclusive=True)


def test_a_standby_needs_the_library_but_may_lag(host, new_host):
    standby = new_host(primary=host)
    assert "yet to load build" in problems(standby)
    standby.stage()
    standby.module("restart")
    report = examine(standby)
    assert (report["role"], report["problems"]) == ("standby", [])
    assert "yet to create the extension" in report["notes"][0]


def test_verify_finds_a_row_that_was_changed_behind_the_cache(cached_host):
    host = cached_host
    host.sql("SELECT * FROM items WHERE id IN (1, 2)")
    # An edit of the catalog is not DDL, so the cache does not learn that its trigger was off.
    edit = "UPDATE pg_trigger SET tgenabled = '{}' WHERE tgname = 'pg_local_cache_rows'"
    host.sql(edit.format("D"))
    host.sql("UPDATE items SET v = 'new' WHERE id = 2")
    host.sql(edit.format("A"))
    assert problems(host) == ""
    assert "1 of 2 cached rows differed" in problems(host, verify=True)
    with host.cluster.connect(DATABASE) as migration, migration.transaction():
        migration.execute("LOCK items")
        report = examine(host, verify=True)
    assert (report["problems"], report["tables"][0]["rows_checked"]) == ([], None)
    assert "could not be verified" in report["notes"][0]


def test_missing_workers(host):
    settings = {"port": free_port(), "workers": 2}
    host.stage(**settings)
    for module in ("resp", "restart", "extension"):
        host.module(module, **({"settings": settings} if module == "resp" else {}))
    assert problems(host, settings=settings, tables=[]) == ""
    host.sql("ALTER ROLE local_cache_worker NOLOGIN")
    host.sql(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE backend_type ~ 'local_cache'"
    )
    report = examine(host, settings=settings, tables=[])
    assert (report["workers_running"], report["workers_configured"]) == (0, 2)
    assert "Not every RESP worker is running" in report["problems"][0]


@pytest.mark.parametrize("target", ["missing/health.json", "."])
def test_a_file_that_cannot_be_written_fails_after_the_report(tmp_path, target):
    (inventory := tmp_path / "hosts.ini").write_text("[pg_local_cache]\ndb0 ansible_connection=local\n")
    outcome = Controller(inventory).attempt("health.yml", pg_local_cache_health_json=tmp_path / target)
    assert outcome.says("- db0: pg_local_cache_database is not set")
    assert outcome.says("Correct pg_local_cache_health_json")
