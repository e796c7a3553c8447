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


def address(socket_dir: str, port: int) -> str:
    return f"{socket_dir}/.s.PGSQL.{port}"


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
    # Before 1.5, the launcher starts no job while a background worker runs another.
    is_serial: bool = False
    # How we reach the server, and so where the sweeper's login was tried.
    socket_dir: str = ""
    port: int = 5432
    admits_sweeper: bool = True

    database_exists: bool = True
    is_created: bool = False
    schema_is_taken: bool = False
    names_jobs: bool = True
    publications: list[str] = field(default_factory=list)
    equips_sweeper: bool = False
    jobs: dict[str, Job] = field(default_factory=dict)

    @property
    def address(self) -> str | None:
        """Where its jobs have to connect on this server, if they connect at all."""
        return None if self.uses_workers else address(self.socket_dir, self.port)

    def wanted_jobs(self, database: str) -> dict[str, Job]:
        runs = _our_runs(database)
        # By number, since a run that could not start has no time. A database can set any search path.
        pruning = (
            f"SET search_path = pg_catalog, pg_temp; DELETE FROM {runs} "
            f"AND runid <= (SELECT runid FROM {runs} ORDER BY runid DESC OFFSET {KEPT_RUNS} LIMIT 1)"
        )
        command = sweep.BRIEF_COMMAND if self.is_serial else sweep.COMMAND
        sweeping = Job("* * * * *", command, database, sweep.ROLE, self.socket_dir, self.port)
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


def observe(server: Server, session: Session) -> Cron:
    settings = dict(session.rows(_SETTINGS))
    uses_workers = session.value("SELECT %s::boolean", settings.get("cron.use_background_workers", "on"))
    version = session.value("SELECT default_version FROM pg_available_extensions WHERE name = 'pg_cron'")
    database, layout = settings.get("cron.database_name", server.database), server.layout
    cron = Cron(
        database=database,
        package=None if (layout.pkglibdir / "pg_cron.so").exists() else f"postgresql-{layout.major}-cron",
        is_loaded=session.value("SELECT EXISTS (SELECT FROM pg_settings WHERE name = 'cron.database_name')"),
        uses_workers=uses_workers,
        is_serial=uses_workers and bool(re.match(r"1\.4\b", version or "")),
        socket_dir=server.endpoint.host,
        port=server.port,
        admits_sweeper=uses_workers or _admits_sweeper(server),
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


def long_running_job(server: Server, cron: Cron) -> str | None:
    """A job that has run for over a minute in a background worker. With cron.log_run off it has no name."""
    with suppress(DatabaseError), server.session(cron.database) as session:
        description: str | None = session.value(
            """SELECT concat('job ', '"' || jobname || '" ', 'in process ', a.pid)
                 FROM pg_stat_activity AS a
                 LEFT JOIN cron.job_run_details AS d ON d.job_pid = a.pid AND d.status = 'running'
                 LEFT JOIN cron.job USING (jobid)
                WHERE a.backend_type = 'pg_cron'
                  AND coalesce(d.start_time, a.backend_start) < now() - interval '1 minute'
                ORDER BY a.backend_start, d.runid DESC LIMIT 1"""
        )
        return description
    return None
