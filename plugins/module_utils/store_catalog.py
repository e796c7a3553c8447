"""What the catalog says about the stores, and about tables that are to become stores."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from . import catalog, sweep
from .database import Session
from .store_list import StoreList
from .store_sql import ALL_INDEXES, MARK, OPERATIONS, Index, derived, literal
from .table_list import TableName

_NAMED = """
  FROM unnest(%s::text[], %s::text[]) AS listed(schema_name, object_name)
  JOIN pg_namespace AS n ON n.nspname = listed.schema_name::name
"""
_RELATIONS = f"""
SELECT n.nspname, c.relname, c.oid, c.relpersistence = 'u' AS unlogged, o.rolname AS owner,
       ARRAY(SELECT a.attname::text FROM pg_index AS i
               JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attnum = ANY (i.indkey[:i.indnkeyatts - 1])
              WHERE i.indrelid = c.oid AND i.indisprimary) AS key_columns,
       ARRAY(SELECT pubname::text FROM pg_publication_rel JOIN pg_publication AS p ON p.oid = prpubid
              WHERE prrelid = c.oid) AS publications,
       EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND c.oid IN (conrelid, confrelid))
           AS has_foreign_keys,
       ARRAY({sweep.REFERRING_KEYS.format("c.oid")}) AS referring_keys
{_NAMED}
  JOIN pg_class AS c ON c.relnamespace = n.oid AND c.relname = listed.object_name::name
  JOIN pg_roles AS o ON o.oid = c.relowner
"""
# PostgreSQL moves an array type out of the way by itself.
_TYPES = f"""
SELECT n.nspname, t.typname {_NAMED}
  JOIN pg_type AS t ON t.typnamespace = n.oid AND t.typname = listed.object_name::name AND t.typelem = 0
"""
_COLUMNS = """
SELECT attrelid, attname, format_type(atttypid, atttypmod) AS type, attgenerated <> '' AS generated,
       -- From PostgreSQL 18 on, NOT NULL may be NOT VALID.
       attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, contype) = (attrelid, 'n')
                                     AND attnum = ANY (conkey) AND NOT convalidated) AS is_not_null
  FROM pg_attribute WHERE attrelid = ANY (%s::oid[]) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_DEFAULTS = """
SELECT adrelid, pg_get_expr(adbin, 0) FROM pg_attrdef
  JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
 WHERE adrelid = ANY (%s::oid[]) AND attname = 'expires_at' AND attgenerated = ''
"""
_INDEXES = """
SELECT i.indrelid, c.relname, a.attname, o.opcname, m.amname, i.indisvalid AND i.indpred IS NULL AS is_usable
  FROM pg_index AS i
  JOIN pg_class AS c ON c.oid = i.indexrelid
  JOIN pg_am AS m ON m.oid = c.relam
  JOIN pg_opclass AS o ON o.oid = i.indclass[0]
  JOIN pg_attribute AS a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
 WHERE i.indrelid = ANY (%s::oid[])
"""
# Anyone can copy the mark, but not give a function to a superuser.
_IS_OURS = f"""
starts_with(p.prosrc, {literal(MARK)}) AND (SELECT rolsuper FROM pg_roles WHERE oid = p.proowner)"""
_FUNCTIONS = f"""
SELECT n.nspname, p.proname, p.oid, p.oid::regprocedure::text AS signature, p.pronargs, p.prosrc,
       (SELECT typname FROM pg_type WHERE oid = coalesce(p.proargtypes[1], p.prorettype)) AS value_type,
       NOT p.prosecdef AND p.proconfig IS NOT DISTINCT FROM '{{"search_path=pg_catalog, pg_temp"}}'
           AS is_safe,
       obj_description(p.oid, 'pg_proc') AS comment, {_IS_OURS} AS is_ours
{_NAMED}
  JOIN pg_proc AS p ON p.pronamespace = n.oid AND p.proname = listed.object_name::name
"""
# Grants to the role itself: one that it has through a group may end without our knowing.
_ACCESS = """
SELECT r.rolname, privilege.granted, has_schema_privilege(r.oid, c.relnamespace, 'USAGE')
       AND NOT EXISTS (SELECT FROM unnest(%s::oid[]) AS f
                        WHERE NOT has_function_privilege(r.oid, f, 'EXECUTE'))
  FROM pg_class AS c, pg_roles AS r, LATERAL (SELECT ARRAY(
       SELECT privilege_type FROM aclexplode(coalesce(c.relacl, acldefault('r', c.relowner)))
        WHERE grantee = r.oid)) AS privilege(granted)
 WHERE c.oid = %s AND r.rolname = ANY (%s)
"""
# What a DROP without CASCADE would refuse over.
_DEPENDENTS = f"""
SELECT DISTINCT pg_describe_object(coalesce(v.tableoid, d.classid), coalesce(v.oid, d.objid), 0)
  FROM pg_depend AS d
  LEFT JOIN pg_rewrite AS r ON (r.tableoid, r.oid) = (d.classid, d.objid) AND r.rulename = '_RETURN'
  LEFT JOIN pg_class AS v ON v.oid = r.ev_class
 WHERE d.deptype = 'n' AND (v.relnamespace = to_regnamespace('{sweep.SCHEMA}')) IS NOT TRUE
   AND (d.refclassid = 'pg_class'::regclass AND d.refobjid = %s::oid
        OR d.refclassid = 'pg_type'::regclass AND d.refobjid IN (
           SELECT unnest(ARRAY[oid, typarray]) FROM pg_type WHERE typrelid = nullif(%s::oid, 0))
        OR d.refclassid = 'pg_proc'::regclass AND d.refobjid = ANY (%s::oid[]))
   AND NOT EXISTS (SELECT FROM pg_depend AS own
                    WHERE (own.classid, own.objid) = (d.classid, d.objid) AND own.deptype IN ('a', 'i')
                      AND own.refclassid = 'pg_class'::regclass AND own.refobjid = %s::oid)
 ORDER BY 1
"""
_ALL_STORES = f"""
SELECT n.nspname, c.relname FROM pg_proc AS p
  JOIN pg_namespace AS n ON n.oid = p.pronamespace
  JOIN pg_class AS c ON c.relnamespace = n.oid AND c.relname = left(p.proname, -4)::name
 WHERE right(p.proname, 4) = '_get' AND {_IS_OURS} ORDER BY 1, 2
"""


