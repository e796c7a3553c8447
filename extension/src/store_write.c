/*
 * Changing the store: admission, fills, eviction, invalidation and the growth of the index.
 *
 * Once the store is full, a key gets in only by missing twice within a short time. A scan of
 * cold keys therefore evicts nothing, and an oversized working set pays for few fills.
 */
#include "postgres.h"

#include "counters.h"
#include "settings.h"
#include "store_layout.h"
#include "table_state.h"

/* One fill slides at most this much before it evicts whatever comes next. */
#define MAX_SLIDE_BYTES (64 * 1024)

static inline uint16
fingerprint_of(uint64 hash)
{
	return (uint16) hash | 1;
}

/* Every change to a bucket, or to an entry that it points at, lies between two of these. */
static inline void
step_version(Bucket *bucket)
{
	pg_write_barrier();
	pg_atomic_write_u64(&bucket->version, pg_atomic_read_u64(&bucket->version) + 1);
	pg_write_barrier();
}

/* Empty a slot, and say whether its entry was still of use. The caller holds the shard's lock. */
static bool
drop(uint32 shard, Bucket *bucket, int index)
{
	const Entry *entry = entry_at(shard, offset_in(pg_atomic_read_u32(&bucket->slots[index])));

	step_version(bucket);
	pg_atomic_write_u32(&bucket->slots[index], EMPTY_SLOT);
	step_version(bucket);
	return table_state_remove_entry(entry->table, entry->epoch, MAXALIGN(entry->length));
}

static void
evict(uint32 shard, Bucket *bucket, int index)
{
	if (drop(shard, bucket, index))
		counter_add(COUNTER_evictions, 1);
}

/* Unless the bucket has changed, in which case someone else dealt with it. */
void
store_drop_corrupt(uint32 shard, Bucket *bucket, int index, uint64 version)
{
	LWLockAcquire(&store.locks[shard].lock, LW_EXCLUSIVE);
	if (pg_atomic_read_u64(&bucket->version) == version)
	{
		drop(shard, bucket, index);
		counter_add(COUNTER_corrupt_entries, 1);
	}
	LWLockRelease(&store.locks[shard].lock);
}

/* Enough of the log is dead or free that sliding entries up makes room cheaply. */
static inline bool
logs_have_slack(Usage usage)
{
	return usage.bytes < (int64) store.shard_count * store.log_size / 8 * 7;
}

static inline bool
entries_are_capped(Usage usage)
{
	return settings.cache_entries > 0 && usage.entries >= settings.cache_entries;
}

static int
find_empty_slot(Bucket *bucket)
{
	for (int index = 0; index < SLOTS_PER_BUCKET; index++)
		if (pg_atomic_read_u32(&bucket->slots[index]) == EMPTY_SLOT)
			return index;
	return -1;
}

/* Replacing a fingerprint at random gives keys that miss in a fixed cycle their chance too. */
static void
remember_miss(Bucket *bucket, uint64 hash)
{
	static uint64 dice;

	dice = dice * UINT64CONST(6364136223846793005) + hash + 1;
	bucket->recent_misses[dice >> 63] = fingerprint_of(hash);
}

/* Whether a fill would evict nothing. This and store_admits are policy, so they take no lock. */
bool
store_has_room(const StoreKey *key, int value_length)
{
	uint32 shard = shard_of(key->hash);
	const volatile Ring *ring = &store.rings[shard];
	Usage usage = table_states_usage();

	return !entries_are_capped(usage) &&
		   (logs_have_slack(usage) ||
			ring->head + MAXALIGN(ENTRY_LENGTH(key->length, value_length)) <= ring->tail) &&
		   (usage.entries < slot_count() / 2 || find_empty_slot(bucket_of(shard, key->hash)) >= 0);
}

/* Whether a key that has just missed is worth a fill. */
bool
store_admits(const StoreKey *key, int value_length)
{
	Bucket *bucket = bucket_of(shard_of(key->hash), key->hash);

	if (store_has_room(key, value_length) ||
		bucket->recent_misses[0] == fingerprint_of(key->hash) ||
		bucket->recent_misses[1] == fingerprint_of(key->hash))
		return true;

	remember_miss(bucket, key->hash);
	return false;
}

