"""The list of stores, as people write it."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils import store_list, store_sql, table_list
from plugins.module_utils.errors import Failure
from plugins.module_utils.store_list import Store
from plugins.module_utils.table_list import Options, TableName

S = TableName("public", "s")


def store(options):
    return store_list.parse([yaml.safe_load(f"{{name: s, {options}}}")])[S]


def test_a_bare_name_is_a_logged_jsonb_table_whose_rows_may_expire():
    assert store_list.parse(["S", {"name": "public.s", "kind": "table", "ttl": None}]) == {S: Store()}
    assert (Store().unlogged, Store().expires, Store().value_type) == (False, True, "jsonb")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("kind: ' JSONB'", Store(index="jsonb_path_ops")),
        ("kind: hstore, index: GiST", Store("hstore", "gist")),
        ("unlogged: 'Yes', expires: 0, writable: no", Store(unlogged=True, expires=False, writable=False)),
        ("max_rows: '1,000,000'", Store(max_rows=10**6)),
        ("max_rows: 1_000", Store(max_rows=1000)),
        ("ttl: never, readers: '', writers: []", Store()),
        ("readers: 'a, B', writers: [a]", Store(readers=frozenset("B"), writers=frozenset("a"))),
        *((f"ttl: {each}", Store(ttl=5400)) for each in ("5400", "'5400'", "90m", "1h30m", "1:30:00")),
        *((f"ttl: {each}", Store(ttl=5400)) for each in ("01:30:00", "1 Hour 30 minutes", "5400 s")),
    ],
)
def test_spellings(written, expected):
    assert store(written) == expected


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("kind: json", "Give table or jsonb or hstore"),
        ("kind: jsonb, value_type: text", "Give jsonb"),
        ("kind: jsonb, index: gist", "Give jsonb_path_ops or jsonb_ops"),
        ("index: gin", "Only the kinds"),
        ("unloged: true", "Did you mean unlogged?"),
        ("unlogged: maybe", "true or false"),
        ("expires: 1h", "true or false"),
        ("ttl: 6M", "minutes or months"),
        ("expires: false, ttl: 1h", "needs expiry"),
        ("expires: false, max_rows: 5", "needs expiry"),
        ("readers: [[a]]", "list of role names"),
        ("state: absent", "confirm_drop: true"),
        ("state: absent, confirm_drop: 'false'", "confirm_drop: true"),
        *(
            (f"ttl: {each}", "a second to")
            for each in ("0", "-5", "1.5", "1 month", "500ms", "true", "9999w")
        ),
        *((f"max_rows: {each}", "whole number") for each in ("0", "1.000", "'1,5'", "10k", "false")),
    ],
)
def test_refusals(written, words):
    with pytest.raises(Failure) as failure:
        store(written)
    assert words in str(failure.value)


@pytest.mark.parametrize("entries", [["x" * 50], ["я" * 25], ["cron.s"], [7], ["s", {"name": "S", "ttl": 1}]])
def test_names_that_cannot_be(entries):
    with pytest.raises(Failure):
        store_list.parse(entries)


def test_derived_names_fit_and_no_two_stores_share_one():
    suffixes = [f"_{each}" for each in (*store_sql.OPERATIONS, *(i.suffix for i in store_sql.ALL_INDEXES))]
    assert max(map(len, suffixes)) + store_list.MAX_NAME_BYTES == 63
    assert not any(a.endswith(b) for a in suffixes for b in suffixes if a != b)


def test_stores_join_the_tables():
    stores = store_list.parse(["s"])
    joined = store_list.with_stores(table_list.parse(["s", "t"]), stores)
    assert joined == {S: Options(True, None, "expires_at"), TableName("public", "t"): Options()}
    with pytest.raises(Failure, match="Take it off that list"):
        store_list.with_stores(table_list.parse([{"name": "s", "state": "absent"}]), stores)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(["hstore", "1h"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.dictionaries(st.sampled_from(store_list._KEYS[1:]), VALUES, max_size=3))
def test_any_entry_is_understood_or_refused_by_name(options):
    try:
        outcome = str(*store_list.parse([{"name": "s", **options}]))
    except Failure as failure:
        outcome = str(failure)
    assert "public.s" in outcome
