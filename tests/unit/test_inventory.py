"""Variables and table names, as people write them."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from plugins.module_utils import table_list
from plugins.module_utils.errors import Failure
from plugins.module_utils.table_list import Options, TableName
from plugins.plugin_utils import inventory


def read(**variables):
    return inventory.read(
        {f"pg_local_cache_{name}": value for name, value in ({"database": "app"} | variables).items()}
    )


def test_values_as_people_save_them_equal_clean_ones():
    clean = read(memory_budget_mb=512, enabled=True, restart=False, pg_port=5433, tables=["a", "b"])
    assert clean["settings"] == {"database": "app", "enabled": True, "memory_budget_mb": 512}
    for tables in ("a, b,", '["a", "b"]', "[a,b]\r"):
        variables = {"memory_budget_mb": "512", "enabled": "yes", "restart": "False", "pg_port": " 5433\r"}
        assert read(database="app\r", tables=tables, build_host="", cache_entries=None, **variables) == clean
    assert read(tables=None)["tables"] == []


def test_passwords_are_not_returned():
    assert "hunter2" not in str(read(pgbouncer_password="hunter2"))
    assert "hunter2" not in str(read(resp_token="hunter2" * 3))
    with pytest.raises(Failure, match="16 to 1024") as failure:
        read(resp_token="hunter2")
    assert "hunter2" not in str(failure.value)


def test_resp_settings_count_only_while_it_is_on():
    resp = {"resp_bind_address": "0.0.0.0", "resp_allow_remote": True, "resp_idle_timeout_ms": 900000}
    assert read(**resp)["settings"] == {"database": "app"}
    assert read(resp_enabled="yes", **resp)["settings"] == {
        "database": "app",
        "port": 6380,
        "bind_address": "0.0.0.0",
        "idle_timeout_ms": 900000,
    }


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"database": None}, "pg_local_cache_database is not set"),
        ({"database": False}, "Put quotes around it"),
        ({"database": "d" * 64}, "longer than 63 bytes"),
        ({"tabels": []}, "Did you mean pg_local_cache_tables?"),
        ({"memory_budget_mb": "512MB"}, "with no unit"),
        ({"memory_budget_mb": True}, "whole number"),
        ({"memory_budget_mb": 1.5}, "whole number"),
        ({"memory_budget_mb": 15}, "from 16 to 1048576"),
        ({"cache_entries": -1}, "from 0 to"),
        ({"table_lock_timeout_ms": 0}, "from 1 to"),
        ({"resp_port": 0}, "from 1 to 65535"),
        ({"resp_workers": 33}, "pg_local_cache_resp_workers is 33. Give a whole number from 1 to 32"),
        ({"resp_bind_address": "localhost"}, "IPv4 or IPv6"),
        ({"resp_enabled": True, "resp_bind_address": "::"}, "pg_local_cache_resp_allow_remote"),
        ({"resp_role": "pg_worker"}, "reserves"),
        ({"restart": "maybe"}, "true or false"),
        ({"service_manager": "runit"}, "one of auto, systemd, pg_ctl"),
        ({"tables": {"name": "a"}}, "must be a list"),
        ({"tables": "[a, b"}, "not a well-formed list"),
        ({"tables": [7]}, "neither a name nor a mapping"),
        ({"tables": ["app.public.items"]}, "is not a table name"),
        ({"tables": ["public.Order Lines"]}, "double quotes"),
        ({"tables": [{"name": "a", "writeable": True}]}, "Did you mean writable?"),
        ({"tables": [{"name": "a", "state": "gone"}]}, "present or absent"),
        ({"tables": [{"name": "a", "writable": "often"}]}, "true or false"),
        ({"tables": [{"name": "a", "namespace": ""}]}, "1 to 255 bytes"),
        ({"tables": ["a", {"name": "public.A", "state": "absent"}]}, "listed twice"),
    ],
)
def test_bad_values_get_a_sentence(variables, words):
    with pytest.raises(Failure) as failure:
        read(**variables)
    assert words in str(failure.value)


def test_names_fold_and_truncate_as_in_sql():
    assert TableName.parse("Sales.ÉTÉ") == TableName("sales", "ÉtÉ")
    assert TableName.parse("é" * 40).table == "é" * 31
    assert table_list.parse(["a", "PUBLIC.a", {"name": '"a"', "writable": "no"}]) == {
        TableName("public", "a"): Options()
    }


IDENTIFIERS = st.text(st.characters(exclude_characters="\0", codec="utf-8"), min_size=1, max_size=15)


@seed(1)
@given(st.builds(TableName, IDENTIFIERS, IDENTIFIERS))
def test_any_name_reads_back_as_it_is_shown(name):
    assert TableName.parse(str(name)) == TableName.parse(name.sql) == name
