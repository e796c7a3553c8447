"""A scratch cluster as a managed host: its inventory, our modules, and builds good and bad."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from devtools.cluster import Cluster
from devtools.machine import CHECKOUT
from devtools.playbooks import Controller
from devtools.waiting import eventually
from plugins.module_utils import artifact
from plugins.module_utils.compiler import Toolchain
from plugins.module_utils.database import Endpoint
from plugins.module_utils.postmaster import Postmaster
from plugins.module_utils.system import Account, Platform

DATABASE = "app"
FAILS_TO_START = 'if (!is_rehearsal) elog(FATAL, "refusing to start");'
# Loads like the real library, then runs the given C statements.
FAULTY_LIBRARY = """
#include "postgres.h"
#include <unistd.h>
#include "fmgr.h"
#include "miscadmin.h"
PG_MODULE_MAGIC;
const char marker[] __attribute__((used)) = "pg_local_cache build " BUILD_ID;
extern PGDLLEXPORT void _PG_init(void);
void _PG_init(void)
{
    bool is_rehearsal pg_attribute_unused() = strstr(DataDir, "/pg_local_cache-") != NULL;
    %s
}
"""


@dataclass(frozen=True)
class Build:
    id: str
    source: Path
    archive: Path


class Builds:
    """Each variant is compiled once, into what playbooks can use as their artifact directory."""

    def __init__(self, installation, directory):
        self.toolchain = Toolchain(installation.pg_config, installation.major)
        self.directory = directory

    def source(self, name, edit):
        source = self.directory / name
        if not source.exists():
            shutil.copytree(
                CHECKOUT / "extension", source, ignore=shutil.ignore_patterns("test", "*.o", "*.so")
            )
            edit(source)
        return source

    def _build(self, source):
        sources = artifact.read_sources(source)
        build = artifact.build_id_of_sources(sources)
        archive = self.directory / artifact.file_name(
            build, self.toolchain.major, Platform.of_this_host().name
        )
        if not archive.exists():
            artifact.keep(archive, artifact.pack(self.toolchain.compile(sources)))
        return Build(build, source, archive)

    @property
    def current(self):
        return self._build(self.source("current", lambda source: None))

    @property
    def next(self):
        """A new library and a new version of the SQL objects, whose script works only under that library."""

        def edit(source):
            control = source / artifact.CONTROL_FILE
            control.write_text(control.read_text().replace("'1.0'", "'1.1'"))
            (source / "sql/pg_local_cache--1.0--1.1.sql").write_text(
                "CREATE TABLE local_cache.updated AS "
                "SELECT current_setting('pg_local_cache.build_id') AS build;"
            )

        return self._build(self.source("next", edit))

    def faulty_source(self, statements):
        def edit(source):
            shutil.rmtree(source / "src")
            (source / "src").mkdir()
            (source / "src/pg_local_cache.c").write_text(FAULTY_LIBRARY % statements)

        return self.source(artifact.checksum(statements.encode())[:8], edit)

    def faulty(self, statements):
        return self._build(self.faulty_source(statements))


@dataclass
class Host:
    cluster: Cluster
    builds: Builds
    state_dir: Path
    scratch: Path

    @property
    def variables(self):
        return {
            "ansible_connection": "local",
            "ansible_become": False,
            "ansible_python_interpreter": sys.executable,
            "pg_local_cache_database": DATABASE,
            "pg_local_cache_pg_socket_dir": str(self.cluster.socket_dir),
            "pg_local_cache_pg_port": self.cluster.port,
            "pg_local_cache_state_dir": str(self.state_dir),
            "pg_local_cache_source_dir": str(self.builds.current.source),
            "pg_local_cache_artifact_dir": str(self.builds.directory),
            "pg_local_cache_tables": ["public.items"],
        }

    def controller(self, environment=None, others=(), **variables):
        """Keyword arguments are variables of ours, without their prefix."""
        ours = {f"pg_local_cache_{name}": value for name, value in variables.items()}
        hosts = {f"db{number}": host.variables | ours for number, host in enumerate([self, *others])}
        inventory = self.scratch / "inventory.yml"
        inventory.write_text(
            yaml.safe_dump(json.loads(json.dumps({"pg_local_cache": {"hosts": hosts}}, default=str)))
        )
        return Controller(inventory, environment or {})

    def start_module(self, name, check_mode=False, server=None, python=sys.executable, **arguments):
        arguments["server"] = {
            "database": DATABASE,
            "socket_dir": self.cluster.socket_dir,
            "port": self.cluster.port,
            "state_dir": self.state_dir,
            **(server or {}),
        }
        process = subprocess.Popen(
            [python, "-m", f"plugins.modules.{name}"],
            cwd=CHECKOUT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        with process.stdin:
            json.dump(
                {"ANSIBLE_MODULE_ARGS": arguments | {"_ansible_check_mode": check_mode}},
                process.stdin,
                default=str,
            )
        return process

    def attempt(self, name, **arguments):
        with self.start_module(name, **arguments) as process:
            return json.load(process.stdout)

    def module(self, name, **arguments):
        result = self.attempt(name, **arguments)
        assert not result.get("failed"), result["msg"]
        return result

    def refusal(self, name, **arguments):
        result = self.attempt(name, **arguments)
        assert result.get("failed"), result
        return result["msg"]

    def plan(self, **arguments):
        return self.module("plan", **{"build": self.builds.current.id, **arguments})

    def plan_refusal(self, **arguments):
        return self.refusal("plan", **{"build": self.builds.current.id, **arguments})

    def install_arguments(self, build):
        return {"artifact": build.archive, "checksum": artifact.checksum(build.archive.read_bytes())}

    def stage(self, build=None, **settings):
        self.module("install", settings=settings, **self.install_arguments(build or self.builds.current))
        self.module("config", settings=settings)

    def roll_out(self, **settings):
        """What rollout.yml does, without Ansible's overhead."""
        self.stage(**settings)
        self.module("restart")
        self.module("extension")
        self.module("table", tables=["public.items"])

    def roll_back(self):
        self.module("extension", state="absent")
        self.module("config", state="absent")
        self.module("restart")
        self.module("install", state="absent")

    def sql(self, statement, database=DATABASE):
        return self.cluster.sql(statement, database)

    def setting(self, name):
        return self.sql(f"SELECT current_setting('{name}', true)")

    @property
    def running_build(self):
        return self.setting("pg_local_cache.build_id")

    @property
    def attached(self):
        return self.sql("SELECT ARRAY(SELECT relation::text FROM local_cache.mapping ORDER BY 1)")

    @property
    def starts(self):
        return self.cluster.log_file.read_text().count("starting PostgreSQL")

    @property
    def library(self):
        return self.cluster.installation.directory("pkglibdir") / artifact.LIBRARY_FILE

    @property
    def installed_files(self):
        scripts = self.cluster.installation.directory("sharedir") / "extension"
        return sorted([*self.library.parent.glob("*pg_local_cache*"), *scripts.glob("*pg_local_cache*")])

    @property
    def configuration(self):
        return {path: path.read_bytes() for path in self.cluster.data_dir.rglob("*.conf*")}

    def snapshot(self):
        """Equal before and after whatever must leave no trace."""
        return {
            "configuration": self.configuration,
            "files": {path: artifact.checksum(path.read_bytes()) for path in self.installed_files},
            "state": sorted(self.state_dir.rglob("*")) if self.state_dir.exists() else None,
            "catalog": self.sql(
                """SELECT ARRAY(SELECT extname FROM pg_extension UNION ALL SELECT tgname FROM pg_trigger
                                UNION ALL SELECT rolname FROM pg_roles
                                UNION ALL SELECT nspname FROM pg_namespace ORDER BY 1)::text"""
            ),
            "preload": self.setting("shared_preload_libraries"),
            "rows": self.sql("SELECT md5(string_agg(items::text, '' ORDER BY id)) FROM items"),
        }


