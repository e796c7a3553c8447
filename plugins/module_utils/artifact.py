"""Sources and builds as archives: made on one machine, checked and used on another."""

from __future__ import annotations

import gzip
import hashlib
import io
import re
import tarfile
from collections.abc import Mapping
from pathlib import Path

from .errors import Failure
from .system import replace_file

LIBRARY_FILE = "pg_local_cache.so"
CONTROL_FILE = "pg_local_cache.control"
SCRIPT_FILES = "pg_local_cache--*.sql"
_SOURCES = ("Makefile", CONTROL_FILE, "sql/*.sql", "src/*.c", "src/*.h")


def read_sources(directory: Path) -> dict[str, bytes]:
    if not (directory / CONTROL_FILE).is_file():
        raise Failure(f"{directory} holds no {CONTROL_FILE}. Correct pg_local_cache_source_dir.")
    paths = (path for pattern in _SOURCES for path in directory.glob(pattern))
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def build_id_of_sources(sources: Mapping[str, bytes]) -> str:
    """The same as `make build-id`."""
    return checksum(b"".join(sources[name] for name in sorted(sources)))[:16]


def build_id_of_library(library: bytes) -> str | None:
    match = re.search(rb"pg_local_cache build ([0-9a-f]{16})", library)
    return match[1].decode() if match else None


def file_name(build: str, major: int, platform: str) -> str:
    return f"pg_local_cache-{build}-pg{major}-{platform}.tar.gz"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksum_file(archive: Path) -> Path:
    return archive.with_name(f"{archive.name}.sha256")


def keep(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    line = f"{checksum(content)}  {path.name}\n"
    replace_file(checksum_file(path), line.encode(), 0o644)
    replace_file(path, content, 0o644)


def pack(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in sorted(files):
            member = tarfile.TarInfo(name)
            member.size = len(files[name])
            archive.addfile(member, io.BytesIO(files[name]))
    return gzip.compress(buffer.getvalue(), mtime=0)


def unpack(content: bytes) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
