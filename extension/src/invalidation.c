/*
 * What a transaction owes the cache before it commits: the writer's rules of docs/consistency.md.
 *
 * Debts are collected in local memory and settled just before the commit or prepare, while nobody
 * else can see the transaction's work. Those of a rolled-back savepoint are settled too, which
 * costs a miss at most.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_database.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "attachment.h"
#include "compat.h"
#include "counters.h"
#include "invalidation.h"
#include "mapping.h"
#include "pg_local_cache.h"
#include "settings.h"
#include "table_state.h"

#define INITIAL_HASHES 16

typedef struct DirtyTable
{
	Oid relid;
	bool altered; /* stop serving it */
	bool whole;	  /* drop all its entries */
	int count;	  /* otherwise, only those with these key hashes */
	int capacity;
	uint64 *hashes;
} DirtyTable;

/* All in TopTransactionContext. */
static List *dirty_tables;
static int dirty_key_count;

/* Our pre-commit callback has run, but another extension's may still write. */
static bool committing;

/* With RESP on, it has written to a table that was not served, and so noted no key. */
static bool has_unnoted_rows;

static object_access_hook_type previous_object_access_hook;

static inline bool
database_has_state(void)
{
	return shared_memory_exists() && OidIsValid(MyDatabaseId) &&
		   table_states_database() == MyDatabaseId;
}

static DirtyTable *
find_dirty_table(Oid relid)
{
	/* The latest is the likeliest. */
	for (int i = list_length(dirty_tables) - 1; i >= 0; i--)
		if (((DirtyTable *) list_nth(dirty_tables, i))->relid == relid)
			return list_nth(dirty_tables, i);
	return NULL;
}

static DirtyTable *
dirty_table(Oid relid)
{
	DirtyTable *table = find_dirty_table(relid);

	if (!table)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		table = palloc(sizeof(*table));
		*table = (DirtyTable){
			.relid = relid,
			.capacity = INITIAL_HASHES,
			.hashes = palloc(INITIAL_HASHES * sizeof(uint64)),
		};
		dirty_tables = lappend(dirty_tables, table);
		MemoryContextSwitchTo(caller);
	}
	return table;
}

static void
widen_to_whole(DirtyTable *table)
{
	table->whole = true;
	dirty_key_count -= table->count;
	table->count = 0;
}

/* The table that used up the limit pays for it, not the one that happens to come next. */
static void
widen_largest(void)
{
	DirtyTable *largest = linitial(dirty_tables);
	ListCell *cell;

	foreach (cell, dirty_tables)
		if (((DirtyTable *) lfirst(cell))->count > largest->count)
			largest = lfirst(cell);
	widen_to_whole(largest);
	counter_add(COUNTER_dirty_key_limit_fallbacks, 1);
}

static void
remember_key(DirtyTable *table, uint64 hash)
{
	if (dirty_key_count >= settings.max_dirty_keys)
		widen_largest();
	if (table->whole)
		return;

	if (table->count == table->capacity)
	{
		table->hashes = repalloc(table->hashes, table->capacity * 2 * sizeof(uint64));
		table->capacity *= 2;
	}
	table->hashes[table->count++] = hash;
	dirty_key_count++;
}

static void
forget_debts(void)
{
	dirty_tables = NIL;
	dirty_key_count = 0;
}

static void
settle_debts(void)
{
	/* By position, since the catalog access below can add to the list. */
	for (int i = 0; i < list_length(dirty_tables); i++)
	{
		DirtyTable *table = list_nth(dirty_tables, i);

		/* Without the lock, the alteration was in a savepoint that has been rolled back. */
		if (table->altered && holds_lock(table->relid, ShareRowExclusiveLock))
			table_state_unserve(table->relid, attachment_of(table->relid) == NULL);
		else if (table->whole)
			table_state_invalidate(table->relid);
		else
			for (int key = 0; key < table->count; key++)
				store_invalidate(table->hashes[key]);
	}
	forget_debts();
}

/*
 * A version that this transaction made has never been cached. But a probe for an absence can miss a
 * row whose update commits under it, and counts on the key having been noted at some time.
 */
