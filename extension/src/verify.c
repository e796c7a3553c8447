/*
 * local_cache.verify: comparing a table's entries with the table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "json_entry.h"
#include "lookup.h"
#include "reply.h"
#include "row_image.h"
#include "row_json.h"
#include "visibility.h"

/* What the store should hold for that key in that form; nothing if the table has no such row. */
static StoreValue
expected_value(Lookup *lookup, RowWriter *writer, Form form, const Datum *values)
{
	TupleTableSlot *row = lookup_in_table(lookup, values);

	if (!row)
		return (StoreValue){0};
	if (form == FORM_ROW)
		return row_image_make(ExecFetchSlotHeapTuple(row, false, NULL), row->tts_tupleDescriptor);

	text *json = json_in_utf8(row_writer_json(writer, row));

	return (StoreValue){(char *) json, VARSIZE(json)};
}

/* Compare a cached value with the table's, and drop it if they differ. */
static bool
matches_table(Lookup *lookup, RowWriter *writer, StoreKey *key, const char *bytes, int length)
{
	Datum values[MAX_KEY_COLUMNS];

	key_decode(&lookup->mapping.key, key, values);

	StoreValue expected = expected_value(lookup, writer, key->form, values);

	if (expected.length == length && memcmp(expected.bytes, bytes, length) == 0)
		return true;
	key_encode(&lookup->mapping.key, values, key);
	store_invalidate(key->hash);
	return false;
}

/* Why a lookup bypasses the cache. A check that looked at nothing must not report success. */
static const char *
bypass_reason(Lookup *lookup)
{
	const char *problem = mapping_problem(lookup->relation, &lookup->mapping);

	if (!problem)
		problem = server_problem();
	return problem ? problem
				   : "it is locked, or this transaction has written to it or is not READ COMMITTED";
}

typedef struct Verifier
{
	Lookup lookup;
	RowWriter *writer;
	uint64 style;
	MemoryContext per_entry;
	int64 checked;
	int64 mismatches;
} Verifier;

/* An entry's position in the store, and where its row is in the table if it says so. */
typedef struct Place
{
	uint64 position;
	BlockNumber block;
} Place;

#define ST_SORT sort_by_block
#define ST_ELEMENT_TYPE Place
#define ST_COMPARE(a, b) (((a)->block > (b)->block) - ((a)->block < (b)->block))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* The next entries, in the table's order: in the store's, each would be a random read. */
static int
collect_places(Verifier *self, uint64 *position, Place *places, int room)
{
	int count = 0;
	StoreKey key;
	StoreValue cached;

	for (; count < room && *position < store_position_count(); ++*position)
	{
		CHECK_FOR_INTERRUPTS();
		if (!store_at(&self->lookup.space, *position, &key, &cached))
			continue;

		HeapTupleData row =
			key.form == FORM_ROW ? row_image_tuple(&cached, InvalidOid) : (HeapTupleData){0};

		places[count++] = (Place){*position, ItemPointerGetBlockNumberNoCheck(&row.t_self)};
		MemoryContextReset(self->per_entry);
	}
	sort_by_block(places, count);
	return count;
}

static void
check_entry_at(Verifier *self, uint64 position)
{
	Lookup *lookup = &self->lookup;
	StoreKey key;
	StoreValue cached;

	if (!store_at(&lookup->space, position, &key, &cached) ||
		!snapshot_sees(lookup->snapshot, cached.xmin))
		return;
	if (key.form == FORM_JSON)
	{
		JsonEntry entry = json_entry_of(&cached);

		/* An absence has no transaction to hold against the snapshot. */
		if (!entry.json || entry.style != self->style)
			return;
		cached = (StoreValue){(char *) entry.json, VARSIZE(entry.json)};
	}
	self->checked++;
	self->mismatches += !matches_table(lookup, self->writer, &key, cached.bytes, cached.length);
}

static void
check_entries(Verifier *self)
{
	int room = Min(Min((Size) maintenance_work_mem * 1024, MaxAllocSize) / sizeof(Place),
				   store_position_count());
	Place *places = palloc(room * sizeof(Place));
	MemoryContext caller = MemoryContextSwitchTo(self->per_entry);
	uint64 position = 0;

	for (int count; (count = collect_places(self, &position, places, room)) > 0;)
		for (int i = 0; i < count; i++)
		{
			CHECK_FOR_INTERRUPTS();
			check_entry_at(self, places[i].position);
			MemoryContextReset(self->per_entry);
		}
	MemoryContextSwitchTo(caller);
	pfree(places);
}

SQL_FUNCTION(pg_local_cache_verify);

/* It checks the entries that a reader with this snapshot would use, so writers may carry on. */
Datum
pg_local_cache_verify(PG_FUNCTION_ARGS)
{
	Relation relation = table_open(PG_GETARG_OID(0), AccessShareLock);
	Verifier self = {0};
	TupleDesc columns;

	lookup_begin(&self.lookup, relation, GetActiveSnapshot());
	if (!lookup_uses_cache(&self.lookup))
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "verify", PG_GETARG_OID(0),
			   bypass_reason(&self.lookup));

	self.writer = row_writer_create(relation);
	self.style = json_style(self.lookup.mapping.expiry_attnum);
	self.per_entry = AllocSetContextCreate(CurrentMemoryContext, "pg_local_cache verify",
										   ALLOCSET_DEFAULT_SIZES);
	check_entries(&self);

	MemoryContextDelete(self.per_entry);
	row_writer_end(self.writer);
	lookup_end(&self.lookup);
	table_close(relation, NoLock);

	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(
		heap_form_tuple(BlessTupleDesc(columns),
						(Datum[]){Int64GetDatum(self.checked), Int64GetDatum(self.mismatches)},
						(bool[]){false, false}));
}
