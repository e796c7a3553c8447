"""A cluster of the Patroni scenario, seen from the controller. It shares no code with our own client."""

import base64
import json
import ssl
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import psycopg

from plugins.module_utils.system import wait_until

PATIENCE_SECONDS = 180


@dataclass
class Patroni:
    """`variables` are the inventory's, for any member."""

    members: list[str]
    variables: Mapping[str, Any]

    @property
    def direct(self) -> str:
        """An application that finds the leader by itself."""
        return f"host={','.join(self.members)} target_session_attrs=read-write dbname=app user=app"

    @property
    def pooled(self) -> str:
        port = self.variables["pg_local_cache_pgbouncer_port"]
        return f"host={self.members[0]} port={port} dbname=app user=app password=app"

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        if not self.variables["patroni_tls"]:
            return None
        context = ssl.create_default_context(cafile=f"{self.variables['tls_directory']}/ca.pem")
        context.load_cert_chain(f"{self.variables['tls_directory']}/client.pem")
        return context

    def request(self, member: str, method: str, path: str, body: object = None) -> bytes:
        login = "{patroni_api_user}:{patroni_api_password}".format_map(self.variables)
        request = urllib.request.Request(
            f"{'https' if self._tls else 'http'}://{member}:8008{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"},
            method=method,
        )
        no_proxy = urllib.request.ProxyHandler({})
        opener = urllib.request.build_opener(no_proxy, urllib.request.HTTPSHandler(context=self._tls))
        with opener.open(request, timeout=PATIENCE_SECONDS) as response:
            return bytes(response.read())

    def get(self, path: str) -> Any:
        """From the first member that answers."""
        for member in self.members[:-1]:
            with suppress(OSError):
                return json.loads(self.request(member, "GET", path))
        return json.loads(self.request(self.members[-1], "GET", path))

    def roles(self) -> dict[str, str]:
        return {member["name"]: member["role"] for member in self.get("/cluster")["members"]}

    def leader(self) -> str | None:
        return next((name for name, role in self.roles().items() if role == "leader"), None)

    def successors(self) -> list[str]:
        """The members that the leader can hand over to."""
        is_synchronous = self.get("/config").get("synchronous_mode")
        wanted = ("sync_standby", "quorum_standby") if is_synchronous else ("replica",)
        members = self.get("/cluster")["members"]
        return [
            member["name"]
            for member in members
            if member["role"] in wanted and not member.get("tags", {}).get("nofailover")
        ]

    def switch_over(self) -> None:
        leader = str(self.leader())
        self.request(leader, "POST", "/switchover", {"leader": leader, "candidate": self.successors()[0]})

    def configure(self, **entries: object) -> None:
        self.request(str(self.leader()), "PATCH", "/config", entries)

    def is_whole(self) -> bool:
        """Every member is up and follows the leader's timeline, and one of them could take over."""
        try:
            members = self.get("/cluster")["members"]
            with psycopg.connect(self.direct, user="postgres") as leader:
                query = "SELECT application_name FROM pg_stat_replication WHERE state = 'streaming'"
                streaming = [name for (name,) in leader.execute(query)]
            return (
                sorted([*streaming, str(self.leader())]) == sorted(self.members)
                and all(member["state"] in ("running", "streaming") for member in members)
                and len({member.get("timeline") for member in members}) == 1
                and bool(self.successors())
            )
        except (OSError, psycopg.Error):
            return False

    def await_whole(self) -> None:
        if not wait_until(self.is_whole, PATIENCE_SECONDS, interval=0.5):
            raise TimeoutError(f"The cluster is not whole: {self.get('/cluster')}")
