/*
 * Reading rows by key: from the store, else from the table, and then into the store.
 *
 * This file holds the reader's and the filler's rules of docs/consistency.md.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "counters.h"
#include "lookup.h"
#include "row_image.h"
#include "table_state.h"
#include "visibility.h"

/* Triggers cannot tell: they fire after the write, and a statement may read in between. */
static inline bool
may_have_written(Relation relation)
{
	return TransactionIdIsValid(GetTopTransactionIdIfAny()) &&
		   holds_lock(RelationGetRelid(relation), RowExclusiveLock);
}

/*
 * The epoch under which this reader may use the cache, or NOT_SERVED. A snapshot from before the
 * primary key existed may see several rows with one key, so it stays out too.
 */
static uint64
usable_epoch(Lookup *lookup)
{
	Mapping *mapping = &lookup->mapping;

	if (!mapping->cacheable || server_problem() || IsolationUsesXactSnapshot() ||
		IsInParallelMode() || lookup->snapshot->snapshot_type != SNAPSHOT_MVCC ||
		may_have_written(lookup->relation) || !snapshot_sees(lookup->snapshot, mapping->index.xmin))
		return NOT_SERVED;

	uint64 epoch = mapping_epoch(mapping);

	if (epoch == NOT_SERVED && !mapping_serve(lookup->relation, mapping))
		epoch = mapping_epoch(mapping);
	return epoch;
}

/* The caller has the relation locked, and took the snapshot before this call reads the epoch. */
void
lookup_begin(Lookup *lookup, Relation relation, Snapshot snapshot)
{
	*lookup = (Lookup){.relation = relation, .snapshot = snapshot, .context = CurrentMemoryContext};
	mapping_get(relation, &lookup->mapping);
	lookup->space.epoch = usable_epoch(lookup);
	lookup->space.table = lookup->mapping.table;
	lookup->space.shape = lookup->mapping.shape;

	/* Or a REINDEX could slip in after a hit, and deadlock with a later miss of this transaction.
	 */
	if (lookup_uses_cache(lookup))
		LockRelationOid(lookup->mapping.index.oid, AccessShareLock);
}

bool
lookup_uses_cache(const Lookup *lookup)
{
	return lookup->space.epoch != NOT_SERVED;
}

void
lookup_end(Lookup *lookup)
{
	if (lookup->cached_row)
		ExecDropSingleTupleTableSlot(lookup->cached_row);
	if (lookup->probe)
	{
		Relation index = lookup->probe->indexRelation;

		ExecDropSingleTupleTableSlot(lookup->table_row);
		index_endscan(lookup->probe);
		index_close(index, NoLock);
	}

	if (!shared_memory_exists())
		return;
	if (lookup->for_resp)
	{
		counter_add(COUNTER_cache_hits, lookup->hits);
		counter_add(COUNTER_cache_misses, lookup->misses);
		counter_add(COUNTER_database_reads, lookup->misses + lookup->bypasses);
	}
	else
	{
		counter_add(COUNTER_sql_cache_hits, lookup->hits);
		counter_add(COUNTER_sql_cache_misses, lookup->misses);
		counter_add(COUNTER_sql_cache_bypasses, lookup->bypasses);
	}
	if (lookup_uses_cache(lookup))
	{
		table_counter_add(lookup->space.table, TABLE_HITS, lookup->hits);
		table_counter_add(lookup->space.table, TABLE_MISSES, lookup->misses);
	}
}

static void
open_probe(Lookup *lookup)
{
	const PrimaryKey *key = &lookup->mapping.key;
	Relation index = index_open(lookup->mapping.index.oid, AccessShareLock);

	lookup->table_row = table_slot_create(lookup->relation, NULL);
	lookup->scan_keys = palloc(key->column_count * sizeof(ScanKeyData));
	key_scan_init(key, lookup->scan_keys);
	lookup->probe =
		index_beginscan(lookup->relation, index, lookup->snapshot, NULL, key->column_count, 0);
}

/* Scan for those values. The one at array_column, unless that is negative, is an array. */
static TupleTableSlot *
probe(Lookup *lookup, const Datum *values, int array_column, ScanDirection direction)
{
	int column_count = lookup->mapping.key.column_count;
	MemoryContext caller = MemoryContextSwitchTo(lookup->context);

	if (!lookup->probe)
		open_probe(lookup);
	for (int i = 0; i < column_count; i++)
	{
		lookup->scan_keys[i].sk_argument = values[i];
		lookup->scan_keys[i].sk_flags = i == array_column ? SK_SEARCHARRAY : 0;
	}
	lookup->direction = direction;
	index_rescan(lookup->probe, lookup->scan_keys, column_count, NULL, 0);
	MemoryContextSwitchTo(caller);
	return lookup_next_in_table(lookup);
}

TupleTableSlot *
lookup_in_table(Lookup *lookup, const Datum *values)
{
	return probe(lookup, values, -1, ForwardScanDirection);
}

/*
 * The next row of the last read of the table. Where the cache is bypassed even one key can have
 * several: REPEATABLE READ sees a row that another transaction deleted, and its own replacement.
 */
TupleTableSlot *
lookup_next_in_table(Lookup *lookup)
{
	/* The index keeps what it allocates from one row to the next. */
	MemoryContext caller = MemoryContextSwitchTo(lookup->context);
	bool found = index_getnext_slot(lookup->probe, lookup->direction, lookup->table_row);

	MemoryContextSwitchTo(caller);
	return found ? lookup->table_row : NULL;
}

