"""The SQL that makes a store: its table, indexes, functions and grants. None of it needs the extension."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from textwrap import dedent

from .store_list import EXPIRY_COLUMN, Store
from .table_list import TableName, quoted

# Opens the body of each function, and tells ours from others of the same name.
MARK = "-- Made by the pg_local_cache rollout, which undoes changes to it."
OPERATIONS = ("get", "set", "set_if_absent", "delete", "touch", "increment")
NEVER = "'infinity'::timestamp with time zone"


def literal(text: str) -> str:
    """Means the same whatever standard_conforming_strings is."""
    return "E'{}'".format(text.replace("\\", "\\\\").replace("'", "''"))


def derived(name: TableName, suffix: str) -> TableName:
    return TableName(name.schema, f"{name.table}_{suffix}")


@dataclass(frozen=True)
class Index:
    suffix: str
    column: str
    method: str
    operator_class: str

    def creation(self, name: TableName, type_schema: str, concurrently: bool = False) -> str:
        schema = type_schema if self.column == "value" else "pg_catalog"
        return (
            f"CREATE INDEX {'CONCURRENTLY ' * concurrently}{quoted(derived(name, self.suffix).table)} "
            f"ON {name.sql} USING {self.method} ({self.column} {quoted(schema)}.{self.operator_class})"
        )


EXPIRY_INDEX = Index("kv_expiry", EXPIRY_COLUMN, "btree", "timestamptz_ops")
VALUE_INDEXES = {
    "jsonb_path_ops": Index("kv_path_ops", "value", "gin", "jsonb_path_ops"),
    "jsonb_ops": Index("kv_jsonb_ops", "value", "gin", "jsonb_ops"),
    "gin": Index("kv_gin", "value", "gin", "gin_hstore_ops"),
    "gist": Index("kv_gist", "value", "gist", "gist_hstore_ops"),
}
ALL_INDEXES = (EXPIRY_INDEX, *VALUE_INDEXES.values())


def indexes(store: Store) -> list[Index]:
    return [EXPIRY_INDEX] * store.expires + ([VALUE_INDEXES[store.index]] if store.index else [])


def _interval(seconds: int) -> str:
    # In hours, since a day is not always 24 of them.
    return f"'{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}'::interval"


def default_expiry(store: Store) -> str:
    """As PostgreSQL prints it, so that it can be compared with the catalog."""
    return f"(clock_timestamp() + {_interval(store.ttl)})" if store.ttl else NEVER


def table_creation(name: TableName, store: Store, type_schema: str) -> str:
    # Keys are opaque, and the C collation is the fastest and survives upgrades of libc.
    columns = ['key text COLLATE "C" PRIMARY KEY', f"value {quoted(type_schema)}.{store.value_type} NOT NULL"]
    if store.expires:
        columns.append(f"{EXPIRY_COLUMN} timestamptz NOT NULL DEFAULT {default_expiry(store)}")
    return f"CREATE {'UNLOGGED ' * store.unlogged}TABLE {name.sql} ({', '.join(columns)})"


@dataclass(frozen=True)
class Function:
    name: TableName
    # Each with its name, type and any default.
    parameters: list[str]
    result: str
    body: str
    # Whether it takes or returns one.
    has_value: bool

    @property
    def creation(self) -> str:
        return (
            f"CREATE OR REPLACE FUNCTION {self.name.sql}({', '.join(self.parameters)}) RETURNS {self.result} "
            f"LANGUAGE plpgsql SECURITY INVOKER SET search_path = pg_catalog, pg_temp AS {literal(self.body)}"
        )

    @property
    def signature(self) -> str:
        return f"{self.name.sql}({', '.join(each.split(' DEFAULT ')[0] for each in self.parameters)})"


# Parameters go by number, as some share their names with columns.
_COUNTABLE = """
        IF {lacks_operand} THEN
            RAISE null_value_not_allowed USING MESSAGE = 'cannot increment with a NULL {operands}';
        END IF;"""
_LASTING_BODIES = {
    "get": """
        SELECT s.value INTO result FROM {row};
        RETURN result;""",
    "set": """
        {insert} DO UPDATE SET value = excluded.value;""",
    "set_if_absent": """
        {insert} DO NOTHING;
        RETURN FOUND;""",
    "delete": """
        DELETE FROM {row};
        RETURN FOUND;""",
    "increment": _COUNTABLE
    + """
        {first_count} DO UPDATE SET value = {next_count} RETURNING {count} INTO result;
        RETURN result;""",
}
# The clock is read after any wait for a lock, which is when DO UPDATE and RETURNING are evaluated. Only a
# new row gets its expiry beforehand, so it gets another if it had to wait. now() would stand still.
_RESTAMP = """
        IF is_new AND ttl IS NOT NULL AND clock_timestamp() > began + interval '10 ms' THEN
            UPDATE {table} AS s SET expires_at = {expiry} WHERE s.key = wanted;
        END IF;"""
_EXPIRING_BODIES = {
    "get": """
        SELECT s.value, s.expires_at INTO result, deadline FROM {row};
        RETURN CASE WHEN deadline > clock_timestamp() THEN result END;""",
    "set": """
        {insert} DO UPDATE SET value = excluded.value, expires_at = {expiry}
        RETURNING s.xmax = 0 INTO is_new;"""
    + _RESTAMP,
    "set_if_absent": """
        SELECT s.expires_at INTO deadline FROM {row};
        IF deadline > clock_timestamp() THEN
            RETURN false;
        ELSIF NOT FOUND THEN
            {insert} DO NOTHING RETURNING true INTO is_new;
        END IF;
        IF is_new IS NULL THEN
            -- This locks even a row that it leaves alone. Undoing the block frees it.
            BEGIN
                {insert} DO UPDATE SET value = excluded.value, expires_at = {expiry}
                WHERE NOT {live} RETURNING s.xmax = 0 INTO STRICT is_new;
            EXCEPTION WHEN no_data_found THEN
                RETURN false;
            END;
        END IF;"""
    + _RESTAMP
    + """
        RETURN true;""",
    "delete": """
        DELETE FROM {row} RETURNING {live} INTO result;
        RETURN coalesce(result, false);""",
    "touch": """
        PERFORM FROM {row} AND {live} FOR NO KEY UPDATE;
        IF FOUND THEN
            UPDATE {table} AS s SET expires_at = {expiry} WHERE s.key = wanted AND {live};
        END IF;
        RETURN FOUND;""",
    "increment": _COUNTABLE
    + """
        {first_count} DO UPDATE SET (value, expires_at) = (
            SELECT CASE WHEN judged.is_live THEN {next_count} ELSE excluded.value END,
                   CASE WHEN judged.is_live THEN s.expires_at ELSE {expiry} END
              FROM (SELECT {live} AS is_live) AS judged)
        RETURNING {count}, s.xmax = 0 INTO result, is_new;"""
    + _RESTAMP
    + """
        RETURN result;""",
}
_VARIABLES = {
    # The argument's own collation would keep the index from being used, or match other keys.
    "wanted": 'text COLLATE "default" := $1',
    "began": "timestamptz := clock_timestamp()",
    "deadline": "timestamptz",
    "is_new": "boolean",
}


@dataclass(frozen=True)
class _Counter:
    """How a value type holds a number. An hstore has one in each field, as a Redis hash has."""

    count: str
    before: str
    after: str
    # What keeps the rest of the value.
    rest: str = ""

    @classmethod
    def of(cls, value_type: str, schema: str) -> _Counter:
        return {
            "jsonb": cls("s.value::text::bigint", "to_jsonb(", ")"),
            "text": cls("s.value::bigint", "(", ")::text"),
            "bytea": cls("convert_from(s.value, 'UTF8')::bigint", "convert_to((", ")::text, 'UTF8')"),
            "hstore": cls(
                f"(s.value OPERATOR({schema}.->) field)::bigint",
                f"{schema}.hstore(field, (",
                ")::text)",
                f"coalesce(s.value, '') OPERATOR({schema}.||) ",
            ),
        }[value_type]

    def holding(self, number: str) -> str:
        return self.before + number + self.after


def _phrases(name: TableName, store: Store, type_schema: str) -> dict[str, str]:
    counter = _Counter.of(store.value_type, quoted(type_schema))
    expiry = "coalesce(clock_timestamp() + ttl, 'infinity')"
    operands = ["field"] * (store.value_type == "hstore") + ["amount"]

    def insert(value: str) -> str:
        columns, values = ("value, expires_at", f"{value}, {expiry}") if store.expires else ("value", value)
        return f"INSERT INTO {name.sql} AS s (key, {columns}) VALUES ($1, {values}) ON CONFLICT (key)"

    return {
        "table": name.sql,
        "row": f"{name.sql} AS s WHERE s.key = wanted",
        "live": "s.expires_at > clock_timestamp()",
        "expiry": expiry,
        "insert": insert("$2"),
        "first_count": insert(counter.holding("amount")),
        "next_count": counter.rest + counter.holding(f"coalesce({counter.count}, 0) + amount"),
        "count": counter.count,
        "lacks_operand": " OR ".join(f"{each} IS NULL" for each in operands),
        "operands": " or ".join(operands),
    }


def functions(name: TableName, store: Store, type_schema: str) -> list[Function]:
    value_type = f"{quoted(type_schema)}.{store.value_type}"
    default_ttl = _interval(store.ttl) if store.ttl else "NULL"
    ttl = [f"ttl interval DEFAULT {default_ttl}"] * store.expires
    field = ["field text"] * (store.value_type == "hstore")
    # The parameters after the key, and the result.
    shapes = {
        "get": ([], value_type),
        "set": ([f"value {value_type}", *ttl], "void"),
        "set_if_absent": ([f"value {value_type}", *ttl], "boolean"),
        "delete": ([], "boolean"),
        "touch": (ttl, "boolean"),
        "increment": ([*field, "amount bigint DEFAULT 1", *ttl], "bigint"),
    }
    phrases, made = _phrases(name, store, type_schema), []
    for operation, template in (_EXPIRING_BODIES if store.expires else _LASTING_BODIES).items():
        parameters, result = shapes[operation]
        body = dedent(template).format(**phrases)
        # With the default in the body, comparing bodies is enough to notice any change.
        lines = [MARK, *[f"-- ttl defaults to {default_ttl}."] * any(each in ttl for each in parameters)]
        lines += ["#variable_conflict use_column", "DECLARE"]
        variables = {**_VARIABLES, "result": result}
        lines += [f"{variable} {kind};" for variable, kind in variables.items() if variable in body]
        lines += [f"BEGIN{body}", "END"]
        result += " STABLE" * (operation == "get")
        has_value = operation in ("get", "set", "set_if_absent")
        made.append(
            Function(derived(name, operation), ["key text", *parameters], result, "\n".join(lines), has_value)
        )
    return made


def record_of_roles(store: Store) -> str:
    """Kept as a comment, so that a role that leaves the lists can be told from one that others let in."""
    return json.dumps({"readers": sorted(store.readers), "writers": sorted(store.writers)})


def grants(name: TableName, role: str, writes: bool, signatures: Iterable[str]) -> list[str]:
    privileges = "SELECT, INSERT, UPDATE, DELETE" if writes else "SELECT"
    return [
        f"GRANT USAGE ON SCHEMA {quoted(name.schema)} TO {quoted(role)}",
        f"GRANT {privileges} ON {name.sql} TO {quoted(role)}",
        f"GRANT EXECUTE ON FUNCTION {', '.join(signatures)} TO {quoted(role)}",
    ]


def revocation(name: TableName, role: str, reading: bool, writing: bool) -> str:
    """USAGE on the schema stays, since other tables may need it. EXECUTE alone gives nothing."""
    privileges = ["SELECT"] * reading + ["INSERT", "UPDATE", "DELETE"] * writing
    return f"REVOKE {', '.join(privileges)} ON {name.sql} FROM {quoted(role)}"
