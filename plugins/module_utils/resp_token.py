"""The file that holds the RESP token. No message and no result may carry the token itself."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import stat
from dataclasses import dataclass
from pathlib import Path

from .errors import Failure
from .settings import TOKEN_FILE
from .system import Account, replace_file, staging_path


def checked(given: str | None) -> bytes | None:
    """Ansible blanks a secret wherever it occurs in a result, so a short one would garble the plan."""
    token = (given or "").strip()
    if token and not re.fullmatch(r"[!-~]{16,1024}", token):
        raise Failure(
            "pg_local_cache_resp_token must be 16 to 1024 ASCII characters, without spaces. "
            "Give such a token, or none to have one generated."
        )
    return token.encode() or None


@dataclass(frozen=True)
class TokenFile:
    data_dir: Path

    @property
    def path(self) -> Path:
        return self.data_dir / TOKEN_FILE

    def exists(self) -> bool:
        return os.path.lexists(self.path) or os.path.lexists(staging_path(self.path))

    def read(self) -> bytes | None:
        """Root follows no link that the server's account may have put there."""
        if self.path.is_symlink() or not self.path.is_file():
            return None
        with open(os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            return file.read().rstrip(b"\r\n") or None

    def fingerprint(self, salt: str) -> str | None:
        """Enough to tell whether two members have the same token, and too little to find it by."""
        token = self.read()
        return hashlib.pbkdf2_hmac("sha256", token, salt.encode(), 10_000, 4).hex() if token else None

    def is_current(self, declared: bytes | None) -> bool:
        token = self.read()
        if token is None or declared not in (None, token):
            return False
        status = self.path.stat()
        return stat.S_IMODE(status.st_mode) == 0o600 and status.st_uid == Account.owning(self.data_dir).uid

    def write(self, declared: bytes | None) -> None:
        token = declared or self.read() or secrets.token_hex(32).encode()
        replace_file(self.path, token + b"\n", 0o600, Account.owning(self.data_dir))

    def delete(self) -> None:
        staging_path(self.path).unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)
