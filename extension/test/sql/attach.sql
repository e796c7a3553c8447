\set VERBOSITY terse
CREATE SCHEMA attaching;
SET search_path = attaching;

-- Attaching is idempotent, and changes options in place.
CREATE TABLE items (tenant int, note text, id uuid, PRIMARY KEY (id, tenant) INCLUDE (note));
SELECT jsonb_pretty(local_cache.attach_table('items'));
SELECT local_cache.attach_table('items') -> 'changed' AS changed;
SELECT local_cache.attach_table('items', true, 'it''s \000 "ünïcode"') -> 'changed' AS changed;
TABLE local_cache.mapping;
SELECT pg_get_triggerdef(oid), tgenabled FROM pg_trigger WHERE tgrelid = 'items'::regclass ORDER BY tgname;

-- The default namespace follows a rename, and any name will do.
SELECT local_cache.attach_table('items') -> 'changed' AS changed;
ALTER TABLE items RENAME TO "Odd.name: ""x""";
ALTER TABLE "Odd.name: ""x""" RENAME tenant TO "Tenant";
TABLE local_cache.mapping;
SELECT local_cache.reconcile_table('"Odd.name: ""x"""') - 'whole_row' - 'worker_role' AS reconciled;
ALTER TABLE "Odd.name: ""x""" RENAME TO items;

-- Reconciling repairs the triggers, and keeps the options.
SELECT local_cache.attach_table('items', true, 'kept') -> 'changed' AS changed;
ALTER TABLE items DISABLE TRIGGER ALL;
SELECT local_cache.health() -> 'reasons' AS reasons;
ALTER TABLE items ENABLE TRIGGER ALL;
SELECT served FROM local_cache.tables();
SELECT local_cache.reconcile_table('items') -> 'changed' AS changed;
SELECT served FROM local_cache.tables();
DROP TRIGGER pg_local_cache_rows ON items;
ALTER TRIGGER pg_local_cache_truncate ON items RENAME TO renamed;
SELECT served, reason FROM local_cache.tables();
SELECT local_cache.reconcile_all();
SELECT namespace, writable FROM local_cache.mapping;
SELECT tgname FROM pg_trigger WHERE tgrelid = 'items'::regclass ORDER BY 1;

-- A table beyond repair does not stop the others'.
CREATE TABLE keyless (id int PRIMARY KEY);
SELECT local_cache.attach_table('keyless') -> 'changed' AS changed;
ALTER TABLE keyless DROP CONSTRAINT keyless_pkey;
ALTER TABLE items DISABLE TRIGGER ALL;
SELECT local_cache.reconcile_all();
SELECT relation, served, reason FROM local_cache.tables();

-- Detaching leaves nothing, and a rolled-back attach neither.
SELECT local_cache.detach_table('items'), local_cache.detach_table('keyless');
SELECT local_cache.detach_table('items');
BEGIN;
SELECT local_cache.attach_table('items') -> 'changed' AS changed;
ROLLBACK;
SELECT count(*) FROM pg_trigger WHERE tgrelid IN ('items'::regclass, 'keyless'::regclass);
SELECT local_cache.reconcile_table('items');

-- A new table does not inherit a dropped one's attachment.
SELECT local_cache.attach_table('items') -> 'changed' AS changed;
DROP TABLE items, keyless;
CREATE TABLE items (id int PRIMARY KEY);
SELECT count(*) FROM local_cache.mapping;

-- Somebody else's trigger is never replaced.
CREATE TRIGGER pg_local_cache_rows BEFORE UPDATE ON items
    FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
SELECT local_cache.attach_table('items');

DROP TABLE items;
DROP SCHEMA attaching;
