"""What a run is to do about the stores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .catalog import Candidate
from .errors import listing
from .table_list import TableName

# `concurrently` is one statement outside a transaction; `in_cron` is for pg_cron's database.
How = Literal["plainly", "concurrently", "in_cron"]
ONE_ADDRESS = (
    "pg_cron connects through libpq to one socket directory and port, so the sweep would stop after a "
    "promotion. Give all members the same ones, or set cron.use_background_workers."
)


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
    # What a rollout only notes, and health.yml fails on.
    risks: list[str] = field(default_factory=list)
    needs_cron: bool = False
    cron_is_loaded: bool = False
    packages: list[str] = field(default_factory=list)
    # The stores as the table module will find them afterwards.
    candidates: dict[TableName, Candidate] = field(default_factory=dict)

    @property
    def unmet_needs(self) -> list[str]:
        """What only a whole rollout can provide."""
        lacks_cron = self.needs_cron and not self.cron_is_loaded
        return ["Stores that expire need pg_cron, which is not loaded. Run rollout.yml."] * lacks_cron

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


def address_problems(addresses: Mapping[str, str | None]) -> list[str]:
    """By member of one cluster, where its pg_cron would have to connect."""
    members = {address: name for name, address in addresses.items() if address}
    places = [f"{name} is at {address}" for address, name in members.items()]
    return [f"{' and '.join(places)}. {ONE_ADDRESS}"] if len(places) > 1 else []
