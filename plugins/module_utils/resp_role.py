"""The role that the RESP workers run as."""

from __future__ import annotations

from dataclasses import dataclass, field

from .database import Session
from .errors import listing
from .server import Server
from .table_list import quoted

# A comment commits with the role and reaches the standbys, which a record on this host would not.
MARK = "Created by the pg_local_cache rollout, which drops it when RESP is turned off."
_ROLES = """
SELECT r.rolname, r.rolsuper, r.rolcanlogin, own.is_ours,
       EXISTS (SELECT FROM pg_database AS d
                WHERE datname = %s AND has_database_privilege(r.oid, d.oid, 'CONNECT')) AS can_connect,
       ARRAY(SELECT DISTINCT coalesce('objects in database ' || d.datname, 'a database or a tablespace')
               FROM pg_shdepend AS s LEFT JOIN pg_database AS d ON d.oid = s.dbid
              WHERE (s.refclassid, s.refobjid) = ('pg_authid'::regclass, r.oid) AND s.deptype = 'o') AS owns
  FROM pg_roles AS r,
       LATERAL (SELECT shobj_description(r.oid, 'pg_authid') IS NOT DISTINCT FROM %s) AS own(is_ours)
 WHERE own.is_ours OR r.rolname = %s
"""
_DATABASES_WITH_GRANTS = """
SELECT DISTINCT d.datname FROM pg_shdepend AS s JOIN pg_database AS d ON d.oid = s.dbid
 WHERE (s.refclassid, s.refobjid) = ('pg_authid'::regclass, %s::regrole::oid)
"""


@dataclass(frozen=True)
class Role:
    is_ours: bool = True
    is_superuser: bool = False
    can_login: bool = True
    can_connect: bool = True
    owns: list[str] = field(default_factory=list)

    def problems_using(self, name: str) -> list[str]:
        remedy = "or name another in pg_local_cache_resp_role."
        if self.is_superuser:
            return [f"The RESP role {name} is a superuser. Make it NOSUPERUSER, {remedy}"]
        if not self.can_login:
            return [f"The RESP role {name} cannot log in. Give it LOGIN, {remedy}"]
        if not (self.can_connect or self.is_ours):
            return [f"The RESP role {name} cannot connect to the database. Grant it CONNECT, {remedy}"]
        return []

    def problems_dropping(self, name: str) -> list[str]:
        if not self.owns:
            return []
        return [
            f"The RESP role {name} is to be dropped, and what it owns would go with it: "
            f"{listing(self.owns)}. Give that to another role with REASSIGN OWNED."
        ]


def observe(session: Session, database: str, declared: str | None) -> dict[str, Role]:
    """The declared role, and all that a rollout has created."""
    return {
        row.rolname: Role(row.is_ours, row.rolsuper, row.rolcanlogin, row.can_connect, row.owns)
        for row in session.rows(_ROLES, database, MARK, declared)
    }


def provide(server: Server, name: str, exists: bool) -> None:
    role = quoted(name)
    creation = f"CREATE ROLE {role} LOGIN NOSUPERUSER NOINHERIT; COMMENT ON ROLE {role} IS '{MARK}'; "
    grant = f"GRANT CONNECT ON DATABASE {quoted(server.database)} TO {role}"
    with server.session() as session:
        # Statements that are sent together are one transaction.
        session.rows(grant if exists else creation + grant)


def drop(server: Server, name: str) -> None:
    role = quoted(name)
    with server.cluster_session() as session:
        for database in session.column(_DATABASES_WITH_GRANTS, role):
            with server.session(database) as other:
                other.rows(f"DROP OWNED BY {role}")
        session.rows(f"DROP OWNED BY {role}; DROP ROLE {role}")
