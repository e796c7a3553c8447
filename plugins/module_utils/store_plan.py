"""From the stores that were found to those that are declared: steps or refusals. Pure."""

from __future__ import annotations

from dataclasses import dataclass, field

from . import store_list, sweep, sweep_plan
from .catalog import Candidate
from .cron import Cron
from .errors import listing
from .store_catalog import Place, Surroundings
from .store_convergence import Convergence, drop
from .store_list import EXPIRY_COLUMN, Store, StoreList
from .store_steps import StoreChanges
from .sweep_catalog import Sweep
from .table_list import TableName, quoted

__all__ = ["Found", "StoreChanges"]


@dataclass(frozen=True)
class Found:
    surroundings: Surroundings
    places: dict[TableName, Place] = field(default_factory=dict)
    all_stores: list[TableName] = field(default_factory=list)
    sweep: Sweep = field(default_factory=Sweep)
    # Looked for only if some store is, or is to be, swept.
    cron: Cron | None = None

    def changes(self, listed: StoreList) -> StoreChanges:
        changes, around = _needs(self, listed), self.surroundings
        if around.is_standby:
            if self.cron and changes.needs_cron:
                sweep_plan.check_standby(changes, self.cron)
                changes.notes += changes.risks
            return changes
        _prepare_hstore(changes, self, listed)
        if changes.needs_cron:
            sweep_plan.prepare(changes, self.sweep, around, listed)
        any_stay_swept = sweep_plan.withdraw(changes, self.sweep, listed)
        for name, store in listed.items():
            place, enrolled = self.places[name], self.sweep.enrolled.get(sweep.view_name(name))
            if store:
                Convergence(changes, name, store, place, around, enrolled, self.type_schema(store)).plan()
            else:
                drop(changes, name, place)
        if self.cron and changes.needs_cron:
            changes.problems += sweep_plan.cron_problems(self.cron, listed)
            sweep_plan.schedule(changes, self.cron, around.database)
        elif self.cron and self.sweep.exists and not any_stay_swept:
            sweep_plan.remove(changes, self.cron, around.database)
        if unlisted := [name for name in self.all_stores if name not in listed]:
            changes.notes.append(f"These stores are not in the inventory, and stay: {listing(unlisted)}.")
        changes.steps = [step for step in changes.steps if step.statements]
        return changes

    def sweep_address(self, listed: StoreList) -> str | None:
        """All members of a cluster have to agree on it."""
        return self.cron.address if self.cron and store_list.needs_sweep(listed) else None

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


def _prepare_hstore(changes: StoreChanges, found: Found, listed: StoreList) -> None:
    hstores = [each for each in store_list.present(listed).items() if each[1].value_type == "hstore"]
    if hstores and not found.surroundings.hstore_schema:
        schema = found.type_schema(hstores[0][1])
        changes.step(hstores[0][0]).add(
            f"create the extension hstore in schema {schema}",
            f"CREATE EXTENSION hstore SCHEMA {quoted(schema)}",
        )
