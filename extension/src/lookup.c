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
	counter_add(COUNTER_sql_cache_hits, lookup->hits);
	counter_add(COUNTER_sql_cache_misses, lookup->misses);
	counter_add(COUNTER_sql_cache_bypasses, lookup->bypasses);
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

TupleTableSlot *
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

/* Offer the row just read to the store. The epoch and the version were read before it. */
static void
fill(Lookup *lookup, const StoreKey *key, uint64 version)
{
	BufferHeapTupleTableSlot *row = (BufferHeapTupleTableSlot *) lookup->table_row;
	TupleDesc descriptor = lookup->table_row->tts_tupleDescriptor;
	Size length = row_image_estimate(row->base.tuple, descriptor);
	uint64 xmin;

	if (length > STORE_MAX_VALUE_LENGTH || !store_admits(key, length) || !is_settled(row, &xmin))
		return;

	StoreValue image = row_image_make(row->base.tuple, descriptor);

	image.xmin = xmin;
	if (image.length <= STORE_MAX_VALUE_LENGTH && store_put(&lookup->space, key, &image, version))
		counter_add(COUNTER_sql_cache_fills, 1);
}

/* Start fetching a key's bucket, and return the hash to give store_prefetch_entry a little later.
 */
uint64
lookup_prefetch(Lookup *lookup, const Datum *values)
{
	StoreKey key;

	if (!lookup_uses_cache(lookup) || !key_encode(&lookup->mapping.key, values, &key))
		return 0;
	store_prefetch_bucket(key.hash);
	return key.hash;
}

/* The row with that key as the snapshot sees it, or NULL. */
TupleTableSlot *
lookup_row(Lookup *lookup, const Datum *values)
{
	StoreKey key;
	StoreValue image;
	uint64 version;

	if (!lookup_uses_cache(lookup) || !key_encode(&lookup->mapping.key, values, &key))
	{
		lookup->bypasses++;
		return lookup_in_table(lookup, values);
	}

	bool cached = store_get(&lookup->space, &key, &image, &version);

	if (cached && snapshot_sees(lookup->snapshot, image.xmin))
	{
		lookup->hits++;
		return lookup_image_row(lookup, &image);
	}

	TupleTableSlot *row = lookup_in_table(lookup, values);

	lookup->misses++;
	if (row && !cached)
		fill(lookup, &key, version);
	return row;
}