/* With a damaged length in the log, the entries after it cannot be found. */
static void
clear_shard(uint32 shard)
{
	Bucket *last = last_bucket_at(shard, level_of(shard));

	for (Bucket *bucket = bucket_of(shard, 0); bucket <= last; bucket++)
		for (int index = 0; index < SLOTS_PER_BUCKET; index++)
			if (pg_atomic_read_u32(&bucket->slots[index]) != EMPTY_SLOT)
				drop(shard, bucket, index);
	store.rings[shard] = (Ring){0};
	counter_add(COUNTER_corrupt_entries, 1);
}

/* Deal with the entry at the tail, and return the number of bytes that stayed. */
static uint32
sweep_one(uint32 shard, bool keep_used, bool keep_unused)
{
	Ring *ring = &store.rings[shard];
	uint32 offset = ring->tail;
	Entry *entry = entry_at(shard, offset);

	if (!length_is_possible(entry->length, ring->end - offset))
	{
		clear_shard(shard);
		return 0;
	}

	uint32 size = MAXALIGN(entry->length);
	Bucket *bucket = bucket_of(shard, entry->hash);

	ring->tail += size;
	for (int index = 0; index < SLOTS_PER_BUCKET; index++)
	{
		uint32 slot = pg_atomic_read_u32(&bucket->slots[index]);
		bool used = (slot & SLOT_USES_MASK) != 0;

		if (slot == EMPTY_SLOT || offset_in(slot) != offset)
			continue;
		if (!(used ? keep_used : keep_unused) ||
			!table_state_is_current(entry->table, entry->epoch))
		{
			evict(shard, bucket, index);
			return 0;
		}

		slot = (slot & ~SLOT_PLACE_MASK) - (used ? SLOT_ONE_USE : 0);
		step_version(bucket);
		memmove(entry_at(shard, ring->head), entry, size);
		pg_atomic_write_u32(&bucket->slots[index], slot | ring->head / MAXIMUM_ALIGNOF);
		step_version(bucket);
		ring->head += size;
		return size;
	}
	return 0;
}

/* Free that many bytes at the head, and one entry if their number is capped. */
static void
make_room(uint32 shard, uint32 size)
{
	Ring *ring = &store.rings[shard];
	uint32 slid = 0;

	for (;;)
	{
		Usage usage = table_states_usage();
		bool capped = entries_are_capped(usage);

		if (ring->tail == ring->end)
			ring->tail = ring->end = store.log_size;
		if (ring->head + size <= ring->tail && !capped)
			return;

		if (ring->tail < ring->end)
		{
			bool may_slide = slid < MAX_SLIDE_BYTES;

			slid += sweep_one(shard, may_slide, may_slide && !capped && logs_have_slack(usage));
		}
		else if (ring->head > 0)
			*ring = (Ring){.end = ring->head};
		else
			return; /* all that could be evicted is in other shards */
	}
}

/* Give a bucket of that level those of the slots that are its own, each at the index it had. */
static void
inherit(uint32 shard, Bucket *bucket, uint32 level, const uint32 *slots)
{
	pg_atomic_write_u64(&bucket->version, pg_atomic_read_u64(&bucket->version) | CHANGING);
	pg_write_barrier();
	for (int index = 0; index < SLOTS_PER_BUCKET; index++)
	{
		uint32 slot = slots[index];
		bool is_own =
			slot != EMPTY_SLOT &&
			bucket_at(shard, home_of(entry_at(shard, offset_in(slot))->hash), level) == bucket;

		pg_atomic_write_u32(&bucket->slots[index], is_own ? slot : EMPTY_SLOT);
	}
	pg_write_barrier();
	pg_atomic_write_u64(&bucket->version, (uint64) level << VERSION_LEVEL_SHIFT);
}

/* Split every bucket in two. From the last to the first, each is read before it is overwritten. */
static void
grow_index(uint32 shard)
{
	uint32 level = level_of(shard) + 1;
	Bucket *first = bucket_of(shard, 0);

	for (int number = last_bucket_at(shard, level) - first; number >= 0; number--)
	{
		uint32 slots[SLOTS_PER_BUCKET];

		for (int index = 0; index < SLOTS_PER_BUCKET; index++)
			slots[index] = pg_atomic_read_u32(&first[number / 2].slots[index]);
		inherit(shard, &first[number], level, slots);
	}
	pg_atomic_write_u32(&store.levels[shard], level);
}

/*
 * An empty slot in the hash's bucket: at the expense of a dead entry, or else of a larger index, or
 * else of the least used entry.
 */
