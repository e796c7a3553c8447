"""Random histories give the same rows and errors in the served database as in one without the cache.

Every session has a twin in the other database, and each statement goes to both. One thread drives them all,
so a statement that meets a lock would wait for ever: a short lock_timeout decides nothing by chance.
"""

import itertools

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from psycopg.pq import TransactionStatus

LOCK_TIMEOUT = "55P03"
OLD_CURSOR = "SELECT FROM pg_cursors WHERE name = 'old'"
WORDS = ["''", "'a'", "'a '", "'B'"]
KEY_VALUES = {
    "int2": ["-1", "0", "1", "32767"],
    "int4": ["-1", "0", "1", "65536"],
    "int8": ["-1", "0", "1", "4294967296"],
    "text": WORDS,
    "varchar(3)": WORDS,
    "char(3)": WORDS,
    "uuid": [f"'{digit * 32}'" for digit in "017f"],
}
OTHER_COLUMNS = [
    "flag bool DEFAULT true",
    "nothing int8",
    "amount numeric DEFAULT 1.50",
    "document jsonb DEFAULT '{\"a\": [1]}'",
    "tags text[] DEFAULT '{x,NULL}'",
    "twice int GENERATED ALWAYS AS (n * 2) STORED",
]
# Null, short, compressed, toasted, and too big to cache.
NOISE = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, {}) i)"
TEXTS = ["NULL", "'short'", "repeat('c', 3000)", NOISE.format(120), NOISE.format(300)]

READS = [
    "SELECT * FROM t WHERE {key}",
    "SELECT n, length(v) FROM t WHERE {key} AND n % 2 = 0 LIMIT 21",
    "SELECT 1 FROM t WHERE {key} AND v IS NOT NULL ORDER BY k0 LIMIT 1",
    "SELECT to_jsonb(t) FROM t WHERE {key}",
    "SELECT * FROM t WHERE {batch} ORDER BY k0",
    "SELECT n FROM t WHERE {batch} AND n > 2 ORDER BY k0 DESC LIMIT 2 OFFSET 1",
    "SELECT n FROM t WHERE {key} FOR KEY SHARE",
    "SELECT n FROM t WHERE {key} FOR UPDATE",
]
WRITES = [
    "UPDATE t SET n = {n} WHERE {key}",
    "UPDATE t SET n = {n}, v = {text} WHERE {batch}",
    "UPDATE t SET n = n + {n}",
    "UPDATE t SET k0 = {other}, n = {n} WHERE {key}",
    "DELETE FROM t WHERE {key}",
    "INSERT INTO t ({columns}, n, v) VALUES ({values}, {n}, {text}) ON CONFLICT DO NOTHING",
    "INSERT INTO t ({columns}, n) VALUES ({values}, {n}) ON CONFLICT ({columns}) DO UPDATE SET n = {n}",
    "WITH old AS (DELETE FROM t WHERE {key} RETURNING *) "
    "INSERT INTO t ({columns}, n) SELECT {columns}, {n} FROM old",
]
SCHEMA_CHANGES = [
    "ALTER TABLE t ADD added int DEFAULT {n}",
    "ALTER TABLE t DROP added",
    "ALTER TABLE t ALTER v TYPE text USING upper(v) || {n}",
    "ALTER TABLE t ALTER v SET STORAGE EXTERNAL",
    "ALTER TABLE t ALTER k0 TYPE {wider}",
    "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY ({columns})",
    "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY ({columns}) DEFERRABLE",
    "ALTER TABLE t DISABLE TRIGGER USER",
    "ALTER TABLE t ENABLE TRIGGER USER",
    "ALTER TABLE t RENAME TO u; UPDATE u SET n = {n} WHERE {key}; ALTER TABLE u RENAME TO t",
    "TRUNCATE t; INSERT INTO t ({columns}, n) VALUES ({values}, {n})",
    "CLUSTER t USING t_pkey",
    "REINDEX TABLE t",
    "VACUUM (FREEZE, TRUNCATE false) t",
    "SET session_replication_role = replica",
]
BEGINNINGS = ["BEGIN", "BEGIN", "BEGIN; SAVEPOINT s", "BEGIN ISOLATION LEVEL REPEATABLE READ"]
ENDINGS = ["COMMIT", "COMMIT", "ROLLBACK", "SAVEPOINT s", "RELEASE s", "ROLLBACK TO s"]
ADMINISTRATION = ["reconcile_table('t')", "attach_table('t')", "detach_table('t')", "invalidate('public.t')"]

