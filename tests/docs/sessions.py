"""The commands of shell and console examples."""

import re
import shlex
from dataclasses import dataclass

from devtools import manual


@dataclass(frozen=True)
class Command:
    example: manual.Example
    prompt: str
    text: str
    output: tuple[str, ...] = ()

    @property
    def words(self):
        """From the program on, without the variables that are set for it."""
        words = shlex.split(self.text, comments=True)
        while words and re.match(r"\w+=", words[0]):
            del words[0]
        return words

    @property
    def program(self):
        return next(iter(self.words), "") if self.prompt == "$" else ""

    def __str__(self):
        return str(self.example)


def commands_of(example):
    text = example.text.replace("\\\n", " ")
    if example.language == "sh":
        return [Command(example, "$", line) for line in text.splitlines() if line.strip()]
    _, *parts = re.split(r"^(\$|=>) (.*)\n", text, flags=re.MULTILINE)
    assert parts, f"{example} has no prompt"
    return [
        Command(example, prompt, line, tuple(each.strip() for each in output.strip().splitlines()))
        for prompt, line, output in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]


COMMANDS = [command for example in manual.examples("sh", "console") for command in commands_of(example)]


def calling(program):
    found = [command for command in COMMANDS if command.program == program]
    assert found, program
    return found
