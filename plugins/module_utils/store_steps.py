"""What a run is to do about the stores."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .catalog import Candidate
from .errors import listing
from .table_list import TableName

# `concurrently` is one statement outside a transaction; `in_cron` is for pg_cron's database.
How = Literal["plainly", "concurrently", "in_cron"]


@dataclass(frozen=True)
class Step:
    """One transaction, on or about one table."""

    table: TableName
    sentences: list[str]
    statements: list[str]
    how: How = "plainly"

    def add(self, sentence: str | None, *statements: str) -> None:
        self.sentences.extend([sentence] if sentence else [])
        self.statements.extend(statements)


@dataclass
class StoreChanges:
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    needs_cron: bool = False
    cron_is_loaded: bool = False
    packages: list[str] = field(default_factory=list)
    # The stores as the table module will find them afterwards.
    candidates: dict[TableName, Candidate] = field(default_factory=dict)

    def describe(self) -> list[str]:
        return [sentence for step in self.steps for sentence in step.sentences]

    def step(self, table: TableName, how: How = "plainly") -> Step:
        self.steps.append(Step(table, [], [], how))
        return self.steps[-1]


def publication_problem(what: str, publications: list[str], alternative: str = "") -> str:
    return (
        f"The publication {listing(publications)} would send {what} to its subscribers, and replication "
        f"stops at a table that a subscriber lacks. Publish a list of tables instead{alternative}, or "
        "prepare the subscribers and give the store allow_publication: true."
    )
