"""Everything that a plan depends on, read from the running server and its host. Changes nothing."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from . import catalog, extension, memory, pending, service
from .catalog import Attachment, Candidate
from .compiler import Tools
from .conffile import Configuration
from .database import Session
from .errors import Failure
from .extension import Extension
from .installation import Installed
from .memory import Memory
from .pending import Pending
from .server import Layout, Server
from .service import Manager
from .settings import Setup
from .system import Platform
from .table_list import TableName

# A logical sender has a database; a base backup is not a standby yet. An idle slot waits for one.
_STANDBYS = """
SELECT format('%s at %s', r.application_name, coalesce(host(r.client_addr), 'a local socket'))
  FROM pg_stat_replication AS r JOIN pg_stat_activity AS a USING (pid)
 WHERE a.datid IS NULL AND r.state <> 'backup'
   AND r.application_name NOT IN ('pg_basebackup', 'pg_receivewal')
 UNION ALL
SELECT 'the idle slot ' || slot_name FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT active
"""


@dataclass(frozen=True)
class Database:
    extension: Extension
    attached: dict[TableName, Attachment] = field(default_factory=dict)
    candidates: dict[TableName, Candidate] = field(default_factory=dict)


@dataclass(frozen=True)
class Observed:
    platform: Platform
    layout: Layout
    manager: Manager
    is_patroni_member: bool
    is_standby: bool
    standbys: list[str]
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


def observe_database(session: Session, names: Collection[TableName]) -> Database:
    found = extension.observe(session)
    attached = catalog.attachments(session) if found.is_ours else {}
    return Database(found, attached, catalog.candidates(session, {*names, *attached}))


def active_database(session: Session, names: Collection[TableName]) -> Database:
    database = observe_database(session, names)
    if not database.extension.is_ours:
        raise Failure(f"Database {database.extension.database} lacks the extension. Run rollout.yml.")
    return database


def observe(server: Server, names: Collection[TableName] = (), every_database: bool = False) -> Observed:
    postmaster, configuration = server.postmaster(), server.configuration()
    with server.cluster_session() as session:
        databases = session.column("SELECT datname FROM pg_database WHERE datallowconn ORDER BY 1")
        database = None
        if server.database in databases:
            with server.session() as declared:
                database = observe_database(declared, names)
        shared_buffers = session.value("SELECT pg_size_bytes(current_setting('shared_buffers'))")
        return Observed(
            platform=Platform.of_this_host(),
            layout=server.layout,
            manager=server_manager(server),
            is_patroni_member=service.is_patroni_member(server.data_dir, configuration),
            is_standby=session.value("SELECT pg_is_in_recovery()"),
            standbys=session.column(_STANDBYS),
            memory=memory.observe(postmaster, shared_buffers // memory.MIB),
            installed=server.installation.inspect(),
            other_users=server.installation.other_users(server.state_directory, server.data_dir),
            has_state=server.state_file.read() is not None,
            running=server.running(),
            running_preload=session.value("SHOW shared_preload_libraries"),
            command_line=postmaster.launch().settings,
            configuration=configuration,
            pending=pending.observe(session, postmaster, configuration),
            databases=databases,
            database=database,
            extensions=extension.everywhere(server) if every_database else [],
        )


def server_manager(server: Server) -> Manager:
    return service.discover(
        server.postmaster(), server.options["service_manager"], server.options["systemd_unit"]
    )
