"""Our files in a PostgreSQL installation, which several clusters may share."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import artifact
from .artifact import CONTROL_FILE, LIBRARY_FILE, SCRIPT_FILES
from .errors import Failure
from .state import StateDirectory
from .system import locked_directory, processes, replace_file, stage_file, staging_path


@dataclass(frozen=True)
class Installed:
    """`build` is set only when the files are complete."""

    files: list[str]
    build: str | None
    foreign_library: str | None


def foreign_build_problem(evidence: str) -> str:
    return (
        f"Another pg_local_cache, not built by this collection, is installed: {evidence}. Remove it first: "
        "DROP EXTENSION pg_local_cache in every database, take it out of shared_preload_libraries, restart, "
        "and delete its library, control file and scripts."
    )


@dataclass(frozen=True)
class Installation:
    pkglibdir: Path
    sharedir: Path
    replaced_builds: Path

    @property
    def library(self) -> Path:
        return self.pkglibdir / LIBRARY_FILE

    @property
    def _scripts(self) -> Path:
        return self.sharedir / "extension"

    def _files(self) -> list[Path]:
        candidates = [self.library, self._scripts / CONTROL_FILE, *sorted(self._scripts.glob(SCRIPT_FILES))]
        return [path for path in candidates if path.exists()]

    def inspect(self) -> Installed:
        files = self._files()
        build = artifact.build_id_of_library(self.library.read_bytes()) if self.library in files else None
        is_complete = self._scripts / CONTROL_FILE in files and any(
            path.match(SCRIPT_FILES) for path in files
        )
        return Installed(
            files=[str(path) for path in files],
            build=build if is_complete else None,
            foreign_library=str(self.library) if self.library in files and not build else None,
        )

    def exclusive(self) -> AbstractContextManager[None]:
        return locked_directory(self.pkglibdir, 300, f"Another run is still changing {self.pkglibdir}.")

    def _kept(self, build: str) -> Path:
        return self.replaced_builds / f"{build}.tar.gz"

    def _keep_current_build(self) -> None:
        build = self.inspect().build
        if build and not self._kept(build).exists():
            self.replaced_builds.mkdir(parents=True, exist_ok=True)
            files = {path.name: path.read_bytes() for path in self._files()}
            replace_file(self._kept(build), artifact.pack(files), 0o644)

    @contextmanager
    def candidate(self, library: bytes) -> Iterator[Path]:
        """The library under a name that no server loads, but on the mount where it will be loaded from."""
        path = stage_file(self.library, library, 0o755)
        try:
            yield path
        finally:
            path.unlink()

    def install(self, files: Mapping[str, bytes]) -> None:
        self._keep_current_build()
        # The library carries the build id, so it goes last: an interrupted install reads as not done.
        for name in sorted(set(files) - {LIBRARY_FILE}):
            replace_file(self._scripts / Path(name).name, files[name], 0o644)
        replace_file(self.library, files[LIBRARY_FILE], 0o755)

    def restore(self, build: str) -> None:
        with self.exclusive():
            if self.inspect().build == build:
                return
            if not self._kept(build).exists():
                raise Failure(f"Build {build} was not replaced by a rollout, so no copy of it was kept.")
            self.install(artifact.unpack(self._kept(build).read_bytes()))

    def remove(self) -> None:
        for path in [*reversed(self._files()), staging_path(self.library)]:
            path.unlink(missing_ok=True)
        if self.replaced_builds.exists():
            shutil.rmtree(self.replaced_builds)

    def other_users(self, states: StateDirectory, data_dir: Path) -> list[str]:
        """Data directories of clusters that were rolled out to, or that have the library loaded."""
        users = {state.data_dir for state in states.clusters() if Path(state.pkglibdir) == self.pkglibdir}
        library = bytes(self.library.resolve())
        for process in processes():
            with suppress(OSError):
                is_server = (process / "comm").read_bytes() in (b"postgres\n", b"postmaster\n")
                if is_server and library in (process / "maps").read_bytes():
                    users.add(os.readlink(process / "cwd"))
        return sorted({os.path.realpath(user) for user in users} - {os.path.realpath(data_dir)})
