/*
 * Reading the store, without a lock.
 */
#include "postgres.h"

#include "store_layout.h"

#define READ_ATTEMPTS 4
/* Past this the processor sees by itself that memory is being read in order. */
#define PREFETCH_BYTES 384

/* A home's bucket and its version, which is odd unless the bucket was that home's and at rest. */
static inline Bucket *
open_bucket(uint32 shard, uint32 home, uint64 *version)
{
	uint32 level = level_of(shard);
	Bucket *bucket = bucket_at(shard, home, level);

	*version = pg_atomic_read_u64(&bucket->version);
	pg_read_barrier();
	if (unlikely(*version >> VERSION_LEVEL_SHIFT != level))
		*version |= CHANGING;
	return bucket;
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
	if (length_is_possible(length, store.log_size - offset_in(slot)))
		copy = memcpy(buffer ? buffer : palloc(length), entry_at(shard, offset_in(slot)), length);

	pg_read_barrier();
	if (pg_atomic_read_u64(&bucket->version) != version)
		return NULL;
	if (likely(copy && copy->checksum == checksum_of(copy, length, space->shape)))
		return copy;

	store_drop_corrupt(shard, bucket, index, version);
	return NULL;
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
	uint32 tag = tag_of(key->hash, key->form);

	/* Rather miss than wait for a writer that has lost its processor. */
	for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++)
	{
		Bucket *bucket = open_bucket(shard, home_of(key->hash), version);

		if (*version & CHANGING)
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
	/* The very bucket that it was read from. Growth leaves none with a version of the old level. */
	Bucket *bucket = bucket_at(shard_of(hash), home_of(hash), version >> VERSION_LEVEL_SHIFT);

	pg_read_barrier();
	return !(version & CHANGING) && pg_atomic_read_u64(&bucket->version) == version;
}

uint64
store_position_count(void)
{
	return slot_count();
}

/*
 * The space's entry at that position, without its hash. False if there is none, or it is changing.
 * A position is a home and a slot's index, which both stay as the index grows.
 */
bool
store_at(const StoreSpace *space, uint64 position, StoreKey *key, StoreValue *value)
{
	uint32 shard = position / SLOTS_PER_BUCKET / store.buckets_per_shard;
	uint32 home = position / SLOTS_PER_BUCKET % store.buckets_per_shard;
	int index = position % SLOTS_PER_BUCKET;
	uint64 version;
	Bucket *bucket = open_bucket(shard, home, &version);
	uint32 slot = pg_atomic_read_u32(&bucket->slots[index]);

	if (slot == EMPTY_SLOT || version & CHANGING ||
		home_of(entry_at(shard, offset_in(slot))->hash) != home)
		return false;

	Entry *entry = copy_entry(space, shard, bucket, index, slot, version, NULL);

	if (!entry)
		return false;
	key->form = entry->form;
	key->length = entry->key_length;
	memcpy(key->bytes, entry->bytes, key->length);
	*value = value_of(entry);
	return true;
}
