"""docs/benchmarks.md, whose figures stand between a pair of comments each."""

import os
import platform
import re
from pathlib import Path

from devtools.machine import CHECKOUT

PAGE = CHECKOUT / "docs/benchmarks.md"
CHART = PAGE.with_suffix(".svg")


def replace(section: str, content: str) -> None:
    start, end = f"<!-- {section} -->\n", f"<!-- /{section} -->\n"
    before, _, rest = PAGE.read_text().partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise SystemExit(f"{PAGE} has no section between {start.strip()} and {end.strip()}.")
    PAGE.write_text(f"{before}{start}\n{content}\n\n{end}{after}")


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{os.cpu_count()} processors ({model[1] if model else platform.machine()}), {gibibytes:.0f} GiB, "
        + platform.freedesktop_os_release()["PRETTY_NAME"]
    )
