"""The exporter's database role: its login, and the schema that holds all that it may call."""

from __future__ import annotations

import hashlib
from functools import partial
from typing import Any

from .actions import Action
from .database import Session
from .errors import Failure, listing
from .monitor_functions import DEFINITIONS, FUNCTIONS, NAME
from .server import Server
from .table_list import quoted

MARK = "Created by pg_local_cache monitoring"
_SCHEMA_MARK = f"{MARK}, version {hashlib.sha256(DEFINITIONS.encode()).hexdigest()[:12]}"
_ROLE = """
SELECT shobj_description(oid, 'pg_authid') IS NOT DISTINCT FROM %s AS is_ours,
       rolcanlogin AND has_database_privilege(oid, current_database(), 'CONNECT') AS can_connect,
       ARRAY(SELECT DISTINCT d.datname::text FROM pg_shdepend AS s JOIN pg_database AS d ON d.oid = s.dbid
              WHERE (s.refclassid, s.refobjid) = ('pg_authid'::regclass, r.oid)) AS databases,
       EXISTS (SELECT FROM pg_shdepend AS s WHERE s.deptype = 'o'
                  AND (s.refclassid, s.refobjid) = ('pg_authid'::regclass, r.oid)) AS owns_objects
  FROM pg_roles AS r WHERE rolname = %s
"""
# Our functions are told from others in the schema by having the schema's owner and no arguments.
_SCHEMA = """
SELECT owner.rolsuper AND starts_with(coalesce(obj_description(n.oid, 'pg_namespace'), ''), %s) AS is_ours,
       obj_description(n.oid, 'pg_namespace') AS mark,
       ARRAY(SELECT p.oid::regprocedure::text FROM pg_proc AS p WHERE p.oid = ANY (own.functions))
           AS functions,
       (SELECT count(*) FROM unnest(own.functions) AS f, pg_roles AS r
         WHERE r.rolname = n.nspname AND has_function_privilege(r.oid, f, 'EXECUTE')
           AND has_schema_privilege(r.oid, n.oid, 'USAGE')) AS callable,
       ARRAY(SELECT DISTINCT pg_describe_object(classid, objid, 0) FROM pg_depend
              WHERE deptype = 'n' AND NOT (classid = 'pg_proc'::regclass AND objid = ANY (own.functions))
                AND ((refclassid, refobjid) = (n.tableoid, n.oid)
                     OR refclassid = 'pg_proc'::regclass AND refobjid = ANY (own.functions))) AS dependents
  FROM pg_namespace AS n JOIN pg_roles AS owner ON owner.oid = n.nspowner,
       LATERAL (SELECT ARRAY(SELECT oid FROM pg_proc WHERE pronamespace = n.oid AND proowner = n.nspowner
                                AND prosecdef AND pronargs = 0)) AS own(functions)
 WHERE n.nspname = %s
"""
# From PostgreSQL 16 on, an entry that starts with a slash is a regular expression, in the server's dialect.
_FIRST_RULE = """
SELECT * FROM pg_hba_file_rules WHERE type = 'local' AND error IS NULL AND (
    SELECT count(DISTINCT field) = 2
      FROM (VALUES (1, database, %s::text), (2, user_name, %s::text)) AS fields(field, entries, name),
           unnest(entries) AS entry
     WHERE CASE WHEN starts_with(entry, '/') AND current_setting('server_version_num')::int >= 160000
                THEN name ~ substr(entry, 2) ELSE entry IN ('all', name, '+' || name) END)
 LIMIT 1
"""


def _described(session: Session, query: str) -> Any:
    return next(iter(session.rows(query, MARK, NAME)), None)


def _require_peer_authentication(session: Session, database: str) -> None:
    rule = next(iter(session.rows(_FIRST_RULE, database, NAME)), None)
    if rule and rule.auth_method in ("peer", "trust"):
        return
    file = getattr(rule, "file_name", None) or session.value("SHOW hba_file")
    cause = f"Line {rule.line_number} of {file} ({rule.auth_method})" if rule else file
    raise Failure(
        f"{cause} keeps out the exporter, which has no password. Put this line first in pg_hba.conf, "
        f"or in Patroni's pg_hba list if Patroni writes that file, and reload:\n"
        f"local {quoted(database)} {NAME} peer"
    )


