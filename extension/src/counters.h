/*
 * Event counters. They start at zero with the server.
 */
#ifndef LOCAL_CACHE_COUNTERS_H
#define LOCAL_CACHE_COUNTERS_H

#include "shared_memory.h"

/* Each is the column of metrics() with the suffix _total. */
#define FOR_EACH_COUNTER(X)                                                                        \
	X(sql_cache_hits)                                                                              \
	X(sql_cache_misses)                                                                            \
	X(sql_cache_fills)                                                                             \
	X(sql_cache_bypasses)                                                                          \
	X(invalidations)                                                                               \
	X(evictions)                                                                                   \
	X(dirty_key_limit_fallbacks)                                                                   \
	X(corrupt_entries)                                                                             \
	X(cache_hits)                                                                                  \
	X(cache_misses)                                                                                \
	X(negative_hits)                                                                               \
	X(database_reads)                                                                              \
	X(database_writes)                                                                             \
	X(singleflight_leaders)                                                                        \
	X(singleflight_waiters)                                                                        \
	X(singleflight_reuses)                                                                         \
	X(singleflight_timeouts)                                                                       \
	X(rejected_connections)                                                                        \
	X(client_limit_rejections)                                                                     \
	X(authentication_failures)                                                                     \
	X(protocol_errors)                                                                             \
	X(output_backpressure_events)                                                                  \
	X(slow_client_drops)                                                                           \
	X(worker_starts)                                                                               \
	X(mapping_reload_failures)

typedef enum Counter
{
#define COUNTER_ID(name) COUNTER_##name,
	FOR_EACH_COUNTER(COUNTER_ID)
#undef COUNTER_ID
	COUNTER_COUNT
} Counter;

typedef enum TableCounter
{
	TABLE_HITS,
	TABLE_MISSES,
	TABLE_INVALIDATIONS,
	TABLE_COUNTER_COUNT
} TableCounter;

extern void counters_lay_out(Layout *layout);

extern void counter_add(Counter counter, uint64 amount);
extern uint64 counter_total(Counter counter);

extern void table_counter_add(int table, TableCounter counter, uint64 amount);
extern uint64 table_counter_total(int table, TableCounter counter);
extern void table_counters_reset(int table);

#endif
