"""Patroni's REST API, versions 3 and 4, and what it says of its cluster."""

from __future__ import annotations

import base64
import http.client
import json
import ssl
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from .errors import Failure, listing

LEADERS, SYNCHRONOUS = ("leader", "standby_leader"), ("sync_standby", "quorum_standby")
# Before 3.0.4 every healthy member is "running".
_HEALTHY = ("running", "streaming")
# Deleting a key that is not there passes every guard of a write, and writes nothing.
_NO_CHANGE = {"pg_local_cache_absent": None}


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "on", "yes", "1", "quorum")


@dataclass(frozen=True)
class Peer:
    name: str
    role: str
    state: str
    api_url: str = ""
    tags: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_healthy(self) -> bool:
        may_use_archive = self.role == "standby_leader" or bool(self.tags.get("nostream"))
        return self.state in _HEALTHY or (may_use_archive and self.state == "in archive recovery")

    @property
    def priority(self) -> int:
        return int(self.tags.get("failover_priority", 1))

    @property
    def may_lead(self) -> bool:
        barred = self.tags.get("nofailover")
        return self.priority > 0 if barred is None else not barred


@dataclass(frozen=True)
class ClusterView:
    peers: list[Peer]
    is_paused: bool = False
    is_synchronous: bool = False
    # A switchover or a restart that someone has scheduled.
    appointments: list[str] = field(default_factory=list)

    @property
    def leader(self) -> Peer | None:
        return next((peer for peer in self.peers if peer.role in LEADERS), None)

    def is_led_by(self, name: str) -> bool:
        return self.leader is not None and self.leader.name == name

    def is_led_by_another(self, name: str) -> bool:
        return self.leader is not None and self.leader.name != name and self.leader.is_healthy

    def successors(self) -> list[Peer]:
        """Replicas that a switchover could go to, now or once they are synchronous. The best is first."""
        barring = ("replicatefrom", "nostream", *(["nosync"] if self.is_synchronous else []))
        able = (peer for peer in self.peers if peer.role not in LEADERS and peer.may_lead)
        return sorted(
            (peer for peer in able if not any(peer.tags.get(tag) for tag in barring)),
            key=lambda peer: -peer.priority,
        )

    def newcomers(self, expected: Collection[str]) -> list[str]:
        return [peer.name for peer in self.peers if expected and peer.name not in expected]

    def faults(self, expected: Collection[str] = ()) -> list[str]:
        found = [f"{peer.name} is {peer.state or 'down'}" for peer in self.peers if not peer.is_healthy]
        if gone := sorted(set(expected) - {peer.name for peer in self.peers}):
            found.append(f"it has lost {listing(gone)}")
        found += [f"{name} has joined since the run began" for name in self.newcomers(expected)]
        found += ["it has no leader"] * (self.leader is None) + ["it is paused"] * self.is_paused
        return found + [f"{each} is scheduled" for each in self.appointments]


@dataclass(frozen=True)
class Api:
    url: str
    tls: ssl.SSLContext | None
    login: str | None = field(repr=False)

    def request(self, method: str, path: str, body: object = None, seconds: float = 30) -> tuple[int, str]:
        place = urlsplit(self.url)
        connection = (
            http.client.HTTPSConnection(place.netloc, timeout=seconds, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(place.netloc, timeout=seconds)
        )
        headers = (
            {"Authorization": f"Basic {base64.b64encode(self.login.encode()).decode()}"} if self.login else {}
        )
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        except ssl.SSLError as error:
            raise Failure(
                f"TLS with Patroni at {self.url} failed: {error}. Correct pg_local_cache_patroni_ca_file, "
                "pg_local_cache_patroni_cert_file and pg_local_cache_patroni_key_file, or give an address "
                "that its certificate names in pg_local_cache_patroni_url."
            ) from error
        except (OSError, http.client.HTTPException) as error:
            raise Failure(
                f"Patroni does not answer at {self.url}: {error}. Check that it runs and reaches its DCS, "
                "or correct pg_local_cache_patroni_url."
            ) from error
        finally:
            connection.close()

    def _json(self, path: str) -> Any:
        status, text = self.request("GET", path)
        if status != HTTPStatus.OK:
            raise Failure(f"Patroni answered {path} with status {status}. Check that it reaches its DCS.")
        return json.loads(text)

    def dynamic_configuration(self) -> dict[str, Any]:
        return dict(self._json("/config"))

    def state(self) -> str:
        """Of this member's PostgreSQL. The status code says only whether that is running."""
        return str(json.loads(self.request("GET", "/patroni")[1])["state"])

    def cluster(self) -> ClusterView:
        answer, dynamic = self._json("/cluster"), self.dynamic_configuration()
        members = answer["members"]
        peers = [
            Peer(each["name"], each["role"], each["state"], each["api_url"], each.get("tags") or {})
            for each in members
        ]
        return ClusterView(
            peers,
            is_paused=bool(answer.get("pause")),
            is_synchronous=is_true(dynamic.get("synchronous_mode")) and not dynamic.get("standby_cluster"),
            appointments=[f"a restart of {each['name']}" for each in members if "scheduled_restart" in each]
            + ["a switchover"] * ("scheduled_switchover" in answer),
        )

    def patch(self, changes: Mapping[str, Any]) -> bool:
        """False if another write came between Patroni's reading and its writing."""
        status, _ = self.request("PATCH", "/config", changes)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise Failure(
                f"Patroni at {self.url} refuses writes from this host (status {status}). Reload it if its "
                "restapi.authentication has changed, add this host to its allowlist, or name a client "
                "certificate in pg_local_cache_patroni_cert_file."
            )
        if status not in (HTTPStatus.OK, HTTPStatus.CONFLICT):
            raise Failure(f"Patroni could not write to its DCS (status {status}). See its log.")
        return status == HTTPStatus.OK

    def touch(self) -> None:
        """Proves that we may write, and wakes this member's loop."""
        self.patch(_NO_CHANGE)
