"""What the developer's side and the supervisor both know about a set of guests."""

from dataclasses import dataclass
from pathlib import Path

ACCOUNT = "deploy"
# Every session has a /run of its own, so one path serves them all.
RUNTIME_DIR = Path("/run/guests")
SSH_CONFIG = RUNTIME_DIR / "ssh_config"


@dataclass(frozen=True)
class Release:
    suite: str
    postgres_major: int


RELEASES = {"debian12": Release("bookworm", 15), "debian13": Release("trixie", 17)}


@dataclass(frozen=True)
class Guest:
    name: str
    image: str  # a key of RELEASES


@dataclass(frozen=True)
class Request:
    """Boot these guests, and run this command beside them as this account."""

    guests: list[Guest]
    virtual: bool
    command: list[str]
    environment: dict[str, str]
    uid: int
    gid: int
    groups: list[int]
