/*
 * The shared store: bytes under keys, with versions. It knows nothing of SQL.
 *
 * The store is split into shards, each with a lock, a log of entries and an index of buckets.
 * Only changes take the lock. A reader copies an entry out and then checks that its bucket's
 * version has not moved, so a hit writes no shared memory unless it raises a use count.
 *
 * A log is a ring, swept like a clock. The sweep reclaims dead entries, slides up those that are
 * in use or that there is room for, and evicts the rest:
 *
 *     0           head      tail          end      log_size
 *     | swept, new |  free   | to be swept |  free  |
 *
 * Once the store is full, a key gets in only by missing twice within a short time. A scan of
 * cold keys therefore evicts nothing, and an oversized working set pays for few fills.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "port/pg_crc32c.h"
#include "storage/lwlock.h"

#include "counters.h"
#include "settings.h"
#include "store.h"
#include "table_state.h"

typedef struct Entry
{
	pg_crc32c checksum; /* of all that follows */
	uint32 length;		/* with this header */
	uint32 hash;		/* the half of the key's hash that picks the bucket */
	uint16 table;
	uint16 form : 4;
	uint16 key_length : 12;
	uint64 epoch;
	uint64 xmin;
	char bytes[FLEXIBLE_ARRAY_MEMBER]; /* the key, padding, the value */
} Entry;

#define ENTRY_LENGTH(key_length, value_length)                                                     \
	(sizeof(Entry) + MAXALIGN(key_length) + (value_length))
#define MAX_ENTRY_LENGTH ENTRY_LENGTH(STORE_MAX_KEY_LENGTH, STORE_MAX_VALUE_LENGTH)

/*
 * A slot is a tag, a use count, and an entry's place in the log. The tag is bits of the hash (never
 * zero) and the form, so that a reader touches no entry but the one it wants.
 */
#define EMPTY_SLOT 0
#define SLOT_PLACE_MASK ((1U << 20) - 1)
#define SLOT_ONE_USE (1U << 20)
#define SLOT_USES_MASK (3U << 20)
#define SLOT_FORM_BIT (1U << 22)
#define SLOT_TAG_MASK (~(SLOT_PLACE_MASK | SLOT_USES_MASK))
#define SLOT_HASH_MASK (SLOT_TAG_MASK & ~SLOT_FORM_BIT)
#define SLOTS_PER_BUCKET 13

/* One cache line. Changed under the shard's lock, except for use counts and recent misses. */
typedef struct Bucket
{
	pg_atomic_uint64 version; /* odd during a change */
	pg_atomic_uint32 slots[SLOTS_PER_BUCKET];
	uint16 recent_misses[2]; /* fingerprints; a lost update only delays an admission */
} Bucket;

/* All under the shard's lock. */
typedef struct Ring
{
	uint32 head;
	uint32 tail;
	uint32 end;
} Ring;

#define MAX_SHARD_SIZE ((Size) (SLOT_PLACE_MASK + 1) * MAXIMUM_ALIGNOF)
#define WANTED_SHARDS 64
#define LOG_BYTES_PER_BUCKET 1024
/* One fill slides at most this much before it evicts whatever comes next. */
#define MAX_SLIDE_BYTES (64 * 1024)
#define READ_ATTEMPTS 4
/* Past this the processor sees by itself that memory is being read in order. */
#define PREFETCH_BYTES 384

static uint32 shard_count;
static uint32 buckets_per_shard;
static uint32 log_size;
static LWLockPadded *locks;
static Ring *rings;
static Bucket *buckets;
static char *logs;

