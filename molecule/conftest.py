"""The scenarios' view of their hosts: a shell through testinfra, and SQL over the guests' network."""

import json
import os
import re
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import psycopg
import pytest
import testinfra
from psycopg.rows import dict_row
from testinfra.utils.ansible_runner import AnsibleRunner

from devtools.guests.model import SSH_CONFIG
from devtools.machine import CHECKOUT
from devtools.playbooks import Controller

INVENTORY = Path(os.environ["MOLECULE_INVENTORY_FILE"]).parent
MEMORY = Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"])
# A rehearsal loads the library but creates no shared memory, so only a real start meets this.
FAILS_AT_START = """
#include "postgres.h"
#include "storage/ipc.h"

static void fail(void) { elog(FATAL, "this build cannot start"); }
__attribute__((constructor)) static void arm(void) { shmem_startup_hook = fail; }
"""


@dataclass
class Server:
    """One host of the group pg_local_cache, which is one cluster."""

    name: str
    variables: dict

    @property
    def address(self):
        return self.variables.get("ansible_host", self.name)

    @property
    def port(self):
        return self.variables.get("pg_local_cache_pg_port", 5432)

    @cached_property
    def host(self):
        return testinfra.get_host(f"ssh://{self.address}", ssh_config=str(SSH_CONFIG), sudo=True)

    @cached_property
    def major(self):
        return self.variables.get("postgres_major") or int(self.value("SHOW server_version_num")) // 10000

    @property
    def cluster(self):
        return self.variables.get("cluster_name", "main")

    @cached_property
    def unit(self):
        return self.variables.get("cluster_unit", f"postgresql@{self.major}-{self.cluster}.service")

    @property
    def library(self):
        return self.host.file(f"/usr/lib/postgresql/{self.major}/lib/pg_local_cache.so")

    def connect(self):
        return psycopg.connect(host=self.address, port=self.port, user="postgres", dbname="app")

    def rows(self, query):
        with self.connect() as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else []

    def value(self, query):
        [(value,)] = self.rows(query)
        return value

    def setting(self, name):
        return self.value(f"SELECT current_setting('pg_local_cache.{name}', true)")

    def build(self):
        """Of the library that the server has loaded."""
        return self.setting("build_id")

    def resp_token(self):
        return self.value("SELECT pg_read_file(current_setting('pg_local_cache.auth_token_file'))").strip()

    def log(self):
        return self.host.file(
            f"/var/log/postgresql/postgresql-{self.major}-{self.cluster}.log"
        ).content_string

    def starts(self):
        """How many times the server has come up."""
        return self.log().count("database system is ready to accept connections")

    def started_at(self):
        return self.value("SELECT pg_postmaster_start_time()")

    def outages(self):
        """From the beginning of each shutdown until the server took connections again."""
        stamp = r"(\d{4}-\d\d-\d\d [\d:.]+) [^\n]*"
        pattern = rf"{stamp}received fast shutdown request.*?\n{stamp}database system is ready to accept"
        return re.findall(pattern, self.log(), re.DOTALL)

    def is_run_by_its_unit(self):
        postmaster = self.value("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)")
        return self.host.service(self.unit).systemd_properties["MainPID"] == postmaster

    def reads_from_cache(self):
        query = "SELECT name FROM items WHERE id = 7"
        assert self.value(query) == "item 7"
        [explained] = self.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")
        return explained["Plan"].get("Cache Hits") == 1

    def pgbouncer_is_paused(self):
        login = {
            key: self.variables[f"pg_local_cache_pgbouncer_{key}"] for key in ("port", "user", "password")
        }
        with psycopg.connect(host=self.address, dbname="pgbouncer", autocommit=True, **login) as console:
            cursor = psycopg.ClientCursor(console, row_factory=dict_row)
            return any(database["paused"] for database in cursor.execute("SHOW DATABASES"))

    def files_named_after_us(self):
        return self.host.check_output("find / /run /tmp -xdev -iname '*local_cache*'").split()

    def state(self):
        """All that a rollback, or a restart that is undone, must put back."""
        dump = self.host.check_output(f"runuser -u postgres -- pg_dumpall --port={self.port} --schema-only")
        directories = f"/etc/postgresql/{self.major}/{self.cluster} /etc/systemd"
        auto_conf = self.value("SHOW data_directory") + "/postgresql.auto.conf"
        checksums = f"find {directories} {auto_conf} -type f -printf '%p %u:%g %m ' -exec md5sum {{}} ';'"
        return {
            "settings": self.value("SELECT json_object_agg(name, setting) FROM pg_settings"),
            "files": sorted(self.host.check_output(checksums).splitlines()),
            # The key of \restrict differs in each dump.
            "objects": re.sub(r"(?m)^\\(un)?restrict .*", "", dump),
            "items": self.value("SELECT md5(string_agg(items::text, '' ORDER BY id)) FROM items"),
        }

    def remember_state(self):
        """For a later step of the scenario, which is another pytest process."""
        (MEMORY / f"{self.name}.json").write_text(json.dumps(self.state()))

    def remembered_state(self):
        return json.loads((MEMORY / f"{self.name}.json").read_text())


@pytest.fixture(scope="session")
def servers():
    inventory = AnsibleRunner(str(INVENTORY))
    return [Server(name, inventory.get_variables(name)) for name in inventory.get_hosts("pg_local_cache")]


@pytest.fixture(scope="session")
def controller():
    return Controller(INVENTORY)


@pytest.fixture(scope="session")
def doomed_controller(controller):
    """For a run that will be killed. It has no shared ssh connection, which would outlive it."""
    return replace(controller, environment={"ANSIBLE_SSH_ARGS": "-o ControlMaster=no -o ControlPath=none"})


@pytest.fixture(scope="session")
def source_with(tmp_path_factory):
    """A copy of the extension's source with one more C file, and so another build."""

    def copy(c_code):
        directory = shutil.copytree(CHECKOUT / "extension", tmp_path_factory.mktemp("source") / "extension")
        (directory / "src/addition.c").write_text(c_code)
        return directory

    return copy


@pytest.fixture(scope="session")
def broken(source_with):
    """Variables for a build that does not start, and a setting that must be taken back with it."""
    return {"pg_local_cache_source_dir": source_with(FAILS_AT_START), "pg_local_cache_cache_entries": 500}


@pytest.fixture(scope="session")
def assert_failed_start_is_undone(controller, broken):
    def check(server):
        before = server.state()

        outcome = controller.attempt("rollout.yml", f"--limit={server.name}", **broken)

        assert not outcome.succeeded
        assert outcome.says("were restored, and the server is running again"), outcome.output
        assert outcome.says("FATAL: this build cannot start"), outcome.output
        assert server.state() == before
        assert server.is_run_by_its_unit()

    return check
