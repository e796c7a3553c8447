import re

import pytest

from devtools.machine import CHECKOUT
from plugins.module_utils import advice, resp, table_list
from plugins.module_utils.budget import Shape
from plugins.module_utils.memory import Memory, Pool
from plugins.module_utils.settings import Setup
from plugins.module_utils.table_list import TableName
from plugins.module_utils.workload import Use, Workload
from plugins.plugin_utils import advice_text

HOST = advice.Host(Memory([Pool("the host", 8192, 6000)], shared_buffers=128), backends=120)


def use(lookups, writes=0, rows=1000):
    return Use([rows], lookups, lookups, writes)


def advise(uses, listed=(), **settings):
    workload = Workload({TableName("public", name): each for name, each in uses.items()})
    return advice.advise(
        workload, lambda _: Shape(200), table_list.parse(listed), Setup(settings=settings), HOST
    )


def test_writes_count_against_lookups():
    found = advise({"mixed": use(10**6, 400000), "read": use(10**6 // 2), "even": use(10**7, 10**7)})
    assert found.variables["tables"] == ["public.read", "public.mixed"]


def test_what_the_inventory_says_stands():
    listed = ["cold", "missing", {"name": "hot", "state": "absent"}]
    found = advise({"cold": use(0), "hot": use(10**6), "new": use(10**5)}, listed)
    assert found.variables["tables"] == ["public.new"]
    assert re.search("stay in the list: public.cold.*stay out of the list: public.hot", str(found.notes))


def test_the_budget_is_one_that_the_rollout_accepts():
    huge = advise({"huge": use(10**10, rows=10**9)})
    assert (huge.variables["memory_budget_mb"], "more than this host can spare" in huge.notes[0]) == (
        2048,
        True,
    )
    small = advise({"small": use(10**5)}, port="6380").variables["memory_budget_mb"]
    assert not resp.budget_problems(Setup(settings={"port": "6380", "memory_budget_mb": str(small - 1)}))
    assert advise({f"t{n}": use(10**5) for n in range(1500)}).variables["relation_states"] == 1500


def test_thousands_of_idle_tables_make_a_short_text():
    found = advise({f"t{n}": use(0) for n in range(3000)})
    result = vars(found) | {"tables": map(vars, found.tables), "major": 17}
    text = advice_text.lines("db0", "app", result, [])
    assert len(text) < 45
    assert "and 2967 more: too few lookups by key" in " ".join(text)


@pytest.mark.parametrize(
    ("lane", "stock", "saved", "spread"),
    [
        ("Point read, prepared, pipelined", advice.POINT_READ[0], advice.SAVED_BY_STATEMENT, 0.25),
        (
            "IN of 32, prepared",
            advice.BATCH_OF_32[0],
            advice.SAVED_BY_STATEMENT + 31 * advice.SAVED_BY_FURTHER_KEY,
            0.25,
        ),
        ("UPDATE by key, pipelined", advice.UPDATE[0], -advice.TAX_ON_WRITE, 0.065),
    ],
)
def test_the_costs_are_near_the_published_ones(lane, stock, saved, spread):
    """Times differ by up to 1.6 between runs. Ratios are of paired runs, and differ far less."""
    page = (CHECKOUT / "docs/benchmarks.md").read_text()
    ratio, published = map(float, re.search(rf"\| {lane} \| \*\*(.+?)\*\*.*? ([\d.]+) / ", page).groups())
    assert 1 / 1.8 < stock / published < 1.8
    assert stock / (stock - saved) == pytest.approx(ratio, rel=spread)
