"""Measurements, and the table that shows them."""

import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Sample:
    cpu_microseconds: float
    per_second: float
    p50_microseconds: float
    p99_microseconds: float


@dataclass(frozen=True)
class Comparison:
    title: str
    # The baseline's run, and ours just after it.
    pairs: list[tuple[Sample, Sample]]
    target: float | None
    hit_share: float | None

    @property
    def ratio(self) -> float:
        return statistics.median(
            theirs.cpu_microseconds / ours.cpu_microseconds for theirs, ours in self.pairs
        )

    @property
    def misses_target(self) -> bool:
        return self.target is not None and round(self.ratio, 2) < self.target

    def medians(self, measure: str, pattern: str = ",.0f") -> str:
        sides = zip(*self.pairs, strict=True)
        return " / ".join(
            format(statistics.median(getattr(run, measure) for run in side), pattern) for side in sides
        )

    def row(self) -> str:
        target = "" if self.target is None else f"{self.target}{' (missed)' if self.misses_target else ''}"
        return table_row(
            self.title,
            f"**{self.ratio:.2f}**",
            target,
            self.medians("cpu_microseconds", ",.2f"),
            self.medians("per_second"),
            self.medians("p50_microseconds"),
            self.medians("p99_microseconds"),
            "" if self.hit_share is None else f"{self.hit_share:.0%}",
        )


def table_row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def table_head(*titles: str) -> str:
    return table_row(*titles) + "\n" + table_row(*["---"] * len(titles))


def comparison_head(sides: str) -> str:
    return table_head("Lane", "Ratio", "Target", f"CPU µs, {sides}", "Per second", "p50 µs", "p99 µs", "Hits")
