"""Whether the host can give the cache its budget."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .postmaster import Postmaster, fields_of

MIB = 1024 * 1024
CGROUP_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Pool:
    """Memory in MiB. `free` counts file cache, which the kernel gives up on demand."""

    name: str
    size: int
    free: int


@dataclass(frozen=True)
class Memory:
    pools: list[Pool]
    shared_buffers: int
    # Set when the server's shared memory is in huge pages.
    free_huge_pages: int | None = None

    def problems(self, budget: int, current_budget: int) -> list[str]:
        growth = budget - current_budget
        if growth <= 0:
            return []
        remedy = "Lower pg_local_cache_memory_budget_mb, {}, or set pg_local_cache_allow_low_memory."
        if self.free_huge_pages is not None:
            if growth <= self.free_huge_pages:
                return []
            return [
                f"The server's shared memory is in huge pages. The cache needs {growth} MiB more of them, "
                f"and {self.free_huge_pages} MiB are free. {remedy.format('raise vm.nr_hugepages')}"
            ]
        # Shared buffers that were never touched still count as free, but will be claimed.
        rooms = {
            pool.name: min(pool.free, pool.size - self.shared_buffers - current_budget) for pool in self.pools
        }
        return [
            f"The cache needs {growth} MiB more memory, and {name} has room for {max(room, 0)} MiB. "
            + remedy.format("add memory")
            for name, room in rooms.items()
            if growth > room
        ]


def cgroup_pools(cgroups: dict[str, str], root: Path = CGROUP_ROOT) -> list[Pool]:
    """A limit on any ancestor binds too."""
    if "memory" in cgroups:
        root, own = root / "memory", Path(cgroups["memory"])
        limit_file, usage_file, prefix = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
    else:
        own = Path(cgroups.get("", "/"))
        limit_file, usage_file, prefix = "memory.max", "memory.current", ""
    pools = []
    for group in (own, *own.parents):
        directory = root / group.relative_to("/")
        with suppress(FileNotFoundError):
            limit = (directory / limit_file).read_text().strip()
            if limit != "max":
                stat = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
                cache = int(stat[f"{prefix}active_file"]) + int(stat[f"{prefix}inactive_file"])
                used = int((directory / usage_file).read_text()) - cache
                pools.append(Pool(f"the cgroup {group}", int(limit) // MIB, (int(limit) - used) // MIB))
    return pools


def observe(postmaster: Postmaster, shared_buffers: int) -> Memory:
    host = {name: int(words[0]) for name, words in fields_of(Path("/proc/meminfo")).items()}
    pools = [Pool("the host", host["MemTotal"] // 1024, host["MemAvailable"] // 1024)]
    free_huge_pages = None
    if int(fields_of(postmaster.proc / "status").get("HugetlbPages", ["0"])[0]):
        free_huge_pages = (host["HugePages_Free"] - host["HugePages_Rsvd"]) * host["Hugepagesize"] // 1024
    return Memory(pools + cgroup_pools(postmaster.cgroups()), shared_buffers, free_huge_pages)
