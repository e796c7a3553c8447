# A transaction that has written a table reads the table itself, and leaves
# nothing in the cache for others. Others go on using the cache meanwhile.

setup
{
    CREATE TABLE t (id int PRIMARY KEY, v text);
    INSERT INTO t VALUES (1, 'old');
    DO $$ BEGIN PERFORM local_cache.attach_table('t'); END $$;
}
teardown { DROP TABLE t; }

session writer
setup          { BEGIN; }
step update    { UPDATE t SET v = 'new' WHERE id = 1; }
step insert    { INSERT INTO t VALUES (2, 'new'); }
step truncate  { TRUNCATE t; }
step savepoint { SAVEPOINT s; }
step release   { RELEASE s; }
step undo      { ROLLBACK TO s; }
step own_read  { SELECT * FROM t WHERE id IN (1, 2); }
step commit    { COMMIT; }
step rollback  { ROLLBACK; }

session reader
step read  { SELECT * FROM t WHERE id IN (1, 2); }
step cache { SELECT entries, hits FROM local_cache.tables(); }

permutation read update own_read read cache commit read
permutation insert own_read cache rollback read
permutation read savepoint update release own_read commit read

# Rolling the write back releases the lock, and with it the bypass.
permutation read savepoint update undo own_read cache commit

# A reader queues behind TRUNCATE as it does without the cache.
permutation read truncate own_read read commit cache
permutation read truncate own_read read rollback cache
