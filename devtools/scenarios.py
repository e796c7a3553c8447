"""Run Molecule scenarios, each on fresh guests of its own."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from subprocess import Popen
from typing import IO

import yaml

from devtools import playbooks
from devtools.guests import session
from devtools.guests.model import RUNTIME_DIR, Guest
from devtools.machine import CHECKOUT

DIRECTORY = CHECKOUT / "molecule"
NAMES = sorted(path.parent.name for path in DIRECTORY.glob("*/molecule.yml"))
# It takes as long as the others together, so it must not be the last to begin.
LONGEST = "patroni"


def guests_of(name: str) -> list[Guest]:
    platforms = yaml.safe_load((DIRECTORY / name / "molecule.yml").read_text())["platforms"]
    return [Guest(platform["name"], platform["image"]) for platform in platforms]


def started(
    name: str, virtual: bool, command: Sequence[str] = (), output: IO[bytes] | None = None
) -> AbstractContextManager["Popen[bytes]"]:
    """The whole scenario, or another command in its place."""
    environment = {
        "LC_ALL": playbooks.ENVIRONMENT["LC_ALL"],
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "NO_COLOR": "1",
        "MOLECULE_COMMAND_BORDERS": "false",
        "MOLECULE_GLOB": "molecule/*/molecule.yml",
        "MOLECULE_EPHEMERAL_DIRECTORY": str(RUNTIME_DIR / "molecule"),
    }
    test = ["molecule", "test", "--scenario-name", name]
    return session.started(guests_of(name), virtual, command or test, environment, output)


def run_side_by_side(names: list[str], virtual: bool) -> list[str]:
    """One scenario for each processor, its output held back until it ends. Returns those that failed."""
    waiting, failed = sorted(names, key=lambda name: name != LONGEST), []
    running: dict[str, tuple[Popen[bytes], IO[bytes], float]] = {}
    with ExitStack() as stack:
        while waiting or running:
            if waiting and len(running) < len(os.sched_getaffinity(0)):
                name = waiting.pop(0)
                print(f"Scenario {name} has started", flush=True)
                log: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
                running[name] = stack.enter_context(started(name, virtual, output=log)), log, time.monotonic()
            time.sleep(0.2)
            for name, (process, log, began) in list(running.items()):
                if process.poll() is not None:
                    del running[name]
                    if process.returncode:
                        failed.append(name)
                    log.seek(0)
                    print(log.read().decode(errors="replace"))
                    verdict = "FAILED" if process.returncode else "passed"
                    print(f"Scenario {name} {verdict} in {time.monotonic() - began:.0f} s", flush=True)
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=NAMES, help="by default, all of them")
    parser.add_argument("--vm", action="store_true", help="QEMU virtual machines instead of containers")
    parser.add_argument("--shell", action="store_true", help="boot the guests and open a shell beside them")
    arguments = parser.parse_args()
    if arguments.shell and not arguments.name:
        parser.error("--shell needs the name of a scenario")

    if obstacle := session.obstacle():
        print(f"SKIPPED: the scenarios did not run. This machine cannot run guests: {obstacle}")
        return 1 if arguments.name or os.environ.get("CI") == "true" else 0

    names = [arguments.name] if arguments.name else NAMES
    session.prepare_machine([guest for name in names for guest in guests_of(name)], arguments.vm)
    if arguments.name:
        with started(arguments.name, arguments.vm, ["bash"] if arguments.shell else []) as process:
            return process.wait()
    failed = run_side_by_side(names, arguments.vm)
    if failed:
        print("Failed:", ", ".join(failed))
    print(f"Scenarios: {len(names) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
