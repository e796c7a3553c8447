"""From what was observed and what is declared, to steps or refusals. Pure: it reads and changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from . import configure, preload, resp, staging, store_list, tables
from .cached_database import Database
from .errors import listing, suggestion
from .installation import foreign_build_problem
from .membership import switches_over
from .observe import Observed
from .settings import LEADER_RESTARTS, SLOTS, Setup, Target
from .store_list import StoreList
from .store_plan import StoreChanges
from .table_list import TableList


@dataclass(frozen=True)
class Declared:
    database: str
    build: str
    settings: dict[str, str] = field(default_factory=dict)
    tables: TableList = field(default_factory=dict)
    tables_exclusive: bool = False
    # Their tables are among `tables`.
    stores: StoreList = field(default_factory=dict)
    restart: bool = True
    allow_pending_changes: bool = False
    allow_low_memory: bool = False
    install_packages: bool = True
    leader_restart: str = LEADER_RESTARTS[0]


@dataclass
class Plan:
    """Steps are in the order in which they run, each with the sentences that describe it."""

    steps: dict[str, list[str]] = field(default_factory=dict)
    diff: list[dict[str, str]] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    preloads_cron: bool = False
    # Even if all else is refused.
    switches_off: bool = False
    pending_restart: list[str] = field(default_factory=list)
    # See membership.Member.
    slots: int = 0
    outruns_standbys: bool = False
    inherited_extensions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def add(self, step: str, *sentences: str) -> None:
        if sentences:
            self.steps.setdefault(step, []).extend(sentences)

    def describe(self) -> list[str]:
        sentences = (sentence for step in self.steps.values() for sentence in step)
        lines = [sentence[0].upper() + sentence[1:] + "." for sentence in sentences]
        if lines and not ("restart" in self.steps or self.pending_restart):
            lines.append("No restart is needed.")
        return (lines or ["Nothing to change."]) + self.notes


def _begin(observed: Observed) -> Plan:
    plan = Plan(slots=observed.slots.running)
    if observed.installed.foreign_library:
        plan.refusals.append(foreign_build_problem(observed.installed.foreign_library))
    elif preload.mentions_ours(observed.running_preload) and not observed.running.build:
        plan.refusals.append(foreign_build_problem("the library that the server has loaded"))
    return plan


def _install(plan: Plan, observed: Observed, declared: Declared) -> None:
    if observed.tools:
        can_install = declared.install_packages and observed.platform.has_apt
        plan.refusals += observed.tools.problems(can_install)
        if observed.tools.missing and can_install:
            plan.add("install", f"install the packages {listing(observed.tools.missing)}")
    plan.add("install", f"rehearse and install build {declared.build} in {observed.layout.pkglibdir}")
    if observed.other_users:
        plan.notes.append(f"{listing(observed.other_users)} will load this build too at its next restart.")


def _edit_configuration(plan: Plan, observed: Observed, wanted: dict[str, str] | None) -> None:
    if obstacles := configure.obstacles(observed.configuration, observed.command_line, wanted):
        plan.refusals += obstacles
        return
    change = staging.change_for(
        observed.configuration, Target(wanted, observed.slots.value_for(wanted), plan.preloads_cron or None)
    )
    if change.places:
        plan.diff = change.diff
        plan.add("configure", f"edit {listing(change.places)}")


def _restart_sentence(observed: Observed, declared: Declared) -> str:
    member = observed.patroni
    if not member or member.name != member.leader or declared.leader_restart == "in_place":
        return f"RESTART the server through {observed.manager}"
    unlogged = f"the unlogged tables {listing(member.unlogged_tables)}"
    if not switches_over(declared.leader_restart, member.has_successor, member.unlogged_tables):
        reason = (
            f"a switchover would empty {unlogged}" if member.has_successor else "no replica can take over"
        )
        return f"RESTART the leader in place through Patroni, since {reason}"
    loss = f", which EMPTIES {unlogged}" if member.unlogged_tables else ""
    back = ", and switch back" if declared.leader_restart == "switchover_and_back" else ""
    return f"SWITCH OVER to a replica{loss}, RESTART the server through Patroni{back}"


def _note_waiting_commits(plan: Plan, observed: Observed) -> None:
    """Unless it is strict, Patroni lets go of a synchronous standby before restarting it."""
    links, member = observed.replication, observed.patroni
    confirming = len(member.members) - 1 if member else sum(each.is_synchronous for each in links.standbys)
    if 0 < confirming <= links.confirmations and not observed.is_standby and (not member or member.is_strict):
        plan.notes.append("Commits WAIT while a synchronous standby restarts, since there is none to spare.")


def _put_into_force(plan: Plan, observed: Observed, declared: Declared, wanted: Setup) -> None:
    pending = observed.pending
    if reasons := observed.running.reload_reasons(wanted):
        plan.add("configure", f"reload the configuration, to {listing(reasons)}")
        if pending.on_reload:
            # A kill switch cannot wait for consent, and any reload by anyone would do the same.
            plan.notes.append(f"The reload also applies others' changes to {listing(pending.on_reload)}.")
    reasons = observed.running.restart_reasons(wanted)
    if reasons and not declared.restart:
        plan.pending_restart = reasons
        plan.notes.append(f"A restart is pending, to {listing(reasons)}. A run after it finishes the rest.")
    elif reasons:
        plan.add("restart", f"{_restart_sentence(observed, declared)}, to {listing(reasons)}")
        _note_waiting_commits(plan, observed)
        plan.slots = int(wanted.settings.get(SLOTS, observed.slots.base))
        if observed.manager.obstacle:
            plan.refusals.append(observed.manager.obstacle)
        others = pending.on_restart + pending.on_reload
        moves_slots = plan.slots != observed.slots.running or wanted.workers > observed.running.workers
        if moves_slots and observed.slots.base_has_changed and SLOTS not in others:
            others.append(SLOTS)
        if others and not declared.allow_pending_changes:
            plan.refusals.append(
                f"The restart would also put others' pending changes into force: {listing(others, 30)}. "
                "Apply or withdraw them first, or set pg_local_cache_allow_pending_changes."
            )
    errors = [f"The server would not start again until this is corrected: {each}." for each in pending.errors]
    (plan.refusals if reasons else plan.notes).extend(errors)
    if observed.patroni and observed.patroni.write_obstacle and {"configure", "restart"} & set(plan.steps):
        plan.refusals.append(observed.patroni.write_obstacle)


def _change_resp(plan: Plan, step: str, changes: resp.Changes) -> None:
    plan.add(step, *changes.describe())
    plan.refusals += changes.problems


def _declared_database(plan: Plan, observed: Observed, declared: Declared) -> Database | None:
    if observed.database is None:
        hint = suggestion(declared.database, observed.databases)
        plan.refusals.append(
            f"Database {declared.database} does not exist.{hint} "
            "Create it, or correct pg_local_cache_database."
        )
    return observed.database


def _change_tables(
    plan: Plan, observed: Observed, declared: Declared, database: Database, setup: Setup
) -> None:
    needed = tables.changes(declared.tables, database.attached, declared.tables_exclusive)
    after = tables.outcome(database.attached, needed)
    plan.refusals += tables.problems(
        declared.tables, database.candidates, after, setup.number("relation_states")
    )
    if observed.is_standby:
        plan.notes.append("This is a standby: the extension and the tables follow its primary.")
        return
    plan.outruns_standbys |= bool(needed.attach)
    if not plan.pending_restart:
        plan.add("tables", *needed.describe())
        staying = {name: each for name, each in database.attached.items() if name in after}
        if repairable := tables.damaged(staying, database.candidates)[0]:
            plan.add("tables", f"repair {listing(repairable)}")
        if staying and bool(setup.workers) != bool(observed.running.workers):
            plan.add(
                "tables", f"reconcile {listing(staying)}, as RESP goes {'on' if setup.workers else 'off'}"
            )


def _prepare_stores(plan: Plan, observed: Observed, declared: Declared, stores: StoreChanges) -> None:
    plan.refusals += stores.problems
    plan.notes += stores.notes
    plan.preloads_cron, plan.packages = stores.needs_cron, stores.packages
    if stores.needs_cron and not observed.running.has_cron:
        plan.refusals += observed.slots.cron_problems()
    if stores.packages and declared.install_packages and observed.platform.has_apt:
        plan.add("packages", f"install the packages {listing(stores.packages)}")
    elif stores.packages:
        plan.refusals.append(
            f"Stores that expire need pg_cron. Install it ({listing(stores.packages)} on Debian), "
            "or give the stores expires: false."
        )


def plan_rollout(observed: Observed, declared: Declared) -> Plan:
    plan = _begin(observed)
    stores = observed.stores.changes(declared.stores) if observed.stores else StoreChanges()
    _prepare_stores(plan, observed, declared, stores)
    ours = observed.slots.added_to(declared.settings)
    expected = configure.expected_settings(observed.configuration, observed.command_line, ours)
    wanted = Setup(declared.build, expected, stores.needs_cron)
    outcome = Setup(declared.build, {**observed.running.settings, **expected})
    is_on = observed.running.settings.get("enabled") == "on"
    is_staged = preload.mentions_ours(configure.staged_preload(observed.configuration))
    plan.switches_off = is_on and is_staged and declared.settings.get("enabled") == "off"
    is_new_build = observed.installed.build != declared.build
    if is_new_build:
        _install(plan, observed, declared)
    elif observed.patroni and observed.running.restart_reasons(wanted):
        plan.add("rehearse", "rehearse the settings beside the running server")
    _edit_configuration(plan, observed, declared.settings)
    _change_resp(plan, "resp", observed.resp.needs(Setup(settings=declared.settings)))
    plan.refusals += observed.slots.problems(declared.settings)
    plan.refusals += resp.budget_problems(outcome)
    _put_into_force(plan, observed, declared, wanted)
    if not declared.allow_low_memory:
        current = observed.running.number("memory_budget_mb") if observed.running.build else 0
        plan.refusals += observed.memory.problems(outcome.number("memory_budget_mb"), current)
    served = observed.running.settings.get("database", declared.database)
    if served != declared.database:
        plan.notes.append(f"Database {served} keeps its extension and triggers until a rollback.")
    if database := _declared_database(plan, observed, declared):
        plan.refusals += database.extension.problems_creating()
        if not (observed.is_standby or plan.pending_restart):
            if database.extension.version is None:
                plan.add("extension", f"create the extension in database {declared.database}")
            elif is_new_build or database.extension.is_outdated:
                plan.add("extension", "bring the extension's SQL objects up to the build's version")
            plan.add("kv_stores", *stores.describe())
        with_stores = replace(database, candidates={**database.candidates, **stores.candidates})
        _change_tables(plan, observed, declared, with_stores, outcome)
    if not plan.pending_restart:
        _change_resp(plan, "resp_cleanup", observed.resp.leftovers(outcome))
    plan.outruns_standbys |= bool(observed.running.restart_reasons(wanted)) or "extension" in plan.steps
    return plan


def plan_tables(observed: Observed, declared: Declared) -> Plan:
    plan = _begin(observed)
    if database := _declared_database(plan, observed, declared):
        is_active = database.extension.is_ours or observed.is_standby
        if not is_active or observed.running.settings.get("database") != declared.database:
            plan.refusals.append(
                f"The cache is not running for database {declared.database}. Run rollout.yml."
            )
        if new := [
            name for name in store_list.present(declared.stores) if database.candidates[name].hint is not None
        ]:
            plan.refusals.append(f"The stores {listing(new)} have yet to be created. Run rollout.yml.")
        else:
            _change_tables(plan, observed, declared, database, observed.running)
    return plan


def plan_rollback(observed: Observed, declared: Declared) -> Plan:
    plan = _begin(observed)
    databases = listing(each.database for each in observed.extensions)
    if databases and not observed.is_standby:
        plan.add("extension", f"detach every table and drop the extension in {databases}")
        if not observed.installed.files:
            plan.refusals.append(
                "Detaching needs the library, which this host lacks. First run rollout.yml with "
                "pg_local_cache_restart set to false."
            )
        plan.refusals += [problem for each in observed.extensions for problem in each.problems_dropping()]
    elif databases:
        plan.inherited_extensions = [each.database for each in observed.extensions]
    _edit_configuration(plan, observed, None)
    # After a rollout that stopped halfway, some members have yet to follow Patroni's raised value.
    floor = observed.slots.floor
    _put_into_force(plan, observed, declared, Setup(settings={SLOTS: str(floor)} if floor else {}))
    if (kept := observed.slots.value_for(None)) and plan.steps:
        plan.notes.append(f"{SLOTS} stays at {kept}, since no standby may have less than its primary.")
    if plan.pending_restart:
        return plan
    _change_resp(plan, "resp_cleanup", observed.resp.leftovers())
    if observed.installed.files and observed.other_users:
        plan.notes.append(f"The files stay while {listing(observed.other_users)} still uses them.")
    elif observed.installed.files:
        plan.add("uninstall", f"delete {listing(observed.installed.files)}")
    # Each earlier step writes the state file, if it is not there already.
    if observed.has_state or plan.steps:
        plan.add("uninstall", "delete the rollout's record of this cluster")
    return plan


PLANNERS = {"rollout": plan_rollout, "tables": plan_tables, "rollback": plan_rollback}
