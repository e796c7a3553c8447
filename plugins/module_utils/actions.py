"""Changes that are worked out in full before the first is made, so that a refusal leaves nothing behind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .module import lines_diff
from .system import locked_directory, remove_empty_directories, replace_file, staging_path

Files = Mapping[Path, str]


@dataclass(frozen=True)
class Action:
    sentence: str
    carry_out: Callable[[], object]


def perform(heading: str, actions: Sequence[Action], check_mode: bool) -> dict[str, Any]:
    for action in [] if check_mode else actions:
        action.carry_out()
    done = [action.sentence for action in actions]
    return {"changed": bool(done), "changes": done, "diff": lines_diff(heading, [], done)}


def host_turn() -> AbstractContextManager[None]:
    """For what clusters on one host share. The directory is one that is there before and after us."""
    return locked_directory(Path("/etc"), 900, "Another run is still changing this host's monitoring.")


def outdated(files: Files) -> dict[Path, str]:
    return {
        path: text for path, text in files.items() if not path.exists() or path.read_bytes() != text.encode()
    }


def write_public(files: Files) -> None:
    """Readable by other accounts, whatever the umask."""
    for path, text in files.items():
        for directory in reversed(path.parents):
            if not directory.exists():
                directory.mkdir()
                directory.chmod(0o755)
        replace_file(path, text.encode(), 0o644)


def delete(*paths: Path, then_if_empty: Sequence[Path] = ()) -> None:
    for path in paths:
        staging_path(path).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
    remove_empty_directories(*then_if_empty)
