"""Other versions of Python and of ansible-core than those of our own environment, fetched on first use."""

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
            run(prefix / "bin/python", "-m", "pip", "install", "--no-compile", *requirements)
            (home / "complete").touch()
    return prefix / "bin"


def python(version: str) -> Path:
    """From conda-forge, with psycopg: beside the oldest Python the oldest, otherwise the newest."""

    def create(prefix: Path) -> None:
        run("micromamba", "create", "--yes", "-p", prefix, "-c", "conda-forge", f"python={version}", "pip")

    psycopg = "psycopg[binary]" + ("==3.1.*" if version == OLDEST_HOST_PYTHON else "")
    return _programs(f"python-{version}", create, psycopg) / "python"


def ansible_core(version: str, python_version: str | None = None) -> Path:
    """The programs of the last release in a series, such as 2.16, with no collection beside them."""
    base = python(python_version) if python_version else Path(sys.executable).resolve()
    return _programs(
        "-".join(filter(None, ["ansible-core", version, python_version])),
        lambda prefix: run(base, "-m", "venv", prefix),
        f"ansible-core=={version}.*",
    )
