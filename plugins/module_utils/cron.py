"""pg_cron as it is on the server, whoever set it up, and our two jobs in it."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import astuple, dataclass, field, fields, replace

from . import sweep
from .database import DatabaseError, Session
from .server import Server
from .store_sql import literal

# A day of sweeps.
KEPT_RUNS = 1440


@dataclass(frozen=True)
class Job:
    """The columns of cron.job. The address counts only where jobs connect through libpq."""

    schedule: str
    command: str
    database: str
    username: str
    nodename: str
    nodeport: int
    active: bool = True

    def saving(self, name: str, exists: bool) -> str:
        # cron.schedule would keep a job's old address, and make a second job for another user.
        values = ", ".join(literal(str(value)) for value in astuple(self))
        if exists:
            return f"UPDATE cron.job SET ({_COLUMNS}) = ({values}) WHERE jobname = {literal(name)}"
        return f"INSERT INTO cron.job (jobname, {_COLUMNS}) VALUES ({literal(name)}, {values})"


_COLUMNS = ", ".join(each.name for each in fields(Job))


def job_names(database: str) -> tuple[str, str]:
    """Of the sweep, and of the job that prunes the record of its runs. Older pg_cron allows 63 bytes."""
    tag = database if len(database.encode()) <= 40 else sweep.digest(database)
    return f"pg_local_cache sweep {tag}", f"pg_local_cache prune {tag}"


def _named_like_ours(database: str) -> str:
    return f"jobname IN ({', '.join(map(literal, job_names(database)))})"


def _our_runs(database: str) -> str:
    return (
        f"cron.job_run_details WHERE jobid IN (SELECT jobid FROM cron.job WHERE {_named_like_ours(database)})"
    )


def removal(database: str) -> list[str]:
    return [f"DELETE FROM {_our_runs(database)}", f"DELETE FROM cron.job WHERE {_named_like_ours(database)}"]


@dataclass(frozen=True)
class Cron:
    """Where pg_cron is not loaded yet, its settings are those that it will have after the rollout."""

    database: str
    package: str | None = None
    is_loaded: bool = False
    uses_workers: bool = True
    allows_superusers: bool = True
    # How we reach the server, which is one way in that pg_hba.conf is known to allow.
    socket_dir: str = ""
    port: int = 5432
    superuser: str = "postgres"
    admits_sweeper: bool = True

    database_exists: bool = True
    is_created: bool = False
    schema_is_taken: bool = False
    names_jobs: bool = True
    publications: list[str] = field(default_factory=list)
    equips_sweeper: bool = False
    jobs: dict[str, Job] = field(default_factory=dict)

    @property
    def login(self) -> str:
        return sweep.ROLE if self.admits_sweeper else self.superuser

    def wanted_jobs(self, database: str) -> dict[str, Job]:
        runs = _our_runs(database)
        # By number, since a run that could not start has no time. A database can set any search path.
        pruning = (
            f"SET search_path = pg_catalog, pg_temp; DELETE FROM {runs} "
            f"AND runid <= (SELECT runid FROM {runs} ORDER BY runid DESC OFFSET {KEPT_RUNS} LIMIT 1)"
        )
        sweeping = Job("* * * * *", sweep.COMMAND, database, self.login, self.socket_dir, self.port)
        jobs = sweeping, replace(sweeping, schedule="17 * * * *", command=pruning, database=self.database)
        return dict(zip(job_names(database), jobs))

    def has(self, name: str, wanted: Job) -> bool:
        job = self.jobs.get(name)
        if job and self.uses_workers:
            job = replace(job, nodename=wanted.nodename, nodeport=wanted.nodeport)
        return job == wanted


_SETTINGS = """
SELECT DISTINCT ON (name) name, setting FROM (
    SELECT name, setting, NULL::int AS seqno FROM pg_settings
     UNION ALL SELECT lower(name), setting, seqno FROM pg_file_settings) AS assigned
 WHERE starts_with(name, 'cron.') ORDER BY name, seqno DESC NULLS FIRST
"""
_EXTENSION = f"""
SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') AS is_created,
       to_regnamespace('cron') IS NOT NULL AS has_schema,
       to_regclass('cron.job_run_details') IS NOT NULL AS names_jobs,
       EXISTS (SELECT FROM pg_roles AS r WHERE rolname = '{sweep.ROLE}'
                  AND has_schema_privilege(r.oid, to_regnamespace('cron'), 'USAGE')
                  AND has_database_privilege(r.oid, current_database(), 'CONNECT')
                  AND has_database_privilege(r.oid, %s::text, 'CONNECT')) AS equips_sweeper,
       ARRAY(SELECT pubname::text FROM pg_publication WHERE puballtables ORDER BY 1) AS publications
"""


def _admits_sweeper(server: Server) -> bool:
    """pg_cron would connect as we do: from the server's account, through its socket, with its .pgpass."""
    try:
        with replace(server.endpoint, user=sweep.ROLE).session(server.database):
            return True
    except DatabaseError as error:
        # Both come after authentication, and the rollout is about to remedy them.
        return bool(re.search(f'role "{sweep.ROLE}" does not exist|CONNECT privilege', str(error)))


def _with_extension(cron: Cron, session: Session, database: str) -> Cron:
    (row,) = session.rows(_EXTENSION, database)
    if not row.is_created:
        return replace(cron, schema_is_taken=row.has_schema, publications=row.publications)
    query = f"SELECT jobname::text, {_COLUMNS} FROM cron.job WHERE jobname = ANY (%s)"
    jobs = session.rows(query, list(job_names(database))) if row.names_jobs else []
    return replace(
        cron,
        is_created=True,
        names_jobs=row.names_jobs,
        equips_sweeper=row.equips_sweeper,
        jobs={name: Job(*columns) for name, *columns in jobs},
    )


def observe(server: Server, session: Session, prefers_sweeper: bool) -> Cron:
    """Trying the sweeper's login leaves a line in the log, so that is done only where it matters."""
    settings = dict(session.rows(_SETTINGS))

    def is_on(name: str) -> bool:
        return bool(session.value("SELECT %s::boolean", settings.get(f"cron.{name}", "on")))

    uses_workers, allows_superusers = is_on("use_background_workers"), is_on("enable_superuser_jobs")
    database, layout = settings.get("cron.database_name", server.database), server.layout
    cron = Cron(
        database=database,
        package=None if (layout.pkglibdir / "pg_cron.so").exists() else f"postgresql-{layout.major}-cron",
        is_loaded=session.value("SELECT EXISTS (SELECT FROM pg_settings WHERE name = 'cron.database_name')"),
        uses_workers=uses_workers,
        allows_superusers=allows_superusers,
        socket_dir=server.endpoint.host,
        port=server.port,
        superuser=server.endpoint.user,
        admits_sweeper=uses_workers
        or ((prefers_sweeper or not allows_superusers) and _admits_sweeper(server)),
    )
    if not session.value("SELECT datallowconn FROM pg_database WHERE datname = %s", database):
        return replace(cron, database_exists=False)
    with server.session(database) as home:
        return _with_extension(cron, home, server.database)


def last_failure(server: Server, cron: Cron) -> str | None:
    """What pg_cron recorded of the sweep's latest run, if that failed."""
    with suppress(DatabaseError), server.session(cron.database) as session:
        message: str | None = session.value(
            """SELECT CASE WHEN status = 'failed' THEN return_message END
                 FROM cron.job_run_details JOIN cron.job USING (jobid)
                WHERE jobname = %s ORDER BY runid DESC LIMIT 1""",
            job_names(server.database)[0],
        )
        return message
    return None
