"""What the benchmarks of the playbooks share: guests to run on, and the table of their results."""

import os
import statistics
import sys
from dataclasses import astuple, dataclass

from benchmarks import page
from benchmarks.results import table_head, table_row
from devtools.guests import session
from devtools.guests.model import Guest
from devtools.traffic import Traffic

BESIDE_GUESTS = "PGLC_BESIDE_GUESTS"


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""

    @classmethod
    def comparing(
        cls, measure: str, ours: list[float], baseline: list[float], at_most: float | None = None
    ) -> "Row":
        ratio = statistics.median(ours) / statistics.median(baseline)
        verdict = "" if at_most is None else f"{at_most}{' (missed)' if round(ratio, 2) > at_most else ''}"
        return cls(measure, spread(ours), spread(baseline), f"**{ratio:.2f}**", verdict)

    @classmethod
    def failures_through_pgbouncer(cls, clients: list[Traffic]) -> "Row":
        errors, commits = sum(len(each.errors) for each in clients), sum(each.commits for each in clients)
        return cls(
            "Failed transactions through PgBouncer", f"{errors}, beside {commits:,} commits", target="0"
        )

    def __str__(self) -> str:
        return table_row(*astuple(self))


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def publish(section: str, titles: tuple[str, str, str], rows: list[Row]) -> None:
    table = "\n".join([table_head(*titles, "Ratio", "Target"), *map(str, rows)])
    print(table)
    page.replace(section, table)


def move_beside(guests: list[Guest], module: str) -> None:
    """Boots the guests and runs the module again on their network. Only that second process returns."""
    if BESIDE_GUESTS in os.environ:
        return
    if obstacle := session.obstacle():
        raise SystemExit(f"This machine cannot run guests: {obstacle}")
    session.prepare_machine(guests, virtual=False)
    command = [sys.executable, "-m", module, *sys.argv[1:]]
    with session.started(guests, False, command, {BESIDE_GUESTS: "1"}) as process:
        raise SystemExit(process.wait())
