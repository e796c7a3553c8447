"""Throwaway Patroni clusters on loopback, with etcd as their DCS."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from devtools.cluster import SUPERUSER, Cluster, empty_cluster
from devtools.machine import (
    IS_ROOT,
    SERVER_ACCOUNT,
    free_port,
    scratch_directory,
    service_program,
)
from devtools.postgres import Installation
from devtools.pythons import virtual_environment
from plugins.module_utils.errors import Failure
from plugins.module_utils.patroni_api import Api
from plugins.module_utils.system import wait_until

RELEASES = {"3": "3.0.2", "4": "4.1.6"}
LOGIN = {"username": "patroni", "password": "secret-of-the-api"}


def programs(major: str) -> Path:
    release = RELEASES[major]
    return virtual_environment(f"patroni-{release}", f"patroni[etcd3]=={release}", "psycopg2-binary")


@contextmanager
def _daemon(command: list[Any], log: Path, as_server: bool = False) -> Iterator["subprocess.Popen[bytes]"]:
    identity: dict[str, Any] = {"user": SERVER_ACCOUNT.pw_uid, "group": SERVER_ACCOUNT.pw_gid}
    with (
        log.open("ab") as output,
        subprocess.Popen(
            command,
            cwd=log.parent,
            stdout=output,
            stderr=output,
            **(identity if as_server and IS_ROOT else {}),
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def running_etcd() -> Iterator[str]:
    address, peers = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    with scratch_directory() as directory:
        clients = [f"--listen-client-urls=http://{address}", f"--advertise-client-urls=http://{address}"]
        with _daemon(
            [service_program("etcd", "etcd-server"), *clients, f"--listen-peer-urls={peers}"],
            directory / "log",
        ):
            yield address


@dataclass
class Member:
    name: str
    cluster: Cluster
    local: dict[str, Any]
    process: "subprocess.Popen[bytes] | None" = None

    @property
    def file(self) -> Path:
        return self.cluster.socket_dir / "patroni.yml"

    @property
    def api(self) -> Api:
        return Api(f"http://{self.local['restapi']['listen']}", None, ":".join(LOGIN.values()))

    def reload(self) -> None:
        assert self.process
        self.file.write_text(json.dumps(self.local))
        os.kill(self.process.pid, signal.SIGHUP)

    def is_up(self) -> bool:
        try:
            peers = self.api.cluster().peers
        except Failure:
            return False
        return any(peer.name == self.name and peer.is_healthy for peer in peers)


@dataclass
class Scope:
    """One Patroni cluster. Its members are stopped when `stack` closes."""

    name: str
    bindir: Path
    etcd: str
    stack: ExitStack
    dynamic: Mapping[str, Any]

    def start(self, name: str, installation: Installation, tags: Mapping[str, Any] | None = None) -> Member:
        place = self.stack.enter_context(empty_cluster(installation))
        cluster, api = Cluster(installation, place.socket_dir, free_port()), f"127.0.0.1:{free_port()}"
        address = f"127.0.0.1:{cluster.port}"
        logins = {"superuser": SUPERUSER, "replication": "replicator"}
        local = {
            "scope": self.name,
            "name": name,
            "tags": dict(tags or {}),
            "etcd3": {"host": self.etcd},
            "restapi": {"listen": api, "connect_address": api, "authentication": dict(LOGIN)},
            "bootstrap": {
                "dcs": {"loop_wait": 1, "retry_timeout": 10, "ttl": 30, **self.dynamic},
                "initdb": ["no-sync", {"encoding": "UTF8"}, {"locale": "C.UTF-8"}],
            },
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": str(cluster.data_dir),
                "bin_dir": str(installation.bindir),
                "pgpass": str(cluster.socket_dir / "pgpass"),
                "authentication": {
                    kind: {"username": user, "password": kind} for kind, user in logins.items()
                },
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
                "parameters": {"unix_socket_directories": str(cluster.socket_dir), "fsync": "off"},
                "pg_hba": [
                    "local all,replication all trust",
                    "host all,replication all 127.0.0.1/32 scram-sha-256",
                ],
            },
        }
        member = Member(name, cluster, local)
        member.file.write_text(json.dumps(local))
        command = [self.bindir / "patroni", member.file]
        member.process = self.stack.enter_context(_daemon(command, cluster.log_file, as_server=True))
        return member


def await_up(*members: Member) -> None:
    for member in members:
        if not wait_until(member.is_up, 120, interval=0.2):
            raise RuntimeError(f"{member.name} did not come up:\n{member.cluster.log_file.read_text()}")
