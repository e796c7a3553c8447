"""Running the collection's playbooks from Python, and reading their recap."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from devtools.machine import CHECKOUT, CommandError, run

PLAYBOOKS = CHECKOUT / "playbooks"
ENVIRONMENT = {
    "ANSIBLE_CONFIG": str(CHECKOUT / "ansible.cfg"),
    "ANSIBLE_FORCE_COLOR": "false",
    # Ansible refuses a locale that is not UTF-8.
    "LC_ALL": "C.UTF-8",
}


@dataclass(frozen=True)
class Outcome:
    succeeded: bool
    output: str

    def count(self, kind: str) -> dict[str, int]:
        """One column of the recap, such as `changed`, by host."""
        recap = self.output.rpartition("PLAY RECAP")[2]
        return {host: int(n) for host, n in re.findall(rf"^(\S+) +:.* {kind}=(\d+)", recap, re.MULTILINE)}

    def says(self, words: str) -> bool:
        """Whether the output has these words, wherever Ansible has wrapped its lines."""
        return words in " ".join(self.output.split())

    def require_success(self) -> "Outcome":
        if not self.succeeded:
            raise CommandError(f"The playbook failed:\n{self.output}")
        return self


@dataclass(frozen=True)
class Controller:
    """A playbook is a file name in playbooks/, or a full path. Keyword arguments are extra variables."""

    inventory: Path
    environment: Mapping[str, str] = field(default_factory=dict)

    def start(self, playbook: str | Path, *options: str, **variables: object) -> "subprocess.Popen[str]":
        program = Path(sys.executable).with_name("ansible-playbook")
        extra = json.dumps(variables, default=str)
        command: Sequence[str | Path] = [program, "-i", self.inventory, "-e", extra, *options]
        return subprocess.Popen(
            [*command, PLAYBOOKS / playbook],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, **ENVIRONMENT, **self.environment},
        )

    def attempt(self, playbook: str | Path, *options: str, **variables: object) -> Outcome:
        with self.start(playbook, *options, **variables) as process:
            output = process.communicate()[0]
        return Outcome(process.returncode == 0, output)

    def run(self, playbook: str | Path, *options: str, **variables: object) -> Outcome:
        return self.attempt(playbook, *options, **variables).require_success()


def kill_with_descendants(pid: int) -> None:
    """As if the controller had lost power. Ansible's workers leave its process group."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        for line in run("ps", "-e", "-o", "pid=,ppid=").splitlines():
            child, parent = map(int, line.split())
            if parent == pid:
                kill_with_descendants(child)
        os.kill(pid, signal.SIGKILL)
