"""The RESP endpoint: turned on, changed, turned off and rolled back."""

import json
import socket
import stat

import pytest
import redis

from devtools.machine import free_port
from plugins.module_utils.settings import TOKEN_FILE
from tests.playbooks.harness import FAILS_TO_START, eventually

TOKEN, NEXT_TOKEN = "first-0123456789abcdef", "second-0123456789abcdef"
ROLE = "local_cache_worker"
TABLES = [{"name": "items", "writable": True}]
FIRES_ON_INSERT = "SELECT tgtype & 4 = 4 FROM pg_trigger WHERE tgname = 'pg_local_cache_rows'"


@pytest.fixture
def port():
    return free_port()


def get(port, token):
    with redis.Redis("127.0.0.1", port, password=token, retry=None) as client:
        return json.loads(client.get('CRUD:app.public.items:{"id":1}'))["v"]


def token_file(host):
    return host.cluster.data_dir / TOKEN_FILE


def roles(host):
    return host.sql("SELECT ARRAY(SELECT rolname::text FROM pg_roles WHERE oid >= 16384 ORDER BY 1)")


def converge(host, **settings):
    """What rollout.yml does once the library is installed, without Ansible's overhead."""
    for module in ("config", "resp"):
        host.module(module, settings=settings)
    host.module("restart")
    if not host.sql("SELECT pg_is_in_recovery()"):
        host.module("reconcile")
    host.module("resp", settings=settings, state="absent")
    return " ".join(host.module("health", settings=settings, build=host.builds.current.id)["summary"])


def test_on_rerun_rotation_and_off(cached_host, port):
    host = cached_host
    host.sql("REVOKE CONNECT ON DATABASE app FROM PUBLIC")
    before, starts = host.snapshot(), host.starts
    on = {"resp_enabled": True, "resp_port": port, "resp_workers": 2, "tables": TABLES}
    on |= {"resp_max_clients": 10, "resp_max_clients_per_worker": 7}
    controller = host.controller({"ANSIBLE_DISPLAY_SKIPPED_HOSTS": "true"}, resp_token=TOKEN, **on)

    check = controller.run("rollout.yml", "--check", "--diff", "-vvv")
    assert check.says("+max_worker_processes = '10'")
    assert (host.snapshot(), token_file(host).exists()) == (before, False)

    first = controller.run("rollout.yml", "--diff", "-vvv")
    assert first.says("answered AUTH and PING")
    assert (get(port, TOKEN), host.starts, host.sql(FIRES_ON_INSERT)) == ("row 1", starts + 1, True)
    names = ("max_worker_processes", "pg_local_cache.max_clients", "pg_local_cache.max_clients_per_worker")
    assert [host.setting(name) for name in names] == ["10", "10", "7"]
    assert host.sql(
        f"""SELECT rolcanlogin AND NOT rolsuper AND NOT rolinherit AND rolpassword IS NULL
              FROM pg_authid WHERE rolname = '{ROLE}'"""
    )
    status = token_file(host).lstat()
    assert (status.st_mode, status.st_uid) == (stat.S_IFREG | 0o600, host.cluster.data_dir.stat().st_uid)

    second = controller.run("rollout.yml")
    assert second.count("changed") == {"db0": 0}
    assert second.output.count("\nTASK [") <= 20

    rotation = host.controller(resp_token=NEXT_TOKEN, **on).run("rollout.yml", "--diff", "-vvv")
    assert (get(port, NEXT_TOKEN), host.starts) == ("row 1", starts + 1)
    with pytest.raises(redis.AuthenticationError):
        get(port, TOKEN)
    files = [host.cluster.log_file, *host.state_dir.rglob("*.json"), *host.configuration]
    for text in (check.output, first.output, rotation.output, *(path.read_text() for path in files)):
        assert TOKEN not in text
        assert NEXT_TOKEN not in text

    host.controller(**on | {"resp_enabled": False}).run("rollout.yml")
    assert (host.snapshot(), host.starts, host.sql(FIRES_ON_INSERT)) == (before, starts + 2, False)
    assert (token_file(host).exists(), host.setting("max_worker_processes")) == (False, "8")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_first_rollout_generates_a_token_once_and_rollback_leaves_nothing(new_host, port):
    host = new_host({"max_worker_processes": 3})
    untouched, role = host.snapshot(), 'it\'s "a" 100% role; --'
    controller = host.controller(resp_enabled=True, resp_port=port, resp_role=role)
    output = controller.run("rollout.yml", "--diff", "-vvv").output
    token = token_file(host).read_text().strip()
    assert token not in output
    assert (get(port, token), roles(host), host.setting("max_worker_processes")) == ("row 1", [role], "7")

    token_file(host).chmod(0o644)
    assert host.module("resp", settings={"port": port, "role": role})["changed"]
    assert get(port, token) == "row 1"

    host.sql("CREATE DATABASE copy TEMPLATE template0")
    host.sql('GRANT USAGE ON SCHEMA public TO "{}"'.format(role.replace('"', '""')), "copy")
    controller.run("rollback.yml")
    assert (host.snapshot(), host.starts, token_file(host).exists()) == (untouched, 3, False)


