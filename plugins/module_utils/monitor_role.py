"""The exporter's database role, and the functions that are all it may call.

The functions run as their owner and name the extension only in their bodies. So they never hold up
DROP EXTENSION, an upgrade cannot take their grants away, and they answer while the extension is absent.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from .actions import Action
from .database import Session
from .errors import Failure, listing
from .server import Server
from .table_list import quoted

# Of the role, its schema, and the account that peer authentication maps to it.
NAME = "local_cache_monitor"
MARK = "Created by pg_local_cache monitoring"
# Without the extension, the database's owner could put functions of their own in a schema local_cache.
_HAS_EXTENSION = "EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_local_cache')"
# If it is not, even the library's file may be gone.
_IS_PRELOADED = "current_setting('pg_local_cache.build_id', true) IS NOT NULL"
_FUNCTIONS = {
    "status": (
        "jsonb",
        f"""
DECLARE
    server jsonb := jsonb_build_object(
        'up', {_IS_PRELOADED},
        'enabled', coalesce(current_setting('pg_local_cache.enabled', true), 'on') = 'on',
        'in_recovery', pg_is_in_recovery(),
        'extension_created', {_HAS_EXTENSION});
BEGIN
    IF {_IS_PRELOADED} AND {_HAS_EXTENSION} THEN
        RETURN server || local_cache.stats() || local_cache.health();
    END IF;
    RETURN server;
END""",
    ),
    "tables": (
        'TABLE ("table" text, served boolean, entries bigint, bytes bigint, '
        "hits_total bigint, misses_total bigint, invalidations_total bigint)",
        f"""
BEGIN
    IF {_IS_PRELOADED} AND {_HAS_EXTENSION} THEN
        RETURN QUERY SELECT t.relation::text, t.served, t.entries, t.bytes, t.hits, t.misses, t.invalidations
                       FROM local_cache.tables() AS t;
    END IF;
END""",
    ),
    "stores": (
        "TABLE (store text, lag_seconds float8, failing boolean, expired_total bigint, evicted_total bigint)",
        """
BEGIN
    -- A view of anyone else's would run their code with this function's rights.
    IF (SELECT count(*) = 2 FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace,
               unnest(ARRAY[c.relowner, n.nspowner]) AS owner JOIN pg_roles AS r ON r.oid = owner
         WHERE (n.nspname, c.relname) = ('local_cache_kv', 'sweep_status') AND r.rolsuper) THEN
        RETURN QUERY SELECT s.store, s.seconds_behind, s.failing, s.expired_total, s.evicted_total
                       FROM local_cache_kv.sweep_status AS s;
    END IF;
END""",
    ),
    # node_exporter knows nothing of a single cgroup. A limit on any ancestor binds too.
    "cgroups": (
        "TABLE (cgroup text, memory_limit_bytes numeric, memory_used_bytes numeric)",
        r"""
DECLARE
    own text;
    is_v1 boolean;
    directory text;
    stat text;
BEGIN
    own := pg_read_file('/proc/self/cgroup', 0, 65536, true);
    is_v1 := own ~ '(?n)^\d+:memory:';
    cgroup := substring(own FROM CASE WHEN is_v1 THEN '(?n)^\d+:memory:(.*)' ELSE '(?n)^0::(.*)' END);
    WHILE cgroup LIKE '/%' LOOP
        directory := '/sys/fs/cgroup' || CASE WHEN is_v1 THEN '/memory' ELSE '' END || cgroup || '/memory.';
        memory_limit_bytes := substring(pg_read_file(
            directory || CASE WHEN is_v1 THEN 'limit_in_bytes' ELSE 'max' END, 0, 64, true) FROM '\d+');
        IF memory_limit_bytes < 2::numeric ^ 62 THEN
            stat := pg_read_file(directory || 'stat', 0, 65536);
            -- The kernel gives up file cache on demand.
            SELECT pg_read_file(directory || CASE WHEN is_v1 THEN 'usage_in_bytes' ELSE 'current' END, 0, 64)
                       ::numeric - sum(cache[1]::numeric)
              INTO memory_used_bytes
              FROM regexp_matches(
                  stat, '^' || CASE WHEN is_v1 THEN 'total_' ELSE '' END || '(?:in)?active_file (\d+)', 'gn'
              ) AS cache;
            RETURN NEXT;
        END IF;
        EXIT WHEN cgroup = '/';
        cgroup := coalesce(substring(cgroup FROM '(.+)/'), '/');
    END LOOP;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN;
END""",
    ),
}
_DEFINITIONS = "".join(
    f"CREATE FUNCTION {NAME}.{name}() RETURNS {result} LANGUAGE plpgsql "
    f"SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body${body}$body$;"
    for name, (result, body) in _FUNCTIONS.items()
)
_SCHEMA_MARK = f"{MARK}, version {hashlib.sha256(_DEFINITIONS.encode()).hexdigest()[:12]}"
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


def _described(session: Session, query: str) -> Any:
    return next(iter(session.rows(query, MARK, NAME)), None)


def _covers(entries: Sequence[str], name: str) -> bool:
    return any(
        entry in ("all", name) or (entry.startswith("/") and re.search(entry[1:], name)) for entry in entries
    )


def _require_peer_authentication(session: Session, database: str) -> None:
    rules = session.rows("SELECT * FROM pg_hba_file_rules WHERE type = 'local' AND error IS NULL")
    rule = next((r for r in rules if _covers(r.database, database) and _covers(r.user_name, NAME)), None)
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
    if not (schema and schema.mark == _SCHEMA_MARK and schema.callable == len(_FUNCTIONS)):
        statements = f"""
            {_dropping(schema, server.database) if schema else ""}
            CREATE SCHEMA {NAME}; COMMENT ON SCHEMA {NAME} IS '{_SCHEMA_MARK}'; {_DEFINITIONS}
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