void
store_lay_out(Layout *layout, Size available)
{
	StaticAssertStmt(sizeof(Bucket) == 64, "a bucket must fill one cache line");
	StaticAssertStmt(sizeof(StoreBuffer) >= MAX_ENTRY_LENGTH, "a buffer must hold any entry");

	/* A small cap needs few shards: a fill can only evict from its own. */
	if (settings.cache_entries > 0)
		available = Min(available, (Size) settings.cache_entries * MAX_ENTRY_LENGTH * 2);
	available = Max(available, STORE_MINIMUM_SIZE);
	shard_count = Max((available + MAX_SHARD_SIZE - 1) / MAX_SHARD_SIZE,
					  Min(available / STORE_MINIMUM_SIZE, WANTED_SHARDS));

	/* Leave room for aligning the three arrays. */
	Size shard_size =
		(available - 3 * PG_CACHE_LINE_SIZE) / shard_count - sizeof(LWLockPadded) - sizeof(Ring);

	buckets_per_shard = shard_size / (LOG_BYTES_PER_BUCKET + sizeof(Bucket));
	log_size = buckets_per_shard * LOG_BYTES_PER_BUCKET;

	locks = layout_take_locks(layout, shard_count);
	rings = layout_take(layout, shard_count, sizeof(Ring));
	buckets = layout_take(layout, shard_count, buckets_per_shard * sizeof(Bucket));
	logs = layout_take(layout, shard_count, log_size);
}

static inline int64
slot_count(void)
{
	return (int64) shard_count * buckets_per_shard * SLOTS_PER_BUCKET;
}

/* The most entries there can be. Long ones run out of bytes sooner. */
int64
store_capacity(void)
{
	return settings.cache_entries > 0 ? Min(settings.cache_entries, slot_count()) : slot_count();
}

/* Shard and bucket come from the top bits of the hash's halves, the rest from their low bits. */
static inline uint32
shard_of(uint64 hash)
{
	return ((hash >> 32) * shard_count) >> 32;
}

static inline Bucket *
bucket_of(uint32 shard, uint32 hash)
{
	return &buckets[(Size) shard * buckets_per_shard + (((uint64) hash * buckets_per_shard) >> 32)];
}

static inline uint32
tag_of(uint64 hash, Form form)
{
	uint32 bits = (uint32) (hash >> 9) & SLOT_HASH_MASK;

	return (bits ? bits : SLOT_HASH_MASK) | (form == FORM_ROW ? 0 : SLOT_FORM_BIT);
}

static inline uint16
fingerprint_of(uint64 hash)
{
	return (uint16) hash | 1;
}

static inline Entry *
entry_at(uint32 shard, uint32 offset)
{
	return (Entry *) (logs + (Size) shard * log_size + offset);
}

static inline uint32
offset_in(uint32 slot)
{
	return (slot & SLOT_PLACE_MASK) * MAXIMUM_ALIGNOF;
}

static inline bool
length_is_possible(uint32 length, uint32 room)
{
	return length >= sizeof(Entry) && length <= Min(MAX_ENTRY_LENGTH, room);
}