PLAN_MODES = ["auto", "force_generic_plan", "force_custom_plan"]
actors = st.integers(0, len(PLAN_MODES) - 1)
# Which value of the first key column and of the second, another of the first, and a text.
picks = st.tuples(st.integers(0, 3), st.sampled_from([0, 0, 0, 1]), st.integers(0, 3), st.sampled_from(TEXTS))
writes = st.lists(st.tuples(st.sampled_from(WRITES), picks), min_size=1, max_size=3)
scopes = st.sampled_from(["statement", "prepared", "transaction"])


class Twins:
    def __init__(self, server, plan_mode="auto"):
        # A sequential scan of so small a table would not wait for a REINDEX, as an index scan does.
        options = f"-c lock_timeout=1ms -c enable_seqscan=off -c plan_cache_mode={plan_mode}"
        self.served = server.session(options=options)
        self.stock = server.session("stock", options=options)
        self.prepared = {}

    @property
    def status(self):
        return self.stock.connection.info.transaction_status

    def run(self, sql, stock_sql=None):
        expected = self.stock.outcome(stock_sql or sql)
        if expected == LOCK_TIMEOUT:
            # A hit needs fewer locks than a scan, so it might go on where its twin had to stop.
            self.served.outcome("SELECT 1 / 0")
        else:
            assert self.served.outcome(sql) == expected, sql
        if self.status == TransactionStatus.INERROR:
            for session in (self.stock, self.served):
                if session.outcome("ROLLBACK TO s"):
                    session.run("ROLLBACK")
        return expected

    def execute_prepared(self, sql):
        name = self.prepared.get(sql, f"statement_{len(self.prepared)}")
        if sql in self.prepared or self.run(f"PREPARE {name} AS {sql}") is None:
            self.prepared[sql] = name
            self.run(f"EXECUTE {name}")

    def reset(self):
        self.prepared.clear()
        self.run("ROLLBACK")
        self.run("DISCARD ALL")