static bool
needs_no_note(TupleTableSlot *old_row)
{
	return !has_unnoted_rows && TTS_IS_BUFFERTUPLE(old_row) &&
		   TransactionIdIsCurrentTransactionId(
			   HeapTupleHeaderGetXmin(ExecFetchSlotHeapTuple(old_row, false, NULL)->t_data));
}

/* False if there is no row, or its key is too long to cache. */
static bool
hash_key(const PrimaryKey *key, TupleTableSlot *row, uint64 *hash)
{
	Datum values[MAX_KEY_COLUMNS];
	StoreKey encoded;

	if (!row)
		return false;
	key_values_of_row(key, row, values);
	if (!key_encode(key, values, &encoded))
		return false;
	*hash = encoded.hash;
	return true;
}

static inline bool
get_mapping_if_served(Relation relation, Mapping *mapping)
{
	if (!database_has_state())
		return false;
	mapping_get(relation, mapping);
	return mapping_epoch(mapping) != NOT_SERVED;
}

/*
 * A write has set the old row's xmax and indexed the new row; either may be NULL. From now on no
 * fill will take their keys, so a table that is not served at this moment needs nothing.
 */
void
invalidation_note_row(Relation relation, TupleTableSlot *old_row, TupleTableSlot *new_row)
{
	DirtyTable *table = find_dirty_table(RelationGetRelid(relation));
	Mapping mapping;
	uint64 old_hash = 0, new_hash;

	if (table && table->whole)
		return;
	if (!get_mapping_if_served(relation, &mapping))
	{
		has_unnoted_rows = settings.port != 0;
		return;
	}
	if (mapping.key.column_count == 0)
	{
		invalidation_note_table(relation);
		return;
	}

	bool has_old_key = hash_key(&mapping.key, old_row, &old_hash);

	if (has_old_key && !needs_no_note(old_row))
		remember_key(dirty_table(mapping.key.relid), old_hash);
	if (mapping.notes_new_keys && hash_key(&mapping.key, new_row, &new_hash) &&
		!(has_old_key && new_hash == old_hash))
		remember_key(dirty_table(mapping.key.relid), new_hash);
	if (committing)
		settle_debts();
}

void
invalidation_note_table(Relation relation)
{
	if (!database_has_state())
		return;

	widen_to_whole(dirty_table(RelationGetRelid(relation)));
	if (committing)
		settle_debts();
}

static void
note_if_altered(Oid relid)
{
	if (!holds_lock(relid, ShareRowExclusiveLock) || table_state_find(relid) == NO_TABLE)
		return;

	if (committing)
		table_state_unserve(relid, false);
	else
		dirty_table(relid)->altered = true;
}

/*
 * Every alteration of a table ends in this announcement, which no setting can switch off. Others'
 * announcements arrive here too, but not for a table that we hold so strong a lock on.
 */
static void
on_relation_change(Datum unused, Oid relid)
{
	/* A savepoint announces its last alterations while it is being released. */
	bool may_commit = IsTransactionState() || IsSubTransaction();

	if (!may_commit || !TransactionIdIsValid(GetTopTransactionIdIfAny()) || !database_has_state())
		return;

	if (OidIsValid(relid))
		note_if_altered(relid);
	else
		for (int table = 0; table < settings.relation_states; table++)
			if (OidIsValid(table_state_relid(table)))
				note_if_altered(table_state_relid(table));
}

static void
on_transaction_event(XactEvent event, void *unused)
{
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
	{
		forget_debts();
		committing = has_unnoted_rows = false;
		return;
	}

	if (TransactionIdIsValid(GetTopTransactionIdIfAny()) && database_has_state())
	{
		/* The last command's alterations have not been announced to this backend yet. */
		CommandCounterIncrement();
		settle_debts();
	}
	committing = true;
}

/* Table OIDs mean nothing once the database is dropped, renamed, or made anew with its OID. */
static void
on_object_access(ObjectAccessType access, Oid catalog, Oid object, int part, void *argument)
{
	if (previous_object_access_hook)
		previous_object_access_hook(access, catalog, object, part, argument);

	if (catalog == DatabaseRelationId && object == table_states_database())
		table_states_release_all();
}

void
invalidation_install_hooks(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
	previous_object_access_hook = object_access_hook;
	object_access_hook = on_object_access;
}
