"""Work that must reach its end even if the controller, the ssh session or this process does not."""

from __future__ import annotations

import json
import os
import select
import signal
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from .errors import Failure

Value = TypeVar("Value")


def _work(job: Callable[[], object], pipe: int) -> NoReturn:
    try:
        os.setsid()
        if os.fork() == 0:
            # A handler rather than SIG_IGN, which the programs that the job starts would inherit.
            signal.signal(signal.SIGTERM, lambda *_: None)
            os.chdir("/")
            null = os.open(os.devnull, os.O_RDWR)
            for standard in range(3):
                os.dup2(null, standard)
            try:
                outcome: dict[str, Any] = {"result": job()}
            except Failure as error:
                outcome = {"failure": str(error)}
            except Exception:
                outcome = {"failure": traceback.format_exc()}
            with open(pipe, "w") as report:
                json.dump(outcome, report)
    finally:
        os._exit(0)


def run_detached(name: str, job: Callable[[], Value], seconds: float) -> Value:
    """The job inherits our locks. It can import nothing of ours: Ansible deletes the code when we exit."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(reader)
        _work(job, writer)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader) as report:
        if not select.select([report], [], [], seconds)[0]:
            raise Failure(
                f"The {name} has not ended after {seconds:g} s. It carries on, and is never forced. "
                "See the server's log, and run again when it is over."
            )
        text = report.read()
    if not text:
        raise Failure(f"The {name} job was killed. Run the playbook again to finish.")
    outcome = json.loads(text)
    if "failure" in outcome:
        raise Failure(outcome["failure"])
    result: Value = outcome["result"]
    return result
