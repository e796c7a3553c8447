"""Everything that a plan depends on, read from the running server and its host. Changes nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from . import (
    catalog,
    configure,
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
from .catalog import Attachment, Candidate
from .compiler import Tools
from .conffile import Configuration
from .database import DatabaseError, Session
from .dcs import DcsConfiguration, Record
from .errors import Failure
from .extension import Extension
from .installation import Installed
from .membership import Membership
from .memory import Memory
from .pending import Pending
from .replication import Replication
from .resp import Resp
from .server import Layout, Server
from .service import Manager
from .settings import SLOTS, Setup
from .store_list import StoreList
from .store_plan import Found
from .system import Platform
from .table_list import TableName
from .worker_slots import Slots

# Background workers have the type that their owner gives them, so they are told by what they are not.
_OTHER_WORKERS = """
SELECT count(*) FROM pg_stat_activity
 WHERE backend_type !~ '^(autovacuum|client|parallel|wal|io |slotsync|background writer|checkpointer)'
   AND backend_type !~ '^(archiver|startup|not initialized)|pg_local_cache|pg_cron'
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


def observe_database(session: Session, names: Collection[TableName]) -> Database:
    found = extension.observe(session)
    try:
        attached = catalog.attachments(session) if found.is_ours else {}
    except DatabaseError as error:
        # A standby that was promoted without the library. Its tables are looked at once it has one.
        if not error.lacks_file:
            raise
        attached = {}
    return Database(found, attached, catalog.candidates(session, {*names, *attached}))


def active_database(session: Session, names: Collection[TableName]) -> Database:
    database = observe_database(session, names)
    if not database.extension.is_ours:
        raise Failure(f"Database {database.extension.database} lacks the extension. Run rollout.yml.")
    return database


def observe_slots(server: Server) -> Slots:
    configuration, running = server.configuration(), server.running()
    with server.cluster_session() as session:
        is_replicated, taken = replication.observe(session).is_replicated, session.value(_OTHER_WORKERS)
    if isinstance(configuration, DcsConfiguration):
        added = Record.of(configuration.dynamic).added_slots
        return Slots(
            base=configuration.slots - added,
            running=running.number(SLOTS),
            running_workers=running.workers,
            is_replicated=True,
            taken=taken,
            floor=configuration.slots if added else 0,
        )
    ours, command_line = configuration.settings_file, server.postmaster().launch().settings
    theirs = [each.value for each in configuration.assignments_of(SLOTS) if each.path != ours]
    override, place = configure.overriding_settings(configuration, command_line).get(SLOTS, (None, None))
    base = override or (theirs[-1] if theirs else str(worker_slots.DEFAULT))
    return Slots(
        base=worker_slots.number(base),
        running=running.number(SLOTS),
        running_is_ours=SLOTS in server.running(only_from=ours).settings,
        running_workers=running.workers,
        is_replicated=is_replicated,
        overridden=place,
        taken=taken,
    )


def observe(
    server: Server,
    names: Collection[TableName] = (),
    every_database: bool = False,
    settings: Mapping[str, str] | None = None,
    token: bytes | None = None,
    listed_stores: StoreList | None = None,
) -> Observed:
    postmaster, configuration = server.postmaster(), server.configuration()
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
            manager=server_manager(server),
            replication=membership.outsiders(links, member) if member else links,
            patroni=member,
            memory=memory.observe(postmaster, shared_buffers // memory.MIB),
            installed=server.installation.inspect(),
            other_users=server.installation.other_users(server.state_directory, server.data_dir),
            has_state=server.state_file.read() is not None,
            running=server.running(),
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
            slots=observe_slots(server),
            stores=stores.observe(server, listed_stores) if database and listed_stores is not None else None,
        )


def server_manager(server: Server) -> Manager:
    if server.patroni:
        return service.under_patroni(server.postmaster())
    return service.discover(
        server.postmaster(), server.options["service_manager"], server.options["systemd_unit"]
    )
