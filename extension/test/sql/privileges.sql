\set VERBOSITY terse
CREATE ROLE regress_deployer;
CREATE SCHEMA granting;
GRANT USAGE ON SCHEMA granting TO regress_deployer;
SET search_path = granting;
CREATE TABLE own (id int PRIMARY KEY);
CREATE TABLE others (id int PRIMARY KEY);
ALTER TABLE own OWNER TO regress_deployer;
SELECT local_cache.attach_table('others') -> 'changed' AS changed;

-- Who may run what, and under which search_path.
SELECT has_schema_privilege('regress_deployer', 'local_cache', 'USAGE') AS schema_is_public;
SELECT oid::regprocedure AS function, has_function_privilege('regress_deployer', oid, 'EXECUTE') AS public,
       prosecdef AS definer, proconfig AS settings
  FROM pg_proc WHERE pronamespace = 'local_cache'::regnamespace ORDER BY oid::regprocedure::text COLLATE "C";

-- A grant is enough for one's own tables, and for no others.
GRANT USAGE ON SCHEMA local_cache TO regress_deployer;
GRANT EXECUTE ON FUNCTION local_cache.attach_table, local_cache.detach_table, local_cache.reconcile_all,
    local_cache.stats, local_cache.health TO regress_deployer;
SET ROLE regress_deployer;
SELECT local_cache.attach_table('own') -> 'changed' AS changed, current_user;
SELECT local_cache.attach_table('others', true);
SELECT local_cache.detach_table('others');
SELECT local_cache.reconcile_all();
SELECT local_cache.stats() -> 'up' AS up, local_cache.health() -> 'preloaded' AS preloaded;
SELECT local_cache.metrics();
SELECT key_columns FROM local_cache.mapping WHERE relation = 'others'::regclass;
SELECT local_cache.detach_table('own');
CREATE TRIGGER unchecked AFTER UPDATE ON own FOR EACH ROW EXECUTE FUNCTION local_cache.invalidate_trigger();
RESET ROLE;

SET client_min_messages = warning;
DROP SCHEMA granting CASCADE;
DROP OWNED BY regress_deployer;
DROP ROLE regress_deployer;
