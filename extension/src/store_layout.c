/*
 * Dividing the store's share of the budget.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "settings.h"
#include "store_layout.h"

#define MAX_SHARD_SIZE ((Size) (SLOT_PLACE_MASK + 1) * MAXIMUM_ALIGNOF)
#define WANTED_SHARDS 64
#define LOG_BYTES_PER_BUCKET 1024
/* The keys of a bucket share its version, so with too few, writes would keep failing fills. */
#define FEWEST_BUCKETS 32

Store store;

void
store_lay_out(Layout *layout, Size available)
{
	StaticAssertStmt(sizeof(Bucket) == 64, "a bucket must fill one cache line");
	StaticAssertStmt(sizeof(StoreBuffer) >= MAX_ENTRY_LENGTH, "a buffer must hold any entry");

	/* A small cap needs few shards: a fill can only evict from its own. */
	if (settings.cache_entries > 0)
		available = Min(available, (Size) settings.cache_entries * MAX_ENTRY_LENGTH * 2);
	available = Max(available, STORE_MINIMUM_SIZE);
	store.shard_count = Max((available + MAX_SHARD_SIZE - 1) / MAX_SHARD_SIZE,
							Min(available / STORE_MINIMUM_SIZE, WANTED_SHARDS));

	/* Leave room for aligning the four arrays. */
	Size shard_size = (available - 4 * PG_CACHE_LINE_SIZE) / store.shard_count -
					  sizeof(LWLockPadded) - sizeof(Ring) - sizeof(pg_atomic_uint32);

	store.buckets_per_shard = shard_size / (LOG_BYTES_PER_BUCKET + sizeof(Bucket));
	store.log_size = store.buckets_per_shard * LOG_BYTES_PER_BUCKET;
	store.top_level = pg_leftmost_one_pos32(store.buckets_per_shard / FEWEST_BUCKETS);

	store.locks = layout_take_locks(layout, store.shard_count);
	store.levels = layout_take(layout, store.shard_count, sizeof(pg_atomic_uint32));
	store.rings = layout_take(layout, store.shard_count, sizeof(Ring));
	store.buckets =
		layout_take(layout, store.shard_count, store.buckets_per_shard * sizeof(Bucket));
	store.logs = layout_take(layout, store.shard_count, store.log_size);
}

/* The most entries there can be. Long ones run out of bytes sooner. */
int64
store_capacity(void)
{
	return settings.cache_entries > 0 ? Min(settings.cache_entries, slot_count()) : slot_count();
}
