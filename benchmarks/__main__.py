"""Measure the cache against stock PostgreSQL, and print the results as Markdown."""

import argparse
import re
import shutil

from benchmarks import lanes, resp, sql, tables
from benchmarks.results import table_head
from devtools import postgres
from devtools.machine import run, scratch_directory


def measure(stock: sql.Server, ours: sql.Server, wanted: re.Pattern[str], pairs: int, seconds: int) -> None:
    if sql_lanes := [lane for lane in lanes.CORE + lanes.WIDE if wanted.search(lane.title)]:
        print(table_head("stock"))
        for lane in sql_lanes:
            print(sql.compare(stock, ours, lane, pairs, seconds).row(), flush=True)

    if wanted.search(title := "Shared memory per cached row"):
        print(f"\n{title}: {sql.bytes_per_row(ours, tables.BASE, 128):.0f} bytes (target 240)")

    resp_lanes = [lane for lane in resp.LANES if wanted.search(lane.title)]
    if resp_lanes and not shutil.which("micromamba"):
        print("\nSkipping RESP: Valkey comes from conda-forge, which needs micromamba.")
    elif resp_lanes:
        print(f"\n{run(resp.valkey_programs() / 'valkey-server', '--version')}\n{table_head('Valkey')}")
        for comparison in resp.compare(ours, resp_lanes, pairs, seconds):
            print(comparison.row(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--postgres",
        default="18" if shutil.which("micromamba") else "system",
        help="system, a major version from conda-forge, or the path of a pg_config",
    )
    parser.add_argument("--only", default="", help="a regular expression for the lanes' titles")
    parser.add_argument("--pairs", type=int, default=3, help="runs of each server in each lane")
    parser.add_argument("--seconds", type=int, default=2, help="the length of a run")
    arguments = parser.parse_args()

    with scratch_directory() as directory:
        installation = postgres.find(arguments.postgres).private_copy(directory / "postgresql")
        installation.install_extension()
        print(run(installation.pg_config, "--version"))
        with sql.server_pair(installation) as (stock, ours):
            measure(stock, ours, re.compile(arguments.only), arguments.pairs, arguments.seconds)


main()
