"""The budget against free memory, cgroup limits and huge pages."""

import pytest

from plugins.module_utils.memory import MIB, Memory, Pool, cgroup_pools


def write_group(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name).write_text(f"{content}\n")


def test_a_limit_on_an_ancestor_binds_and_file_cache_counts_as_free(tmp_path):
    stat = f"anon 1\nactive_file {100 * MIB}\ninactive_file {200 * MIB}"
    write_group(
        tmp_path / "db.slice", {"memory.max": 1000 * MIB, "memory.current": 900 * MIB, "memory.stat": stat}
    )
    write_group(tmp_path / "db.slice/pg.service", {"memory.max": "max"})
    assert cgroup_pools({"": "/db.slice/pg.service"}, tmp_path) == [Pool("the cgroup /db.slice", 1000, 400)]


def test_the_first_version_of_cgroups(tmp_path):
    stat = f"total_active_file 0\ntotal_inactive_file {50 * MIB}"
    files = {"memory.limit_in_bytes": 500 * MIB, "memory.usage_in_bytes": 150 * MIB, "memory.stat": stat}
    write_group(tmp_path / "memory/pg", files)
    assert cgroup_pools({"memory": "/pg", "": "/"}, tmp_path) == [Pool("the cgroup /pg", 500, 400)]


@pytest.mark.parametrize(
    ("memory", "room"),
    [
        (Memory([Pool("the host", 8000, 300)], shared_buffers=128), 300),
        pytest.param(Memory([Pool("a cgroup", 1000, 900)], shared_buffers=800), 100, id="untouched-buffers"),
        (Memory([Pool("the host", 8000, 5000)], shared_buffers=128, free_huge_pages=20), 20),
        (Memory([Pool("the host", 8000, 10)], shared_buffers=128, free_huge_pages=2000), 2000),
    ],
)
def test_only_growth_of_the_budget_has_to_fit(memory, room):
    assert memory.problems(budget=100 + room, current_budget=100) == []
    (problem,) = memory.problems(budget=101 + room, current_budget=100)
    assert f" {room} MiB" in problem
