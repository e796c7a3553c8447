# Whether a table is served is shared state, because a backend inside a transaction
# may not have heard of a catalog change: it takes no new lock on a table it has read.

setup
{
    CREATE TABLE t (id int PRIMARY KEY, v text);
    INSERT INTO t VALUES (1, 'old');
}
teardown { DROP TABLE t; }

session admin
step attach    { DO $$ BEGIN PERFORM local_cache.attach_table('t'); END $$; }
step begin     { BEGIN; }
step disable   { ALTER TABLE t DISABLE TRIGGER USER; }
step update    { UPDATE t SET v = 'new' WHERE id = 1; }
step reconcile { DO $$ BEGIN PERFORM local_cache.reconcile_table('t'); END $$; }
step admin_read { SELECT v FROM t WHERE id = 1; }
step commit    { COMMIT; }
step rollback  { ROLLBACK; }
step prepare   { PREPARE TRANSACTION 'ddl'; }
step commit_prepared { COMMIT PREPARED 'ddl'; }

session old_transaction
setup           { DEALLOCATE ALL; PREPARE row_1 AS SELECT v FROM t WHERE id = 1; }
step old_begin  { BEGIN; }
step old_begin_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step old_read   { EXECUTE row_1; }
step old_update { UPDATE t SET v = 'new' WHERE id = 1; }
step old_commit { COMMIT; }

session reader
step read  { SELECT v FROM t WHERE id = 1; }
step cache { SELECT entries, hits FROM local_cache.tables(); }

# A transaction that was open before the triggers were disabled neither uses nor refills the cache.
permutation attach old_begin old_read disable old_read update old_read old_commit cache reconcile read

# Until such a change commits, the entries are good. Nobody can serve the table anew behind it.
permutation attach read begin disable update read reconcile commit read cache
permutation attach read begin disable update reconcile prepare read cache commit_prepared read read cache

# An attachment that has not committed serves nothing, not even to its own transaction.
permutation begin attach admin_read read rollback update attach read
permutation begin attach prepare read commit_prepared read read cache

# Attaching waits for a writer that has no triggers to fire.
permutation old_begin old_update attach read old_commit read read cache

# A writer whose snapshot is older than the attachment fires the triggers all the same.
permutation old_begin_repeatable old_read attach read read cache old_update old_commit read
