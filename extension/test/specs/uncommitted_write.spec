# A writer sets xmax, then invalidates, then becomes visible. A reader that comes
# between any two of these gets the old row, and must not leave it in the cache.

setup
{
    CREATE TABLE t (id int PRIMARY KEY, v text);
    INSERT INTO t VALUES (1, 'old');
    DO $$ BEGIN PERFORM local_cache.attach_table('t'); END $$;
}
teardown { DROP TABLE t; }

session writer
step update   { BEGIN; UPDATE t SET v = 'new' WHERE id = 1; }
step delete   { BEGIN; DELETE FROM t WHERE id = 1; }
step prepare  { PREPARE TRANSACTION 'write'; }
step commit   { COMMIT; }
step commit_prepared   { COMMIT PREPARED 'write'; }
step rollback_prepared { ROLLBACK PREPARED 'write'; }

session second_writer
step update_again { BEGIN; UPDATE t SET v = 'newer' WHERE id = 1; }
step commit_again { COMMIT; }

session locker
step lock   { BEGIN; SELECT id FROM t WHERE id = 1 FOR KEY SHARE; }
step unlock { COMMIT; }

session reader
step read  { SELECT v FROM t WHERE id = 1; }
step cache { SELECT entries, hits FROM local_cache.tables(); }

# An entry from before the write serves until the commit removes it.
permutation read update read cache commit cache read read cache

# Between xmax and invalidation, and between invalidation and visibility, nothing is filled.
permutation update read cache commit read
permutation read update prepare read cache commit_prepared read
permutation read delete prepare read cache commit_prepared read

# A write that invalidated and then rolled back costs only the entry.
permutation read update prepare read rollback_prepared read read cache

# A lock alone does not bar a fill, but does not hide an updater in a multixact either.
permutation lock read cache update prepare read cache commit_prepared read unlock

# The first writer's row is the second one's old row.
permutation read update update_again commit read cache commit_again read read cache
