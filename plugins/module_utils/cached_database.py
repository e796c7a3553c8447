"""The declared database: its extension, the tables that are attached, and those that could be."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from . import catalog, extension
from .catalog import Attachment, Candidate
from .database import DatabaseError, Session
from .errors import Failure
from .extension import Extension
from .table_list import TableName


@dataclass(frozen=True)
class Database:
    extension: Extension
    attached: dict[TableName, Attachment] = field(default_factory=dict)
    candidates: dict[TableName, Candidate] = field(default_factory=dict)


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
