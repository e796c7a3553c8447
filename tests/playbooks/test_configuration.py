"""The preload list and our settings, however the administrator has written theirs."""

from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from devtools.machine import SERVER_ACCOUNT
from plugins.module_utils import preload
from plugins.module_utils.conffile import INCLUDES, Configuration, quote
from plugins.module_utils.settings import SETTINGS, Setting


def append(host, name, text):
    path = host.cluster.data_dir / name
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())
    return path


def loaded(host):
    return preload.paths(host.setting("shared_preload_libraries"))


@pytest.mark.parametrize(
    ("files", "libraries"),
    [
        pytest.param({"postgresql.conf": "shared_preload_libraries = ''  # none\n"}, [], id="empty"),
        pytest.param(
            {
                "postgresql.conf": b"Shared_Preload_Libraries '\"auto_explain\", $libdir/auth_delay'"
                b" # caf\xe9\r\n"
            },
            ["auto_explain", "$libdir/auth_delay"],
            id="quoted-libdir-crlf-latin1",
        ),
        pytest.param(
            {
                "postgresql.conf": "shared_preload_libraries = 'auth_delay'\ninclude_dir 'conf.d'\n",
                "conf.d/B.conf": "shared_preload_libraries = 'passwordcheck'\n",
                "conf.d/a.conf": "shared_preload_libraries = 'auto_explain,auth_delay'\n",
            },
            ["auto_explain", "auth_delay"],
            id="set-thrice-in-included-files",
        ),
        pytest.param(
            {
                "postgresql.conf": "shared_preload_libraries = 'auth_delay'\n",
                "postgresql.auto.conf": "shared_preload_libraries = 'auto_explain'\n",
            },
            ["auto_explain"],
            id="auto-conf",
        ),
        pytest.param({"postgresql.auto.conf": "shared_preload_libraries = ''\n"}, [], id="last-in-auto-conf"),
    ],
)
def test_the_preload_list_survives_rollout_and_rollback(host, files, libraries):
    for name, text in files.items():
        append(host, name, text)
    host.cluster.pg_ctl("restart")
    before = host.configuration
    host.stage()
    host.module("restart")
    assert loaded(host) == ["pg_local_cache", *libraries]
    host.roll_back()
    assert loaded(host) == libraries
    assert host.configuration == before


@pytest.mark.parametrize("way", ["alter system", "example line", "our line"])
def test_a_library_added_later_takes_effect_and_survives(cached_host, way):
    host, conf = cached_host, cached_host.cluster.data_dir / "postgresql.conf"
    if way == "alter system":
        host.sql("ALTER SYSTEM SET shared_preload_libraries = auto_explain")
    elif way == "example line":
        example = "#shared_preload_libraries = ''"
        conf.write_text(conf.read_text().replace(example, "shared_preload_libraries = 'auto_explain'"))
    else:
        conf.write_text(conf.read_text().replace("'pg_local_cache'", "'pg_local_cache, auto_explain'"))
    host.cluster.pg_ctl("restart")
    assert "auto_explain" in loaded(host)
    host.roll_out()
    assert loaded(host) == ["pg_local_cache", "auto_explain"]
    host.roll_back()
    assert loaded(host) == ["auto_explain"]
    assert not any(b"pg_local_cache" in text for text in host.configuration.values())


def test_dropping_a_variable_drops_its_setting(host):
    host.roll_out(cache_entries=500, max_dirty_keys=7, sql_cache=False)
    assert host.plan(settings={"max_dirty_keys": 7}, tables=["items"])["steps"] == ["configure", "restart"]
    host.roll_out(max_dirty_keys=7)
    names = ("cache_entries", "max_dirty_keys", "sql_cache")
    assert [host.setting(f"pg_local_cache.{name}") for name in names] == ["0", "7", "on"]


