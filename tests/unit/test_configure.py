"""Editing the preload list and the configuration files."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from plugins.module_utils import configure, preload
from plugins.module_utils.conffile import Configuration, quote, unquote
from plugins.module_utils.errors import Failure
from plugins.module_utils.settings import Target, slots_from

ENTRIES = st.sampled_from(
    ["auto_explain", " citus", "$libdir/x ", '"a,b"', '"q""uote" ', "my_pg_local_cache", "it's", "c:\\d"]
)
LISTS = st.lists(ENTRIES, max_size=4).map(lambda entries: ",".join(entries).lstrip())
LINES = st.one_of(
    st.sampled_from(["", "work_mem = 1MB", "#shared_preload_libraries = ''", "# caf\u00e9\x0c"]),
    st.builds(
        "shared_preload_libraries{}{}{}".format,
        st.sampled_from([" = ", "=", " "]),
        LISTS.map(quote),
        st.sampled_from(["", " # note", "\r"]),
    ),
)
FILES = st.lists(LINES, max_size=4).map(lambda lines: "".join(f"{line}\n" for line in lines))


def applied(configuration, wanted):
    configure.write(configuration, configure.edits_for(configuration, Target(wanted)))
    return Configuration.read(configuration.main_file, configuration.auto_file.parent)


@seed(1)
@given(st.text())
def test_quoting_round_trips(value):
    assert unquote(quote(value)) == value
    assert "\n" not in quote(value)


@seed(2)
@given(LISTS)
def test_only_our_entry_comes_and_goes(value):
    added = preload.with_ours(value)
    assert [path for path in preload.paths(added) if path != "pg_local_cache"] == preload.paths(value)
    assert preload.paths(added).index("pg_local_cache") == (1 if value.startswith("citus") else 0)
    assert preload.with_ours(added) == added
    assert preload.without_ours(added) == value


@pytest.mark.parametrize(
    "ours", ['"pg_local_cache"', "$libdir/pg_local_cache", " /opt/lib/pg_local_cache.so "]
)
def test_our_entry_is_recognised_in_any_spelling(ours):
    assert preload.with_ours(f"a,{ours}") == f"a,{ours}"
    assert preload.without_ours(f"{ours},a,{ours}") == "a"


@pytest.mark.parametrize("value", ["a,", ",a", "a,,b", "a, ,b", '"a', '"a"b'])
def test_a_list_that_postgresql_would_reject(value):
    with pytest.raises(Failure, match="cannot read as a list"):
        preload.with_ours(value)


@seed(3)
@settings(deadline=None)
@given(head=FILES, included=FILES, tail=FILES, auto=FILES)
def test_adding_converges_and_removing_restores_every_byte(configuration_of, head, included, tail, auto):
    before = configuration_of(f"{head}include 'more.conf'\n{tail}", auto, more=included)
    wanted = {"database": "it's", "memory_budget_mb": "64"}
    after = applied(before, wanted)
    assert configure.staged_preload(after) == preload.with_ours(configure.staged_preload(before))
    assert configure.staged_settings(after) == wanted
    assert configure.edits_for(after, Target(wanted)) == {}
    assert applied(after, None).texts == before.texts


@pytest.mark.parametrize("written", range(3))
@pytest.mark.parametrize("adding", [True, False])
def test_an_edit_that_stops_halfway_never_preloads_without_our_settings(configuration_of, adding, written):
    start = configuration_of(auto="shared_preload_libraries = ''\n")
    start = start if adding else applied(start, {"database": "app"})
    edits = configure.edits_for(start, Target({"database": "app"} if adding else None))
    configure.write(start, dict(list(edits.items())[:written]))
    halfway = Configuration.read(start.main_file, start.auto_file.parent)
    assert not preload.has_ours(configure.staged_preload(halfway)) or configure.staged_settings(halfway)
    applied(halfway, None)
    assert sorted(path.name for path in start.main_file.parent.iterdir()) == [
        "postgresql.auto.conf",
        "postgresql.conf",
    ]


def test_a_file_without_a_final_newline(configuration_of):
    after = applied(configuration_of("work_mem = 1MB"), {"database": "app"})
    assert after.winner("work_mem").value == "1MB"
    assert configure.staged_settings(after) == {"database": "app"}


def test_someone_elses_file_of_our_name_is_neither_overwritten_nor_deleted(configuration_of):
    configuration = configuration_of(pg_local_cache="pg_local_cache.database = 'app'\n")
    for wanted in ({"database": "app"}, None):
        assert "was not written by a rollout" in configure.obstacles(configuration, {}, wanted)[0]


def test_only_assignments_that_beat_ours_are_obstacles(configuration_of):
    wanted, other = {"cache_entries": "1"}, "pg_local_cache.cache_entries = 2\n"
    include = "include_if_exists 'pg_local_cache.conf'\n"
    assert not configure.obstacles(configuration_of(other), {}, wanted)
    assert not configure.obstacles(configuration_of(other + include), {}, wanted)
    assert not configure.obstacles(configuration_of(auto=other), {}, {"cache_entries": "2"})
    assert "line 2" in configure.obstacles(configuration_of(include + other), {}, wanted)[0]
    assert (
        "command line"
        in configure.obstacles(configuration_of(), {"pg_local_cache.cache_entries": "2"}, wanted)[0]
    )


@pytest.mark.parametrize("text", ["16", " 16 ", "+16", "020", "0x10", "16.0", "15.6", "1.6e1"])
def test_every_spelling_of_a_whole_number(text):
    assert slots_from(text) == 16


def test_octal_escapes_are_bytes():
    assert unquote(r"'caf\303\251'").encode(errors="surrogateescape") == "caf\u00e9".encode()
