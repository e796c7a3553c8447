"""From one store as it was found to the store as it is declared. Pure."""

from __future__ import annotations

from dataclasses import dataclass

from . import store_sql, sweep
from .errors import listing, suggestion
from .store_catalog import FoundFunction, Place, Surroundings, Table
from .store_list import EXPIRY_COLUMN, Store
from .store_sql import Function, derived, literal
from .store_steps import StoreChanges, publication_problem
from .sweep_catalog import Enrolled
from .table_list import TableName

# Changing between logged and unlogged copies the table while nobody can read it.
MAX_REWRITE_BYTES = 8 * 1024 * 1024
_TIMESTAMP = "timestamp with time zone"


def _dependents_problems(name: TableName, dependents: list[str]) -> list[str]:
    if not dependents:
        return []
    return [
        f"What has to be dropped of store {name} is needed by {listing(sorted(set(dependents)), 30)}. "
        "Drop or rewrite that first; a rollout never uses CASCADE."
    ]


def _dropping(functions: list[FoundFunction]) -> list[str]:
    return [f"DROP FUNCTION {each.signature}" for each in functions]


def drop(changes: StoreChanges, name: TableName, place: Place) -> None:
    ours = [each for each in place.functions if each.is_ours]
    dependents = [dependent for each in ours for dependent in each.dependents]
    if place.table and not place.is_store:
        changes.problems.append(
            f"Table {name} is not a store, so state: absent does not drop it. Take it off the list."
        )
    elif place.table:
        dependents += place.table.dependents
        changes.step(name).add(
            f"DROP the store {name} and all its data", *_dropping(ours), f"DROP TABLE {name.sql}"
        )
    elif ours:
        changes.step(name).add(f"drop the functions that store {name} left behind", *_dropping(ours))
    changes.problems += _dependents_problems(name, dependents)


