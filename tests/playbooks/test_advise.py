"""advise.yml against real workloads, and its advice against what the cache then does."""

import re
import sys
from pathlib import Path

import pytest
import yaml

from devtools.machine import run
from devtools.playbooks import Controller
from devtools.waiting import eventually
from plugins.module_utils import budget, statements
from plugins.module_utils.settings import Setup
from plugins.module_utils.table_list import TableName, quoted
from tests.playbooks.harness import DATABASE
from tests.unit.test_statements import COLUMNS, KEYS, SHAPES

RECORDING = {"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.track": "all"}
MIB = 1024 * 1024


@pytest.fixture
def recording_host(new_host):
    host = new_host(RECORDING | {"autovacuum": "off"})
    # As many have it: in another database, and in a schema of its own.
    host.sql(
        'CREATE SCHEMA "100% Stats"; CREATE EXTENSION pg_stat_statements SCHEMA "100% Stats"', "postgres"
    )
    return host


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """Without psycopg."""
    run(sys.executable, "-m", "venv", "--without-pip", directory := tmp_path_factory.mktemp("bare"))
    return directory / "bin/python"


def settle(host):
    """A backend reports its counts before it leaves."""
    others = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
    eventually(lambda: host.sql(others) == 1)


def repeat(host, *queries, times=1500):
    with host.cluster.connect(DATABASE) as connection:
        for query in queries:
            connection.execute(f"{query};" * times)
    settle(host)


def verdicts(advice):
    return {table["name"]: table["against"] for table in advice["tables"]}


def snippet_in(outcome):
    return re.search(r"^# For the inventory of db0\n(.+\n)+", outcome.output, re.MULTILINE)[0]


def roll_out_and_compare(host, advice, workload):
    """The rows' size within 10% of what the cache holds, and the budget within 25% of all that it uses."""
    variables = advice["variables"]
    host.roll_out(memory_budget_mb=variables["memory_budget_mb"])
    host.module("table", tables=variables["tables"], exclusive=True)
    workload()
    stats = host.sql("SELECT local_cache.stats()")
    estimate = sum(table["bytes"] for table in advice["tables"] if not table["against"])
    index = stats["cache_capacity"] // 13 * budget.BUCKET
    log = stats["cache_capacity"] // 13 * budget.LOG_PER_BUCKET
    fixed = stats["shared_memory_bytes"] - log - index
    used = stats["used_bytes"] + index + fixed
    print(
        f"rows {estimate / stats['used_bytes']:.3f}, budget {variables['memory_budget_mb'] * MIB / used:.3f}"
    )
    assert estimate == pytest.approx(stats["used_bytes"], rel=0.1)
    assert variables["memory_budget_mb"] * MIB == pytest.approx(used, rel=0.25)
    assert stats["evictions"] < stats["entries"] / 100
    assert budget.fixed_bytes(Setup(), backends=121) == pytest.approx(fixed, rel=0.1)


def test_pgbench(recording_host):
    host = recording_host

    def workload():
        host.cluster.run("pgbench", "--no-vacuum", "--transactions=1200", DATABASE)
        host.cluster.run("pgbench", "-n", "--select-only", "-Mprepared", "--transactions=160000", DATABASE)
        settle(host)

    host.cluster.run("pgbench", "--initialize", "--scale=2", "--foreign-keys", DATABASE)
    workload()
    advice = host.module("advise")
    assert advice["variables"]["tables"] == ["public.pgbench_accounts"]
    assert [advice["tables"][0][key] for key in ("lookups", "writes")] == [161200, 1200]
    assert verdicts(advice)["public.pgbench_history"] == "cannot be cached: it has no primary key"

    host.sql("DROP EXTENSION pg_stat_statements", "postgres")
    guess = host.module("advise")
    assert guess["variables"]["tables"] == ["public.pgbench_accounts"]
    assert guess["tables"][0]["lookups"] == pytest.approx(161200, rel=0.02)
    assert "CREATE EXTENSION pg_stat_statements, so lookups are a guess" in guess["notes"][0]

    roll_out_and_compare(host, advice, workload)
    host.sql("SELECT pg_stat_reset()")
    assert host.module("advise")["variables"]["tables"] == ["public.pgbench_accounts"], "from its hits"


