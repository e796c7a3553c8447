import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins.module_utils.statements import Write, classify

KEYS, COLUMNS = {"t": ["id"], "u": ["id", "n"]}, ["id", "n", "v"]
FUNCTIONS = {"count", "row_number", "random", "unnest"}
LOOKUPS = [
    "SELECT * FROM t WHERE id = $1",
    "select v from ONLY T where $1=ID;",
    'SELECT "t"."id", "t"."v" FROM "t" WHERE "t"."id" = $1 LIMIT $2',
    'SELECT $1::int AS "a" FROM "t" WHERE "t"."id" = $2 LIMIT $3',
    'SELECT "public"."t"."v" FROM "public"."t" WHERE ("public"."t"."id" = $1 AND 1=1) LIMIT $2 OFFSET $3',
    'SELECT "t".* FROM "t" WHERE "t"."id" IN ($1, $2, $3) /*controller=\'a FROM b\'*/',
    "SELECT t1_0.v FROM t t1_0 WHERE t1_0.id=$1",
    "-- name: GetItem :one\nSELECT v FROM public.t AS x WHERE (x.id = $1::INTEGER) AND v IS NULL ORDER BY id",
    "SELECT v FROM t WHERE id = ANY($1::int[])",
    "SELECT v FROM t WHERE id = ANY (ARRAY[$1::int, $2::int])",
    "SELECT v FROM t WHERE id IN ($1 /*, ... */)",
    "SELECT v FROM t WHERE id = CAST($1 AS bigint) AND (n = $2 OR v = 'or) for update')",
    "SELECT n IS DISTINCT FROM $2, extract(year FROM now()) FROM t WHERE id = abs($1::int)",
    "SELECT v FROM t WHERE n BETWEEN $1 AND $2 AND id = $3 FETCH FIRST 1 ROW ONLY",
    "SELECT v FROM t WHERE id=-1",
    "(SELECT v FROM t WHERE ((id) = $1))",
    "SELECT v FROM u WHERE n = ANY($2) AND id = $1",
    "SELECT v FROM u WHERE (id, n) = ($1, $2)",
]
OTHERS = [
    "SELECT * FROM t",
    "SELECT * FROM t WHERE n = $1",
    "SELECT * FROM t WHERE id >= $1",
    "SELECT * FROM t WHERE id = n",
    "SELECT * FROM t WHERE id + $1 = $2",
    "SELECT * FROM t WHERE id::text = $1",
    "SELECT * FROM t WHERE id = $1 OR n = $2",
    "SELECT * FROM t WHERE id = $1 AND v = $2 OR n = $3",
    "SELECT * FROM t WHERE NOT id = $1",
    "SELECT * FROM t WHERE id NOT IN ($1, $2)",
    "SELECT * FROM t WHERE id = ALL($1)",
    "SELECT * FROM t WHERE v = 'id = 1' -- AND id = 1",
    "SELECT * FROM t WHERE id = $1 FOR UPDATE",
    'SELECT 1 FROM ONLY "public"."t" x WHERE "id" OPERATOR(pg_catalog.=) $1 FOR KEY SHARE OF x',
    "SELECT * FROM t JOIN u USING (id) WHERE id = $1",
    "SELECT * FROM t, u WHERE t.id = $1",
    "SELECT * FROM t WHERE id IN (SELECT n FROM u)",
    "SELECT EXISTS (SELECT FROM t WHERE id = $1)",
    "WITH w AS (SELECT 1) SELECT * FROM t WHERE id = $1",
    "SELECT v FROM t WHERE id = $1 UNION SELECT v FROM u",
    "SELECT count(*) FROM t WHERE id = $1",
    "SELECT DISTINCT v FROM t WHERE id = $1",
    "SELECT v FROM t WHERE id = $1 GROUP BY v",
    "SELECT row_number() OVER () FROM t WHERE id = $1",
    "SELECT xmin, v FROM t WHERE id = $1",
    "SELECT v FROM t WHERE id = $1 AND random() < $2",
    "SELECT v FROM t WHERE id = $1 ORDER BY v FETCH FIRST 1 ROW WITH TIES",
    "SELECT v FROM u WHERE id = $1",
    "SELECT v FROM u WHERE id IN ($1, $2) AND n IN ($3, $4)",
    "SELECT v FROM u WHERE (id, n) IN (($1, $2), ($3, $4))",
]
SHAPES = LOOKUPS + OTHERS


@pytest.mark.parametrize("text", [*SHAPES, "PREPARE p(int) AS SELECT * FROM t WHERE id = $1"])
def test_lookups_are_told_from_other_reads(text):
    read = classify(text, FUNCTIONS)
    assert bool(read and read.is_by_key(KEYS[read.table[1]], COLUMNS)) == (text not in OTHERS)


def test_names_are_read_as_postgresql_reads_them():
    assert classify('UPDATE ONLY Sales."A ""b"".c" x SET v = $1', ()) == Write(("sales", 'A "b".c'))
    assert classify("/* job */ delete from Товары where id = $1", ()) == Write((None, "Товары"))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(SHAPES), st.integers(0, 90), st.integers(0, 20), st.text() | st.text("()\"'$.,=\0 "))
def test_no_text_is_an_error(shape, start, length, noise):
    read = classify(shape[:start] + noise + shape[start + length :], FUNCTIONS)
    assert read is None or read.table[1]


def test_deep_nesting_is_no_lookup():
    assert classify("SELECT v FROM t WHERE " + "(" * 5000 + "id = $1" + ")" * 5000, ()) is None
