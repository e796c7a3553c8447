"""Compiling the extension with PGXS, in a temporary directory."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .errors import Failure
from .system import run


@dataclass(frozen=True)
class Tools:
    """What is `missing` is named as Debian's packages. No package cures a `fault`."""

    missing: list[str]
    fault: str | None = None

    def problems(self, can_install: bool) -> list[str]:
        if self.missing and not can_install:
            return [
                f"Compiling needs {', '.join(self.missing)} (as Debian names them). Install them, "
                "or compile elsewhere with pg_local_cache_build_host."
            ]
        return [self.fault] if self.fault else []


@dataclass(frozen=True)
class Toolchain:
    pg_config: Path
    major: int

    def _ask(self, question: str) -> str:
        return run([self.pg_config, f"--{question}"]).strip()

    @property
    def _search_path(self) -> str:
        # Some distributions of PostgreSQL keep the compiler that built them beside pg_config.
        return os.pathsep.join([str(self.pg_config.parent), os.environ.get("PATH", os.defpath)])

    @property
    def _is_debians(self) -> bool:
        return self.pg_config == Path(f"/usr/lib/postgresql/{self.major}/bin/pg_config")

    def inspect(self) -> Tools:
        try:
            return Tools(self._missing())
        except Failure as error:
            return Tools([], str(error))

    def _missing(self) -> list[str]:
        headers = f"postgresql-server-dev-{self.major}"
        compiler, has_headers = "gcc", False
        if self.pg_config.exists():
            version = self._ask("version")
            if not version.split()[1].startswith(str(self.major)):
                raise Failure(
                    f"{self.pg_config} belongs to {version}, but the server is PostgreSQL {self.major}. "
                    "Correct pg_local_cache_pg_config, or drop it."
                )
            compiler = self._ask("cc").split()[0]
            has_headers = Path(self._ask("includedir-server"), "postgres.h").exists()
        if not has_headers and not self._is_debians:
            raise Failure(
                f"{self.pg_config} is missing, or the server's headers are. Install PostgreSQL's "
                "development files, or set pg_local_cache_pg_config or pg_local_cache_build_host."
            )
        has_compiler = shutil.which(compiler, path=self._search_path)
        present = {
            "make": shutil.which("make", path=self._search_path),
            "gcc": has_compiler,
            "libc6-dev": not self._is_debians or Path("/usr/include/stdio.h").exists(),
            # Debian's server headers include Kerberos's, without depending on them.
            "libkrb5-dev": not self._is_debians or Path("/usr/include/gssapi.h").exists(),
            headers: has_headers,
        }
        return [package for package, found in present.items() if not found]

    def compile(self, sources: Mapping[str, bytes]) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory(prefix="pg_local_cache-") as scratch:
            tree, staging = Path(scratch, "source"), Path(scratch, "staging")
            for name, content in sources.items():
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                (tree / name).write_bytes(content)
            # At low priority, since the machine is serving a database. Bitcode would need clang.
            make = ["nice", "make", "--silent", f"--jobs={min(os.cpu_count() or 1, 4)}", "install"]
            variables = [f"PG_CONFIG={self.pg_config}", f"DESTDIR={staging}", "with_llvm=no"]
            try:
                run([*make, *variables], cwd=tree, env={**os.environ, "PATH": self._search_path})
            except Failure as error:
                raise Failure(f"The build failed, and the server was not touched. {error}") from error
            return {path.name: path.read_bytes() for path in staging.rglob("*") if path.is_file()}