def require_no_trust(server: Server) -> None:
    """postgres_exporter's /probe connects to a local socket as whichever role its caller names."""
    with server.cluster_session() as session:
        lines = session.column(
            "SELECT line_number FROM pg_hba_file_rules WHERE (type, auth_method) = ('local', 'trust')"
        )
    if lines:
        raise Failure(
            f"pg_hba.conf trusts local connections (line {listing(lines)}), so whoever reached the exporter "
            "could make it log in as any role. Change trust to peer, or keep "
            "pg_local_cache_exporter_address on loopback."
        )


def _execute(server: Server, database: str, statements: str) -> None:
    """Statements that are sent together are one transaction."""
    with server.session(database) as session:
        session.rows(statements)


def _dropping(schema: Any, database: str) -> str:
    if schema.dependents:
        raise Failure(
            f"In database {database}, the schema {NAME} is needed by {listing(schema.dependents)}. "
            "Drop or move that first; monitoring never uses CASCADE."
        )
    return "".join(f"DROP FUNCTION {name};" for name in schema.functions) + f"DROP SCHEMA {NAME};"


def provide(server: Server) -> list[Action]:
    """What the primary has yet to do, even when this is a standby."""
    with server.session() as session:
        _require_peer_authentication(session, server.database)
        role, schema = _described(session, _ROLE), _described(session, _SCHEMA)
    for kind, found in (("role", role), ("schema", schema)):
        if found and not found.is_ours:
            raise Failure(f"There is a {kind} named {NAME} that monitoring did not create. Rename it.")
    actions, execute = [], partial(_execute, server, server.database)
    if not (role and role.can_connect):
        creation = f"CREATE ROLE {NAME} NOINHERIT CONNECTION LIMIT 8; COMMENT ON ROLE {NAME} IS '{MARK}';"
        entry = f"ALTER ROLE {NAME} LOGIN; GRANT CONNECT ON DATABASE {quoted(server.database)} TO {NAME}"
        actions.append(
            Action(f"provide the role {NAME}", partial(execute, entry if role else creation + entry))
        )
    if not (schema and schema.mark == _SCHEMA_MARK and schema.callable == len(FUNCTIONS)):
        statements = f"""
            {_dropping(schema, server.database) if schema else ""}
            CREATE SCHEMA {NAME}; COMMENT ON SCHEMA {NAME} IS '{_SCHEMA_MARK}'; {DEFINITIONS}
            REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {NAME} FROM PUBLIC;
            GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {NAME} TO {NAME};
            GRANT USAGE ON SCHEMA {NAME} TO {NAME}"""
        actions.append(
            Action(f"create the exporter's functions in the schema {NAME}", partial(execute, statements))
        )
    return actions


def remove(server: Server) -> list[Action]:
    """From every database: copies have the schema too, and so has one that used to be the cached one."""
    with server.cluster_session() as session:
        role = _described(session, _ROLE)
        current = session.value("SELECT current_database()")
    if not (role and role.is_ours and server.takes_writes()):
        return []
    if role.owns_objects:
        raise Failure(f"The role {NAME} is to be dropped, and owns objects. Move them with REASSIGN OWNED.")
    actions = []
    for database in sorted(role.databases):
        with server.session(database) as session:
            schema = _described(session, _SCHEMA)
        statements = (
            _dropping(schema, database) if schema and schema.is_ours else ""
        ) + f"DROP OWNED BY {NAME}"
        actions.append(
            Action(
                f"drop the schema {NAME} in database {database}",
                partial(_execute, server, database, statements),
            )
        )
    dropping = partial(_execute, server, current, f"DROP OWNED BY {NAME}; DROP ROLE {NAME}")
    return [*actions, Action(f"drop the role {NAME}", dropping)]
