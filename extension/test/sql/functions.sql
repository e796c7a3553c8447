\set VERBOSITY terse
CREATE SCHEMA calling;
SET search_path = calling;
CREATE TABLE t (id int PRIMARY KEY, v text);
CREATE TABLE pairs (tenant varchar(3), id bigint, ends timestamptz, PRIMARY KEY (tenant, id));
CREATE TABLE plain (id int PRIMARY KEY);
INSERT INTO t VALUES (1, 'alice'), (2, 'bobby');
INSERT INTO pairs VALUES ('abc', 1, 'infinity'), ('abc', 2, '-infinity'), ('abc', 3, NULL);
SELECT local_cache.attach_table('t') -> 'changed' AS t,
       local_cache.attach_table('pairs', expiry_column => 'ends') -> 'changed' AS pairs;

-- A key may come as any type that spells it.
SELECT local_cache.get('t', 1) AS int, local_cache.get('t', 1::bigint) AS bigint,
       local_cache.get('t', '1') AS unknown, local_cache.get('t', ARRAY['1']) AS list;
SELECT local_cache.get('t', 3) IS NULL AS absent, local_cache.get('t', 5000000000) IS NULL AS too_large,
       local_cache.get('t', NULL::int) IS NULL AS no_key;
SELECT unnest(local_cache.mget('t', ARRAY[2, NULL, 3, 2, 1])) AS mget;
SELECT local_cache.mget('t', '{1}') AS unknown, local_cache.mget('t', '{}'::int[]) AS empty;

-- Composite keys, and expiry.
SELECT local_cache.get('pairs', ARRAY['abc', '1']) AS list, local_cache.get('pairs', '{abc,1}') AS unknown;
SELECT unnest(local_cache.mget('pairs', '{{abc,1},{abc,2},{abc,3},{"abc  ",1},{NULL,1}}'::text[])) AS mget;

SELECT local_cache.get('t', 'one');
SELECT local_cache.get('plain', 1);
SELECT local_cache.get('pairs', 1);
SELECT local_cache.mget('pairs', ARRAY['abc', '1']);
SELECT local_cache.mget('t', ARRAY(SELECT generate_series(1, 1025)));
SELECT cardinality(local_cache.mget('t', ARRAY(SELECT generate_series(1, 1024))));

-- What is cached can be counted, checked and dropped.
SELECT namespace, served, reason, entries, bytes > 0 AS has_bytes FROM local_cache.tables();
SELECT * FROM local_cache.verify('t');
SELECT * FROM local_cache.verify('plain');
SELECT local_cache.invalidate('calling.t');
SELECT local_cache.invalidate('calling.t');
SELECT local_cache.invalidate('t');
SELECT namespace, entries, invalidations FROM local_cache.tables();

-- Without its expiry column a row might be past its time.
ALTER TABLE pairs RENAME ends TO until;
SELECT local_cache.get('pairs', '{abc,2}');
SELECT local_cache.health() - 'build_id' AS health;

-- stats() has every metric, and the memory is within the budget.
SELECT key FROM jsonb_object_keys(to_jsonb(local_cache.metrics())) AS key
 WHERE NOT local_cache.stats() ? regexp_replace(key, '_total$', '');
SELECT up, estimated_memory_bytes BETWEEN memory_budget_bytes * 0.99 AND memory_budget_bytes AS fills_budget
  FROM local_cache.metrics();

SET client_min_messages = warning;
DROP SCHEMA calling CASCADE;