static inline pg_crc32c
checksum_of(const Entry *entry, uint32 length, uint32 shape)
{
	pg_crc32c checksum = shape;

	COMP_CRC32C(checksum, &entry->length, length - offsetof(Entry, length));
	return checksum;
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
static void
drop_corrupt(uint32 shard, Bucket *bucket, int index, uint64 version)
{
	LWLockAcquire(&locks[shard].lock, LW_EXCLUSIVE);
	if (pg_atomic_read_u64(&bucket->version) == version)
	{
		drop(shard, bucket, index);
		counter_add(COUNTER_corrupt_entries, 1);
	}
	LWLockRelease(&locks[shard].lock);
}

/*
 * A private, checked copy of a slot's entry if it belongs to the space. NULL if it does not, or
 * if the bucket is no longer at that version: until then, all that was read may be garbage.
 */
static Entry *
copy_entry(const StoreSpace *space, uint32 shard, Bucket *bucket, int index, uint32 slot,
		   uint64 version, StoreBuffer *buffer)
{
	const volatile Entry *shared = entry_at(shard, offset_in(slot));
	uint32 length = shared->length;
	Entry *copy = NULL;

	if (shared->epoch != space->epoch)
		return NULL;
	if (length_is_possible(length, log_size - offset_in(slot)))
		copy = memcpy(buffer ? buffer : palloc(length), entry_at(shard, offset_in(slot)), length);

	pg_read_barrier();
	if (pg_atomic_read_u64(&bucket->version) != version)
		return NULL;
	if (likely(copy && copy->checksum == checksum_of(copy, length, space->shape)))
		return copy;

	drop_corrupt(shard, bucket, index, version);
	return NULL;
}

static inline StoreValue
value_of(Entry *entry)
{
	return (StoreValue){
		.bytes = entry->bytes + MAXALIGN(entry->key_length),
		.length = entry->length - ENTRY_LENGTH(entry->key_length, 0),
		.xmin = entry->xmin,
	};
}

void
store_prefetch_bucket(uint64 hash)
{
	__builtin_prefetch(bucket_of(shard_of(hash), hash));
}

bool
store_prefetch_entry(uint64 hash, Form form)
{
	uint32 shard = shard_of(hash);
	Bucket *bucket = bucket_of(shard, hash);

	for (int index = 0; index < SLOTS_PER_BUCKET; index++)
	{
		uint32 slot = pg_atomic_read_u32(&bucket->slots[index]);

		if ((slot & SLOT_TAG_MASK) != tag_of(hash, form))
			continue;
		for (int ahead = 0; ahead < PREFETCH_BYTES; ahead += sizeof(Bucket))
			__builtin_prefetch(entry_at(shard, offset_in(slot) + ahead));
		return true;
	}
	return false;
}

/* A prefetch holds things up until its page is found. Back to back, those searches overlap. */
void
store_prefetch_all(const uint64 *hashes, int count, Form preferred)
{
	for (int i = 0; i < count; i++)
		store_prefetch_bucket(hashes[i]);
	for (int i = 0; i < count; i++)
		if (!store_prefetch_entry(hashes[i], preferred) && preferred != FORM_ROW)
			store_prefetch_entry(hashes[i], FORM_ROW);
}

/*
 * Copy the key's value into the buffer, or without one into new memory. Found or not, report the
 * key's version, which a caller who goes on to read the value elsewhere must show to store_put.
 */
bool
store_get(const StoreSpace *space, const StoreKey *key, StoreBuffer *buffer, StoreValue *value,
		  uint64 *version)
{
	uint32 shard = shard_of(key->hash);
	Bucket *bucket = bucket_of(shard, key->hash);
	uint32 tag = tag_of(key->hash, key->form);

	/* Rather miss than wait for a writer that has lost its processor. */
	for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++)
	{
		*version = pg_atomic_read_u64(&bucket->version);
		pg_read_barrier();
		if (*version & 1)
			continue;

		for (int index = 0; index < SLOTS_PER_BUCKET; index++)
		{
			uint32 slot = pg_atomic_read_u32(&bucket->slots[index]);

			if ((slot & SLOT_TAG_MASK) != tag)
				continue;

			Entry *entry = copy_entry(space, shard, bucket, index, slot, *version, buffer);

			if (!entry || entry->form != key->form || entry->key_length != key->length ||
				memcmp(entry->bytes, key->bytes, key->length) != 0)
				continue;

			if ((slot & SLOT_USES_MASK) != SLOT_USES_MASK)
				pg_atomic_compare_exchange_u32(&bucket->slots[index], &slot, slot + SLOT_ONE_USE);
			*value = value_of(entry);
			return true;
		}

		if (pg_atomic_read_u64(&bucket->version) == *version)
			break;
	}
	return false;
}

/* Whether nothing has happened to the key since store_get reported that version. */
bool
store_version_is(uint64 hash, uint64 version)
{
	pg_read_barrier();
	return pg_atomic_read_u64(&bucket_of(shard_of(hash), hash)->version) == version;
}

uint64
store_position_count(void)
{
	return slot_count();
}

/* The space's entry at that position, without its hash. False if there is none, or it is changing.
 */
