\set VERBOSITY terse
CREATE SCHEMA refused;
SET search_path = refused;

-- The kind of relation.
CREATE VIEW a_view AS SELECT 1 AS id;
CREATE MATERIALIZED VIEW a_matview AS SELECT 1 AS id;
CREATE SEQUENCE a_sequence;
CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;
CREATE FOREIGN TABLE a_foreign_table (id int) SERVER nowhere;
CREATE TABLE partitioned (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE a_partition PARTITION OF partitioned DEFAULT;
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);
CREATE TABLE secured (id int PRIMARY KEY);
ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
CREATE TABLE member (id int PRIMARY KEY);
ALTER EXTENSION plpgsql ADD TABLE member;
SELECT local_cache.attach_table('a_view');
SELECT local_cache.attach_table('a_matview');
SELECT local_cache.attach_table('a_sequence');
SELECT local_cache.attach_table('a_foreign_table');
SELECT local_cache.attach_table('partitioned');
SELECT local_cache.attach_table('a_partition');
SELECT local_cache.attach_table('parent');
SELECT local_cache.attach_table('child');
SELECT local_cache.attach_table('secured');
SELECT local_cache.attach_table('member');
SELECT local_cache.attach_table('pg_class');
SELECT local_cache.attach_table('information_schema.sql_features');
SELECT local_cache.attach_table(4000000000::oid);
ALTER EXTENSION plpgsql DROP TABLE member;

-- The temporary schema's name varies.
CREATE TEMPORARY TABLE fleeting (id int PRIMARY KEY);
DO $$ BEGIN PERFORM local_cache.attach_table('fleeting');
EXCEPTION WHEN object_not_in_prerequisite_state THEN RAISE NOTICE '%', regexp_replace(SQLERRM, '_\d+', ''); END $$;

-- The key.
CREATE TABLE keyless (id int UNIQUE NOT NULL);
CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
CREATE TABLE by_numeric (id int, amount numeric, PRIMARY KEY (id, amount));
CREATE DOMAIN code AS text;
CREATE TABLE by_domain (id code PRIMARY KEY);
SELECT format('CREATE TABLE columns_%s (%s, PRIMARY KEY (%s))', width,
              string_agg('c' || n || ' int', ', '), string_agg('c' || n, ', ')) AS definition
  FROM generate_series(16, 17) AS width, generate_series(1, width) AS n GROUP BY width ORDER BY width \gexec
SELECT local_cache.attach_table('keyless');
SELECT local_cache.attach_table('deferred');
SELECT local_cache.attach_table('by_numeric');
SELECT local_cache.attach_table('by_domain');
SELECT local_cache.attach_table('columns_17');
SELECT local_cache.attach_table('columns_16', namespace => 'taken') -> 'changed' AS changed;

-- The options.
CREATE UNLOGGED TABLE fine (id int PRIMARY KEY, ends timestamp);
SELECT local_cache.attach_table(NULL);
SELECT local_cache.attach_table('fine', NULL);
SELECT local_cache.attach_table('fine', namespace => '');
SELECT local_cache.attach_table('fine', namespace => repeat('n', 256));
SELECT local_cache.attach_table('fine', namespace => 'taken');
SELECT local_cache.attach_table('fine', expiry_column => 'absent');
SELECT local_cache.attach_table('fine', expiry_column => 'ends');
BEGIN READ ONLY;
SELECT local_cache.attach_table('fine');
ROLLBACK;

-- No refusal has left anything behind.
SELECT local_cache.attach_table('fine') -> 'changed' AS changed;
SELECT relation FROM local_cache.mapping;

SET client_min_messages = warning;
DROP SCHEMA refused CASCADE;
DROP FOREIGN DATA WRAPPER nowhere CASCADE;