class History(RuleBasedStateMachine):
    def __init__(self, observer, sessions):
        super().__init__()
        self.observer, self.sessions = observer, sessions
        self.counter = itertools.count(1)
        self.prepared_transactions = []
        self.attached = True
        self.key_may_be_deferrable = False

    @initialize(
        key_types=st.lists(st.sampled_from(list(KEY_VALUES)), min_size=1, max_size=2),
        others=st.lists(st.sampled_from(OTHER_COLUMNS), unique=True),
        persistence=st.sampled_from(["", "UNLOGGED"]),
        warm=st.sampled_from([True, True, False]),
    )
    def create_table(self, key_types, others, persistence, warm):
        self.key_types, self.warm = key_types, warm
        self.columns = [f"k{number}" for number in range(len(key_types))]
        keys = [f"{column} {name}" for column, name in zip(self.columns, key_types, strict=True)]
        definitions = ", ".join(["n int", *others, *reversed(keys), "v text"])
        created = self.observer.run(f"""
            CREATE {persistence} TABLE t ({definitions}, PRIMARY KEY ({", ".join(self.columns)}));
            CREATE FUNCTION look() RETURNS text STABLE LANGUAGE plpgsql AS $$ DECLARE n0 int; n1 int; BEGIN
                SELECT n INTO n0 FROM t WHERE {self.fill("{key}", (0, 0, 0, ""))};
                SELECT n INTO n1 FROM t WHERE {self.fill("{key}", (1, 0, 0, ""))};
                RETURN concat(n0, ',', n1);
            END $$""")
        assert created is None
        for first in range(3):
            self.observer.run(self.fill(WRITES[5], (first, 0, 0, TEXTS[first + 1])))
        self.observer.served.attach("t")

    def fill(self, template, pick):
        first, second, other, text = pick
        domains = [KEY_VALUES[name] for name in self.key_types]
        values = [domain[index] for domain, index in zip(domains, (first, second), strict=False)]
        equalities = [f"{column} = {value}" for column, value in zip(self.columns, values, strict=True)]
        return template.format(
            key=" AND ".join(equalities),
            batch=" AND ".join(
                [f"k0 IN ({values[0]}, NULL, {domains[0][other]}, {domains[0][0]})", *equalities[1:]]
            ),
            columns=", ".join(self.columns),
            values=", ".join(values),
            values_as_text=", ".join(f"({value})::text" for value in values),
            other=domains[0][other],
            wider="int8" if self.key_types[0].startswith("int") else "text",
            text=text,
            n=next(self.counter),
        )

    @rule(actor=actors, template=st.sampled_from(READS), pick=picks, prepared=st.booleans())
    def read(self, actor, template, pick, prepared):
        session = self.sessions[actor]
        for _ in range(2):
            (session.execute_prepared if prepared else session.run)(self.fill(template, pick))

    @rule(actor=actors, pick=picks)
    def get(self, actor, pick):
        # Otherwise get refuses, and has no counterpart.
        if self.attached and not self.key_may_be_deferrable:
            self.sessions[actor].run(
                self.fill("SELECT local_cache.get('t', ARRAY[{values_as_text}])", pick),
                self.fill("SELECT (SELECT row_to_json(t)::text FROM t WHERE {key})", pick),
            )

    @rule(actor=actors, changes=writes, scope=scopes)
    def write(self, actor, changes, scope):
        session = self.sessions[actor]
        if scope != "statement" and session.status == TransactionStatus.IDLE:
            session.run("BEGIN")
        for template, pick in changes:
            session.run(self.fill(template, pick))
            self.read_every_row(session)
        if scope == "prepared":
            self.prepare(session)

    @rule(actor=actors, template=st.sampled_from(SCHEMA_CHANGES), pick=picks, after=writes, scope=scopes)
    def change_schema(self, actor, template, pick, after, scope):
        self.key_may_be_deferrable |= "DEFERRABLE" in template
        self.write(actor, [(template, pick), *after], scope)

    @rule(actor=actors, writer=actors, changes=writes)
    def write_under_an_old_snapshot(self, actor, writer, changes):
        session = self.sessions[actor]
        if session.status == TransactionStatus.IDLE:
            session.run("BEGIN; DECLARE old CURSOR FOR SELECT look() FROM generate_series(1, 1000)")
        self.write(writer, changes, "statement")

    @rule(actor=actors, beginning=st.sampled_from(BEGINNINGS), ending=st.sampled_from(ENDINGS))
    def control_transaction(self, actor, beginning, ending):
        session = self.sessions[actor]
        session.run(beginning if session.status == TransactionStatus.IDLE else ending)

    @rule(verb=st.sampled_from(["COMMIT", "ROLLBACK"]))
    def end_all_transactions(self, verb):
        """Or the locks that pile up would fail most of a long history's statements."""
        for session in self.sessions:
            session.run(verb)
        while self.prepared_transactions:
            self.finish_prepared(verb)

    def prepare(self, session):
        if len(self.prepared_transactions) == 2:
            self.finish_prepared("COMMIT")
        name = next(self.counter)
        commands = f"PREPARE TRANSACTION '{name}'", f"PREPARE TRANSACTION 'stock {name}'"
        if session.status == TransactionStatus.INTRANS and session.run(*commands) is None:
            self.prepared_transactions.append(name)

    @rule(verb=st.sampled_from(["COMMIT", "COMMIT", "ROLLBACK"]))
    def finish_prepared(self, verb):
        if self.prepared_transactions:
            name = self.prepared_transactions.pop(0)
            assert self.observer.run(f"{verb} PREPARED '{name}'", f"{verb} PREPARED 'stock {name}'") is None

    @rule(call=st.sampled_from(ADMINISTRATION))
    def administer(self, call):
        self.observer.served.outcome(f"SELECT local_cache.{call}")
        self.attached = bool(self.observer.served.run("SELECT FROM local_cache.mapping"))

    def read_every_row(self, session):
        for first in range(4 if self.warm else 0):
            session.run(self.fill(READS[0], (first, 0, 0, "")))

    @invariant()
    def every_snapshot_agrees(self):
        self.read_every_row(self.observer)
        for session in self.sessions:
            if session.status != TransactionStatus.IDLE and session.run(OLD_CURSOR):
                session.run("FETCH old")

    def teardown(self):
        for session in (*self.sessions, self.observer):
            session.reset()
        while self.prepared_transactions:
            self.finish_prepared("ROLLBACK")
        self.observer.run("DROP TABLE IF EXISTS t; DROP FUNCTION IF EXISTS look")


@pytest.mark.timeout(0)
def test_histories_match_a_database_without_the_cache(start_server, pytestconfig):
    server = start_server({"pg_local_cache.max_dirty_keys": 2, "log_min_error_statement": "panic"})
    server.session().run("CREATE DATABASE stock")
    observer, sessions = Twins(server), [Twins(server, mode) for mode in PLAN_MODES]
    options = settings(
        max_examples=pytestconfig.option.examples,
        stateful_step_count=50,
        derandomize=pytestconfig.option.hypothesis_seed is None,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    with server.counting() as counted:
        run_state_machine_as_test(lambda: History(observer, sessions), settings=options)
    print({name: count for name, count in vars(counted).items() if count})
    assert min(counted.hits, counted.fills, counted.bypasses, counted.invalidations) > 0
