"""Refusals: each names its cause, and comes before anything has changed."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from devtools.machine import install_packages, run
from devtools.playbooks import PLAYBOOKS, Controller
from plugins.module_utils import artifact
from tests.playbooks.harness import eventually, scratch_endpoint


def test_all_problems_are_reported_at_once(host):
    host.sql("CREATE TABLE no_key (id int); CREATE SCHEMA local_cache")
    host.sql("ALTER SYSTEM SET max_connections = 50")
    untouched = host.snapshot()
    refusal = host.plan_refusal(tables=["no_key", "itmes"], settings={"memory_budget_mb": 1048576})
    for words in (
        "Table public.no_key cannot be cached: it has no primary key",
        "Table public.itmes does not exist. Did you mean public.items?",
        "The cache needs 1048576 MiB more memory, and the host has room for",
        "pending changes into force: max_connections",
        "already has a schema named local_cache",
    ):
        assert words in refusal
    assert host.snapshot() == untouched


def test_a_cgroup_without_room_for_the_budget(host):
    pid = host.cluster.postmaster_pid
    own = re.search(r":memory:/(.*)", Path(f"/proc/{pid}/cgroup").read_text())
    if not (own and os.access(parent := Path("/sys/fs/cgroup/memory", own[1]), os.W_OK)):
        pytest.skip("needs the right to nest a version 1 memory cgroup")
    (group := parent / f"pglc-{pid}").mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text("512M")
        (group / "cgroup.procs").write_text(str(pid))
        assert f"/{group.name} has room for 384 MiB" in host.plan_refusal(settings={"memory_budget_mb": 400})
        assert "restart" in host.plan(settings={"memory_budget_mb": 300})["steps"]
    finally:
        host.cluster.pg_ctl("stop")
        eventually(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


def test_a_publication_of_all_tables_gains_no_table(host):
    host.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    host.roll_out()
    assert host.attached
    assert host.sql("SELECT array_agg(tablename::text) FROM pg_publication_tables") == ["items"]


def test_a_wrong_address_database_or_user(host):
    assert "No PostgreSQL server is running with a socket in" in host.plan_refusal(server={"port": 1})
    assert "Database ap does not exist. Did you mean app?" in host.plan_refusal(server={"database": "ap"})
    assert "Could not connect as nobody_here" in host.plan_refusal(server={"user": "nobody_here"})
    host.sql("CREATE ROLE plain LOGIN")
    assert "plain is not a superuser" in host.plan_refusal(server={"user": "plain"})
    assert "Run rollout.yml" in host.plan_refusal(goal="tables")


def test_a_server_that_the_operator_stopped_stays_stopped(cached_host):
    cached_host.cluster.pg_ctl("stop")
    outcome = cached_host.controller().attempt("rollout.yml")
    assert outcome.says("No PostgreSQL server is running")
    assert not (cached_host.cluster.data_dir / "postmaster.pid").exists()


def test_peer_authentication_needs_no_sudo(host):
    data_dir = host.cluster.data_dir
    (data_dir / "pg_ident.conf").write_text(f"own {data_dir.owner()} postgres\n")
    (data_dir / "pg_hba.conf").write_text("local all postgres peer map=own\n")
    host.cluster.pg_ctl("restart")
    assert host.module("info")["postgresql"]["data_dir"] == str(data_dir)


def test_a_preload_list_on_the_command_line(host):
    host.cluster.pg_ctl("restart", "--options=-c shared_preload_libraries=auto_explain")
    assert "shared_preload_libraries is set on the server's command line" in host.plan_refusal()
    assert "command line" in host.refusal("config")
    assert host.plan(goal="rollback")["steps"] == []


@pytest.mark.parametrize(
    ("file", "line", "words"),
    [
        ("postgresql.conf", "work_mem = = 1", "syntax error"),
        ("postgresql.conf", "wrok_mem = 1MB", "wrok_mem: unrecognized configuration parameter"),
        ("postgresql.conf", "max_connections = many", "max_connections: setting could not be applied"),
        ("postgresql.conf", "include 'absent.conf'", "could not open file"),
        ("postgresql.conf", "shared_preload_libraries = 'auto_explain,'", "Remove the stray comma"),
        ("pg_hba.conf", "local all all trusty", "invalid authentication method"),
    ],
)
def test_an_error_already_in_the_configuration(host, file, line, words):
    with (host.cluster.data_dir / file).open("a") as conf:
        print(line, file=conf)
    assert words in host.plan_refusal(allow_pending_changes=True)


def test_a_pg_hba_conf_without_entries(host):
    (host.cluster.data_dir / "pg_hba.conf").write_text("# none\n")
    assert "pg_hba.conf: it has no entries" in host.plan_refusal()


def test_an_error_in_a_file_that_pg_hba_conf_includes(host):
    if host.cluster.installation.major < 16:
        pytest.skip("needs PostgreSQL 16")
    (host.cluster.data_dir / "more.hba").write_text("local all all trusty\n")
    with (host.cluster.data_dir / "pg_hba.conf").open("a") as conf:
        print("include more.hba", file=conf)
    assert "more.hba, line 1: invalid authentication method" in host.plan_refusal()


def test_a_databases_own_defaults_do_not_reach_our_sessions(host):
    wanted = {"standard_conforming_strings": "on"}
    host.sql("ALTER DATABASE app SET standard_conforming_strings = off")
    if host.cluster.installation.major >= 17:
        wanted["transaction_timeout"] = "0"
        host.sql("ALTER DATABASE app SET transaction_timeout = '1min'")
    with scratch_endpoint(host.cluster).session("app") as session:
        assert {name: session.value(f"SHOW {name}") for name in wanted} == wanted


@pytest.mark.parametrize("playbook", sorted(path.name for path in PLAYBOOKS.glob("*.yml")))
def test_an_inventory_without_the_group(tmp_path, playbook):
    (inventory := tmp_path / "hosts.ini").write_text("[pg_localcache]\ndb0\n")
    outcome = Controller(inventory).attempt(playbook)
    assert not outcome.succeeded
    assert outcome.output.count("TASK [") == 1
    assert (
        outcome.output.count("no hosts in the group pg_local_cache. Check the -i option and the group's") == 1
    )


def test_a_certificate_that_would_not_load_again(host):
    def new_pair(certificate, key):
        paths = ["-out", host.cluster.data_dir / certificate, "-keyout", host.cluster.data_dir / key]
        run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=localhost", *paths, as_server=True)

    install_packages("openssl")
    new_pair("server.crt", "server.key")
    host.cluster.configure({"ssl": "on"})
    host.cluster.pg_ctl("restart")
    assert "restart" in host.plan()["steps"]
    host.cluster.configure({"ssl_ca_file": "authority.crt"})
    host.cluster.pg_ctl("reload")
    eventually(lambda: host.setting("ssl_ca_file"))
    assert "authority.crt: ssl is on, and this file is missing" in host.plan_refusal()
    new_pair("authority.crt", "authority.key")
    new_pair("server.crt", "renewed.key")
    assert "server.key: this is not the key of" in host.plan_refusal()
    (host.cluster.data_dir / "server.key").chmod(0o644)
    assert "others have access" in host.plan_refusal()
    (host.cluster.data_dir / "server.crt").unlink()
    assert "server.crt: ssl is on, and this file is missing" in host.plan_refusal()


def test_pending_changes_are_named_whether_or_not_anyone_has_reloaded(new_host):
    host = new_host(
        {"work_mem": "8192kB", "log_checkpoints": "true", "DateStyle": "iso,dmy", "max_wal_senders": 3}
    )
    host.cluster.pg_ctl("restart", "--options=-c max_connections=20")
    host.sql("ALTER SYSTEM SET max_files_per_process = 500")
    host.sql("SELECT pg_reload_conf()")
    eventually(lambda: host.sql("SELECT bool_or(pending_restart) FROM pg_settings"))
    host.sql("ALTER SYSTEM RESET max_files_per_process")
    assert "restart" in host.plan()["steps"], "other spellings and withdrawn changes are not pending"

    conf = host.cluster.data_dir / "postgresql.conf"
    conf.write_text(conf.read_text().replace("max_wal_senders = '3'", "").replace("8192kB", "9MB"))
    host.cluster.configure({"shared_buffers": "20MB", "shared_preload_libraries": "auto_explain"})
    assert "max_wal_senders, shared_buffers, shared_preload_libraries, work_mem." in host.plan_refusal()
    assert "restart" in host.plan(allow_pending_changes=True)["steps"]
    assert host.plan(restart=False)["pending_restart"]


def test_upgraded_programs_are_a_pending_change(host):
    program = host.cluster.installation.bindir / "postgres"
    Path(shutil.copy(program, program.with_name("upgraded"))).replace(program)
    assert "pending changes into force: PostgreSQL's upgraded programs" in host.plan_refusal()


def test_a_pg_config_of_another_major_version(host):
    other = host.scratch / "pg_config"
    other.write_text("#!/bin/sh\necho PostgreSQL 13.4\n")
    other.chmod(0o755)
    assert "belongs to PostgreSQL 13.4, but the server is PostgreSQL" in host.plan_refusal(pg_config=other)
    assert "is missing, or the server's headers are" in host.plan_refusal(pg_config="/nowhere/pg_config")
    assert "install" in host.plan(pg_config="/nowhere/pg_config", compiles_here=False)["steps"]


def test_the_build_needs_no_clang(builds, tmp_path, monkeypatch):
    for name in ("clang", *(f"clang-{version}" for version in range(11, 25))):
        (tmp_path / name).symlink_to("/bin/false")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    files = builds.toolchain.compile(artifact.read_sources(builds.faulty_source("")))
    assert set(files) == {"pg_local_cache.so", "pg_local_cache.control", "pg_local_cache--1.0.sql"}


def test_a_pg_local_cache_that_is_not_ours(host):
    run("cp", host.library.with_name("auth_delay.so"), host.library)
    before = host.snapshot()
    for goal in ("rollout", "rollback"):
        assert "not built by this collection" in host.plan_refusal(goal=goal)
    assert "DROP EXTENSION" in host.refusal("install", **host.install_arguments(host.builds.current))
    assert "not built by this collection" in host.refusal("install", state="absent")
    assert host.snapshot() == before


def test_a_patroni_member_whose_patroni_is_not_running(host):
    (host.cluster.data_dir / "patroni.dynamic.json").write_text("{}")
    for goal in ("rollout", "tables", "rollback"):
        assert "no Patroni with a readable configuration runs" in host.plan_refusal(goal=goal)
    assert "restart" in host.plan(server={"service_manager": "pg_ctl"})["steps"]


def test_a_supervised_server_is_not_restarted(host):
    host.cluster.pg_ctl("stop")
    postgres = host.cluster.installation.bindir / "postgres"
    with ThreadPoolExecutor() as supervisor:
        supervisor.submit(run, postgres, "-D", host.cluster.data_dir, as_server=True)
        try:
            eventually(lambda: not host.attempt("info").get("failed"))
            assert "started by neither systemd nor pg_ctl" in host.plan_refusal()
            assert host.plan(restart=False)["pending_restart"]
        finally:
            host.cluster.pg_ctl("stop")


def test_a_damaged_artifact(host):
    arguments = host.install_arguments(host.builds.current)
    damaged = host.scratch / "damaged.tar.gz"
    damaged.write_bytes(arguments["artifact"].read_bytes()[:-9])
    assert "does not match its checksum" in host.refusal("install", **arguments | {"artifact": damaged})
    assert host.installed_files == []


def test_a_library_that_does_not_load_never_takes_its_place(cached_host):
    before, broken = cached_host.snapshot(), cached_host.builds.faulty('elog(FATAL, "cannot initialise");')
    refusal = cached_host.refusal("install", **cached_host.install_arguments(broken))
    assert "The server would not start again" in refusal
    assert "cannot initialise" in refusal
    assert cached_host.snapshot() == before


def test_a_missing_library_of_someone_elses_is_caught_in_rehearsal(host):
    host.cluster.configure({"shared_preload_libraries": "not_installed"})
    before = host.snapshot()
    assert "not_installed" in host.refusal("install", **host.install_arguments(host.builds.current))
    assert host.snapshot() == before


def test_a_state_file_of_a_newer_release(cached_host):
    (state,) = cached_host.state_dir.glob("*/state.json")
    state.write_text('{"version": 2}')
    assert "written by a newer release" in cached_host.plan_refusal(goal="rollback")


def test_monitoring_is_refused_before_the_restart(host):
    before = host.snapshot()
    outcome = host.controller(monitoring=True, exporter_address="db.example").attempt("rollout.yml")
    assert not outcome.succeeded
    assert outcome.says("Give an IP address"), outcome.output
    assert (host.starts, host.snapshot()) == (1, before)