@dataclass
class Convergence:
    """Of one store that is to be present."""

    changes: StoreChanges
    name: TableName
    store: Store
    place: Place
    surroundings: Surroundings
    enrolled: Enrolled | None
    type_schema: str

    def __post_init__(self) -> None:
        self.functions = store_sql.functions(self.name, self.store, self.type_schema)
        self.step = self.changes.step(self.name)

    def refuse(self, problem: str) -> None:
        self.changes.problems.append(problem)

    def say(self, sentence: str) -> str | None:
        """Creating or adopting a store includes all its parts."""
        return sentence if self.place.is_store else None

    def plan(self) -> None:
        if table := self.place.table:
            if misfit := self._misfit(table):
                verb = "changed as declared" if self.place.is_store else "adopted"
                self.refuse(f"Table {self.name} cannot be {verb}: {misfit}")
                return
            self._alter(table)
        else:
            self._create()
        makes_functions = self._replace_functions()
        self._change_roles(table or Table(), makes_functions)
        self._enrol()
        self._change_indexes(table)

    def _create(self) -> None:
        name, store, schemas = self.name, self.store, self.surroundings.schemas
        if name.schema not in schemas:
            self.refuse(
                f"The schema of store {name} does not exist.{suggestion(name.schema, schemas)} "
                "Create it, or correct pg_local_cache_kv_stores."
            )
        if self.place.is_type:
            self.refuse(f"Store {name} cannot be created: a type has that name. Choose another.")
        self._check_publications()
        self.step.add(
            f"create the {'unlogged ' * store.unlogged}store {name}",
            store_sql.table_creation(name, store, self.type_schema),
        )

    def _check_publications(self) -> None:
        publications = self.surroundings.publications_of(self.name.schema)
        if publications and not (self.store.unlogged or self.store.allow_publication):
            self.refuse(publication_problem(f"store {self.name}", publications))

    def _misfit(self, table: Table) -> str | None:
        store, columns = self.store, table.columns
        types = {"key": "text", "value": store.value_type}
        if store.value_type == "hstore":
            types["value"] = f"{self.type_schema}.hstore"
        if table.obstacle:
            return f"{table.obstacle}. Change that, or give the store another name."
        if EXPIRY_COLUMN in columns and not store.expires:
            return (
                "with expires: false, rows that have expired would be read again. Drop that option; or "
                f"delete those rows, then drop the column {EXPIRY_COLUMN} with CASCADE."
            )
        if EXPIRY_COLUMN in columns:
            types[EXPIRY_COLUMN] = _TIMESTAMP
        elif store.expires and not self.place.is_store:
            return (
                f"it has no column {EXPIRY_COLUMN}. Adopt it with expires: false; a later run can add that."
            )
        for column, wanted in types.items():
            if column not in columns or columns[column].is_generated:
                return f"it has no stored column named {column}. Rename one, or give the store another name."
            if columns[column].type.replace('"', "") != wanted.replace('"', ""):
                return (
                    f"its column {column} is of type {columns[column].type}, not {wanted}, and a rollout "
                    "converts no data. Declare what it is, convert it yourself, or use another name."
                )
        if table.key_columns != ["key"]:
            return "its primary key is not the column key alone. Change that, or give the store another name."
        if store.expires and EXPIRY_COLUMN in columns and not columns[EXPIRY_COLUMN].is_not_null:
            return (
                f"its column {EXPIRY_COLUMN} may be NULL, and {EXPIRY_COLUMN} > now() misses such rows. "
                "Set them to 'infinity', and the column NOT NULL."
            )
        if (others := [column for column in columns if column not in types]) and not self.place.is_store:
            return f"it has other columns ({listing(others)}). List it in pg_local_cache_tables instead."
        starts_sweep = store.expires and not (self.enrolled and self.enrolled.name == self.name)
        if table.referring_keys and (starts_sweep or not self.place.is_store):
            return (
                f"foreign keys refer to it ({listing(table.referring_keys)}), so deleting a row would fail "
                "or reach other tables. Drop them, or list it in pg_local_cache_tables instead."
            )
        return self._persistence_misfit(table) if table.unlogged != store.unlogged else None

    @property
    def _rewrite(self) -> str:
        return f"ALTER TABLE {self.name.sql} SET {'UNLOGGED' if self.store.unlogged else 'LOGGED'}"

    def _persistence_misfit(self, table: Table) -> str | None:
        is_now = f"it is {'unlogged' if table.unlogged else 'logged'}"
        keep = f"unlogged: {str(table.unlogged).lower()}"
        if not self.place.is_store:
            return f"{is_now}. Adopt it with {keep}; a later run can change that."
        if table.publications:
            return f"{is_now} and in the publication {listing(table.publications)}. Keep {keep}."
        if table.has_foreign_keys or table.size > MAX_REWRITE_BYTES:
            why = (
                "takes part in a foreign key"
                if table.has_foreign_keys
                else f"its {table.size // 2**20} MiB would be rewritten while reads and writes wait"
            )
            return f"{is_now}, and {why}. Keep {keep}, or run {self._rewrite} yourself when that suits."
        return None

    def _alter(self, table: Table) -> None:
        name, store, step = self.name, self.store, self.step
        if not self.place.is_store:
            step.add(f"adopt the table {name} as a store" + ", and sweep its expired rows" * store.expires)
        if table.unlogged != store.unlogged:
            self._check_publications()
            step.add(f"rewrite store {name} as {'unlogged' if store.unlogged else 'logged'}", self._rewrite)
        if not store.expires:
            return
        if EXPIRY_COLUMN not in table.columns:
            # A constant default rewrites nothing, and the rows that are there never expire.
            column = f"{EXPIRY_COLUMN} timestamptz NOT NULL DEFAULT {store_sql.NEVER}"
            step.add(f"add expiry to store {name}", f"ALTER TABLE {name.sql} ADD COLUMN {column}")
        if (default := store_sql.default_expiry(store)) != table.default_expiry:
            step.add(
                f"let new rows of store {name} " + (f"expire after {store.ttl} s" if store.ttl else "last"),
                f"ALTER TABLE {name.sql} ALTER COLUMN {EXPIRY_COLUMN} SET DEFAULT {default}",
            )

    def _replace_functions(self) -> bool:
        def fits(found: FoundFunction, wanted: Function) -> bool:
            same_shape = (found.name, found.parameter_count) == (wanted.name.table, len(wanted.parameters))
            # CREATE OR REPLACE cannot change the value's type, as after a table was converted by hand.
            return same_shape and (not wanted.has_value or self.store.value_type == found.value_type)

        names = {each.name.table for each in self.functions}
        if theirs := [f.signature for f in self.place.functions if f.name in names and not f.is_ours]:
            self.refuse(
                f"Store {self.name} needs the name of the function {listing(theirs)}. Rename one of the two."
            )
        ours = [each for each in self.place.functions if each.is_ours]
        obsolete = [each for each in ours if not any(fits(each, wanted) for wanted in self.functions)]
        self.changes.problems += _dependents_problems(self.name, [d for f in obsolete for d in f.dependents])
        current = {(each.name, each.body) for each in ours if each.is_safe and each not in obsolete}
        creations = [each.creation for each in self.functions if (each.name.table, each.body) not in current]
        if obsolete or creations:
            sentence = self.say(f"replace the functions of store {self.name}")
            self.step.add(sentence, *_dropping(obsolete), *creations)
        return bool(creations)

    def _change_roles(self, table: Table, makes_functions: bool) -> None:
        name, store, existing = self.name, self.store, self.surroundings.roles
        signatures = [each.signature for each in self.functions]
        for role in sorted(store.readers | store.writers):
            writes, access = role in store.writers, table.access.get(role)
            if role not in existing:
                self.refuse(
                    f"Role {role}, of store {name}, does not exist.{suggestion(role, existing)} "
                    "Create it, or correct pg_local_cache_kv_stores."
                )
            is_lacking = not (access and access.suffices(writes))
            # Default privileges may keep a new function from PUBLIC.
            if is_lacking or makes_functions:
                sentence = f"let {role} {'write' if writes else 'read'} store {name}" if is_lacking else None
                self.step.add(sentence, *store_sql.grants(name, role, writes, signatures))
        wrote = self.place.recorded("writers")
        for role in sorted((self.place.recorded("readers") | wrote) & set(table.access) - {table.owner}):
            reading, writing = role not in store.readers | store.writers, role in wrote - store.writers
            if reading or writing:
                self.step.add(
                    f"stop {role} {'using' if reading else 'writing'} store {name}",
                    store_sql.revocation(name, role, reading, writing),
                )
        if (record := store_sql.record_of_roles(store)) != self.place.record or makes_functions:
            self.step.add(
                None if self.step.sentences else f"record the roles of store {name}",
                f"COMMENT ON FUNCTION {derived(name, 'get').sql}(text) IS {literal(record)}",
            )

    def _enrol(self) -> None:
        name, max_rows, enrolled = self.name, self.store.max_rows, self.enrolled
        if not self.store.expires:
            return
        limit = f"evict rows from store {name} beyond {max_rows}"
        if not (enrolled and enrolled.name == name and enrolled.is_granted):
            self.step.add(self.say(f"sweep store {name}"), *sweep.enrolment(name, max_rows))
            self.step.add(limit if max_rows else None)
        elif enrolled.max_rows != max_rows:
            sentence = limit if max_rows else f"stop evicting rows from store {name}"
            self.step.add(sentence, sweep.limit_change(name, max_rows))

    def _change_indexes(self, table: Table | None) -> None:
        """Any index of the right kind will do. Only those with our names are ever dropped."""
        name, existing = self.name, table.indexes if table else {}
        wanted = store_sql.indexes(self.store)

        def drop_index(own: TableName) -> None:
            step = self.changes.step(name, "concurrently")
            step.add(f"drop the index {own}", f"DROP INDEX CONCURRENTLY {own.sql}")

        for index in [*wanted, *(each for each in store_sql.ALL_INDEXES if each not in wanted)]:
            own = derived(name, index.suffix)
            is_there = own.table in existing
            if is_there and not (index in wanted and existing[own.table].serves_as(index)):
                drop_index(own)
            if index not in wanted or any(each.serves_as(index) for each in existing.values()):
                continue
            if own.table in self.place.relations and not is_there:
                self.refuse(f"Store {name} needs the name {own} for an index. Rename what has it.")
            creation = index.creation(name, self.type_schema, concurrently=bool(table))
            if table:
                self.changes.step(name, "concurrently").add(f"build the index {own} concurrently", creation)
            else:
                self.step.add(None, creation)
