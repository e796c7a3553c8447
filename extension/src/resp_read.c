/*
 * GET, MGET and EXISTS.
 *
 * A hit has no snapshot and needs none: an entry is the latest committed version of its row.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "counters.h"
#include "json_entry.h"
#include "resp_read.h"
#include "resp_tables.h"
#include "resp_transaction.h"
#include "resp_workers.h"
#include "settings.h"
#include "table_state.h"

#define FOLLOWER_NAP_MICROSECONDS 200

typedef struct Read
{
	WireTable *table; /* NULL if the store cannot answer */
	uint64 version;
	StoreKey key;
} Read;

static Read reads[MAX_BATCH_KEYS];

static inline bool
epoch_has_lasted(const WireTable *table)
{
	const StoreSpace *space = &table->json_space;

	return table_state_epoch(space->table, table->mapping.key.relid) == space->epoch;
}

/*
 * Encode keys up to the first that the store cannot answer, and return how many that is.
 * Whether their epochs have lasted is for the caller to check.
 */
static int
prepare_reads(const Slice *keys, int count)
{
	uint64 hashes[MAX_BATCH_KEYS];
	int ready = 0;

	for (; ready < count && settings.enabled; ready++)
	{
		Read *read = &reads[ready];

		read->table = wire_key_encode(keys[ready], &read->key);
		if (!read->table || read->table->json_space.epoch == NOT_SERVED)
			break;
		hashes[ready] = read->key.hash;
	}
	store_prefetch_all(hashes, ready, FORM_JSON);
	return ready;
}

static inline Slice
slice_of(const text *json_or_null)
{
	return json_or_null ? (Slice){VARDATA(json_or_null), VARSIZE(json_or_null) - VARHDRSZ}
						: (Slice){0};
}

/* False for a miss. Otherwise the row, without bytes if there is none, until the next call. */
static inline bool
read_entry(Read *read, Slice *json, bool *is_negative)
{
	static StoreBuffer buffer;
	JsonEntry entry;

	if (!json_entry_get(&read->table->json_space, &read->key, &buffer, &entry, &read->version) ||
		entry.style != read->table->json_style)
		return false;

	*is_negative = entry.json == NULL;
	*json = slice_of(entry.json);
	if (entry.expires != DT_NOEND && entry.expires <= GetCurrentTimestamp())
		json->bytes = NULL;
	return true;
}

static inline void
write_row(Output *output, Slice json)
{
	if (json.bytes)
		output_bulk(output, json.bytes, json.length);
	else
		output_null(output);
}

static void
count_hits(int count, int negative)
{
	counter_add(COUNTER_cache_hits, count - negative);
	counter_add(COUNTER_negative_hits, negative);
	for (int i = 0, run = 1; i < count; i++, run++)
		if (i + 1 == count || reads[i + 1].table != reads[i].table)
		{
			table_counter_add(reads[i].table->json_space.table, TABLE_HITS, run);
			run = 0;
		}
}

/* Pipelined GETs, taken together so that their waits for memory overlap. Returns how many hit. */
int
read_gets_from_store(Output *output, const Slice *keys, int count)
{
	int ready = prepare_reads(keys, count);
	int done = 0, negative = 0;
	bool is_negative;
	Slice json;

	/* Each epoch is read in its turn, or a GET could miss a commit that the one before it saw. */
	for (; done < ready && output_has_room(output) && epoch_has_lasted(reads[done].table) &&
		   read_entry(&reads[done], &json, &is_negative);
		 done++)
	{
		write_row(output, json);
		negative += is_negative;
	}
	count_hits(done, negative);
	return done;
}

/* If no entry has changed since it was read, there was a moment when all were there together. */
static bool
reads_are_one_moment(int count)
{
	for (int i = 0; i < count; i++)
		if (!store_version_is(reads[i].key.hash, reads[i].version) ||
			!epoch_has_lasted(reads[i].table))
			return false;
	return true;
}

bool
read_from_store(ReadKind kind, Output *output, const Slice *keys, int count)
{
	int reply_start = output->used;
	int done = 0, present = 0, negative = 0;
	bool is_negative;
	Slice json;

	if (prepare_reads(keys, count) < count)
		return false;

	if (kind == READ_MGET)
		output_array(output, count);
	for (; done < count && read_entry(&reads[done], &json, &is_negative); done++)
	{
		if (kind != READ_EXISTS)
			write_row(output, json);
		present += json.bytes != NULL;
		negative += is_negative;
	}

	if (done < count || !reads_are_one_moment(count))
	{
		output_rewind(output, reply_start);
		return false;
	}
	if (kind == READ_EXISTS)
		output_integer(output, present);
	count_hits(count, negative);
	return true;
}