def test_django(recording_host):
    host = recording_host

    def shop(command):
        run(sys.executable, Path(__file__).with_name("django_shop.py"), host.cluster.socket_dir, command)
        settle(host)

    shop("create")
    shop("serve")
    advice = host.module("advise")
    assert advice["variables"]["tables"] == [
        "public.shop_product",
        "public.auth_user",
        "public.django_session",
    ]
    assert [table["lookups"] for table in advice["tables"][:3]] == [38400, 2400, 1200]
    assert verdicts(advice)["public.shop_stock"] == "written too often for its lookups"
    assert "joins" in verdicts(advice)["public.shop_warehouse"]
    roll_out_and_compare(host, advice, lambda: shop("serve"))


def test_the_snippet_rolls_out_as_printed_from_a_host_without_psycopg(recording_host, bare_python, tmp_path):
    host = recording_host
    names = [
        "Order Lines",
        'a"b',
        "it's: #1",
        "{{ 7 * 7 }}",
        "商品",
        "a.b,c",
        "back\\slash %s",
        "new\nline\xa0",
    ]
    for name in map(quoted, names):
        host.sql(f"""CREATE TABLE {name} ("Key %" text PRIMARY KEY, t text DEFAULT 'secret' || 'value')""")
        host.sql(f"INSERT INTO {name} VALUES ('k')")
        repeat(host, f"""SELECT * FROM {name} /* secretcomment */ WHERE "Key %" = 'k'""", times=1000)
    (plain := tmp_path / "plain.cfg").touch()
    controller = host.controller(
        {"ANSIBLE_CONFIG": str(plain)}, tables=[{"name": "items", "namespace": "mine"}]
    )
    before = host.snapshot()
    outcome = controller.run("advise.yml", "-vvv", ansible_python_interpreter=bare_python)
    assert (outcome.count("changed"), host.snapshot()) == ({"db0": 0}, before)
    assert "secret" not in outcome.output
    assert not outcome.says("could not be sampled")
    assert snippet_in(outcome) == snippet_in(controller.run("advise.yml"))

    pasted = ("pg_local_cache_database", "pg_local_cache_tables")
    rest = {name: value for name, value in host.variables.items() if name not in pasted}
    (tmp_path / "pasted/group_vars").mkdir(parents=True)
    (tmp_path / "pasted/group_vars/pg_local_cache.yml").write_text(snippet_in(outcome))
    (tmp_path / "pasted/hosts.yml").write_text(yaml.safe_dump({"pg_local_cache": {"hosts": {"db0": rest}}}))
    Controller(tmp_path / "pasted/hosts.yml").run("rollout.yml")
    assert set(map(TableName.parse, host.attached)) == {TableName("public", n) for n in [*names, "items"]}
    assert host.sql("SELECT count(*) FROM local_cache.mapping WHERE namespace = 'mine'") == 1

    healthy = Controller(tmp_path / "pasted/hosts.yml").run(
        "health.yml", ansible_python_interpreter=bare_python
    )
    assert healthy.says("9 of 9")