@dataclass(frozen=True)
class Column:
    type: str
    is_not_null: bool = True
    is_generated: bool = False


@dataclass(frozen=True)
class FoundIndex:
    column: str
    method: str
    operator_class: str
    is_usable: bool = True

    def serves_as(self, index: Index) -> bool:
        return self == FoundIndex(index.column, index.method, index.operator_class)


@dataclass(frozen=True)
class FoundFunction:
    name: str
    signature: str
    parameter_count: int
    body: str
    # Of its second parameter, or else of its result.
    value_type: str
    is_safe: bool = True
    comment: str | None = None
    is_ours: bool = True
    dependents: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Access:
    privileges: frozenset[str] = frozenset()
    reaches_functions: bool = False

    def suffices(self, writes: bool) -> bool:
        needed = {"SELECT", "INSERT", "UPDATE", "DELETE"} if writes else {"SELECT"}
        return self.reaches_functions and needed <= self.privileges


@dataclass
class Table:
    obstacle: str | None = None
    unlogged: bool = False
    owner: str = "postgres"
    key_columns: list[str] = field(default_factory=list)
    publications: list[str] = field(default_factory=list)
    has_foreign_keys: bool = False
    referring_keys: list[str] = field(default_factory=list)
    columns: dict[str, Column] = field(default_factory=dict)
    default_expiry: str | None = None
    indexes: dict[str, FoundIndex] = field(default_factory=dict)
    # Of the roles that are, or were, declared and that exist.
    access: dict[str, Access] = field(default_factory=dict)
    # Looked for only if the table is to be rewritten, or dropped.
    size: int = 0
    dependents: list[str] = field(default_factory=list)


@dataclass
class Place:
    """All that bears a store's name, or one that is derived from it."""

    table: Table | None = None
    functions: list[FoundFunction] = field(default_factory=list)
    # Relations that have the name of one of our indexes.
    relations: set[str] = field(default_factory=set)
    is_type: bool = False

    @property
    def is_store(self) -> bool:
        return self.table is not None and any(each.is_ours for each in self.functions)

    @property
    def record(self) -> str | None:
        ours = (each for each in self.functions if each.is_ours and each.name.endswith("_get"))
        return next((each.comment for each in ours), None)

    def recorded(self, key: str) -> set[str]:
        """The readers, or the writers, of the last run. Someone may have replaced the comment."""
        try:
            return set(map(str, json.loads(self.record or "")[key]))
        except (ValueError, LookupError, TypeError):
            return set()


