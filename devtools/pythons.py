"""Python environments other than our own, fetched on first use."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from devtools.machine import CACHE, run
from plugins.module_utils.system import locked_directory

OLDEST_HOST_PYTHON = "3.9"


def _programs(name: str, create: Callable[[Path], object], *requirements: str) -> Path:
    (home := CACHE / name).mkdir(parents=True, exist_ok=True)
    prefix = home / "environment"
    with locked_directory(home, 600, f"Another test is still fetching {name}."):
        if not (home / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            create(prefix)
            run(prefix / "bin/python", "-m", "pip", "install", *requirements)
            (home / "complete").touch()
    return prefix / "bin"


def python(version: str) -> Path:
    """From conda-forge, with psycopg: beside the oldest Python the oldest, otherwise the newest."""

    def create(prefix: Path) -> None:
        run("micromamba", "create", "--yes", "-p", prefix, "-c", "conda-forge", f"python={version}", "pip")

    psycopg = "psycopg[binary]" + ("==3.1.*" if version == OLDEST_HOST_PYTHON else "")
    return _programs(f"python-{version}", create, "--no-compile", psycopg) / "python"


def virtual_environment(name: str, *requirements: str, base: Path | None = None) -> Path:
    """Its programs. By default it has the Python under our own environment."""
    interpreter = base or Path(sys.executable).resolve()
    return _programs(name, lambda prefix: run(interpreter, "-m", "venv", prefix), *requirements)


def ansible_core(version: str, python_version: str | None = None) -> Path:
    """The programs of the last release in a series, such as 2.16, with no collection beside them."""
    name = "-".join(filter(None, ["ansible-core", version, python_version]))
    base = python(python_version) if python_version else None
    return virtual_environment(name, "--no-compile", f"ansible-core=={version}.*", base=base)
