"""Merging into Patroni's dynamic configuration, and taking out again."""

import copy

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from plugins.module_utils import configure, dcs, preload
from plugins.module_utils.dcs import DcsConfiguration
from plugins.module_utils.errors import Failure
from plugins.module_utils.settings import SLOTS, Target

LISTS = st.sampled_from(["", "pg_stat_statements", "citus, a", '"$libdir/a",pg_cron'])
THEIRS = st.fixed_dictionaries(
    {"work_mem": st.just("5MB")},
    optional={
        "Shared_Preload_Libraries": LISTS,
        SLOTS: st.sampled_from([8, "16"]),
        "cron.database_name": st.just("theirs"),
        "pg_local_cache.allow_superuser": st.just(True),
    },
)
OURS = st.fixed_dictionaries(
    {"database": st.just("app")}, optional={"enabled": st.just("off"), "memory_budget_mb": st.just("64")}
)


def merged(old, changes):
    """As PATCH /config does."""
    result = copy.deepcopy(old)
    for name, value in changes.items():
        if isinstance(value, dict) and name in result:
            result[name] = merged(result[name], value)
        elif value is None:
            result.pop(name, None)
        else:
            result[name] = value
    return result


def converged(files, dynamic, target, **options):
    def read(content):
        return DcsConfiguration.over(files, content, {}, "patroni.yml")

    if patch := dcs.patch_for(read(dynamic), target, **options):
        dynamic = merged(dynamic, patch.body())
    assert dcs.patch_for(read(dynamic), target, **options) is None
    return read(dynamic)


@seed(1)
@settings(deadline=None)
@given(THEIRS, LISTS, st.lists(OURS, min_size=1, max_size=3), st.booleans())
def test_only_our_entries_change_and_an_undone_rollout_leaves_none(
    configuration_of, theirs, base, history, cron
):
    files = configuration_of("include 'base.conf'", base=f"shared_preload_libraries = '{base}'")
    original = {"ttl": 30, "postgresql": {"parameters": theirs}}
    now = DcsConfiguration.over(files, original, {}, "patroni.yml")
    before, slots = configure.staged_preload(now), now.slots
    brings_cron = cron and not preload.has(before, "pg_cron")
    for ours in history:
        now = converged(files, now.dynamic, Target(ours, str(slots + 4), cron or None))
        assert configure.staged_settings(now) == {**ours, SLOTS: str(slots + 4)}
        expected = preload.paths(before) + ["pg_cron"] * brings_cron
        assert preload.paths(preload.without_ours(configure.staged_preload(now))) == expected

    rolled_back = converged(files, now.dynamic, Target(None))
    assert (rolled_back.slots, dcs.Record.of(rolled_back.dynamic).added_slots) == (slots + 4, 4)
    lowered = merged(rolled_back.dynamic, {"postgresql": {"parameters": {SLOTS: slots}}})
    assert dcs.RECORD_KEY not in converged(files, lowered, Target(None)).dynamic
    last_resort = converged(files, now.dynamic, Target(history[-1], is_loading=False))
    assert not preload.has_ours(configure.staged_preload(last_resort))
    assert configure.staged_settings(last_resort) == configure.staged_settings(now)
    assert preload.paths(configure.staged_preload(rolled_back)) == expected

    undone = converged(
        files, now.dynamic, Target(None, str(slots), False if brings_cron else None), may_lower_slots=True
    )
    spelled = {**theirs, **({SLOTS: slots} if SLOTS in theirs else {})}
    assert undone.dynamic == {"ttl": 30, "postgresql": {"parameters": spelled}}


def test_a_library_that_the_operator_adds_later_outlasts_the_rollback(configuration_of):
    files = configuration_of()
    dynamic = converged(files, {}, Target({"database": "app"})).dynamic
    dynamic["postgresql"]["parameters"][preload.SETTING] += ",auto_explain"
    assert dcs.parameters_of(converged(files, dynamic, Target(None)).dynamic) == {
        preload.SETTING: "auto_explain"
    }


def test_a_newer_record_is_refused():
    with pytest.raises(Failure, match="newer release"):
        dcs.Record.of({dcs.RECORD_KEY: {"version": 2}})
