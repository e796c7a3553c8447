"""From the sweep and pg_cron as they were found to what the declared stores need. Pure."""

from __future__ import annotations

from . import cron, store_list, sweep
from .cron import Cron
from .store_catalog import Surroundings
from .store_list import StoreList
from .store_steps import ONE_ADDRESS, StoreChanges, publication_problem
from .sweep_catalog import Sweep
from .table_list import TableName, quoted

_SWEEPS, _JOBS = TableName(sweep.SCHEMA, "sweeps"), TableName("cron", "job")
_NO_LOGIN = (
    f"pg_cron connects through libpq, where {sweep.ROLE} cannot log in, and the sweep never runs as a "
    f"superuser. On every member, put 'local all {sweep.ROLE} peer map=sweeper' first in pg_hba.conf and "
    f"'sweeper postgres {sweep.ROLE}' (postgres being the server's account) in pg_ident.conf, and reload. "
    "Or set cron.use_background_workers."
)


def check_standby(changes: StoreChanges, scheduler: Cron) -> None:
    """Whether the sweep would go on after its promotion."""
    if not scheduler.admits_sweeper:
        changes.problems.append(_NO_LOGIN)
    recorded = {cron.address(job.nodename, job.nodeport) for job in scheduler.jobs.values()}
    # No refusal, since this very rollout may be about to correct the jobs on the primary.
    if scheduler.address and (others := recorded - {scheduler.address}):
        changes.risks.append(
            f"This standby is at {scheduler.address}, and its jobs name {min(others)}. {ONE_ADDRESS}"
        )


def _may_publish(listed: StoreList) -> bool:
    return all(store.allow_publication for store in store_list.swept(listed).values())


def prepare(changes: StoreChanges, state: Sweep, surroundings: Surroundings, listed: StoreList) -> None:
    database, step = surroundings.database, changes.step(_SWEEPS)
    if state.schema_is_taken:
        changes.problems.append(f"Database {database} already has a schema named {sweep.SCHEMA}. Rename it.")
    if state.role is None:
        step.add(f"create the role {sweep.ROLE}", *sweep.ROLE_CREATION)
    elif state.role.is_superuser or not state.role.can_login:
        changes.problems.append(
            f"The sweep runs as {sweep.ROLE}. Make it LOGIN NOSUPERUSER, and a member of no superuser."
        )
    if not state.exists:
        step.add(f"create the sweep, in schema {sweep.SCHEMA}", *sweep.TABLE_CREATION, *sweep.DEFINITION)
        if (publications := surroundings.publications_of(sweep.SCHEMA)) and not _may_publish(listed):
            changes.problems.append(publication_problem(f"the sweep's table {_SWEEPS}", publications))
    elif not state.is_current:
        step.add("bring the sweep up to date", *sweep.DEFINITION)


def withdraw(changes: StoreChanges, state: Sweep, listed: StoreList) -> bool:
    """Ends the sweeps that have to end, or to start afresh. True if any other store stays enrolled."""
    swept, staying = store_list.swept(listed), False
    views = {sweep.view_name(name): name for name in swept}
    for view, enrolled in state.enrolled.items():
        is_declared = view in views or enrolled.name in listed
        if enrolled.name and (not is_declared or (views.get(view) == enrolled.name and enrolled.is_granted)):
            staying = True
        else:
            gone = f"stop sweeping {enrolled.name or 'a store that was dropped or altered'}"
            changes.step(_SWEEPS).add(gone, *sweep.withdrawal(view))
    return staying


def cron_problems(scheduler: Cron, listed: StoreList) -> list[str]:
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
        problems.append(publication_problem("pg_cron's tables", scheduler.publications, elsewhere))
    if not scheduler.admits_sweeper:
        problems.append(_NO_LOGIN)
    return problems


def schedule(changes: StoreChanges, scheduler: Cron, database: str) -> None:
    step = changes.step(_JOBS, "in_cron")
    if not scheduler.is_created:
        step.add(f"create the extension pg_cron in database {scheduler.database}", "CREATE EXTENSION pg_cron")
    if not scheduler.equips_sweeper:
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


def remove(changes: StoreChanges, scheduler: Cron, database: str) -> None:
    """pg_cron stays, since others may have come to use it. So does the role, for another database's sweep."""
    if scheduler.jobs and scheduler.is_loaded:
        changes.step(_JOBS, "in_cron").add("unschedule the sweep", *cron.removal(database))
    changes.step(_SWEEPS).add(f"drop the sweep, and its schema {sweep.SCHEMA}", *sweep.REMOVAL)