def test_an_administrators_own_setting_is_respected_or_named(cached_host):
    cached_host.sql("ALTER SYSTEM SET pg_local_cache.enabled = off")
    cached_host.sql("SELECT pg_reload_conf()")
    cached_host.sql("ALTER DATABASE app SET pg_local_cache.sql_cache = off")
    assert cached_host.plan(settings={"sql_cache": True})["steps"] == ["configure"]
    assert cached_host.plan()["steps"] == []
    refusal = cached_host.plan_refusal(settings={"enabled": True})
    assert "pg_local_cache.enabled is set to off in " in refusal
    assert "postgresql.auto.conf, line 3" in refusal


def test_the_settings_table_is_the_extensions(cached_host):
    with cached_host.cluster.connect() as connection:
        rows = connection.execute(
            """SELECT split_part(name, '.', 2), boot_val, min_val::int, max_val::int, context <> 'postmaster'
                 FROM pg_settings WHERE name LIKE 'pg_local_cache.%' AND context <> 'internal'"""
        )
        defined = {
            name: Setting(default, None if low is None else (low, high), reloadable)
            for name, default, low, high, reloadable in rows
        }
    assert set(defined) - set(SETTINGS) == {"allow_superuser"}
    assert {name: defined[name] for name in SETTINGS} == SETTINGS


def test_a_database_name_stays_text(host):
    name = 'it\'s \\ "a" #db $(x) ü'
    host.sql('CREATE DATABASE "{}"'.format(name.replace('"', '""')))
    server = {"database": name}
    host.module("install", server=server, **host.install_arguments(host.builds.current))
    for module in ("config", "restart", "extension"):
        host.module(module, server=server)
    assert host.setting("pg_local_cache.database") == name


def test_edits_keep_owner_mode_and_symlink_and_diffs_keep_secrets(host):
    append(
        host, "postgresql.auto.conf", "primary_conninfo = 'password=hunter2'\nshared_preload_libraries = ''\n"
    )
    link, target = host.cluster.data_dir / "postgresql.conf", host.cluster.socket_dir / "real.conf"
    link.rename(target)
    link.symlink_to(target)
    target.chmod(0o640)
    host.module("install", **host.install_arguments(host.builds.current))
    before = host.configuration
    preview = host.module("config", check_mode=True)
    assert preview["changed"]
    assert host.configuration == before
    assert "'pg_local_cache'" in str(preview["diff"])
    assert "hunter2" not in str(preview)
    host.module("config")
    assert link.is_symlink()
    for path in (target, link.with_name("pg_local_cache.conf")):
        assert (path.stat().st_mode & 0o777, path.stat().st_uid) == (0o640, SERVER_ACCOUNT.pw_uid)


def test_the_parser_reads_what_the_server_reads(host):
    data_dir = host.cluster.data_dir
    append(host, "postgresql.conf", "include_dir 'd'\ninclude_if_exists = 'absent'\n")
    append(host, "d/.hidden.conf", "a.hidden = 1\n")
    append(host, "d/z.conf", "include '../nested'\n")
    append(host, "nested", "a.nested = unquoted-text:/x")

    @seed(1)
    @settings(max_examples=150, deadline=None, database=None)
    @given(
        value=st.text("ab '\"\\#=\t\nü,"),
        escape=st.sampled_from(["", r"\101", r"\t", r"\'", r"\q"]),
        separator=st.sampled_from([" ", "=", " = ", "\t=\t"]),
        ending=st.sampled_from(["", "\n", "\r\n", " # it's\n", "#x"]),
    )
    def agrees(value, escape, separator, ending):
        (data_dir / "d/Y.conf").write_text(f" A.b{separator}{quote(value)[:-1]}{escape}'{ending}", newline="")
        ours = Configuration.read(data_dir / "postgresql.conf", data_dir).assignments
        theirs = connection.execute(
            "SELECT lower(name), setting, sourcefile, sourceline FROM pg_file_settings ORDER BY seqno"
        ).fetchall()
        # PostgreSQL 14 leaves ".." in the paths that it shows.
        assert [(a.name, a.value, a.path, a.line) for a in ours if a.name not in INCLUDES] == [
            (name, value, Path(file).resolve(), line) for name, value, file, line in theirs
        ]

    with host.cluster.connect() as connection:
        agrees()
