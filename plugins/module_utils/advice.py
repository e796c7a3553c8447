"""From a workload to the tables that are worth caching, and their budget. Reads nothing itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from . import budget, tables
from .budget import Shape
from .errors import listing
from .memory import Memory
from .settings import SETTINGS, Setup
from .table_list import TableList, TableName
from .workload import Use, Workload

# Microseconds of server CPU, stock and ours, from docs/benchmarks.md. Prepared statements gain the least.
POINT_READ, BATCH_OF_32, UPDATE = (3.44, 1.96), (40.78, 15.13), (5.18, 5.63)
SAVED_BY_STATEMENT = POINT_READ[0] - POINT_READ[1]
SAVED_BY_FURTHER_KEY = (BATCH_OF_32[0] - BATCH_OF_32[1] - SAVED_BY_STATEMENT) / 31
TAX_ON_WRITE = UPDATE[1] - UPDATE[0]
# The saving must exceed the tax by this factor, since both are estimates.
MARGIN = 2
FEWEST_LOOKUPS = 1000
SMALLEST_SHARE = 1 / 1000
STANDBY_NOTE = (
    "This is a standby. Its statistics count only the reads that it has served, and none of the writes, "
    "so they cannot tell what is worth caching. A standby never reads from the cache: these lookups would "
    "gain only on the primary. Ask the primary for an inventory."
)


@dataclass
class TableAdvice:
    """`against` is why it is not worth caching. `entries` and `bytes` are set if it was measured."""

    name: str
    lookups: int
    writes: int | None
    saved_seconds: float
    against: str | None
    entries: int = 0
    bytes: int = 0


@dataclass
class Advice:
    tables: list[TableAdvice]
    # Inventory variables without their prefix, in which `tables` are only those to add.
    variables: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Host:
    memory: Memory
    backends: int
    current_budget: int = 0

    @property
    def affordable_mib(self) -> int:
        """PostgreSQL needs the file cache too."""
        return min(min(pool.size // 4, pool.free // 2 + self.current_budget) for pool in self.memory.pools)


def _saving(use: Use, fitting: float) -> float:
    """Each write is taken to turn one lookup into a miss."""
    gross = use.statements * SAVED_BY_STATEMENT + (use.lookups - use.statements) * SAVED_BY_FURTHER_KEY
    return gross * fitting * max(0, 1 - use.writes / use.lookups) if use.lookups else 0


def _against(use: Use, fitting: float, best: float) -> str | None:
    saving, tax = _saving(use, fitting), use.writes * TAX_ON_WRITE
    if use.obstacle:
        return f"cannot be cached: {use.obstacle}"
    if use.lookups < FEWEST_LOOKUPS <= use.key_scans - use.lookups:
        return "its key serves writes, joins, ranges or foreign keys, not lookups"
    if use.lookups < FEWEST_LOOKUPS:
        return "too few lookups by key"
    if fitting < 1 / 2 and (use.lookups * fitting < FEWEST_LOOKUPS or saving < MARGIN * tax):
        return "most of its rows are too long for the cache"
    if saving < MARGIN * tax:
        return "written too often for its lookups"
    if saving - tax < best * SMALLEST_SHARE:
        return "saves next to nothing beside the first table"
    return None


def _net(use: Use, fitting: float) -> float:
    return 0 if use.obstacle else _saving(use, fitting) - use.writes * TAX_ON_WRITE


def _weigh(workload: Workload, shapes: dict[TableName, Shape]) -> dict[TableName, TableAdvice]:
    """The best first."""
    fitting = {name: shapes[name].fitting if name in shapes else 1 for name in workload.uses}
    nets = {name: _net(use, fitting[name]) for name, use in workload.uses.items()}
    best = max(nets.values(), default=0)
    weighed = {}
    for name, use in workload.uses.items():
        against = _against(use, fitting[name], best)
        writes = None if workload.is_standby else round(use.writes)
        weighed[name] = each = TableAdvice(str(name), round(use.lookups), writes, nets[name] / 1e6, against)
        if shape := shapes.get(name):
            rows = budget.distinct_rows([*use.row_counts, shape.rows], use.lookups)
            each.entries = round(rows * shape.fitting)
            each.bytes = round(each.entries * shape.entry)

    def rank(name: TableName) -> tuple[object, ...]:
        each, use = weighed[name], workload.uses[name]
        return (True, -each.lookups, -use.key_scans, name) if each.against else (False, -nets[name], name)

    return {name: weighed[name] for name in sorted(weighed, key=rank)}


def _size(advice: Advice, chosen: list[TableAdvice], setup: Setup, host: Host) -> None:
    settings = dict(setup.settings)
    if len(chosen) > setup.number("relation_states"):
        advice.variables["relation_states"] = len(chosen)
        settings["relation_states"] = str(len(chosen))
    fixed = budget.fixed_bytes(Setup(settings=settings), host.backends)
    needed = budget.needed_mib(((each.entries, each.bytes) for each in chosen), fixed)
    least, most = _bounds("memory_budget_mb")
    advised = max(min(needed, host.affordable_mib, most), least, budget.needed_mib([], fixed))
    advice.variables["memory_budget_mb"] = advised
    if advised < needed:
        advice.notes.append(
            f"Every row that may have been read would take {needed:,} MiB, which is more than this host can "
            "spare. The cache keeps the rows that are read most, and saves less than is shown."
        )
    if setup.workers:
        advice.notes.append("The budget includes the RESP workers, but not the rows that their clients read.")
    advice.notes += host.memory.problems(advised, host.current_budget)


def _bounds(setting: str) -> tuple[int, int]:
    bounds = SETTINGS[setting].bounds
    assert bounds
    return bounds


def advise(
    workload: Workload, measure: Callable[[TableName], Shape], listed: TableList, setup: Setup, host: Host
) -> Advice:
    """What the inventory already says about a table stands. Only tables that may be chosen are measured."""
    kept = tables.present(listed)
    shapes = {
        name: measure(name)
        for name, use in workload.uses.items()
        if not use.obstacle and (name in kept or not _against(use, 1, 0))
    }
    weighed = _weigh(workload, shapes)
    advice = Advice(list(weighed.values()), notes=list(workload.notes))
    if workload.is_standby:
        advice.notes.append(STANDBY_NOTE)
        return advice
    worthy = [name for name, each in weighed.items() if not each.against]
    added = [name for name in worthy if name not in listed][
        : max(0, _bounds("relation_states")[1] - len(kept))
    ]
    chosen = [name for name in [*kept, *added] if name in shapes]
    doubts = {
        "are listed in the inventory, and so stay in the list": [
            name for name in kept if name in weighed and weighed[name].against
        ],
        "are declared absent, and so stay out of the list": [
            name for name in worthy if name in listed and name not in kept
        ],
        "could not be sampled, so their rows' size is a guess": [
            name for name in chosen if not shapes[name].is_sampled and weighed[name].entries
        ],
    }
    advice.notes += [f"These {text}: {listing(names)}." for text, names in doubts.items() if names]
    if chosen:
        _size(advice, [weighed[name] for name in chosen], setup, host)
        advice.variables["tables"] = [str(name) for name in added]
    else:
        advice.notes.append(
            "No table is worth caching on this evidence. Ask again after a day of real traffic."
        )
    return advice
