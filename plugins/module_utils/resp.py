"""What the RESP endpoint needs besides its settings, and what it leaves behind when it is turned off."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from . import replication, resp_port, resp_role
from .resp_role import Role
from .resp_token import TokenFile
from .server import Server
from .settings import TOKEN_FILE, Setup

WORKER_MIB, CLIENT_SLOT_MIB = 9.6, 192 / 1024


@dataclass(frozen=True)
class Changes:
    role_to_provide: str | None = None
    writes_token: bool = False
    roles_to_drop: list[str] = field(default_factory=list)
    deletes_token: bool = False
    problems: list[str] = field(default_factory=list)

    def describe(self) -> list[str]:
        sentences = {
            f"set up the RESP role {self.role_to_provide}": bool(self.role_to_provide),
            f"write the RESP token to {TOKEN_FILE} in the data directory": self.writes_token,
            **{f"drop the RESP role {name}": True for name in self.roles_to_drop},
            "delete the RESP token": self.deletes_token,
        }
        return [sentence for sentence, applies in sentences.items() if applies]


@dataclass(frozen=True)
class Resp:
    is_standby: bool = False
    roles: dict[str, Role] = field(default_factory=dict)
    has_token: bool = False
    token_is_current: bool = False
    port_obstacle: str | None = None

    def needs(self, declared: Setup) -> Changes:
        if not declared.workers:
            return Changes()
        name = declared.text("role")
        role = self.roles.get(name)
        problems = role.problems_using(name) if role else []
        if self.port_obstacle:
            problems.append(
                f"RESP cannot listen on {declared.text('bind_address')}, port {declared.text('port')}: "
                f"{self.port_obstacle}. Free the port, or correct pg_local_cache_resp_port and "
                "pg_local_cache_resp_bind_address."
            )
        lacks_role = not (self.is_standby or (role and role.can_connect))
        return Changes(name if lacks_role else None, not self.token_is_current, problems=problems)

    def leftovers(self, *in_use: Setup) -> Changes:
        """What a rollout made, and the workers of none of these setups need."""
        serving = [setup for setup in in_use if setup.workers]
        kept = {setup.text("role") for setup in serving}
        ours = [name for name, role in self.roles.items() if role.is_ours and not self.is_standby]
        unused = sorted(set(ours) - kept)
        needs_token = any(setup.text("auth_token_file") == TOKEN_FILE for setup in serving)
        return Changes(
            roles_to_drop=unused,
            deletes_token=self.has_token and not needs_token,
            problems=[problem for name in unused for problem in self.roles[name].problems_dropping(name)],
        )


def buffers_mib(setup: Setup) -> int:
    if not (workers := setup.workers):
        return 0
    clients = min(setup.number("max_clients"), workers * setup.number("max_clients_per_worker"))
    return math.ceil(workers * (WORKER_MIB + math.ceil(clients / workers) * CLIENT_SLOT_MIB))


def budget_problems(setup: Setup) -> list[str]:
    buffers = buffers_mib(setup)
    if buffers < (budget := setup.number("memory_budget_mb")):
        return []
    return [
        f"The RESP workers' buffers take {buffers} MiB, which leaves no room for rows in a budget of "
        f"{budget} MiB. Raise pg_local_cache_memory_budget_mb, or lower pg_local_cache_resp_workers or "
        "pg_local_cache_resp_max_clients."
    ]


def observe(server: Server, settings: Mapping[str, str], token: bytes | None) -> Resp:
    declared, file = Setup(settings=dict(settings)), TokenFile(server.data_dir)
    with server.cluster_session() as session:
        is_standby = replication.is_standby(session)
        roles = resp_role.observe(session, server.database, settings.get("role"))
    obstacle = None
    if port := declared.number("port"):
        is_held_by_us = not is_standby and server.running().number("port") == port
        address, account = declared.text("bind_address"), server.endpoint.account
        obstacle = resp_port.obstacle(address, 0 if is_held_by_us else port, account)
    return Resp(is_standby, roles, file.exists(), file.is_current(token), obstacle)


def apply(server: Server, found: Resp, changes: Changes, token: bytes | None) -> None:
    file = TokenFile(server.data_dir)
    if name := changes.role_to_provide:
        resp_role.provide(server, name, exists=name in found.roles)
    if changes.writes_token:
        file.write(token)
    if changes.deletes_token:
        file.delete()
    for name in changes.roles_to_drop:
        resp_role.drop(server, name)
