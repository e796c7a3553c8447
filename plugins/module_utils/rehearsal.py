"""Loading a library and its settings once, beside the running server, before anything depends on them."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from . import configure, preload
from .conffile import quote
from .detached import run_detached
from .errors import Failure
from .postmaster import Launch
from .server import Server
from .settings import full_name
from .system import run


def rehearse(
    server: Server, settings: Mapping[str, str] | None, library: Path | None = None, cron: bool = False
) -> None:
    """With no settings the cache is left out. `library` stands in for the installed one."""
    configuration, launch = server.configuration(), server.postmaster().launch()
    libraries = preload.edited(configure.staged_preload(configuration), settings is not None, cron or None)
    overrides = {preload.SETTING: preload.with_ours_from(libraries, library) if library else libraries}
    if settings is not None:
        complete = configure.expected_settings(configuration, launch.settings, settings)
        overrides.update({full_name(name): value for name, value in complete.items()})

    def job() -> None:
        with tempfile.TemporaryDirectory(prefix="pg_local_cache-", dir="/tmp") as name:
            os.chown(name, launch.uid, -1)
            load = _load_in_scratch_cluster if server.layout.major == 14 else _load_without_starting
            load(server, launch, Path(name), overrides)

    try:
        if Path(launch.value_at_next_start("data_directory")).resolve() != server.data_dir.resolve():
            raise Failure("Its command line and configuration now lead to another data directory.")
        # Detached, so that a run killed now leaves no scratch server behind.
        run_detached("rehearsal", job, 600)
    except Failure as error:
        raise Failure(
            f"The server would not start again, so it was left running as it is. {error}"
        ) from error


def _load_without_starting(server: Server, launch: Launch, scratch: Path, overrides: dict[str, str]) -> None:
    """To size shared memory, postgres loads every library. It needs a data directory to lock meanwhile."""
    (scratch / "global").mkdir()
    for name in ("PG_VERSION", "global/pg_control", "postgresql.auto.conf"):
        with suppress(FileNotFoundError):
            shutil.copyfile(server.data_dir / name, scratch / name)
    for path in scratch.rglob("*"):
        os.chown(path, launch.uid, -1)
    places = {"config_file": server.layout.config_file, "data_directory": scratch}
    options = [f"--{name}={value}" for name, value in {**places, **overrides}.items()]
    launch.value_at_next_start("shared_memory_size", "-D", str(scratch), *options)


def _load_in_scratch_cluster(
    server: Server, launch: Launch, scratch: Path, overrides: dict[str, str]
) -> None:
    """PostgreSQL 14 loads libraries only when it really starts."""
    search_paths = {name: value for name, value in launch.environment.items() if name.endswith("PATH")}
    options = {**launch.options, "cwd": scratch, "env": search_paths}
    data, log = scratch / "data", scratch / "log"
    run([server.layout.bindir / "initdb", "--no-sync", "--no-locale", "--auth=reject", data], **options)
    settings = {
        "listen_addresses": "",
        "unix_socket_directories": str(scratch),
        "shared_buffers": "16MB",
        "huge_pages": "off",
        "dynamic_library_path": launch.value_at_next_start("dynamic_library_path"),
        **overrides,
    }
    with (data / "postgresql.conf").open("a") as conf:
        conf.writelines(f"{name} = {quote(value)}\n" for name, value in settings.items())
    pg_ctl: list[str | Path] = [server.layout.bindir / "pg_ctl", "--pgdata", data, "--log", log]
    try:
        run([*pg_ctl, "start"], **options)
    except Failure as error:
        raise Failure(log.read_text(errors="replace").strip()) from error
    finally:
        if (data / "postmaster.pid").exists():
            with suppress(Failure):
                run([*pg_ctl, "stop", "--mode=immediate"], **options)
