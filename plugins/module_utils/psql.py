"""Queries through the server's own psql, for looking at a host on which nothing may be installed."""

from __future__ import annotations

import csv
import io
import json
import os
import re
import shutil
import subprocess
from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from .errors import Failure
from .postmaster import Postmaster
from .system import Account


class PsqlError(Exception):
    def __init__(self, output: str) -> None:
        match = re.search(r"^\S.*?:  ([0-9A-Z]{5}): (.*)", output, re.MULTILINE)
        self.sqlstate = match[1] if match else None
        super().__init__(
            f"{match[2].rstrip('.')}." if match else output.strip().removeprefix("psql: error: ")
        )


def literal(value: object) -> str:
    """Of no type yet, like a parameter."""
    if value is None:
        return "NULL"
    if isinstance(value, list):
        escaped = (re.sub(r'["\\]', r"\\\g<0>", str(each)) for each in value)
        value = "{" + ",".join(f'"{each}"' for each in escaped) + "}"
    return "E'{}'".format(re.sub(r"['\\]", r"\g<0>\g<0>", str(value)))


@cache
def _row_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Row", names, rename=True)


def _row(line: str) -> Any:
    names, values = zip(*json.loads(line))
    return _row_type(names)(*values)


def _program(data_dir: Path, account: Account) -> str:
    places = [os.environ.get("PATH", os.defpath)]
    if postmaster := Postmaster.of(data_dir):
        with account.assumed():
            places.insert(0, os.path.dirname(os.readlink(postmaster.proc / "exe")))
    if program := shutil.which("psql", path=os.pathsep.join(places)):
        return program
    raise Failure("This host has neither psql nor psycopg 3 (python3-psycopg on Debian). Install one.")


class Psql:
    """A process for each statement, which is a SELECT, a SHOW or an EXPLAIN in JSON. Values come as JSON."""

    def __init__(
        self, connection: Mapping[str, Any], data_dir: Path, account: Account, password: str | None = None
    ) -> None:
        words = (
            "{}='{}'".format(key, re.sub(r"['\\]", r"\\\g<0>", str(each))) for key, each in connection.items()
        )
        self._command = [
            _program(data_dir, account),
            *("--no-psqlrc", "--no-password", "--quiet", "--no-align", "--tuples-only"),
            *("--set=ON_ERROR_STOP=1", "--set=VERBOSITY=verbose", f"--dbname={' '.join(words)}"),
        ]
        identity = {"user": account.uid, "group": account.gid, "extra_groups": []}
        self._options: dict[str, Any] = identity if os.geteuid() == 0 else {}
        if password:
            self._options["env"] = {**os.environ, "PGPASSWORD": password}
        self._settings = ""

    def _run(self, statement: str, *flags: str, seconds: float | None = None) -> str:
        script = f"{self._settings}{statement};\n".encode()
        try:
            done = subprocess.run(
                [*self._command, *flags],
                input=script,
                capture_output=True,
                cwd="/",
                timeout=seconds,
                check=False,
                **self._options,
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
        if done.returncode:
            raise PsqlError(done.stderr.decode(errors="replace"))
        return str(done.stdout, errors="replace")

    def rows(self, query: str, parameters: Sequence[object]) -> list[Any]:
        if parameters:
            query %= tuple(map(literal, parameters))
        if query.startswith("SHOW "):
            return [(self._run(query).removesuffix("\n"),)]
        if query.startswith("EXPLAIN "):
            return [(json.loads(self._run(query)),)]
        # Pairs rather than an object, since columns have an order and may share a name.
        output = self._run(
            "SELECT (SELECT jsonb_agg(jsonb_build_array(key, value)) FROM json_each(row_to_json(result.*)))"
            f" FROM (\n{query}\n) AS result"
        )
        return [_row(line) for line in output.split("\n") if line]

    def records(self, command: str, seconds: float) -> list[dict[str, str]]:
        """Values as text, for a server that is not PostgreSQL."""
        output = self._run(command, "--csv", "--pset=tuples_only=off", seconds=seconds)
        return list(csv.DictReader(io.StringIO(output)))

    def is_rejected(self) -> bool:
        try:
            self._run("SELECT")
        except PsqlError as error:
            return "the database system is" in str(error)
        return False

    def set(self, name: str, value: str) -> None:
        self._settings += f"SET {name} = {literal(value)};\n"
