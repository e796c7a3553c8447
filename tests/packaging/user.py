"""Someone with Ansible, a server and a directory of their own, and nothing of our checkout."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from devtools import manual
from devtools.cluster import running_cluster
from devtools.playbooks import Outcome

GUIDE = "docs/own-playbooks.md"
DATABASE = "app"


@contextmanager
def application_cluster(installation):
    with running_cluster(installation, {}) as cluster:
        cluster.run("createdb", DATABASE)
        with cluster.connect(DATABASE) as connection:
            for table in ("items", "orders"):
                connection.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, v text)")
                connection.execute(f"INSERT INTO {table} VALUES (1, 'one')")
        yield cluster


@dataclass(frozen=True)
class User:
    home: Path
    ansible: Path

    @property
    def collection(self):
        return self.home / ".ansible/collections/ansible_collections/pg_local_cache/lifecycle"

    def run(self, command):
        # An empty file, so that /etc/ansible/ansible.cfg is not read either.
        (self.home / "ansible.cfg").touch()
        environment = {
            "HOME": str(self.home),
            "ANSIBLE_HOME": str(self.home / ".ansible"),
            "PATH": f"{self.ansible}:{os.defpath}",
            "LC_ALL": "C.UTF-8",
        }
        process = subprocess.run(
            command,
            shell=True,
            cwd=self.home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return Outcome(process.returncode == 0, process.stdout).require_success()

    def install(self, repository, *words):
        """By those of the guide's command lines that hold any of these words."""
        lines = [line for each in manual.examples("sh", page=GUIDE) for line in each.text.splitlines()]
        commands = [line for line in lines if any(word in line for word in words)]
        assert commands, words
        for command in commands:
            self.run(command.replace("/srv/git/pg_local_cache", str(repository)))

    def declare(self, cluster, python, **variables):
        """Keyword arguments are variables of ours, without their prefix."""
        ours = {
            "database": DATABASE,
            "pg_socket_dir": str(cluster.socket_dir),
            "state_dir": str(self.home / "state"),
            "memory_budget_mb": 128,
            "tables": ["public.items"],
        } | variables
        host = {
            "ansible_connection": "local",
            "ansible_become": False,
            "ansible_python_interpreter": str(python),
            "ansible_remote_tmp": str(self.home / "remote"),
            **{f"pg_local_cache_{name}": value for name, value in ours.items()},
        }
        groups = {"pg_local_cache": {"hosts": {"db": host}}, "databases": {"hosts": {"db": None}}}
        (self.home / "hosts.yml").write_text(yaml.safe_dump(groups))