def scratch_endpoint(cluster):
    data_dir = cluster.data_dir
    return Endpoint(str(cluster.socket_dir), cluster.port, "postgres", data_dir, Account.owning(data_dir))


class HeldShutdown:
    """Stops a restart halfway: the postmaster cannot exit while one of its backends is frozen."""

    def __init__(self, host, **arguments):
        self.host, self.connection = host, host.cluster.connect()
        self.backend, postmaster = self.connection.info.backend_pid, Postmaster.of(host.cluster.data_dir)
        os.kill(self.backend, signal.SIGSTOP)
        self.postmaster, self.module = postmaster, host.start_module("restart", **arguments)
        eventually(lambda: postmaster.status() == "stopping")

    def kill_module(self):
        with self.module:
            self.module.kill()

    def job(self):
        """The one other process that holds the module's lock."""
        (directory,) = self.host.state_dir.glob("cluster-*")
        (pid,) = {
            int(link.parts[2]) for link in Path("/proc").glob("[0-9]*/fd/*") if leads_to(link, directory)
        }
        return pid

    def release(self):
        os.kill(self.backend, signal.SIGCONT)
        self.connection.close()
        eventually(lambda: not self.postmaster.is_running())


def leads_to(link, target):
    try:
        return link.readlink() == target
    except OSError:
        return False
