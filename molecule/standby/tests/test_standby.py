"""In order. The standby is promoted near the end, and nothing follows it after that."""

import re

import pytest

from devtools.traffic import traffic
from plugins.module_utils.system import wait_until

HAS_EXTENSION = "SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_local_cache')"


@pytest.fixture(scope="session")
def by_name(servers):
    return {server.name: server for server in servers}


@pytest.fixture(scope="session")
def primary(by_name):
    return by_name["primary"]


@pytest.fixture(scope="session")
def standby(by_name):
    return by_name["standby"]


@pytest.fixture(scope="session")
def unrelated(by_name):
    return by_name["unrelated"]


@pytest.fixture
def application(primary):
    with traffic(f"host={primary.address} dbname=app user=app", pause=0.04) as client:
        yield client
    assert client.anomalies == []


def await_replay(primary, standby):
    position = primary.value("SELECT pg_current_wal_lsn()::text")
    assert wait_until(lambda: standby.value(f"SELECT pg_last_wal_replay_lsn() >= '{position}'"), 120, 0.1)


def assert_restarted_in_turn(*servers):
    moments = [moment for server in servers for moment in server.outages()[-1]]
    assert moments == sorted(moments)


def closing_table(outcome):
    """For each host: its cluster, its role, and the first word of what happened there."""
    rows = re.findall(r"(?m)^(\w+)  +(\w+)  +(\w+)  +(\w+)", outcome.output.rpartition("Outcome")[2])
    return {host: rest for host, *rest in rows}


def table_saying(word):
    return {
        "primary": ["primary", "primary", word],
        "unrelated": ["unrelated", "primary", word],
        "standby": ["primary", "standby", word],
    }


def test_a_primary_is_refused_without_its_standby(primary, standby, controller):
    await_replay(primary, standby)
    before = primary.state(), primary.started_at()

    outcome = controller.attempt("rollout.yml", "--limit=primary")

    assert not outcome.succeeded
    assert outcome.says("pg_local_cache_allow_standbys"), outcome.output
    assert (primary.state(), primary.started_at()) == before
    assert not primary.library.exists


def test_the_canary_goes_first_and_a_standby_before_its_primary(
    primary, standby, unrelated, controller, application
):
    outcome = controller.run("rollout.yml")

    assert_restarted_in_turn(unrelated, standby, primary)
    assert primary.reads_from_cache()
    assert unrelated.reads_from_cache()
    await_replay(primary, standby)
    assert standby.build() == primary.build()
    assert not standby.reads_from_cache()
    assert closing_table(outcome) == table_saying("changed"), outcome.output


def test_a_second_run_changes_nothing(controller):
    outcome = controller.run("rollout.yml")

    assert set(outcome.count("changed").values()) == {0}
    assert closing_table(outcome) == table_saying("unchanged"), outcome.output


def test_a_standby_is_not_rolled_back_without_its_primary(standby, controller):
    before = standby.build(), standby.started_at()

    outcome = controller.attempt("rollback.yml", "--limit=standby")

    assert not outcome.succeeded
    assert outcome.says("Roll back its primary first"), outcome.output
    assert (standby.build(), standby.started_at()) == before


def test_a_standby_loses_the_library_last(primary, standby, unrelated, controller, application):
    untouched = unrelated.started_at()

    controller.run("rollback.yml", "--limit=primary,standby")

    assert_restarted_in_turn(primary, standby)
    await_replay(primary, standby)
    for server in (primary, standby):
        assert server.build() is None
        assert not server.value(HAS_EXTENSION)
        assert not server.library.exists
    assert unrelated.started_at() == untouched


def test_a_promoted_standby_accepts_writes_and_serves(primary, standby, controller):
    controller.run("rollout.yml")
    [token] = {server.resp_token() for server in (primary, standby)}
    assert token
    await_replay(primary, standby)
    written = primary.value("SELECT n FROM counter WHERE id = 1")
    primary.host.check_output("systemctl stop %s", primary.unit)

    assert standby.value("SELECT pg_promote()")

    assert standby.value("SELECT n FROM counter WHERE id = 1") == written
    with traffic(f"host={standby.address} dbname=app user=app") as client:
        assert standby.reads_from_cache()
        assert wait_until(lambda: standby.value("SELECT local_cache.health()")["ready"], 120, 0.1)
    assert client.errors + client.anomalies == []
