# A filler has read the version and the epoch, and found no updater. Before it
# publishes, the row changes. It must return the row of its snapshot, and that row
# must never be served.
#
# The filler stops at just that point because it has a toasted value to fetch and
# another session holds the TOAST index. Writers leave that value alone, so they pass.

setup
{
    CREATE TABLE t (id int PRIMARY KEY, v text, toasted text);
    ALTER TABLE t ALTER toasted SET STORAGE EXTERNAL;
    INSERT INTO t VALUES (1, 'old', repeat('x', 4000));
    INSERT INTO t SELECT generate_series(2, current_setting('pg_local_cache.max_dirty_keys')::int + 2);
    DO $$ BEGIN PERFORM local_cache.attach_table('t'); END $$;
}
teardown { DROP TABLE t; }

session gate
step close
{
    BEGIN;
    DO $$ BEGIN
        EXECUTE (SELECT format('REINDEX INDEX %s', indexrelid::regclass)
                   FROM pg_index JOIN pg_class c ON indrelid = reltoastrelid
                  WHERE c.oid = 't'::regclass);
    END $$;
}
step open { ROLLBACK; }

session filler
step fill { SELECT v FROM t WHERE id = 1; }

session writer
step begin       { BEGIN; }
step update      { UPDATE t SET v = 'new' WHERE id = 1; }
step update_many { UPDATE t SET v = 'new' WHERE id > 1; }
step prepare     { PREPARE TRANSACTION 'write'; }
step commit      { COMMIT; }
step commit_prepared  { COMMIT PREPARED 'write'; }
step disable_triggers { ALTER TABLE t DISABLE TRIGGER USER; }
step reconcile        { SELECT local_cache.reconcile_table('t')->'changed' AS changed; }

session reader
step read       { SELECT v FROM t WHERE id = 1; }
step read_other { SELECT id FROM t WHERE id = 2; }
step cache      { SELECT entries, hits FROM local_cache.tables(); }

# With no writer, the delayed fill goes in.
permutation close fill open read cache

# The writer invalidates first: the version has moved.
permutation close fill update open cache read
permutation close fill begin update prepare open cache commit_prepared read

# The filler publishes first: the writer removes the entry.
permutation close fill begin update open cache commit cache read

# The writer has too many keys to remember, and moves the epoch instead, at its commit.
permutation close fill begin update_many update commit open cache read
permutation close fill begin update_many update open cache commit cache read

# The table was unserved, written without triggers, and served again under a new epoch.
permutation close fill disable_triggers update reconcile read_other open cache read