bool
store_at(const StoreSpace *space, uint64 position, StoreKey *key, StoreValue *value)
{
	uint64 number = position / SLOTS_PER_BUCKET;
	int index = position % SLOTS_PER_BUCKET;
	Bucket *bucket = &buckets[number];
	uint64 version = pg_atomic_read_u64(&bucket->version);

	pg_read_barrier();

	uint32 slot = pg_atomic_read_u32(&bucket->slots[index]);

	if (slot == EMPTY_SLOT || version & 1)
		return false;

	Entry *entry =
		copy_entry(space, number / buckets_per_shard, bucket, index, slot, version, NULL);

	if (!entry)
		return false;
	key->form = entry->form;
	key->length = entry->key_length;
	memcpy(key->bytes, entry->bytes, key->length);
	*value = value_of(entry);
	return true;
}

/* Enough of the log is dead or free that sliding entries up makes room cheaply. */
static inline bool
logs_have_slack(Usage usage)
{
	return usage.bytes < (int64) shard_count * log_size / 8 * 7;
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
	const volatile Ring *ring = &rings[shard];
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
	Bucket *first = bucket_of(shard, 0);

	for (Bucket *bucket = first; bucket < first + buckets_per_shard; bucket++)
		for (int index = 0; index < SLOTS_PER_BUCKET; index++)
			if (pg_atomic_read_u32(&bucket->slots[index]) != EMPTY_SLOT)
				drop(shard, bucket, index);
	rings[shard] = (Ring){0};
	counter_add(COUNTER_corrupt_entries, 1);
}

/* Deal with the entry at the tail, and return the number of bytes that stayed. */
static uint32
sweep_one(uint32 shard, bool keep_used, bool keep_unused)
{
	Ring *ring = &rings[shard];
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
	Ring *ring = &rings[shard];
	uint32 slid = 0;

	for (;;)
	{
		Usage usage = table_states_usage();
		bool capped = entries_are_capped(usage);

		if (ring->tail == ring->end)
			ring->tail = ring->end = log_size;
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

/* An empty slot, at the expense of a dead entry or else the least used one. */
static int
free_slot(uint32 shard, Bucket *bucket)
{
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
	Bucket *bucket = bucket_of(shard, key->hash);
	uint32 length = ENTRY_LENGTH(key->length, value->length);
	uint32 tag = tag_of(key->hash, key->form);

	drop_matching(shard, bucket, key->hash, tag, SLOT_TAG_MASK, &(int){0});

	int index = free_slot(shard, bucket);

	make_room(shard, MAXALIGN(length));
	if (!table_state_add_entry(space->table, space->epoch, MAXALIGN(length)))
		return false;

	uint32 offset = rings[shard].head;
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
	rings[shard].head += MAXALIGN(length);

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
	Bucket *bucket = bucket_of(shard, key->hash);

	Assert(value->length <= STORE_MAX_VALUE_LENGTH);
	LWLockAcquire(&locks[shard].lock, LW_EXCLUSIVE);
	bool stored = pg_atomic_read_u64(&bucket->version) == version &&
				  table_state_is_current(space->table, space->epoch) && insert(space, key, value);

	LWLockRelease(&locks[shard].lock);
	return stored;
}

/* Remove the key's entries, returning their number, and fail every fill of it that is under way. */
int
store_invalidate(uint64 hash)
{
	uint32 shard = shard_of(hash);
	Bucket *bucket = bucket_of(shard, hash);
	int table = NO_TABLE;

	LWLockAcquire(&locks[shard].lock, LW_EXCLUSIVE);
	int dropped =
		drop_matching(shard, bucket, hash, tag_of(hash, FORM_ROW), SLOT_HASH_MASK, &table);

	pg_atomic_write_u64(&bucket->version, pg_atomic_read_u64(&bucket->version) + 2);
	LWLockRelease(&locks[shard].lock);

	if (dropped > 0)
	{
		/* The key had earned its place, so one more miss brings it back. */
		remember_miss(bucket, hash);
		counter_add(COUNTER_invalidations, dropped);
		table_counter_add(table, TABLE_INVALIDATIONS, dropped);
	}
	return dropped;
}
