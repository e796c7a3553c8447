"""Show that the tests can fail: remove each consistency check in turn, and list the tests that notice."""

import argparse
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from devtools.machine import CHECKOUT, scratch_directory


@dataclass(frozen=True)
class Mutation:
    file: str
    original: str
    replacement: str

    def apply(self, source: Path) -> None:
        path = source / "src" / self.file
        text = path.read_text()
        if text.count(self.original) != 1:
            raise SystemExit(f"{self.file} must contain `{self.original}` exactly once; update the mutation.")
        path.write_text(text.replace(self.original, self.replacement))


MUTATIONS = {
    "version": Mutation("store_write.c", "store_version_is(key->hash, version) &&", ""),
    "epoch": Mutation("store_read.c", "shared->epoch != space->epoch", "false"),
    "filler-epoch": Mutation(
        "lookup.c",
        "image.xmin = finding->xmin;",
        "image.xmin = finding->xmin; lookup->space.epoch = usable_epoch(lookup);",
    ),
    "xmax": Mutation("lookup.c", "HeapTupleHeaderIsOnlyLocked(header)", "true"),
    "snapshot": Mutation("lookup.c", "cached && snapshot_sees(lookup->snapshot, image.xmin)", "cached"),
    "own-write": Mutation("lookup.c", "may_have_written(lookup->relation)", "false"),
    "unserve": Mutation("invalidation.c", "dirty_table(relid)->altered = true", "dirty_table(relid)"),
    "absence": Mutation(
        "lookup.c", "is_absent_for_all(lookup, values)", "(is_absent_for_all(lookup, values) + 1)"
    ),
    "json-snapshot": Mutation("json_reader.c", "snapshot_sees(lookup->snapshot, entry.xmin)", "true"),
    "json-style": Mutation("json_reader.c", "entry.style == reader->style", "true"),
    "one-moment": Mutation("resp_read.c", "!reads_are_one_moment(count)", "!reads_are_one_moment(0)"),
}


def failing_tests(mutation: Mutation | None, postgres: str) -> list[str]:
    """Run the extension's tests on a copy of its source. A test that cannot even start catches nothing."""
    with scratch_directory() as scratch:
        source = shutil.copytree(CHECKOUT / "extension", scratch / "extension")
        if mutation:
            mutation.apply(source)
        report = scratch / "report.xml"
        options = [f"--postgres={postgres}", f"--extension-source={source}", f"--junit-xml={report}"]
        options += ["--numprocesses=2", "--hypothesis-profile=no-shrinking", "--tb=short"]
        command = [sys.executable, "-m", "pytest", "tests/extension", *options]
        result = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
        if result.returncode != pytest.ExitCode.OK and not (mutation and report.exists()):
            raise SystemExit(result.stdout + result.stderr)
        return [
            f"{case.attrib['classname'].rpartition('.')[2]}.py::{case.attrib['name']}"
            for case in ElementTree.parse(report).iterfind(".//testcase[failure]")
        ]


def summary(tests: list[str]) -> list[str]:
    """One line for each test function. A function that failed once keeps its parameters."""
    counts = Counter(test.partition("[")[0] for test in tests)
    lines = set()
    for test in tests:
        function = test.partition("[")[0]
        by_name = counts[function] == 1 or function.endswith("installcheck")
        lines.add(test if by_name else f"{function} ({counts[function]} cases)")
    return sorted(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", default="system", help="system, a major version, or a pg_config")
    parser.add_argument("--only", action="append", choices=MUTATIONS, help="a check to remove (default: all)")
    arguments = parser.parse_args()

    failing_tests(None, arguments.postgres)
    print("The unchanged source passes.", flush=True)
    survivors = []
    for name in arguments.only or MUTATIONS:
        tests = failing_tests(MUTATIONS[name], arguments.postgres)
        print(f"\nWithout the {name} check, {len(tests)} fail:", *summary(tests), sep="\n  ", flush=True)
        if not tests:
            survivors.append(name)
    if survivors:
        raise SystemExit(f"No test noticed the removal of: {', '.join(survivors)}")


if __name__ == "__main__":
    main()
