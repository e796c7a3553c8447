"""The lines of the server's log that say why it did not start."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

_RELEVANT = re.compile(r"\b(FATAL|PANIC|WARNING|HINT|DETAIL)\b|terminated by signal|pg_local_cache")
# What any restart logs; and statements, which may hold secrets.
_IRRELEVANT = re.compile(
    r"administrator command|database system is|not yet accepting|STATEMENT|statement:|execute |"
    r"was running:|[Pp]arameters:|Key \(|Failing row"
)


class LogWatch:
    """Remembers where the log files end now."""

    def __init__(self, data_dir: Path, stderr_file: Path) -> None:
        self._data_dir, self._stderr_file = data_dir, stderr_file
        self._ends = {path: path.stat().st_size for path in self._files()}

    def _files(self) -> list[Path]:
        files = [self._stderr_file]
        with suppress(FileNotFoundError):
            collected = (self._data_dir / "current_logfiles").read_text().splitlines()
            files += [self._data_dir / line.split(" ", 1)[1] for line in collected[:1]]
        return [path for path in files if path.is_file()]

    def new_lines(self, other_output: str) -> list[str]:
        lines = other_output.splitlines()
        for path in self._files():
            with path.open("rb") as log:
                log.seek(max(self._ends.get(path, 0), path.stat().st_size - 1_000_000))
                lines += log.read().decode(errors="replace").splitlines()
        relevant = (line for line in lines if _RELEVANT.search(line) and not _IRRELEVANT.search(line))
        return list(dict.fromkeys(relevant))[-20:]
