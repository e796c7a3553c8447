"""The plan, as a function of what is observed and what is declared."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from plugins.module_utils import configure, tables
from plugins.module_utils.cached_database import Database
from plugins.module_utils.catalog import Attachment, Candidate
from plugins.module_utils.compiler import Tools
from plugins.module_utils.extension import Extension
from plugins.module_utils.installation import Installed
from plugins.module_utils.memory import Memory, Pool
from plugins.module_utils.observe import Observed
from plugins.module_utils.pending import Pending
from plugins.module_utils.plan import Declared, plan_rollback, plan_rollout, plan_tables
from plugins.module_utils.replication import Replication, Standby
from plugins.module_utils.resp import Resp
from plugins.module_utils.resp_role import Role
from plugins.module_utils.server import Layout
from plugins.module_utils.service import Manager
from plugins.module_utils.settings import SETTINGS, SLOTS, Setup, Target, completed
from plugins.module_utils.system import Platform
from plugins.module_utils.table_list import Options, TableName
from plugins.module_utils.worker_slots import Slots

ITEMS, ORDERS = TableName("public", "items"), TableName("public", "orders")
CANDIDATES = {ITEMS: Candidate(), ORDERS: Candidate()}
DEFAULTS = {name: setting.default for name, setting in SETTINGS.items()}
DECLARED = Declared("app", "new", {"database": "app"}, {ITEMS: Options()})
STANDBY = Replication(as_standby=Standby())
SETTING_VALUES = st.fixed_dictionaries(
    {"database": st.just("app")},
    optional={
        "enabled": st.sampled_from(["on", "off"]),
        "sql_cache": st.sampled_from(["on", "off"]),
        "memory_budget_mb": st.sampled_from(["64", "384"]),
        "max_dirty_keys": st.sampled_from(["1", "4096"]),
    },
)


@pytest.fixture(scope="module")
def untouched(configuration_of):
    return Observed(
        platform=Platform("debian12-x86_64", has_apt=True),
        layout=Layout(15, *[Path("/pg")] * 4),
        manager=Manager(),
        replication=Replication(),
        patroni=None,
        memory=Memory([Pool("the host", 4096, 1000)], shared_buffers=128),
        installed=Installed([], None, None),
        other_users=[],
        has_state=False,
        running=Setup(),
        running_preload="",
        command_line={},
        configuration=configuration_of(),
        pending=Pending(),
        databases=["app"],
        database=Database(Extension("app"), {}, CANDIDATES),
    )


@pytest.fixture(scope="module")
def rolled_out(untouched, configuration_of):
    def observed(declared=DECLARED, **changes):
        edits = configure.edits_for(untouched.configuration, Target(declared.settings))
        ours, main = edits.values()
        extension = Extension("app", "1.0", "1.0")
        attached = {name: Attachment(tables.resolved(name, each)) for name, each in declared.tables.items()}
        result = replace(
            untouched,
            installed=Installed(["pg_local_cache.so"], declared.build, None),
            has_state=True,
            running=Setup(declared.build, DEFAULTS | declared.settings),
            running_preload="pg_local_cache",
            configuration=configuration_of(main, pg_local_cache=ours),
            database=Database(extension, attached, CANDIDATES),
            extensions=[extension],
        )
        return replace(result, **changes)

    return observed


def test_the_order_of_steps(untouched, rolled_out):
    assert list(plan_rollout(untouched, DECLARED).steps) == [
        "install",
        "configure",
        "restart",
        "extension",
        "tables",
    ]
    assert list(plan_rollback(rolled_out(), DECLARED).steps) == [
        "extension",
        "configure",
        "restart",
        "uninstall",
    ]
    assert plan_rollback(untouched, DECLARED).describe() == ["Nothing to change."]


@seed(1)
@settings(deadline=None)
@given(
    old=SETTING_VALUES, new=SETTING_VALUES, build=st.sampled_from(["old", "new"]), may_restart=st.booleans()
)
def test_a_restart_is_planned_exactly_when_one_is_needed_and_allowed(
    rolled_out, old, new, build, may_restart
):
    observed = rolled_out(replace(DECLARED, settings=old, build=build))
    declared = replace(DECLARED, settings=new, restart=may_restart, tables={ORDERS: Options()})
    plan = plan_rollout(observed, declared)
    needs_restart = build != "new" or any(
        (DEFAULTS | old)[name] != (DEFAULTS | new)[name] for name in ("memory_budget_mb", "max_dirty_keys")
    )
    assert plan.refusals == []
    assert ("restart" in plan.steps) == (needs_restart and may_restart)
    assert bool(plan.pending_restart) == (needs_restart and not may_restart)
    assert ("configure" in plan.steps) == (old != new)
    assert not (plan.pending_restart and {"extension", "tables"} & set(plan.steps))
    assert list(plan_tables(observed, declared).steps) == ["tables"]
    assert plan_rollout(rolled_out(declared), declared).steps == {}


def test_staged_files_do_not_hide_what_the_server_runs(rolled_out):
    assert list(plan_rollout(rolled_out(running=Setup(), running_preload=""), DECLARED).steps) == ["restart"]
    old_library = Setup("old", DEFAULTS | DECLARED.settings)
    assert list(plan_rollout(rolled_out(running=old_library), DECLARED).steps) == ["restart"]
    not_reloaded = Setup("new", DEFAULTS | DECLARED.settings | {"enabled": "off"})
    assert list(plan_rollout(rolled_out(running=not_reloaded), DECLARED).steps) == ["configure"]


def test_what_only_a_restart_would_trip_over_does_not_block_the_kill_switch(rolled_out):
    observed = rolled_out(
        pending=Pending(errors=["pg_hba.conf"], on_restart=["shared_buffers"], on_reload=["work_mem"]),
        manager=Manager(obstacle="Supervised."),
        memory=Memory([Pool("the host", 100, 0)], 128),
        replication=Replication(standbys=[Standby("replica")]),
    )
    plan = plan_rollout(observed, replace(DECLARED, settings={"database": "app", "enabled": "off"}))
    assert (list(plan.steps), plan.refusals) == (["configure"], [])
    assert not plan.outruns_standbys
    assert plan.notes == [
        "The reload also applies others' changes to work_mem.",
        "The server would not start again until this is corrected: pg_hba.conf.",
    ]


@pytest.mark.parametrize(
    ("changes", "words", "consent"),
    [
        ({"pending": Pending(on_reload=["work_mem"])}, "work_mem", {"allow_pending_changes": True}),
        ({"memory": Memory([Pool("the host", 4096, 383)], 128)}, "383 MiB", {"allow_low_memory": True}),
        ({"manager": Manager(obstacle="Supervised.")}, "Supervised", {"restart": False}),
    ],
)
def test_refusals_that_the_operator_can_lift(untouched, changes, words, consent):
    observed = replace(untouched, **changes)
    (refusal,) = plan_rollout(observed, DECLARED).refusals
    assert words in refusal
    assert plan_rollout(observed, replace(DECLARED, **consent)).refusals == []


def test_missing_tools_are_installed_only_with_apt_and_consent(untouched):
    observed = replace(untouched, tools=Tools(["gcc"]))
    assert "Install the packages gcc." in plan_rollout(observed, DECLARED).describe()
    assert (
        "Compiling needs gcc" in plan_rollout(observed, replace(DECLARED, install_packages=False)).refusals[0]
    )
    other_family = replace(observed, platform=Platform("rocky9-x86_64", has_apt=False))
    assert "Compiling needs gcc" in plan_rollout(other_family, DECLARED).refusals[0]


@pytest.mark.parametrize(
    "changes",
    [
        {"running_preload": "$libdir/pg_local_cache"},
        {"database": Database(Extension("app", "2.0", is_foreign=True), {}, CANDIDATES)},
    ],
)
def test_traces_of_another_pg_local_cache(untouched, changes):
    assert "not built by this collection" in plan_rollout(replace(untouched, **changes), DECLARED).refusals[0]


def test_a_standby_gets_no_ddl(untouched, rolled_out):
    assert list(plan_rollout(replace(untouched, replication=STANDBY), DECLARED).steps) == [
        "install",
        "configure",
        "restart",
    ]
    assert "extension" not in plan_rollback(rolled_out(replication=STANDBY), DECLARED).steps


def test_what_standbys_have_to_be_ready_for(untouched, rolled_out):
    assert plan_rollout(untouched, DECLARED).outruns_standbys
    assert plan_rollout(rolled_out(), replace(DECLARED, build="newer")).outruns_standbys
    assert plan_tables(rolled_out(), replace(DECLARED, tables={ORDERS: Options()})).outruns_standbys
    more_workers = plan_rollout(rolled_out(), WITH_RESP)
    assert (more_workers.outruns_standbys, more_workers.slots) == (True, 12)
    assert plan_rollout(rolled_out(), replace(WITH_RESP, restart=False)).slots == 8
    assert not plan_tables(rolled_out(), replace(DECLARED, tables={ITEMS: None})).outruns_standbys


def test_commits_that_would_wait_are_announced(untouched):
    def notes(confirmations):
        links = Replication(standbys=[Standby("a", is_synchronous=True)] * 2, confirmations=confirmations)
        return " ".join(plan_rollout(replace(untouched, replication=links), DECLARED).notes)

    assert "Commits WAIT" in notes(2)
    assert not notes(1)


def test_two_tables_cannot_share_a_namespace(rolled_out):
    declared = replace(DECLARED, tables={ORDERS: Options(namespace="public.items")})
    assert "would share the namespace" in plan_tables(rolled_out(), declared).refusals[0]
    assert plan_tables(rolled_out(), replace(declared, tables_exclusive=True)).refusals == []


NAMES = st.sampled_from([TableName("public", letter) for letter in "abcd"])
OPTIONS = st.builds(Options, st.booleans(), st.none(), st.sampled_from([None, "until"]))


@seed(2)
@given(st.dictionaries(NAMES, st.none() | OPTIONS), st.dictionaries(NAMES, OPTIONS), st.booleans())
def test_table_changes_converge_and_spare_unlisted_tables(listed, before, exclusive):
    attached = {name: Attachment(tables.resolved(name, options)) for name, options in before.items()}
    after = tables.outcome(attached, tables.changes(listed, attached, exclusive))
    unlisted = set() if exclusive else set(before) - set(listed)
    assert set(after) == {name for name, options in listed.items() if options} | unlisted
    assert all(after[name] == attached[name].options for name in unlisted)
    again = tables.changes(listed, {name: Attachment(options) for name, options in after.items()}, exclusive)
    assert again.describe() == []


WITH_RESP = replace(DECLARED, settings=completed({"database": "app", "port": "6380"}))
WORKER = "local_cache_worker"


@pytest.fixture(scope="module")
def serving_resp(rolled_out):
    def observed(**changes):
        found = {
            "resp": Resp(roles={WORKER: Role()}, has_token=True, token_is_current=True),
            "slots": Slots(running=12, running_is_ours=True, running_workers=4),
        }
        return rolled_out(replace(WITH_RESP, settings=WITH_RESP.settings | {SLOTS: "12"}), **found | changes)

    return observed


def test_resp_is_prepared_before_the_restart_and_cleaned_up_after_it(rolled_out, serving_resp):
    def steps(plan):
        assert plan.refusals == []
        return " ".join(plan.steps)

    assert steps(plan_rollout(rolled_out(), WITH_RESP)) == "configure resp restart tables"
    assert steps(plan_rollout(serving_resp(), WITH_RESP)) == ""
    assert steps(plan_rollout(serving_resp(resp=Resp(roles={WORKER: Role()})), WITH_RESP)) == "resp"
    assert steps(plan_rollout(serving_resp(), DECLARED)) == "configure restart tables resp_cleanup"
    assert steps(plan_rollout(serving_resp(), replace(DECLARED, restart=False))) == "configure"
    rollback = plan_rollback(serving_resp(), WITH_RESP)
    assert steps(rollback) == "extension configure restart resp_cleanup uninstall"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"resp": Resp(roles={WORKER: Role(is_superuser=True)})}, "is a superuser"),
        ({"resp": Resp(roles={WORKER: Role(can_login=False)})}, "Give it LOGIN"),
        ({"resp": Resp(roles={WORKER: Role(is_ours=False, can_connect=False)})}, "Grant it CONNECT"),
        ({"resp": Resp(roles={"earlier": Role(owns=["a database"])})}, "REASSIGN OWNED"),
        ({"resp": Resp(port_obstacle="Address already in use")}, "Free the port"),
        ({"slots": Slots(overridden="on the command line")}, "Move it to postgresql.conf"),
        ({"slots": Slots(base=262140, running=262140)}, "past its limit"),
    ],
)
def test_resp_refusals(rolled_out, changes, words):
    (refusal,) = plan_rollout(rolled_out(**changes), WITH_RESP).refusals
    assert words in refusal


def test_a_changed_max_worker_processes_is_someone_elses_pending_change(serving_resp):
    observed = serving_resp(slots=Slots(base=16, running=12, running_is_ours=True, running_workers=4))
    (refusal,) = plan_rollout(observed, WITH_RESP).refusals
    assert "pending changes into force: max_worker_processes" in refusal
    allowed = plan_rollout(observed, replace(WITH_RESP, allow_pending_changes=True))
    assert "max_worker_processes from 12 to 20" in allowed.steps["restart"][0]


@pytest.mark.parametrize("base", [6, 8, 16])
@pytest.mark.parametrize(("before", "after"), [(0, 4), (4, 6), (4, 1), (4, 0)])
def test_it_is_so_too_when_the_workers_change(rolled_out, serving_resp, base, before, after):
    slots = Slots(base=base, running=8 + before, running_is_ours=bool(before), running_workers=before)
    observed = (serving_resp if before else rolled_out)(slots=slots)
    declared = (
        replace(WITH_RESP, settings=WITH_RESP.settings | {"workers": str(after)}) if after else DECLARED
    )
    refusals = " ".join(plan_rollout(observed, declared).refusals)
    assert ("into force: max_worker_processes" in refusals) == (base != 8)


def test_slots_that_replication_has_kept_are_nobodys_pending_change():
    assert not Slots(running=12, running_is_ours=True, running_workers=1, is_replicated=True).base_has_changed
    assert not Slots(running=12, running_is_ours=True).base_has_changed
    assert not Slots(running=8, floor=12, is_replicated=True).base_has_changed
    assert Slots(base=10, running=12, running_workers=4, floor=14, is_replicated=True).base_has_changed


@pytest.mark.parametrize(
    ("wanted", "alone", "replicated"),
    [
        ({"port": "1", "workers": "6"}, "14", "14"),
        ({"port": "1", "workers": "4"}, "12", "12"),
        ({"port": "1", "workers": "1"}, "9", "12"),
        ({}, None, "12"),
        (None, None, "12"),
    ],
)
def test_worker_slots_fall_only_without_replication(wanted, alone, replicated):
    slots = Slots(running=12, running_is_ours=True, running_workers=4)
    assert slots.value_for(wanted) == alone
    assert replace(slots, is_replicated=True).value_for(wanted) == replicated
