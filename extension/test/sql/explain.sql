\set VERBOSITY terse
CREATE SCHEMA explaining;
SET search_path = explaining;
CREATE TABLE t (id int PRIMARY KEY, v text);
CREATE TABLE plain (id int PRIMARY KEY);
INSERT INTO t VALUES (1, 'alice'), (2, 'bobby');
SELECT local_cache.attach_table('t') -> 'changed' AS changed;

-- The plans.
EXPLAIN (COSTS OFF) SELECT * FROM t WHERE id = 1 LIMIT 21;
EXPLAIN (COSTS OFF, VERBOSE) SELECT upper(v) FROM t AS named WHERE id IN (1, 2) AND v > 'b' ORDER BY id DESC;
EXPLAIN (COSTS OFF) SELECT id FROM t WHERE id IN (1, 2) AND now() IS NOT NULL ORDER BY v LIMIT 1;

-- What ANALYZE counts.
CREATE FUNCTION counted(query text, OUT hits jsonb, OUT misses jsonb, OUT bypasses jsonb) LANGUAGE plpgsql AS $$
DECLARE plan jsonb;
BEGIN
    EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) ' || query INTO plan;
    SELECT node -> 'Cache Hits', node -> 'Cache Misses', node -> 'Cache Bypasses'
      INTO hits, misses, bypasses FROM jsonb_extract_path(plan, '0', 'Plan') AS node;
END $$;
SELECT * FROM counted('SELECT * FROM t WHERE id = 1');
SELECT * FROM counted('SELECT * FROM t WHERE id IN (1, 2, 3)');
SELECT * FROM counted('SELECT * FROM t WHERE id IN (1, 2, 3)');
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT * FROM counted('SELECT * FROM t WHERE id IN (1, 2, 3)');
COMMIT;

-- Why a query is left to PostgreSQL.
SELECT query, verdict ->> 'cacheable' AS cacheable, verdict ->> 'reason' AS reason
  FROM unnest(ARRAY[
        'SELECT * FROM t WHERE id = $1 LIMIT $2',
        'SELECT * FROM t WHERE id = ANY($1)',
        'DELETE FROM t WHERE id = 1',
        'SELECT * FROM plain WHERE id = 1',
        'SELECT * FROM t JOIN plain USING (id) WHERE id = 1',
        'SELECT * FROM t WHERE id = (SELECT 1)',
        'SELECT * FROM t',
        'SELECT * FROM t WHERE id > 1',
        'SELECT * FROM t WHERE id = 1.0',
        'SELECT * FROM t WHERE id = ALL($1)',
        'SELECT count(*) FROM t WHERE id = 1',
        'SELECT DISTINCT v FROM t WHERE id = 1',
        'SELECT generate_series(1, id) FROM t WHERE id = 1',
        'SELECT * FROM t WHERE id = 1 FOR SHARE',
        'SELECT * FROM t WHERE id = 1 ORDER BY v FETCH FIRST ROW WITH TIES',
        'SELECT * FROM t TABLESAMPLE system (50) WHERE id = 1',
        'SELECT xmin FROM t WHERE id = 1',
        'SELECT random() FROM t WHERE id = 1',
        'SELECT pg_column_size(v) FROM t WHERE id = 1']) AS query,
       local_cache.explain(query) AS verdict;
SET pg_local_cache.sql_cache = off;
SELECT local_cache.explain('SELECT * FROM t WHERE id = 1');
RESET pg_local_cache.sql_cache;
SELECT local_cache.explain('SELECT 1; SELECT 2');
SELECT local_cache.explain('SELECT absent FROM t');

SET client_min_messages = warning;
DROP SCHEMA explaining CASCADE;