def _by_name(session: Session, query: str, names: Collection[TableName]) -> dict[TableName, list[Any]]:
    found = defaultdict(list)
    for row in session.rows(query, [name.schema for name in names], [name.table for name in names]):
        found[TableName(row[0], row[1])].append(row)
    return found


def _tables(session: Session, names: Collection[TableName]) -> dict[TableName, tuple[int, Table]]:
    rows = {name: row for name, (row,) in _by_name(session, _RELATIONS, names).items()}
    candidates = catalog.candidates(session, rows)
    tables = {row.oid: Table(candidates[name].obstacle, *row[3:]) for name, row in rows.items()}
    for row in session.rows(_COLUMNS, list(tables)):
        tables[row.attrelid].columns[row.attname] = Column(row.type, row.is_not_null, row.generated)
    for oid, expression in session.rows(_DEFAULTS, list(tables)):
        tables[oid].default_expiry = expression
    for row in session.rows(_INDEXES, list(tables)):
        tables[row.indrelid].indexes[row.relname] = FoundIndex(
            row.attname, row.amname, row.opcname, row.is_usable
        )
    return {name: (row.oid, tables[row.oid]) for name, row in rows.items()}


def places(session: Session, listed: StoreList) -> dict[TableName, Place]:
    tables = _tables(session, listed)
    routines = _by_name(session, _FUNCTIONS, [derived(name, each) for name in listed for each in OPERATIONS])
    taken = _by_name(session, _RELATIONS, [derived(name, i.suffix) for name in listed for i in ALL_INDEXES])
    types = _by_name(session, _TYPES, listed)

    def dependents(table: int, functions: list[int]) -> list[str]:
        return session.column(_DEPENDENTS, table, table, functions, table)

    found = {}
    for name, store in listed.items():
        oid, table = tables.get(name, (0, None))
        rows = [row for operation in OPERATIONS for row in routines[derived(name, operation)]]
        ours = [row.oid for row in rows if row.is_ours]
        functions = [FoundFunction(row.proname, *row[3:]) for row in rows]
        if dependents(0, ours):
            functions = [replace(f, dependents=dependents(0, [row.oid])) for f, row in zip(functions, rows)]
        relations = {each.table for index in ALL_INDEXES if (each := derived(name, index.suffix)) in taken}
        place = found[name] = Place(table, functions, relations, name in types)
        if table and store:
            roles = store.readers | store.writers | place.recorded("readers") | place.recorded("writers")
            for role, privileges, reaches in session.rows(_ACCESS, ours, oid, list(roles)):
                table.access[role] = Access(frozenset(privileges), reaches)
            if table.unlogged != store.unlogged:
                table.size = session.value("SELECT pg_total_relation_size(%s::oid)", oid)
        elif table:
            table.dependents = dependents(oid, [])
    return found


def all_stores(session: Session) -> list[TableName]:
    return [TableName(*row) for row in session.rows(_ALL_STORES)]


@dataclass(frozen=True)
class Surroundings:
    """What the stores' database offers them."""

    database: str
    is_standby: bool = False
    schemas: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    hstore_schema: str | None = None
    hstore_is_available: bool = True
    # Those that take in every new table: by schema, and under None for all schemas.
    publications: dict[str | None, list[str]] = field(default_factory=dict)

    def publications_of(self, schema: str) -> list[str]:
        return sorted({*self.publications.get(None, []), *self.publications.get(schema, [])})


def surroundings(session: Session) -> Surroundings:
    (row,) = session.rows(
        """SELECT current_database(), pg_is_in_recovery(), ARRAY(SELECT nspname::text FROM pg_namespace) AS s,
                  ARRAY(SELECT rolname::text FROM pg_roles) AS r,
                  (SELECT nspname FROM pg_extension JOIN pg_namespace AS n ON n.oid = extnamespace
                    WHERE extname = 'hstore'),
                  EXISTS (SELECT FROM pg_available_extensions WHERE name = 'hstore')"""
    )
    query = "SELECT NULL::name, pubname FROM pg_publication WHERE puballtables"
    if session.value("SELECT to_regclass('pg_publication_namespace') IS NOT NULL"):
        query += """ UNION ALL SELECT nspname, pubname FROM pg_publication_namespace
                     JOIN pg_publication AS p ON p.oid = pnpubid JOIN pg_namespace AS n ON n.oid = pnnspid"""
    found = Surroundings(*row)
    for schema, publication in session.rows(query):
        found.publications.setdefault(schema, []).append(publication)
    return found
