"""The extension's SQL objects, in one database or across the cluster."""

from __future__ import annotations

from dataclasses import dataclass, field

from . import catalog, tables
from .database import Session
from .errors import listing
from .installation import foreign_build_problem
from .server import Server
from .table_list import TableName

# What DROP EXTENSION would refuse over, or silently take along; our triggers aside, since we detach first.
_DEPENDENTS = """
WITH RECURSIVE ours(classid, objid) AS (
    SELECT tableoid, oid FROM pg_extension WHERE extname = 'pg_local_cache'
     UNION
    SELECT d.classid, d.objid FROM pg_depend AS d
      JOIN ours ON (d.refclassid, d.refobjid) = (ours.classid, ours.objid) WHERE d.deptype IN ('e', 'i')
)
SELECT DISTINCT coalesce(
           (SELECT pg_describe_object('pg_class'::regclass, ev_class, 0) FROM pg_rewrite
             WHERE (tableoid, oid) = (d.classid, d.objid) AND rulename = '_RETURN'),
           pg_describe_object(d.classid, d.objid, d.objsubid))
  FROM pg_depend AS d JOIN ours ON (d.refclassid, d.refobjid) = (ours.classid, ours.objid)
 WHERE d.deptype IN ('n', 'x') AND (d.classid, d.objid) NOT IN (SELECT * FROM ours)
   AND NOT EXISTS (SELECT FROM pg_trigger AS t WHERE (t.tableoid, t.oid) = (d.classid, d.objid)
                      AND ('pg_proc'::regclass::oid, t.tgfoid) IN (SELECT * FROM ours))
 ORDER BY 1
"""


@dataclass(frozen=True)
class Extension:
    """In one database. Without a version it has not been created."""

    database: str
    version: str | None = None
    available_version: str | None = None
    is_foreign: bool = False
    schema_is_taken: bool = False
    dependents: list[str] = field(default_factory=list)

    @property
    def is_ours(self) -> bool:
        return self.version is not None and not self.is_foreign

    @property
    def is_outdated(self) -> bool:
        return self.is_ours and self.available_version not in (None, self.version)

    def _foreign_problems(self) -> list[str]:
        return (
            [foreign_build_problem(f"the extension in database {self.database}")] if self.is_foreign else []
        )

    def problems_creating(self) -> list[str]:
        if self.schema_is_taken:
            return [f"Database {self.database} already has a schema named local_cache. Rename it."]
        return self._foreign_problems()

    def problems_dropping(self) -> list[str]:
        if self.dependents:
            return [
                f"In database {self.database}, the extension is needed by {listing(self.dependents, 30)}. "
                "Drop or rewrite what depends on it; a rollback never uses CASCADE."
            ]
        return self._foreign_problems()


def observe(session: Session) -> Extension:
    (row,) = session.rows(
        """SELECT current_database() AS database,
                  (SELECT extversion FROM pg_extension WHERE extname = 'pg_local_cache') AS version,
                  (SELECT default_version FROM pg_available_extensions WHERE name = 'pg_local_cache')
                      AS available,
                  to_regnamespace('local_cache') IS NOT NULL AS has_schema,
                  EXISTS (SELECT FROM pg_views WHERE (schemaname, viewname) = ('local_cache', 'mapping'))
                      AS has_our_view"""
    )
    if row.version is None:
        return Extension(row.database, available_version=row.available, schema_is_taken=row.has_schema)
    if not row.has_our_view:
        return Extension(row.database, row.version, is_foreign=True)
    return Extension(row.database, row.version, row.available, dependents=session.column(_DEPENDENTS))


def everywhere(server: Server) -> list[Extension]:
    """A copy of the database has our triggers too, and could not be written to without the library."""
    with server.cluster_session() as session:
        names = session.column("SELECT datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2")
    found = []
    for name in sorted(names):
        with server.session(name) as session:
            found.append(observe(session))
    return [extension for extension in found if extension.version]


def create_or_update(session: Session, extension: Extension) -> None:
    verb = "ALTER EXTENSION pg_local_cache UPDATE" if extension.version else "CREATE EXTENSION pg_local_cache"
    session.rows(verb)


def drop(session: Session, patience: tables.Patience) -> None:
    tables.detach(session, catalog.attachments(session), patience)
    # A reader of our view holds up the drop as a reader of a table would.
    view = TableName("local_cache", "mapping")
    patience.for_each(session, [view], lambda _: session.rows("DROP EXTENSION pg_local_cache"))
