"""From the stores that were found to those that are declared: steps or refusals. Pure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from . import cron, store_list, store_sql, sweep
from .catalog import Candidate
from .cron import Cron
from .errors import listing, suggestion
from .store_catalog import FoundFunction, Place, Surroundings, Table
from .store_list import EXPIRY_COLUMN, Store, StoreList
from .store_sql import Function, derived, literal
from .sweep import Sweep
from .table_list import TableName, quoted

# Changing between logged and unlogged copies the table while nobody can read it.
MAX_REWRITE_BYTES = 8 * 1024 * 1024
_TIMESTAMP = "timestamp with time zone"
_SWEEPS, _JOBS = TableName(sweep.SCHEMA, "sweeps"), TableName("cron", "job")


@dataclass(frozen=True)
class Step:
    """One transaction, on or about one table."""

    table: TableName
    sentences: list[str]
    statements: list[str]
    # `concurrently` is one statement outside a transaction; `in_cron` is for pg_cron's database.
    how: Literal["plainly", "concurrently", "in_cron"] = "plainly"

    def add(self, sentence: str | None, *statements: str) -> None:
        self.sentences.extend([sentence] if sentence else [])
        self.statements.extend(statements)


@dataclass
class StoreChanges:
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    needs_cron: bool = False
    cron_is_loaded: bool = False
    packages: list[str] = field(default_factory=list)
    # The stores as the table module will find them afterwards.
    candidates: dict[TableName, Candidate] = field(default_factory=dict)

    def describe(self) -> list[str]:
        return [sentence for step in self.steps for sentence in step.sentences]

    def step(self, table: TableName, how: Literal["plainly", "concurrently", "in_cron"] = "plainly") -> Step:
        self.steps.append(Step(table, [], [], how))
        return self.steps[-1]


@dataclass(frozen=True)
class Found:
    surroundings: Surroundings
    places: dict[TableName, Place] = field(default_factory=dict)
    all_stores: list[TableName] = field(default_factory=list)
    sweep: Sweep = field(default_factory=Sweep)
    # Looked for only if some store is, or is to be, swept.
    cron: Cron | None = None

    def changes(self, listed: StoreList) -> StoreChanges:
        changes = _needs(self, listed)
        if self.surroundings.is_standby:
            changes.notes += _standby_notes(self, listed)
            return changes
        _prepare_hstore(changes, self, listed)
        _prepare_sweep(changes, self, listed)
        staying = _withdraw(changes, self, listed)
        for name, store in listed.items():
            if store:
                _Convergence(changes, self, name, store).plan()
            else:
                _drop(changes, name, self.places[name])
        if changes.needs_cron and self.cron:
            _schedule(changes, self, self.cron, listed)
        elif self.sweep.exists and not staying:
            _remove_sweep(changes, self)
        if unlisted := [name for name in self.all_stores if name not in listed]:
            changes.notes.append(f"These stores are not in the inventory, and stay: {listing(unlisted)}.")
        changes.steps = [step for step in changes.steps if step.statements]
        return changes

    def type_schema(self, store: Store) -> str:
        """hstore goes where applications find its operators."""
        if store.value_type != "hstore":
            return "pg_catalog"
        around = self.surroundings
        return around.hstore_schema or ("public" if "public" in around.schemas else min(self.places).schema)


def _needs(found: Found, listed: StoreList) -> StoreChanges:
    """What the host has to provide, on a standby too."""
    changes, stores = StoreChanges(needs_cron=store_list.needs_sweep(listed)), store_list.present(listed)
    if changes.needs_cron and found.cron:
        changes.cron_is_loaded = found.cron.is_loaded
        changes.packages = [found.cron.package] if found.cron.package else []
    hstores = [name for name, store in stores.items() if store.value_type == "hstore"]
    if hstores and not found.surroundings.hstore_is_available:
        changes.problems.append(
            f"The extension hstore, for {listing(hstores)}, is not installed on this host. "
            "Install PostgreSQL's contrib package."
        )
    changes.candidates = {
        name: Candidate(expiry_columns=[EXPIRY_COLUMN] * store.expires) for name, store in stores.items()
    }
    if unlogged := [name for name, store in stores.items() if store.unlogged]:
        changes.notes.append(f"Unlogged, and so emptied by a crash and by a failover: {listing(unlogged)}.")
    return changes


def _standby_notes(found: Found, listed: StoreList) -> list[str]:
    scheduler = found.cron
    if not (scheduler and scheduler.jobs and store_list.needs_sweep(listed)) or scheduler.uses_workers:
        return []
    if all(
        (job.nodename, job.nodeport) == (scheduler.socket_dir, scheduler.port)
        for job in scheduler.jobs.values()
    ):
        return []
    return [
        "pg_cron connects to the primary's socket directory and port, which are not this standby's. Run "
        "rollout.yml after promoting it, or set cron.use_background_workers."
    ]


def _publication_problem(what: str, publications: list[str], alternative: str = "") -> str:
    return (
        f"The publication {listing(publications)} would send {what} to its subscribers, and replication "
        f"stops at a table that a subscriber lacks. Publish a list of tables instead{alternative}, or "
        "prepare the subscribers and give the store allow_publication: true."
    )


def _prepare_hstore(changes: StoreChanges, found: Found, listed: StoreList) -> None:
    hstores = [each for each in store_list.present(listed).items() if each[1].value_type == "hstore"]
    if hstores and not found.surroundings.hstore_schema:
        schema = found.type_schema(hstores[0][1])
        changes.step(hstores[0][0]).add(
            f"create the extension hstore in schema {schema}",
            f"CREATE EXTENSION hstore SCHEMA {quoted(schema)}",
        )


def _may_publish(listed: StoreList) -> bool:
    return all(store.allow_publication for store in store_list.swept(listed).values())


def _prepare_sweep(changes: StoreChanges, found: Found, listed: StoreList) -> None:
    if not changes.needs_cron:
        return
    state, database, step = found.sweep, found.surroundings.database, changes.step(_SWEEPS)
    if state.schema_is_taken:
        changes.problems.append(f"Database {database} already has a schema named {sweep.SCHEMA}. Rename it.")
    if state.role is None:
        step.add(f"create the role {sweep.ROLE}", *sweep.ROLE_CREATION)
    elif state.role.is_superuser or not state.role.can_login:
        changes.problems.append(f"pg_cron sweeps as the role {sweep.ROLE}. Make it LOGIN NOSUPERUSER.")
    if not state.exists:
        step.add(f"create the sweep, in schema {sweep.SCHEMA}", *sweep.TABLE_CREATION, *sweep.DEFINITION)
        if (publications := found.surroundings.publications_of(sweep.SCHEMA)) and not _may_publish(listed):
            changes.problems.append(_publication_problem(f"the sweep's table {_SWEEPS}", publications))
    elif not state.is_current:
        step.add("bring the sweep up to date", *sweep.DEFINITION)


def _withdraw(changes: StoreChanges, found: Found, listed: StoreList) -> bool:
    """Ends the sweeps that have to end, or to start afresh. True if any other store stays enrolled."""
    swept, staying = store_list.swept(listed), False
    views = {sweep.view_name(name): name for name in swept}
    for view, enrolled in found.sweep.enrolled.items():
        is_declared = view in views or enrolled.name in listed
        if enrolled.name and (not is_declared or (views.get(view) == enrolled.name and enrolled.is_granted)):
            staying = True
        else:
            gone = f"stop sweeping {enrolled.name or 'a store that was dropped or altered'}"
            changes.step(_SWEEPS).add(gone, *sweep.withdrawal(view))
    return staying


def _dependents_problems(name: TableName, dependents: list[str]) -> list[str]:
    if not dependents:
        return []
    return [
        f"What has to be dropped of store {name} is needed by {listing(sorted(set(dependents)), 30)}. "
        "Drop or rewrite that first; a rollout never uses CASCADE."
    ]


def _dropping(functions: list[FoundFunction]) -> list[str]:
    return [f"DROP FUNCTION {each.signature}" for each in functions]


def _drop(changes: StoreChanges, name: TableName, place: Place) -> None:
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


class _Convergence:
    """Of one store that is to be present."""

    def __init__(self, changes: StoreChanges, found: Found, name: TableName, store: Store) -> None:
        self.changes, self.found, self.name, self.store = changes, found, name, store
        self.place, self.type_schema = found.places[name], found.type_schema(store)
        self.functions = store_sql.functions(name, store, self.type_schema)
        self.step = changes.step(name)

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
        name, store, schemas = self.name, self.store, self.found.surroundings.schemas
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
        publications = self.found.surroundings.publications_of(self.name.schema)
        if publications and not (self.store.unlogged or self.store.allow_publication):
            self.refuse(_publication_problem(f"store {self.name}", publications))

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
        name, store, existing = self.name, self.store, self.found.surroundings.roles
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
        name, max_rows = self.name, self.store.max_rows
        if not self.store.expires:
            return
        enrolled = self.found.sweep.enrolled.get(sweep.view_name(name))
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

        def drop(own: TableName) -> None:
            step = self.changes.step(name, "concurrently")
            step.add(f"drop the index {own}", f"DROP INDEX CONCURRENTLY {own.sql}")

        for index in [*wanted, *(each for each in store_sql.ALL_INDEXES if each not in wanted)]:
            own = derived(name, index.suffix)
            is_there = own.table in existing
            if is_there and not (index in wanted and existing[own.table].serves_as(index)):
                drop(own)
            if index not in wanted or any(each.serves_as(index) for each in existing.values()):
                continue
            if own.table in self.place.relations and not is_there:
                self.refuse(f"Store {name} needs the name {own} for an index. Rename what has it.")
            creation = index.creation(name, self.type_schema, concurrently=bool(table))
            if table:
                self.changes.step(name, "concurrently").add(f"build the index {own} concurrently", creation)
            else:
                self.step.add(None, creation)


def _cron_problems(found: Found, scheduler: Cron, listed: StoreList) -> list[str]:
    home = f"pg_cron's database {scheduler.database}"
    if not scheduler.database_exists:
        return [f"{home} does not exist. Create it, or correct cron.database_name."]
    if scheduler.schema_is_taken:
        return [f"In {home}, a schema that is not pg_cron's is named cron. Rename it."]
    if not scheduler.names_jobs:
        return [f"In {home}, the extension is too old. Run ALTER EXTENSION pg_cron UPDATE there."]
    problems = []
    if scheduler.publications and not _may_publish(listed):
        elsewhere = ", point cron.database_name at another database"
        problems.append(_publication_problem("pg_cron's tables", scheduler.publications, elsewhere))
    owned = owned_by_ordinary_roles(found.places, listed)
    if not scheduler.admits_sweeper and (owned or not scheduler.allows_superusers):
        why = f"run code of the owner of {listing(owned)}" if owned else "break cron.enable_superuser_jobs"
        problems.append(
            f"pg_cron connects through libpq, where {sweep.ROLE} cannot log in, and sweeping as a superuser "
            f"would {why}. Let that role in through the socket in pg_hba.conf, on every member, or set "
            "cron.use_background_workers."
        )
    return problems


def owned_by_ordinary_roles(places: dict[TableName, Place], listed: StoreList) -> list[TableName]:
    tables = {name: places[name].table for name in store_list.swept(listed)}
    return [name for name, table in tables.items() if table and not table.owner_is_superuser]


def _schedule(changes: StoreChanges, found: Found, scheduler: Cron, listed: StoreList) -> None:
    changes.problems += _cron_problems(found, scheduler, listed)
    step, database = changes.step(_JOBS, "in_cron"), found.surroundings.database
    if not scheduler.is_created:
        step.add(f"create the extension pg_cron in database {scheduler.database}", "CREATE EXTENSION pg_cron")
    if scheduler.admits_sweeper and not scheduler.equips_sweeper:
        step.add(
            f"let {sweep.ROLE} connect, and prune the record of its runs",
            *(
                f"GRANT CONNECT ON DATABASE {quoted(each)} TO {sweep.ROLE}"
                for each in sorted({database, scheduler.database})
            ),
            f"GRANT USAGE ON SCHEMA cron TO {sweep.ROLE}",
        )
    for name, job in scheduler.wanted_jobs(database).items():
        if not scheduler.has(name, job):
            step.add(f'schedule the pg_cron job "{name}"', job.saving(name, name in scheduler.jobs))


def _remove_sweep(changes: StoreChanges, found: Found) -> None:
    """pg_cron stays, since others may have come to use it. So does the role, for another database's sweep."""
    if found.cron and found.cron.jobs and found.cron.is_loaded:
        changes.step(_JOBS, "in_cron").add("unschedule the sweep", *cron.removal(found.surroundings.database))
    changes.step(_SWEEPS).add(f"drop the sweep, and its schema {sweep.SCHEMA}", *sweep.REMOVAL)
