/*
 * How the store lies in shared memory. Only the store's own files use this.
 *
 * The store is split into shards, each with a lock, a log of entries and an index of buckets.
 * Only changes take the lock. A reader copies an entry out and then checks that its bucket's
 * version has not moved, so a hit writes no shared memory unless it raises a use count.
 *
 * An index starts small and goes up a level, to twice the buckets, whenever one of them is full. So
 * few rows in a large budget lie on few pages, whose addresses the processor can keep.
 *
 * A log is a ring, swept like a clock. The sweep reclaims dead entries, slides up those that are
 * in use or that there is room for, and evicts the rest:
 *
 *     0           head      tail          end      log_size
 *     | swept, new |  free   | to be swept |  free  |
 */
#ifndef LOCAL_CACHE_STORE_LAYOUT_H
#define LOCAL_CACHE_STORE_LAYOUT_H

#include "port/atomics.h"
#include "port/pg_crc32c.h"
#include "storage/lwlock.h"

#include "store.h"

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

/* A bucket's version holds the level that it was filled at, above a count of its changes. */
#define VERSION_LEVEL_SHIFT 56
#define CHANGING 1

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

/* Fixed at startup. Each array has a part for each shard. */
typedef struct Store
{
	uint32 shard_count;
	uint32 buckets_per_shard;
	uint32 top_level;
	uint32 log_size;
	LWLockPadded *locks;
	pg_atomic_uint32 *levels; /* raised under the shard's lock, and never lowered */
	Ring *rings;
	Bucket *buckets;
	char *logs;
} Store;

extern Store store;

extern void store_drop_corrupt(uint32 shard, Bucket *bucket, int index, uint64 version);

static inline int64
slot_count(void)
{
	return (int64) store.shard_count * store.buckets_per_shard * SLOTS_PER_BUCKET;
}

/* Shard and bucket come from the top bits of the hash's halves, the rest from their low bits. */
static inline uint32
shard_of(uint64 hash)
{
	return ((hash >> 32) * store.shard_count) >> 32;
}

/* The bucket that the hash has in an index that has grown all the way. */
static inline uint32
home_of(uint32 hash)
{
	return ((uint64) hash * store.buckets_per_shard) >> 32;
}

/* Below the top level, neighbouring homes share a bucket. */
static inline Bucket *
bucket_at(uint32 shard, uint32 home, uint32 level)
{
	return &store.buckets[(Size) shard * store.buckets_per_shard +
						  (home >> (store.top_level - level))];
}

static inline Bucket *
last_bucket_at(uint32 shard, uint32 level)
{
	return bucket_at(shard, store.buckets_per_shard - 1, level);
}

static inline uint32
level_of(uint32 shard)
{
	return pg_atomic_read_u32(&store.levels[shard]);
}

/* Without the shard's lock it may already be the wrong one. */
static inline Bucket *
bucket_of(uint32 shard, uint32 hash)
{
	return bucket_at(shard, home_of(hash), level_of(shard));
}

static inline uint32
tag_of(uint64 hash, Form form)
{
	uint32 bits = (uint32) (hash >> 9) & SLOT_HASH_MASK;

	return (bits ? bits : SLOT_HASH_MASK) | (form == FORM_ROW ? 0 : SLOT_FORM_BIT);
}

static inline Entry *
entry_at(uint32 shard, uint32 offset)
{
	return (Entry *) (store.logs + (Size) shard * store.log_size + offset);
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

static inline StoreValue
value_of(Entry *entry)
{
	return (StoreValue) {
		.bytes = entry->bytes + MAXALIGN(entry->key_length),
		.length = entry->length - ENTRY_LENGTH(entry->key_length, 0),
		.xmin = entry->xmin,
	};
}

#endif
