"""Writing our configuration where this server takes it from: its files, or Patroni's DCS."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from . import configure, dcs
from .conffile import Configuration
from .errors import Failure
from .patroni import APPLIED_FILE, Patroni
from .server import Server
from .settings import Target
from .system import wait_until

DCS_SECONDS = 60


@dataclass(frozen=True)
class Change:
    places: list[str] = field(default_factory=list)
    diff: list[dict[str, str]] = field(default_factory=list)
    make: Callable[[Server], object] = lambda _: None


def change_for(configuration: Configuration, target: Target, is_undoing: bool = False) -> Change:
    """Only in undoing a change that no member has come to run may max_worker_processes fall in the DCS."""
    if not isinstance(configuration, dcs.DcsConfiguration):
        edits = configure.edits_for(configuration, target)
        places, diff = [str(path) for path in edits], configure.diff(configuration, edits)
        return Change(places, diff, lambda _: configure.write(configuration, edits))
    if patch := dcs.patch_for(configuration, target, may_lower_slots=is_undoing):
        body = patch.body()
        return Change(
            [str(dcs.DCS)], patch.diff(), lambda server: server.patroni and server.patroni.api.patch(body)
        )
    return Change()


def _persist(condition: Callable[[], bool], complaint: str) -> None:
    """Through a short outage of the API or of the DCS."""

    def holds() -> bool:
        with suppress(Failure):
            return condition()
        return False

    if not (wait_until(holds, DCS_SECONDS, interval=0.25) or condition()):
        raise Failure(complaint)


def await_patroni(server: Server, patroni: Patroni) -> None:
    """Until this member would start PostgreSQL with the parameters that the DCS has now."""

    def has_applied() -> bool:
        patroni.api.touch()
        with suppress(FileNotFoundError):
            applied = json.loads((server.data_dir / APPLIED_FILE).read_text())
            return dcs.parameters_of(applied) == dcs.parameters_of(patroni.api.dynamic_configuration())
        return False

    _persist(
        has_applied, f"Patroni has not applied its DCS's configuration after {DCS_SECONDS} s. See its log."
    )


def write(
    server: Server, target: Target, read: Callable[[], Configuration], is_undoing: bool = False
) -> None:
    """Reads at the last moment, so that others' changes are not written over."""

    def was_written() -> bool:
        change = change_for(read(), target, is_undoing)
        change.make(server)
        return not change.places

    if patroni := server.patroni:
        _persist(was_written, f"Something else keeps changing {dcs.DCS}. Stop it, and run again.")
        await_patroni(server, patroni)
    else:
        was_written()