def test_refusals_come_together_and_change_nothing(host):
    host.sql(f"CREATE ROLE {ROLE} LOGIN SUPERUSER")
    host.sql("ALTER SYSTEM SET max_worker_processes = 8")
    untouched = host.snapshot()
    with socket.create_server(("127.0.0.1", 0)) as other:
        busy = other.getsockname()[1]
        refusal = host.plan_refusal(settings={"port": busy, "memory_budget_mb": 64})
    for words in (
        f"RESP cannot listen on 127.0.0.1, port {busy}: Address already in use",
        f"The RESP role {ROLE} is a superuser",
        "postgresql.auto.conf, line 3, where the rollout cannot raise it",
        "buffers take 87 MiB",
    ):
        assert words in refusal
    assert (host.snapshot(), token_file(host).exists()) == (untouched, False)


def test_runs_that_stop_halfway_are_finished_and_only_our_roles_go(cached_host, port):
    host, on = cached_host, {"port": port, "workers": 1}

    def steps(**settings):
        return host.plan(settings=settings)["steps"]

    host.module("config", settings=on)
    assert steps(**on) == ["resp", "restart", "tables"]
    host.module("resp", settings=on)
    host.module("restart")
    assert steps(**on) == ["tables"]
    assert "answered AUTH and PING" in converge(host, **on)
    assert not host.module("resp", state="absent")["changed"], "the workers still use both"

    host.sql(f"CREATE ROLE theirs LOGIN; CREATE TABLE owned (); ALTER TABLE owned OWNER TO {ROLE}")
    assert "REASSIGN OWNED" in host.plan_refusal()
    host.sql(f"REASSIGN OWNED BY {ROLE} TO postgres")
    converge(host, role="theirs", **on)
    assert (roles(host), get(port, token_file(host).read_text().strip())) == (["theirs"], "row 1")

    host.module("config")
    assert steps() == ["restart", "tables", "resp_cleanup"]
    host.module("restart")
    assert steps() == ["tables", "resp_cleanup"]
    converge(host)
    assert (steps(), roles(host), token_file(host).exists()) == ([], ["theirs"], False)


def test_worker_slots_rise_on_standbys_first_and_never_fall(cached_host, new_host, port):
    primary, on = cached_host, {"port": port, "workers": 2}
    standby = new_host(primary=primary)
    eventually(lambda: primary.sql("SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"))
    both = primary.controller(others=[standby], resp_port=port, resp_workers=2)
    both.inventory.write_text(
        both.inventory.read_text().replace("db0:", "db0:\n      pg_local_cache_resp_enabled: true")
    )
    assert both.attempt("rollout.yml").says("max_worker_processes at 10, and its standby db1 at 8")

    assert "It is a standby" in converge(standby, **on)
    assert (roles(standby), token_file(standby).exists()) == ([], True)
    assert "answered AUTH and PING" in converge(primary, **on)
    converge(standby)
    assert (standby.setting("max_worker_processes"), standby.plan()["steps"]) == ("10", [])

    standby.module("config", state="absent")
    standby.module("restart")
    assert (standby.running_build, standby.setting("max_worker_processes")) == (None, "10")


def test_an_undone_upgrade_brings_the_endpoint_back_as_it_was(cached_host, port):
    host, on = cached_host, {"port": port, "workers": 2}
    converge(host, **on)
    host.stage(host.builds.faulty(FAILS_TO_START), port=port, workers=3)
    assert "were restored" in host.refusal("restart")
    assert host.setting("max_worker_processes") == "10"
    assert "answered AUTH and PING" in " ".join(host.module("health")["summary"])
