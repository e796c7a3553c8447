/*
 * Reading rows by key: from the store, else from the table, and then into the store.
 */
#ifndef LOCAL_CACHE_LOOKUP_H
#define LOCAL_CACHE_LOOKUP_H

#include "access/genam.h"
#include "access/sdir.h"
#include "utils/snapshot.h"

#include "mapping.h"

/* Any number of lookups in one table under one snapshot. */
typedef struct Lookup
{
	Relation relation;
	Snapshot snapshot;
	Mapping mapping;
	StoreSpace space;	   /* of no epoch when the cache is bypassed */
	MemoryContext context; /* lasts until lookup_end */
	bool for_resp;		   /* decides which counters count it */

	TupleTableSlot *cached_row;
	HeapTupleData cached_tuple;

	/* Opened by the first read of the table. */
	IndexScanDesc probe;
	ScanKey scan_keys;
	TupleTableSlot *table_row;
	ScanDirection direction;

	uint64 hits;
	uint64 misses;
	uint64 bypasses;
} Lookup;

typedef enum Source
{
	SOURCE_STORE,
	SOURCE_TABLE,
	SOURCE_NO_ROW,
	SOURCE_UNPUBLISHABLE,
} Source;

/* What lookup_find has learned that publishing needs. */
typedef struct Finding
{
	Source source;
	uint64 version; /* read before the row */
	uint64 xmin;
	StoreKey key;
} Finding;

extern void lookup_begin(Lookup *lookup, Relation relation, Snapshot snapshot);
extern bool lookup_uses_cache(const Lookup *lookup);
extern void lookup_end(Lookup *lookup);

/*
 * A row lasts until the next call, and no longer than the memory context of this one. These three
 * count it.
 */
extern TupleTableSlot *lookup_row(Lookup *lookup, const Datum *values);
extern TupleTableSlot *lookup_find(Lookup *lookup, const Datum *values, Finding *finding);
extern TupleTableSlot *lookup_uncached_batch(Lookup *lookup, const Datum *values, int column,
											 const Datum *batch, int count,
											 ScanDirection direction);

extern void lookup_offer_row(Lookup *lookup, const Datum *values, Finding *finding);
extern bool lookup_may_publish(Lookup *lookup, const Datum *values, Finding *finding, Size length);
extern uint64 lookup_hash(Lookup *lookup, const Datum *values);
extern TupleTableSlot *lookup_in_table(Lookup *lookup, const Datum *values);
extern TupleTableSlot *lookup_next_in_table(Lookup *lookup);

#endif
