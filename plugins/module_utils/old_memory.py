"""Keeping the cost of freeing the old server's shared memory out of the outage.

The last process to unmap a segment frees its pages, and that takes about as long as the rest of a restart.
While the job has the segment open, the job is that last process.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from . import memory
from .postmaster import Postmaster

_STRICT_OVERCOMMIT = "2"


class OldMemory:
    def __init__(self) -> None:
        self._descriptor: int | None = None

    def hold(self, postmaster: Postmaster, new_budget_mb: int) -> None:
        """Only where there is room for two servers for a moment, and only root may."""
        with suppress(OSError):
            if Path("/proc/sys/vm/overcommit_memory").read_text().strip() == _STRICT_OVERCOMMIT:
                return
            # Huge pages show under another name, and the new server needs those very pages.
            lines = (postmaster.proc / "maps").read_text(errors="replace").splitlines()
            segments = [line.split()[0] for line in lines if line.endswith(" /dev/zero (deleted)")]
            if not segments:
                return
            start, end = (int(address, 16) for address in segments[0].split("-"))
            # A starting server touches its descriptors and tables, which are a small part of the whole.
            needed = new_budget_mb + (end - start) // memory.MIB // 4
            if all(pool.free >= needed for pool in memory.observe(postmaster, 0).pools):
                self._descriptor = os.open(postmaster.proc / "map_files" / segments[0], os.O_RDONLY)

    def release(self) -> None:
        """Blocks while the pages are freed. A thread would not help, since seteuid waits for every thread."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
