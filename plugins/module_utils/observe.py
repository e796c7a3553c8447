"""Everything that a plan depends on, read from the running server and its host. Changes nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from . import (
    extension,
    membership,
    memory,
    pending,
    replication,
    resp,
    service,
    store_list,
    stores,
    worker_slots,
)
from .cached_database import Database, observe_database
from .compiler import Tools
from .conffile import Configuration
from .extension import Extension
from .installation import Installed
from .membership import Membership
from .memory import Memory
from .pending import Pending
from .replication import Replication
from .resp import Resp
from .server import Layout, Server
from .service import Manager
from .settings import Setup
from .store_list import StoreList
from .store_plan import Found
from .system import Platform
from .table_list import TableName
from .worker_slots import Slots


@dataclass(frozen=True)
class Observed:
    platform: Platform
    layout: Layout
    manager: Manager
    replication: Replication
    patroni: Membership | None
    memory: Memory

    installed: Installed
    other_users: list[str]
    has_state: bool

    running: Setup
    running_preload: str
    command_line: dict[str, str]
    configuration: Configuration
    pending: Pending

    databases: list[str]
    # The declared database, if it exists.
    database: Database | None
    # Looked for only before a rollback, since it takes a connection to every database.
    extensions: list[Extension] = field(default_factory=list)
    # Looked for only if this host is to compile.
    tools: Tools | None = None
    resp: Resp = field(default_factory=Resp)
    slots: Slots = field(default_factory=Slots)
    # Looked for only before a rollout.
    stores: Found | None = None

    @property
    def is_standby(self) -> bool:
        return self.replication.is_standby


def observe(
    server: Server,
    names: Collection[TableName] = (),
    every_database: bool = False,
    settings: Mapping[str, str] | None = None,
    token: bytes | None = None,
    listed_stores: StoreList | None = None,
) -> Observed:
    postmaster, configuration, running = server.postmaster(), server.configuration(), server.running()
    with server.cluster_session() as session:
        databases = session.column("SELECT datname FROM pg_database WHERE datallowconn ORDER BY 1")
        database = None
        if server.database in databases:
            with server.session() as declared:
                database = observe_database(declared, names)
        shared_buffers = session.value("SELECT pg_size_bytes(current_setting('shared_buffers'))")
        links = replication.observe(session)
        member = membership.observe(server.patroni, session, links) if server.patroni else None
        return Observed(
            platform=Platform.of_this_host(),
            layout=server.layout,
            manager=service.manager_of(server),
            replication=membership.outsiders(links, member) if member else links,
            patroni=member,
            memory=memory.observe(postmaster, shared_buffers // memory.MIB),
            installed=server.installation.inspect(),
            other_users=server.installation.other_users(server.state_directory, server.data_dir),
            has_state=server.state_file.read() is not None,
            running=running,
            running_preload=session.value("SHOW shared_preload_libraries"),
            command_line=postmaster.launch().settings,
            configuration=configuration,
            pending=pending.observe(
                session, postmaster, configuration, store_list.needs_sweep(listed_stores or {})
            ),
            databases=databases,
            database=database,
            extensions=extension.everywhere(server) if every_database else [],
            resp=resp.observe(server, settings or {}, token),
            slots=worker_slots.observe(server, configuration, running),
            stores=stores.observe(server, listed_stores) if database and listed_stores is not None else None,
        )
