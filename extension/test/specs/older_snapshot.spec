# The cache holds the latest committed row. A statement whose snapshot is older
# must not take that row, nor put its own older one in its place.

setup
{
    CREATE TABLE t (id int PRIMARY KEY, v text);
    INSERT INTO t VALUES (1, 'old'), (2, 'old');
    DO $$ BEGIN PERFORM local_cache.attach_table('t'); END $$;

    -- Stops a lookup after it has its snapshot and before it has its keys.
    CREATE FUNCTION after_gate(keys int[]) RETURNS int[] STABLE LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock_shared(1);
        RETURN keys;
    END $$;
}
teardown { DROP TABLE t; DROP FUNCTION after_gate; }

session gate
step close { BEGIN; DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step open  { COMMIT; }

session slow_reader
step slow_read { SELECT * FROM t WHERE id = ANY (after_gate(ARRAY[1, 2, 3])); }
step slow_mget { SELECT local_cache.mget('t', after_gate(ARRAY[1, 2, 3])); }

session writer
step begin     { BEGIN; }
step savepoint { SAVEPOINT s; }
step update    { UPDATE t SET v = 'new'; }
step insert    { INSERT INTO t VALUES (3, 'new'); }
step delete    { DELETE FROM t WHERE id = 1; }
step commit    { COMMIT; }

session reader
step read   { SELECT * FROM t WHERE id IN (1, 2, 3); }
step read_1 { SELECT * FROM t WHERE id = 1; }
step cache  { SELECT entries, hits FROM local_cache.tables(); }

# The writer began after the snapshot. Only half of its work is cached, and none of it shows.
permutation close slow_read update read_1 open read cache
permutation close slow_mget update read_1 open read cache

# The writer was in progress when the snapshot was taken, at top level or in a subtransaction.
permutation close begin update slow_read commit read open read cache
permutation close begin savepoint update slow_read commit read open read cache

# A row that the snapshot should not have, and one that only the snapshot still has.
permutation close slow_read insert read open
permutation read close slow_read delete open read cache