def test_tables_that_mislead(recording_host):
    host = recording_host
    host.sql(
        """CREATE SCHEMA busy; CREATE SCHEMA idle;
           CREATE TABLE busy.tenants (id int PRIMARY KEY); CREATE TABLE idle.tenants (id int PRIMARY KEY);
           CREATE TABLE blobs (id int PRIMARY KEY, v text); ALTER TABLE blobs ALTER v SET STORAGE EXTERNAL;
           CREATE TABLE upserted (id int PRIMARY KEY); CREATE TABLE empty (id int PRIMARY KEY);
           CREATE TABLE large (id int PRIMARY KEY); INSERT INTO large SELECT generate_series(1, 300000);
           INSERT INTO busy.tenants VALUES (1); INSERT INTO blobs VALUES (1, repeat('x', 9000));
           ALTER DATABASE app SET search_path = busy, public;
           ALTER ROLE postgres SET default_transaction_isolation = 'repeatable read'"""
    )
    repeat(
        host,
        "INSERT INTO upserted VALUES (1) ON CONFLICT (id) DO UPDATE SET id = 1",
        *(
            f"SELECT * FROM {name} WHERE id = 1"
            for name in ("tenants", "blobs", "upserted", "empty", "large")
        ),
        "SELECT * FROM items WHERE id = 1",
    )
    read = "SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'large'"
    before = host.sql(read)
    with host.cluster.connect(DATABASE) as migration, migration.transaction():
        migration.execute("LOCK items")
        advice = host.module("advise")
    assert set(advice["variables"]["tables"]) == {"busy.tenants", "public.large", "public.items"}
    assert verdicts(advice)["public.blobs"] == "most of its rows are too long for the cache"
    assert verdicts(advice)["public.upserted"] == "written too often for its lookups"
    assert "size is a guess: public.items" in str(advice["notes"])
    assert "default_transaction_isolation is above" in str(advice["notes"])
    settle(host)
    assert 0 < host.sql(read) - before < 50000


def test_a_foreign_key_that_is_not_enforced_is_charged_no_checks(host):
    if host.cluster.installation.major < 18:
        pytest.skip("needs PostgreSQL 18")
    host.sql("""CREATE TABLE notes (item int REFERENCES items NOT ENFORCED);
                INSERT INTO notes SELECT 1 FROM generate_series(1, 5000)""")
    repeat(host, "SET enable_seqscan = off", "SELECT * FROM items WHERE id = 1")
    assert host.module("advise")["variables"]["tables"] == ["public.items"]


def test_a_standby_knows_only_its_own_reads(recording_host, new_host):
    standby = new_host(primary=recording_host)
    repeat(standby, "SELECT * FROM items WHERE id = 1")
    outcome = standby.controller().run("advise.yml")
    assert re.search("public.items +1,500 +- +- .* depends on the primary's writes", outcome.output)
    assert outcome.says("none of the writes")
    assert not outcome.says("For the inventory")


def test_an_idle_server_and_wrong_names(host, bare_python):
    idle = host.module("advise")
    assert (idle["variables"], verdicts(idle)) == ({}, {"public.items": "too few lookups by key"})
    controller = host.controller(others=[host], database="ap")
    inventory = yaml.safe_load(controller.inventory.read_text())
    inventory["pg_local_cache"]["hosts"]["db1"]["pg_local_cache_pg_user"] = "no one's"
    controller.inventory.write_text(yaml.safe_dump(inventory))
    outcome = controller.attempt("advise.yml", ansible_python_interpreter=bare_python)
    assert outcome.says("Database ap does not exist. Did you mean app?")
    assert outcome.says("pg_local_cache_pg_user must be a superuser")


def test_the_extension_agrees_on_every_shape(cached_host):
    host = cached_host
    host.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int, v text); CREATE TABLE u (LIKE t, PRIMARY KEY (id, n))"
    )
    host.module("table", tables=list(KEYS))
    with host.cluster.connect(DATABASE) as connection:
        uncached = {name for (name,) in connection.execute(statements.UNCACHED_FUNCTIONS)}
        for text in SHAPES:
            (answer,) = connection.execute("SELECT local_cache.explain(%s)", [text]).fetchone()
            read = statements.classify(text, uncached)
            assert answer["cacheable"] == bool(read and read.is_by_key(KEYS[read.table[1]], COLUMNS)), text
