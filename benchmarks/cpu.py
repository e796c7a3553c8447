"""The processor time that a server has used."""

import os
import time
from pathlib import Path

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
PROCESSORS = os.sched_getaffinity(0)


def share_one_processor(server: int, wanted: bool = True) -> None:
    """Put this process, a server and their future children on one processor, or back on all.

    With a processor each, a lone client and its server would both sleep half the time. Waking a
    virtual processor can cost more than a statement, and would be measured instead of it.
    """
    for pid in (0, server):
        os.sched_setaffinity(pid, {max(PROCESSORS)} if wanted else PROCESSORS)


def _fields(pid: int | str) -> list[str]:
    """Of the process's stat file, after the program's name, which may hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def process_seconds(pid: int) -> float:
    """User and system time, of the process and of the children that it has reaped."""
    return sum(map(int, _fields(pid)[11:15])) / TICKS_PER_SECOND


def _child_titles(parent: int) -> dict[int, str]:
    titles = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if int(_fields(process.name)[1]) == parent:
                titles[int(process.name)] = (process / "cmdline").read_text()
        except OSError:
            continue
    return titles


def server_seconds(postmaster: int) -> float:
    """Of the whole server, once its clients' backends have ended and been reaped."""
    while True:
        titles = _child_titles(postmaster)
        if all(title and "[local]" not in title for title in titles.values()):
            return sum(map(process_seconds, [postmaster, *titles]))
        time.sleep(0.01)
