"""A throwaway PostgreSQL cluster, reachable only through a socket in its own directory."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import TupleRow

from devtools.machine import SERVER_ACCOUNT, run, scratch_directory
from devtools.postgres import Installation

SUPERUSER = "postgres"


@dataclass(frozen=True)
class Cluster:
    installation: Installation
    socket_dir: Path
    port: int = 5432

    @property
    def data_dir(self) -> Path:
        return self.socket_dir / "data"

    @property
    def log_file(self) -> Path:
        return self.socket_dir / "server.log"

    @property
    def postmaster_pid(self) -> int:
        return int((self.data_dir / "postmaster.pid").read_text().split()[0])

    @property
    def environment(self) -> dict[str, str]:
        """What points a libpq program at this cluster."""
        return {"PGHOST": str(self.socket_dir), "PGPORT": str(self.port), "PGUSER": SUPERUSER}

    def run(self, program: str, *arguments: str | Path) -> str:
        """Run one of PostgreSQL's programs against this cluster, as the server's account."""
        return run(self.installation.bindir / program, *arguments, as_server=True, env=self.environment)

    def initdb(self) -> None:
        options = ["--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8"]
        self.run("initdb", "--pgdata", self.data_dir, "--username", SUPERUSER, *options)

    def configure(self, settings: Mapping[str, object]) -> None:
        """Append to postgresql.conf, where the last assignment wins."""
        with (self.data_dir / "postgresql.conf").open("a") as conf:
            for name, value in settings.items():
                quoted = str(value).replace("'", "''")
                conf.write(f"{name} = '{quoted}'\n")

    def start(self) -> None:
        """Start on this cluster's own socket, wherever the data directory was copied from."""
        self.configure(
            {"listen_addresses": "", "unix_socket_directories": self.socket_dir, "port": self.port}
        )
        self.pg_ctl("start")

    def pg_ctl(self, *arguments: str) -> None:
        self.run("pg_ctl", "--pgdata", self.data_dir, "--log", self.log_file, "--wait", *arguments)

    def connect(self, dbname: str = "postgres", **options: Any) -> psycopg.Connection[TupleRow]:
        defaults: dict[str, Any] = {"user": SUPERUSER, "autocommit": True}
        return psycopg.connect(host=str(self.socket_dir), port=self.port, dbname=dbname, **defaults | options)

    def sql(self, statement: str, dbname: str = "postgres", **options: Any) -> Any:
        """In a session of its own. Returns the first value of the result, if there is one."""
        with self.connect(dbname, **options) as connection:
            cursor = connection.execute(statement)
            return (cursor.fetchone() or [None])[0] if cursor.description else None


@contextmanager
def empty_cluster(installation: Installation) -> Iterator[Cluster]:
    """The place for a cluster. Whatever runs there at the end is stopped and deleted."""
    with scratch_directory() as directory:
        os.chown(directory, SERVER_ACCOUNT.pw_uid, SERVER_ACCOUNT.pw_gid)
        # Authentication is trust, so the directory keeps other accounts out.
        directory.chmod(0o700)
        cluster = Cluster(installation, directory)
        try:
            yield cluster
        finally:
            if (cluster.data_dir / "postmaster.pid").exists():
                cluster.pg_ctl("stop", "--mode=immediate")


@contextmanager
def running_cluster(installation: Installation, settings: Mapping[str, object]) -> Iterator[Cluster]:
    with empty_cluster(installation) as cluster:
        cluster.initdb()
        cluster.configure({"fsync": "off", **settings})
        cluster.start()
        yield cluster


@contextmanager
def running_copy(source: Cluster, settings: Mapping[str, object]) -> Iterator[Cluster]:
    """Of a stopped cluster; or a standby of a running one."""
    with empty_cluster(source.installation) as cluster:
        if (source.data_dir / "postmaster.pid").exists():
            source.run("pg_basebackup", "-D", cluster.data_dir, "-R", "-N", "--checkpoint=fast")
        else:
            run("cp", "--archive", source.data_dir, cluster.data_dir)
        cluster.configure(settings)
        cluster.start()
        yield cluster