/* One index scan for all values of one key column. lookup_next_in_table gives the other rows. */
TupleTableSlot *
lookup_uncached_batch(Lookup *lookup, const Datum *values, int column, const Datum *batch,
					  int count, ScanDirection direction)
{
	const PrimaryKey *key = &lookup->mapping.key;
	Oid type = key_value_type(&key->columns[column]);
	Datum with_array[MAX_KEY_COLUMNS];
	int16 length;
	bool by_value;
	char alignment;
	MemoryContext caller = MemoryContextSwitchTo(lookup->context);

	get_typlenbyvalalign(type, &length, &by_value, &alignment);
	memcpy(with_array, values, key->column_count * sizeof(Datum));
	with_array[column] = PointerGetDatum(
		construct_array(unconstify(Datum *, batch), count, type, length, by_value, alignment));
	MemoryContextSwitchTo(caller);

	lookup->bypasses += count;
	return probe(lookup, with_array, column, direction);
}

static TupleTableSlot *
lookup_image_row(Lookup *lookup, const StoreValue *image)
{
	if (!lookup->cached_row)
	{
		MemoryContext caller = MemoryContextSwitchTo(lookup->context);

		lookup->cached_row =
			MakeSingleTupleTableSlot(RelationGetDescr(lookup->relation), &TTSOpsHeapTuple);
		MemoryContextSwitchTo(caller);
	}
	lookup->cached_tuple = row_image_tuple(image, RelationGetRelid(lookup->relation));
	return ExecStoreHeapTuple(&lookup->cached_tuple, lookup->cached_row, false);
}

/* Whether a visible row is the latest committed version, with no writer under way. */
static bool
is_settled(BufferHeapTupleTableSlot *row, uint64 *xmin)
{
	HeapTupleHeader header = row->base.tuple->t_data;

	LockBuffer(row->buffer, BUFFER_LOCK_SHARE);
	TransactionId inserter = HeapTupleHeaderGetXmin(header);
	bool has_no_writer = HeapTupleHeaderIsOnlyLocked(header);

	*xmin = widen_xid(inserter);
	LockBuffer(row->buffer, BUFFER_LOCK_UNLOCK);
	return has_no_writer && !TransactionIdIsCurrentTransactionId(inserter);
}

/* Whether no transaction, even one that has not committed, has a row with that key. */
static bool
is_absent_for_all(const Lookup *lookup, const Datum *values)
{
	SnapshotData dirty;
	Lookup everything = {lookup->relation, &dirty, lookup->mapping,
						 .context = CurrentMemoryContext};

	InitDirtySnapshot(dirty);

	bool absent = lookup_in_table(&everything, values) == NULL;

	lookup_end(&everything);
	return absent;
}

/* Whether a value of that length, made of what has just been found, may go to store_put. */
bool
lookup_may_publish(Lookup *lookup, const Datum *values, Finding *finding, Size length)
{
	if (finding->source == SOURCE_UNPUBLISHABLE || length > STORE_MAX_VALUE_LENGTH ||
		!store_admits(&finding->key, length))
		return false;
	if (finding->source == SOURCE_NO_ROW)
		return lookup->mapping.notes_new_keys && is_absent_for_all(lookup, values);
	/* A row from the store will be invalidated like any other, and all its forms with it. */
	return finding->source == SOURCE_STORE ||
		   is_settled((BufferHeapTupleTableSlot *) lookup->table_row, &finding->xmin);
}

/* For prefetching. Zero if the key would not be looked for in the store. */
uint64
lookup_hash(Lookup *lookup, const Datum *values)
{
	StoreKey key;

	return lookup_uses_cache(lookup) && key_encode(&lookup->mapping.key, values, &key) ? key.hash
																					   : 0;
}

/* The row with that key as the snapshot sees it, or NULL. */
TupleTableSlot *
lookup_find(Lookup *lookup, const Datum *values, Finding *finding)
{
	StoreValue image;

	finding->source = SOURCE_UNPUBLISHABLE;
	finding->xmin = 0;
	if (!lookup_uses_cache(lookup) || !key_encode(&lookup->mapping.key, values, &finding->key))
	{
		lookup->bypasses++;
		return lookup_in_table(lookup, values);
	}

	bool cached = store_get(&lookup->space, &finding->key, NULL, &image, &finding->version);

	if (cached && snapshot_sees(lookup->snapshot, image.xmin))
	{
		lookup->hits++;
		finding->source = SOURCE_STORE;
		finding->xmin = image.xmin;
		return lookup_image_row(lookup, &image);
	}

	TupleTableSlot *row = lookup_in_table(lookup, values);

	lookup->misses++;
	if (!cached)
		finding->source = row ? SOURCE_TABLE : SOURCE_NO_ROW;
	return row;
}

/* If what has just been found is a row from the table, offer it to the store. */
void
lookup_offer_row(Lookup *lookup, const Datum *values, Finding *finding)
{
	if (finding->source != SOURCE_TABLE)
		return;

	HeapTuple tuple = ((BufferHeapTupleTableSlot *) lookup->table_row)->base.tuple;
	TupleDesc descriptor = lookup->table_row->tts_tupleDescriptor;

	if (!lookup_may_publish(lookup, values, finding, row_image_estimate(tuple, descriptor)))
		return;

	StoreValue image = row_image_make(tuple, descriptor);

	image.xmin = finding->xmin;
	if (image.length <= STORE_MAX_VALUE_LENGTH &&
		store_put(&lookup->space, &finding->key, &image, finding->version))
		counter_add(COUNTER_sql_cache_fills, !lookup->for_resp);
}

TupleTableSlot *
lookup_row(Lookup *lookup, const Datum *values)
{
	Finding finding;
	TupleTableSlot *row = lookup_find(lookup, values, &finding);

	lookup_offer_row(lookup, values, &finding);
	return row;
}
