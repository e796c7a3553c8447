"""What the catalog says about the sweep, and about the role that runs it."""

from __future__ import annotations

from dataclasses import dataclass, field

from .database import Session
from .sweep import ROLE, VERSION
from .table_list import TableName


@dataclass(frozen=True)
class Enrolled:
    # None once the table or the view has been dropped.
    name: TableName | None
    max_rows: int | None = None
    is_granted: bool = True


@dataclass(frozen=True)
class Sweeper:
    can_login: bool = True
    is_superuser: bool = False


@dataclass(frozen=True)
class Sweep:
    exists: bool = False
    schema_is_taken: bool = False
    is_current: bool = False
    # By the name of the view.
    enrolled: dict[str, Enrolled] = field(default_factory=dict)
    role: Sweeper | None = None


_OBJECTS = f"""
SELECT obj_description(n.oid, 'pg_namespace') AS version,
       to_regclass('local_cache_kv.sweeps') IS NOT NULL AND o.rolsuper AS is_ours,
       to_regclass('local_cache_kv.sweep_status') IS NOT NULL
       AND (SELECT count(*) = 4 FROM pg_proc AS p JOIN pg_roles AS r ON r.rolname = '{ROLE}'
             WHERE p.pronamespace = n.oid AND has_function_privilege(r.oid, p.oid, 'EXECUTE')
               AND has_schema_privilege(r.oid, n.oid, 'USAGE')) AS is_whole
  FROM pg_namespace AS n JOIN pg_roles AS o ON o.oid = n.nspowner WHERE n.nspname = 'local_cache_kv'
"""
_ENROLLED = f"""
SELECT s.expiries, n.nspname, c.relname, s.max_rows,
       has_table_privilege(to_regrole('{ROLE}'), v.oid, 'DELETE') IS TRUE AS is_granted
  FROM local_cache_kv.sweeps AS s
  LEFT JOIN pg_class AS v ON v.relnamespace = 'local_cache_kv'::regnamespace AND v.relname = s.expiries
  LEFT JOIN pg_class AS c ON c.oid = s.store AND v.oid IS NOT NULL
  LEFT JOIN pg_namespace AS n ON n.oid = c.relnamespace
"""
_SWEEPER = f"""
SELECT rolcanlogin,
       EXISTS (SELECT FROM pg_roles AS r WHERE r.rolsuper AND pg_has_role(s.oid, r.oid, 'MEMBER'))
  FROM pg_roles AS s WHERE rolname = '{ROLE}'
"""


def observe(session: Session) -> Sweep:
    role = next((Sweeper(*row) for row in session.rows(_SWEEPER)), None)
    objects = next(iter(session.rows(_OBJECTS)), None)
    if not (objects and objects.is_ours):
        return Sweep(schema_is_taken=bool(objects), role=role)
    enrolled = {
        row.expiries: Enrolled(TableName(row.nspname, row.relname) if row.relname else None, *row[3:])
        for row in session.rows(_ENROLLED)
    }
    return Sweep(True, False, objects.is_whole and objects.version == VERSION, enrolled, role)
