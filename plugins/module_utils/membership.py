"""What the controller has to know of one server to judge, and order, the cluster that it belongs to."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from . import replication
from .errors import Failure
from .patroni import Patroni
from .patroni_api import SYNCHRONOUS, is_true
from .replication import CATCH_UP_SECONDS, Replication, Standby

# The controller reads these records too, and has no use for psycopg.
if TYPE_CHECKING:
    from .database import Session


@dataclass(frozen=True)
class Membership:
    """In a Patroni cluster."""

    scope: str
    name: str
    # API addresses by name. With the scope, they tell a cluster from its copies.
    members: dict[str, str]
    leader: str | None
    is_synchronous_standby: bool = False
    # Whether a switchover has anywhere to go.
    has_successor: bool = True
    # Those of the cached database. A switchover empties them, and a restart in place does not.
    unlogged_tables: list[str] = field(default_factory=list)
    # Whether commits wait when no standby is left to confirm them.
    is_strict: bool = False
    # Members that stream from this one and keep up, or are not meant to stream.
    caught_up: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    write_obstacle: str | None = None


@dataclass(frozen=True)
class Member:
    replication: Replication = field(default_factory=Replication)
    patroni: Membership | None = None
    # The preloaded libraries other than ours.
    libraries: list[str] = field(default_factory=list)
    # The max_worker_processes that it will run with after its plan.
    slots: int = 0
    token_fingerprint: str | None = None
    # Whether the plan does anything that a standby without the same build and worker slots could not follow.
    outruns_standbys: bool = False
    # Databases of a standby from which only its primary can drop the extension.
    inherited_extensions: list[str] = field(default_factory=list)
    # Where pg_cron would have to connect for the sweep, unless it uses background workers.
    sweep_address: str | None = None

    @classmethod
    def load(cls, fields: Mapping[str, Any]) -> Member:
        links, patroni = fields["replication"], fields["patroni"]
        standbys = {
            "as_standby": links["as_standby"] and Standby(**links["as_standby"]),
            "standbys": [Standby(**each) for each in links["standbys"]],
        }
        nested = {
            "replication": Replication(**{**links, **standbys}),
            "patroni": patroni and Membership(**patroni),
        }
        return cls(**{**fields, **nested})


def _slot_of(member: str) -> str:
    name = re.sub(r"[-.]", "_", member.lower())
    return re.sub(r"[^a-z0-9_]", lambda match: f"u{ord(match[0]):04d}", name)[:63]


def outsiders(links: Replication, membership: Membership) -> Replication:
    """Without Patroni's own members. A standby cluster's leader may bear the name of one of them."""
    unseen = {name[:63] for name in membership.members if name != membership.name}
    slots, others = {_slot_of(name) for name in membership.members}, []
    for standby in links.standbys:
        if standby.name in unseen:
            unseen.remove(standby.name)
        # Patroni keeps idle copies of the leader's slots on every replica.
        elif standby.name or (membership.name == membership.leader and standby.slot not in slots):
            others.append(standby)
    return replace(links, standbys=others)


def unlogged_tables(session: Session) -> list[str]:
    return session.column(
        "SELECT oid::regclass::text FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r' ORDER BY 1"
    )


def switches_over(leader_restart: str, has_successor: bool, unlogged: Collection[str]) -> bool:
    return has_successor and (not unlogged if leader_restart == "auto" else leader_restart != "in_place")


def observe(patroni: Patroni, session: Session, links: Replication) -> Membership:
    view, obstacle = patroni.api.cluster(), None
    try:
        patroni.api.touch()
    except Failure as error:
        obstacle = str(error)
    followers = [peer for peer in view.peers if any(peer.name[:63] == each.name for each in links.standbys)]
    delayed = [peer.name for peer in followers if not peer.may_lead]
    return Membership(
        scope=patroni.scope,
        name=patroni.name,
        members={peer.name: peer.api_url for peer in view.peers},
        leader=view.leader.name if view.leader else None,
        is_synchronous_standby=any(
            peer.name == patroni.name and peer.role in SYNCHRONOUS for peer in view.peers
        ),
        has_successor=bool(view.successors()),
        unlogged_tables=unlogged_tables(session),
        is_strict=view.is_synchronous
        and is_true(patroni.api.dynamic_configuration().get("synchronous_mode_strict")),
        caught_up=replication.caught_up(session, [peer.name for peer in followers], CATCH_UP_SECONDS, delayed)
        + [peer.name for peer in view.peers if peer.tags.get("nostream")],
        faults=view.faults({patroni.name, *(peer.name for peer in view.peers)}),
        write_obstacle=obstacle,
    )
