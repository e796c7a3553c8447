"""The managed server, as its sessions, its files and its Patroni describe it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from . import configure, patroni, preload, replication
from .conffile import Configuration
from .database import DatabaseError, Endpoint, Session
from .dcs import DcsConfiguration
from .errors import Failure
from .installation import Installation
from .location import Location
from .patroni import Patroni
from .settings import MANAGED, PREFIX, SLOTS, Setup
from .state import State
from .system import wait_until

MAJORS = range(14, 19)
ELECTION_SECONDS = 60


@dataclass(frozen=True)
class Layout:
    major: int
    config_file: Path
    bindir: Path
    pkglibdir: Path
    sharedir: Path


class Server(Location):
    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self.database: str = options["database"]
        self.endpoint = Endpoint(
            str(self.socket_dir), self.port, options["user"], self.data_dir, self.account
        )

    def session(self, database: str | None = None) -> Session:
        return self.endpoint.session(database or self.database)

    def cluster_session(self) -> Session:
        """For what is the same in every database. The declared one may be misspelled, or dropped."""
        self.postmaster()
        try:
            return self.session()
        except DatabaseError as error:
            try:
                return self.session("postgres")
            except DatabaseError:
                if error.is_from_load:
                    raise error from None
                remedy = "pg_local_cache_pg_user must be a superuser that the server's account can log in as."
                if self.endpoint.rejects_connections(self.database):
                    remedy = "Run again once the server is up."
                raise Failure(f"Could not connect as {self.endpoint.user}: {error}\n{remedy}") from error

    @cached_property
    def layout(self) -> Layout:
        with self.cluster_session() as session:
            if session.value("SHOW is_superuser") != "on":
                raise Failure(f"{self.endpoint.user} is not a superuser. Name one in pg_local_cache_pg_user.")
            major = int(session.value("SHOW server_version_num")) // 10000
            if major not in MAJORS:
                raise Failure(
                    f"This is PostgreSQL {major}. pg_local_cache needs {MAJORS[0]} to {MAJORS[-1]}."
                )
            paths = dict(session.rows("SELECT name, setting FROM pg_config"))
            directories = (Path(paths[name]) for name in ("BINDIR", "PKGLIBDIR", "SHAREDIR"))
            return Layout(major, Path(session.value("SHOW config_file")), *directories)

    @property
    def installation(self) -> Installation:
        return self.installation_at(self.layout.pkglibdir, self.layout.sharedir)

    def installation_at(self, pkglibdir: Path, sharedir: Path) -> Installation:
        return Installation(pkglibdir, sharedir, self.state_directory.replaced_builds(pkglibdir))

    def installed_build(self) -> str:
        if build := self.installation.inspect().build:
            return build
        raise Failure(f"pg_local_cache is not installed in {self.layout.pkglibdir}. Run rollout.yml.")

    @cached_property
    def patroni(self) -> Patroni | None:
        if not patroni.has_managed(self.data_dir):
            return None
        found = patroni.discover(self.data_dir, self.options)
        if found is None and self.options["service_manager"] == "auto":
            raise Failure(
                f"Patroni has managed {self.data_dir}, but no Patroni with a readable configuration runs "
                "for it. Start it. If this server has left Patroni, set pg_local_cache_service_manager."
            )
        return found

    def is_standby(self) -> bool:
        with self.cluster_session() as session:
            return replication.is_standby(session)

    def takes_writes(self) -> bool:
        """Waits out an election, so that one member of a Patroni cluster says yes."""
        member = self.patroni if self.is_standby() else None

        def is_decided(member: Patroni) -> bool:
            view = member.api.cluster()
            leads_standbys = view.leader is not None and view.leader.role == "standby_leader"
            return leads_standbys or view.is_led_by_another(member.name) or not self.is_standby()

        if member and not wait_until(lambda: is_decided(member), ELECTION_SECONDS, interval=0.5):
            raise Failure(f"The Patroni cluster {member.scope} has no leader. Run again when it has one.")
        return not self.is_standby()

    def configuration(self) -> Configuration:
        return self.configuration_at(self.layout.config_file)

    def configuration_at(self, config_file: Path) -> Configuration:
        files, member = Configuration.read(config_file, self.data_dir), self.patroni
        if member is None:
            return files
        return DcsConfiguration.over(
            files, member.api.dynamic_configuration(), member.parameters, member.source
        )

    def expected(
        self,
        build: str | None,
        settings: Mapping[str, str],
        has_cron: bool = False,
        configuration: Configuration | None = None,
    ) -> Setup:
        files, command_line = configuration or self.configuration(), self.postmaster().launch().settings
        return Setup(build, configure.expected_settings(files, command_line, settings), has_cron)

    def staged(self, configuration: Configuration | None = None) -> Setup:
        """What the server would run after a restart."""
        configuration = configuration or self.configuration()
        libraries = configure.staged_preload(configuration)
        settings = configure.staged_settings(configuration)
        if not preload.has_ours(libraries):
            return Setup(settings={SLOTS: settings[SLOTS]} if SLOTS in settings else {})
        has_cron = preload.has(libraries, preload.CRON)
        return self.expected(self.installed_build(), settings, has_cron, configuration)

    def remember(self, restart: dict[str, Any] | None = None) -> State:
        interrupted = self.interrupted_restart()
        state = State(
            data_dir=str(self.data_dir),
            socket_dir=str(self.socket_dir),
            port=self.port,
            config_file=str(self.layout.config_file),
            pkglibdir=str(self.layout.pkglibdir),
            sharedir=str(self.layout.sharedir),
            restart=restart or (interrupted.restart if interrupted else None),
        )
        self.state_file.write(state)
        return state

    def running(self, only_from: Path | None = None) -> Setup:
        """What is in force. A value that a role or a database overrides says nothing of the server's."""
        with self.cluster_session() as session:
            rows = session.rows(
                """SELECT replace(name, %s, '') AS name, setting, sourcefile FROM pg_settings
                   WHERE (starts_with(name, %s) OR name = %s)
                     AND source NOT IN ('global', 'database', 'user', 'database user')""",
                PREFIX,
                PREFIX,
                SLOTS,
            )
            libraries = session.value(f"SHOW {preload.SETTING}")
        return Setup(
            next((row.setting for row in rows if row.name == "build_id"), None),
            {
                row.name: row.setting
                for row in rows
                if row.name in MANAGED and (only_from is None or row.sourcefile == str(only_from))
            },
            preload.loads(libraries, preload.CRON),
        )