static int
free_slot(uint32 shard, uint32 hash)
{
	Bucket *bucket = bucket_of(shard, hash);
	int victim = find_empty_slot(bucket);
	uint32 fewest_uses = PG_UINT32_MAX;

	if (victim >= 0)
		return victim;

	for (int index = 0; index < SLOTS_PER_BUCKET; index++)
	{
		uint32 slot = pg_atomic_read_u32(&bucket->slots[index]);
		const Entry *entry = entry_at(shard, offset_in(slot));
		uint32 uses =
			table_state_is_current(entry->table, entry->epoch) ? (slot & SLOT_USES_MASK) + 1 : 0;

		if (uses < fewest_uses)
		{
			fewest_uses = uses;
			victim = index;
		}
	}
	if (fewest_uses > 0 && level_of(shard) < store.top_level)
	{
		grow_index(shard);
		return free_slot(shard, hash);
	}
	evict(shard, bucket, victim);
	return victim;
}

/* Drop what has this hash and the tag's masked bits. Counts the live ones, and notes their table.
 */
static int
drop_matching(uint32 shard, Bucket *bucket, uint64 hash, uint32 tag, uint32 mask, int *table)
{
	int dropped = 0;

	for (int index = 0; index < SLOTS_PER_BUCKET; index++)
	{
		uint32 slot = pg_atomic_read_u32(&bucket->slots[index]);
		const Entry *entry = entry_at(shard, offset_in(slot));

		if ((slot & mask) == (tag & mask) && entry->hash == (uint32) hash &&
			drop(shard, bucket, index))
		{
			*table = entry->table;
			dropped++;
		}
	}
	return dropped;
}

static bool
insert(const StoreSpace *space, const StoreKey *key, const StoreValue *value)
{
	uint32 shard = shard_of(key->hash);
	uint32 length = ENTRY_LENGTH(key->length, value->length);
	uint32 tag = tag_of(key->hash, key->form);

	drop_matching(shard, bucket_of(shard, key->hash), key->hash, tag, SLOT_TAG_MASK, &(int){0});

	int index = free_slot(shard, key->hash);
	Bucket *bucket = bucket_of(shard, key->hash);

	make_room(shard, MAXALIGN(length));
	if (!table_state_add_entry(space->table, space->epoch, MAXALIGN(length)))
		return false;

	uint32 offset = store.rings[shard].head;
	Entry *entry = entry_at(shard, offset);

	*entry = (Entry){
		.length = length,
		.hash = key->hash,
		.table = space->table,
		.form = key->form,
		.key_length = key->length,
		.epoch = space->epoch,
		.xmin = value->xmin,
	};
	memcpy(entry->bytes, key->bytes, key->length);
	memcpy(value_of(entry).bytes, value->bytes, value->length);
	entry->checksum = checksum_of(entry, length, space->shape);
	store.rings[shard].head += MAXALIGN(length);

	step_version(bucket);
	pg_atomic_write_u32(&bucket->slots[index], tag | offset / MAXIMUM_ALIGNOF);
	step_version(bucket);
	return true;
}

/* Publish a value, unless the key has been invalidated since store_get reported that version. */
bool
store_put(const StoreSpace *space, const StoreKey *key, const StoreValue *value, uint64 version)
{
	uint32 shard = shard_of(key->hash);

	Assert(value->length <= STORE_MAX_VALUE_LENGTH);
	LWLockAcquire(&store.locks[shard].lock, LW_EXCLUSIVE);
	bool stored = store_version_is(key->hash, version) &&
				  table_state_is_current(space->table, space->epoch) && insert(space, key, value);

	LWLockRelease(&store.locks[shard].lock);
	return stored;
}

/* Remove the key's entries, returning their number, and fail every fill of it that is under way. */
int
store_invalidate(uint64 hash)
{
	uint32 shard = shard_of(hash);
	int table = NO_TABLE;

	LWLockAcquire(&store.locks[shard].lock, LW_EXCLUSIVE);
	Bucket *bucket = bucket_of(shard, hash);
	int dropped =
		drop_matching(shard, bucket, hash, tag_of(hash, FORM_ROW), SLOT_HASH_MASK, &table);

	pg_atomic_write_u64(&bucket->version, pg_atomic_read_u64(&bucket->version) + 2);
	LWLockRelease(&store.locks[shard].lock);

	if (dropped > 0)
	{
		/* The key had earned its place, so one more miss brings it back. */
		remember_miss(bucket, hash);
		counter_add(COUNTER_invalidations, dropped);
		table_counter_add(table, TABLE_INVALIDATIONS, dropped);
	}
	return dropped;
}
