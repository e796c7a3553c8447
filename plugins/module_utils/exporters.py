"""Monitoring on a database host: from what is there to the actions that set it up or remove it."""

from __future__ import annotations

import os
import pwd
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import exporter_units, monitor_role, resp_port
from .actions import Action
from .errors import Failure
from .exporter_endpoint import Endpoint, Listener
from .exporter_record import Records
from .exporter_units import PROGRAMS, Units, units_at
from .monitor_functions import NAME
from .monitor_role import MARK
from .server import Server
from .service_package import ServicePackage
from .system import Account, Platform, run, wait_until

GOOD_SCRAPE = ("pg_up 1", "pg_exporter_last_scrape_error 0", "pg_local_cache_up{")


def _account_comment() -> str | None:
    try:
        return pwd.getpwnam(NAME).pw_gecos
    except KeyError:
        return None


def _provide_account() -> list[Action]:
    if _account_comment() not in (None, MARK):
        raise Failure(f"This host has an account named {NAME} that monitoring did not create. Rename it.")
    options = ["--system", "--user-group", "--home-dir=/nonexistent", "--shell=/usr/sbin/nologin"]
    creation = partial(run, ["useradd", *options, f"--comment={MARK}", NAME])
    return [] if _account_comment() else [Action(f"create the account {NAME}", creation)]


def _packages(server: Server) -> list[ServicePackage]:
    return [ServicePackage(program, server.state_directory.path) for program in PROGRAMS]


def _provide_packages(server: Server, may_install: bool) -> list[Action]:
    missing = [each for each in _packages(server) if each.is_unfinished or not shutil.which(each.name)]
    if missing and not (may_install and Platform.of_this_host().has_apt):
        names = " and ".join(each.name for each in missing)
        raise Failure(f"Monitoring needs {names} on root's PATH, and may not install packages here.")
    return [Action(f"install {each.name}, leaving its own unit off", each.install) for each in missing]


def _require_free_ports(endpoint: Endpoint, records: Records) -> None:
    remedy = "Set pg_local_cache_exporter_port to the first of two free ports."
    for other in records.others:
        if other.port and abs(other.port - endpoint.port) < len(PROGRAMS):
            raise Failure(f"The exporters of {other.data_dir} have the ports from {other.port} on. {remedy}")
    held = (
        [units.port for units in units_at(records.own.port) if units.is_listening()]
        if records.own.port
        else []
    )
    for listener in endpoint.listeners():
        # With no port, only the address is tried.
        port = 0 if listener.port in held else listener.port
        if obstacle := resp_port.obstacle(listener.host, port, Account(0, 0)):
            raise Failure(
                f"The exporters cannot listen on {listener}: {obstacle}. "
                f"Check pg_local_cache_exporter_address. {remedy}"
            )


def _files(server: Server, units: Units, listener: Listener) -> dict[Path, str]:
    program = str(shutil.which(units.program))
    if units.program == PROGRAMS[0]:
        invocation = exporter_units.postgres_exporter(
            program, units.queries, server.socket_dir, server.port, server.database
        )
    else:
        invocation = exporter_units.node_exporter(program)
    return units.files(listener, invocation)


def _start(units: Units, files: Callable[[], dict[Path, str]]) -> None:
    units.start(files())


def _remove_units(records: Records) -> list[Action]:
    port = records.own.port
    return [Action(f"remove {units.name}", units.remove) for units in (units_at(port) if port else [])]


def provide(
    server: Server, records: Records, endpoint: Endpoint, prometheus: dict[str, str] | None, may_install: bool
) -> list[Action]:
    if os.geteuid() != 0 or not Path("/run/systemd/system").is_dir():
        raise Failure("The exporters run as systemd units. Monitoring needs a host with systemd, and root.")
    _require_free_ports(endpoint, records)
    actions = [] if records.own.port == endpoint.port else _remove_units(records)
    known = records.own.registrations
    registrations = [*known, prometheus] if prometheus and prometheus not in known else known
    record = replace(records.blank, port=endpoint.port, registrations=registrations, left=records.own.left)
    if record != records.own:
        actions.append(Action("record this cluster's monitoring", partial(records.save, record)))
    actions += _provide_packages(server, may_install) + _provide_account()
    for units, listener in zip(units_at(endpoint.port), endpoint.listeners()):
        # The files depend on the program's version, which is not known before it is installed.
        files = partial(_files, server, units, listener)
        if not (shutil.which(units.program) and units.is_current(files())):
            actions.append(Action(f"start {units.name} on {listener}", partial(_start, units, files)))
    return actions


def _remove_shared(server: Server) -> list[Action]:
    actions = []
    if _account_comment() == MARK:
        actions.append(Action(f"delete the account {NAME}", partial(run, ["userdel", NAME])))
    for package in _packages(server):
        if package.is_ours and package.unit_is_in_use():
            actions.append(Action(f"keep {package.name}, whose own unit is in use", package.forget))
        elif package.is_ours:
            actions.append(Action(f"remove the package {package.name}", package.remove))
    return actions


def remove(server: Server, records: Records) -> list[Action]:
    in_database = monitor_role.remove(server)
    if not records.own.port:
        return in_database
    shared = [] if any(other.port for other in records.others) else _remove_shared(server)
    forgetting = partial(records.save, replace(records.own, port=None))
    return [*_remove_units(records), *in_database, *shared, Action("forget the exporters", forgetting)]


def require_metrics(listener: Listener, beginnings: Sequence[str], seconds: float = 20) -> None:
    """One scrape is no verdict: the first after a restart of the server meets a dead connection."""

    def has_metrics() -> bool:
        metrics = listener.get()
        return all(f"\n{beginning}" in metrics for beginning in beginnings)

    if not wait_until(has_metrics, seconds, interval=0.5):
        raise Failure(
            f"The exporter on {listener} gets no metrics. Check that the server has reloaded "
            f"pg_hba.conf, and that the account {NAME} may reach its socket."
        )


def verify(endpoint: Endpoint, can_query: bool) -> None:
    expected = [GOOD_SCRAPE if can_query else (), ("node_memory_MemTotal_bytes ",)]
    for units, listener, beginnings in zip(units_at(endpoint.port), endpoint.local_listeners(), expected):
        try:
            require_metrics(listener, beginnings)
        except Failure as error:
            raise Failure(f"{error} The log of {units.name} ends with:\n{units.log()}") from error