/* One reader for each table that the keys name. */
static JsonReader *
reader_for(List **readers, WireTable *table)
{
	ListCell *cell;

	foreach (cell, *readers)
		if (((JsonReader *) lfirst(cell))->lookup.mapping.key.relid == table->mapping.key.relid)
			return lfirst(cell);

	JsonReader *reader = palloc(sizeof(*reader));

	json_reader_begin(reader, table->mapping.key.relid, true);
	table->json_space = reader->shares_json ? reader->lookup.space : (StoreSpace){0};
	table->json_style = reader->style;
	*readers = lappend(*readers, reader);
	return reader;
}

/* All tables are locked first, and then all keys read under one snapshot. */
static void
read_rows(ReadKind kind, Output *output, const Slice *texts, int count)
{
	TableKey *keys = palloc(count * sizeof(TableKey));
	MemoryContext per_row =
		AllocSetContextCreate(CurrentMemoryContext, "pg_local_cache row", ALLOCSET_DEFAULT_SIZES);
	List *readers = NIL;
	int present = 0;
	ListCell *cell;

	for (int i = 0; i < count; i++)
		keys[i] = wire_key_open(texts[i]);
	for (int i = 0; i < count; i++)
		wire_key_recheck(&keys[i]);
	PushActiveSnapshot(GetTransactionSnapshot());

	if (kind == READ_MGET)
		output_array(output, count);
	for (int i = 0; i < count && !output->overflowed; i++)
	{
		JsonReader *reader = reader_for(&readers, keys[i].table);
		MemoryContext caller = MemoryContextSwitchTo(per_row);
		int settings_level = NewGUCNestLevel();
		text *json = json_reader_row(reader, keys[i].values);

		/* A policy or a cast must not change how the next table's rows are printed, and cached. */
		AtEOXact_GUC(false, settings_level);
		present += json != NULL;
		if (kind != READ_EXISTS && json &&
			(json == &json_too_wide || VARSIZE(json) - VARHDRSZ > RESP_MAX_VALUE))
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("the row's JSON is longer than %d bytes", RESP_MAX_VALUE));
		if (kind != READ_EXISTS)
			write_row(output, slice_of(json));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
	}
	if (kind == READ_EXISTS)
		output_integer(output, present);

	foreach (cell, readers)
		json_reader_end(lfirst(cell));
	PopActiveSnapshot();
}

static void
get(Output *output, const Slice *keys, int count)
{
	read_rows(READ_GET, output, keys, count);
}

static void
mget(Output *output, const Slice *keys, int count)
{
	read_rows(READ_MGET, output, keys, count);
}

static void
exists(Output *output, const Slice *keys, int count)
{
	read_rows(READ_EXISTS, output, keys, count);
}

static WorkerState *
worker_loading(uint64 hash)
{
	for (int i = 0; i < settings.workers; i++)
		if (pg_atomic_read_u64(&workers[i].loading) == hash)
			return &workers[i];
	return NULL;
}

/* Wait a little for another worker that is reading the same key, and look in the store again. */
static bool
follow(WorkerState *leader, uint64 hash, Output *output, const Slice *key)
{
	TimestampTz deadline =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), settings.singleflight_wait_ms);

	counter_add(COUNTER_singleflight_waiters, 1);
	while (pg_atomic_read_u64(&leader->loading) == hash)
	{
		if (GetCurrentTimestamp() >= deadline)
		{
			counter_add(COUNTER_singleflight_timeouts, 1);
			return false;
		}
		pg_usleep(FOLLOWER_NAP_MICROSECONDS);
	}

	int reused = read_gets_from_store(output, key, 1);

	counter_add(COUNTER_singleflight_reuses, reused);
	return reused;
}

/* Leading only spares the table work. Two workers that both lead are as right as one. */
static void
get_once_for_all(Output *output, const Slice *key)
{
	uint64 hash = prepare_reads(key, 1) ? reads[0].key.hash : 0;
	WorkerState *leader = hash ? worker_loading(hash) : NULL;

	if (leader && follow(leader, hash, output, key))
		return;
	if (hash && !leader)
	{
		counter_add(COUNTER_singleflight_leaders, 1);
		pg_atomic_write_u64(&this_worker->loading, hash);
	}
	transaction_run(get, output, key, 1);
	pg_atomic_write_u64(&this_worker->loading, 0);
}

void
read_from_database(ReadKind kind, Output *output, const Slice *keys, int count)
{
	if (kind == READ_GET)
		get_once_for_all(output, keys);
	else
		transaction_run(kind == READ_MGET ? mget : exists, output, keys, count);
}
