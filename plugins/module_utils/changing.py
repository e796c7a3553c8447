"""What the modules that change a server have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .module import Parameters, Result
from .server import Server
from .tables import Patience


@contextmanager
def changing(parameters: Parameters, check_mode: bool) -> Iterator[Server]:
    """The server, locked against other runs unless nothing is going to be changed."""
    server = Server(parameters["server"])
    if check_mode:
        yield server
    else:
        with server.step():
            yield server


def on_primary(work: Callable[[Parameters, bool], Result]) -> Callable[[Parameters, bool], Result]:
    """For work that is sent to every member of a cluster, since any of them may lead by now."""

    def guarded(parameters: Parameters, check_mode: bool) -> Result:
        if Server(parameters["server"]).takes_writes():
            return work(parameters, check_mode)
        return {"changed": False, "skipped": True, "msg": "This is a standby, which follows its primary."}

    return guarded


def patience_of(parameters: Parameters) -> Patience:
    return Patience(parameters["lock_timeout_ms"], parameters["retry_seconds"])
