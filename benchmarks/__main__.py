"""Measure the cache against stock PostgreSQL and Valkey. A whole run rewrites docs/benchmarks.md."""

import argparse
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from benchmarks import chart, lanes, monitoring, page, resp, scale, sql, stores
from benchmarks.results import Comparison, comparison_head
from devtools import postgres
from devtools.machine import run, scratch_directory


@dataclass
class Report:
    """Prints each line as soon as it is measured."""

    software: list[str]
    sections: dict[str, str] = field(default_factory=dict)
    charted: dict[str, list[Comparison]] = field(default_factory=dict)

    def add(self, section: str, lines: Iterable[str]) -> None:
        kept = []
        print()
        for line in lines:
            print(line, flush=True)
            kept.append(line)
        self.sections[section] = "\n".join(kept)

    def rows(self, title: str, sides: str, comparisons: Iterable[Comparison]) -> Iterator[str]:
        yield comparison_head(sides)
        for comparison in comparisons:
            self.charted.setdefault(title, []).append(comparison)
            yield comparison.row()

    def write_page(self) -> None:
        page.replace(
            "machine",
            f"Measured on {page.describe_machine()}, with {' and '.join(self.software)}.\n"
            f"The load average was {os.getloadavg()[2]:.1f}, of which the benchmark itself makes about 1.",
        )
        for section, content in self.sections.items():
            page.replace(section, content)
        page.CHART.write_text(chart.draw(self.charted))
        print(f"\nWrote {page.PAGE} and {page.CHART}")


def measure_stores(report: Report, stock: sql.Server, ours: sql.Server, pairs: int, seconds: int) -> None:
    stores.create_stores(stock)
    stores.create_stores(ours)
    reads = (sql.compare(stock, ours, lane, pairs, seconds) for lane in stores.READS)
    report.add("store reads", report.rows("Stores, against stock PostgreSQL", "stock / ours", reads))
    writes = (stores.compare_writes(ours, lane, pairs, seconds) for lane in stores.WRITES)
    report.add("store writes", report.rows("Unlogged stores, against logged", "logged / unlogged", writes))
    report.add("sweep", [stores.sweep_rate(ours)])


def measure(report: Report, stock: sql.Server, ours: sql.Server, only: str, pairs: int, seconds: int) -> None:
    wanted = re.compile(only).search
    for section, title, listed in (
        ("core", "SQL, against stock PostgreSQL", lanes.CORE),
        ("wide", "Other inputs, against stock PostgreSQL", lanes.WIDE),
    ):
        if chosen := [lane for lane in listed if wanted(lane.title)]:
            comparisons = (sql.compare(stock, ours, lane, pairs, seconds) for lane in chosen)
            report.add(section, report.rows(title, "stock / ours", comparisons))

    if wanted("Capacity"):
        report.add("capacity", scale.capacity(ours))
    if wanted("Growth"):
        report.add("growth", scale.growth(ours, pairs))
    if wanted("Stores"):
        measure_stores(report, stock, ours, pairs, seconds)
    if wanted("Scrape"):
        report.add("scrape", [monitoring.scrape_time(ours.cluster.installation)])

    resp_lanes = [lane for lane in resp.LANES if wanted(lane.title)]
    if resp_lanes and not shutil.which("micromamba"):
        report.add("resp", ["Not measured: Valkey comes from conda-forge, which needs micromamba."])
    elif resp_lanes:
        report.software.append(resp.valkey_version())
        report.add(
            "resp",
            report.rows(
                "RESP, against Valkey", "Valkey / ours", resp.compare(ours, resp_lanes, pairs, seconds)
            ),
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--postgres",
        default="18" if shutil.which("micromamba") else "system",
        help="system, a major version from conda-forge, or the path of a pg_config",
    )
    parser.add_argument(
        "--only",
        default="",
        help="a regular expression for the lanes' titles, Capacity, Growth, Stores or Scrape",
    )
    parser.add_argument("--pairs", type=int, default=5, help="runs of each server in each lane")
    parser.add_argument("--seconds", type=int, default=1, help="the length of a run")
    arguments = parser.parse_args()

    with scratch_directory() as directory:
        installation = postgres.find(arguments.postgres).private_copy(directory / "postgresql")
        installation.install_extension()
        report = Report([run(installation.pg_config, "--version").strip()])
        print(*report.software)
        with sql.server_pair(installation) as (stock, ours):
            measure(report, stock, ours, arguments.only, arguments.pairs, arguments.seconds)
    if not arguments.only:
        report.write_page()


main()
