"""The Patroni that manages a data directory, found through its process and its own configuration."""

from __future__ import annotations

import json
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import Failure
from .patroni_api import Api
from .postmaster import Launch
from .system import Account, processes, run

# Where Patroni keeps a copy of the dynamic configuration that it has applied.
APPLIED_FILE = "patroni.dynamic.json"
# Patroni's own loader knows its directories of files and its environment variables.
_PRINT_CONFIGURATION = (
    "import json, sys; from patroni.config import Config; "
    "json.dump(Config(sys.argv[1], validator=None)._local_configuration, sys.stdout, default=str)"
)


@dataclass(frozen=True)
class Patroni:
    name: str
    scope: str
    api: Api
    # Where its local configuration is, and the parameters there, which beat those in the DCS.
    source: str
    parameters: dict[str, Any] = field(repr=False)
    # Its logins to PostgreSQL, by purpose.
    logins: dict[str, dict[str, Any]] = field(repr=False)


def has_managed(data_dir: Path) -> bool:
    """A copy of a member has these traces too."""
    with suppress(FileNotFoundError):
        if b"overwritten by Patroni" in (data_dir / "postgresql.conf").read_bytes()[:200]:
            return True
    return (data_dir / APPLIED_FILE).exists()


def _daemons(account: Account) -> Iterator[tuple[Launch, Path, str]]:
    """Each with its working directory and the argument that names its configuration."""
    for process in processes():
        with suppress(OSError):
            interpreter, *words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            names = [Path(word).name for word in words]
            if "python" in interpreter and "patroni" in names and Account.owning(process).uid == account.uid:
                arguments = words[names.index("patroni") + 1 :]
                with account.assumed():
                    directory = (process / "cwd").readlink()
                yield Launch.of(process), directory, next(word for word in arguments if word[:1] != "-")


def _tls(local: Mapping[str, Any], overrides: Mapping[str, Any], directory: Path) -> ssl.SSLContext:
    """Always verified, whatever ctl.insecure says."""
    restapi, ctl = local["restapi"], local.get("ctl") or {}
    authority = overrides["patroni_ca_file"] or ctl.get("cacert") or restapi.get("cafile")
    own = {"certfile": overrides["patroni_cert_file"], "keyfile": overrides["patroni_key_file"]}
    wants_one = str(restapi.get("verify_client", "none")).lower() != "none"
    client = next((each for each in (own, ctl, restapi if wants_one else {}) if each.get("certfile")), None)
    try:
        context = ssl.create_default_context(cafile=directory / authority if authority else None)
        # From Python 3.13 on this rejects the home-made authorities that Patroni itself accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if client:
            key = directory / (client.get("keyfile") or client["certfile"])
            context.load_cert_chain(
                directory / client["certfile"], key, str(client.get("keyfile_password", ""))
            )
    except OSError as error:
        raise Failure(
            f"The TLS files for Patroni's API cannot be loaded: {error}. Correct the "
            "pg_local_cache_patroni variables, or restapi and ctl in Patroni's configuration."
        ) from error
    return context


def _api(local: Mapping[str, Any], overrides: Mapping[str, Any], directory: Path) -> Api:
    restapi = local["restapi"]
    address = restapi.get("connect_address") or restapi["listen"]
    url = overrides["patroni_url"] or f"{'https' if restapi.get('certfile') else 'http'}://{address}"
    login = restapi.get("authentication")
    return Api(
        url,
        _tls(local, overrides, directory) if url.startswith("https:") else None,
        f"{login['username']}:{login['password']}" if login else restapi.get("auth"),
    )


def discover(data_dir: Path, overrides: Mapping[str, Any]) -> Patroni | None:
    """`overrides` is the `server` option of a module."""
    for launch, directory, source in _daemons(Account.owning(data_dir)):
        options = {**launch.options, "cwd": directory}
        # The loader's complaints quote the file, passwords and all.
        with suppress(Failure):
            printed = run([launch.arguments[0], "-c", _PRINT_CONFIGURATION, source], timeout=60, **options)
            local = json.loads(printed)
            postgresql = local.get("postgresql") or {}
            if (directory / postgresql.get("data_dir", "")).resolve() == data_dir.resolve():
                break
    else:
        return None
    return Patroni(
        name=str(local["name"]),
        scope=str(local["scope"]),
        api=_api(local, overrides, directory),
        source=source or "Patroni's environment",
        parameters=postgresql.get("parameters") or {},
        logins=postgresql.get("authentication") or {},
    )
