/*
 * Event counters, kept so that busy backends do not write to the same cache line.
 *
 * Each backend owns a row of the server-wide counters. A row for every backend and table would
 * outgrow a small budget, so the per-table counters are shared by stripes of backends.
 */
#include "postgres.h"

#include "port/atomics.h"

#include "compat.h"
#include "counters.h"
#include "settings.h"

#define TABLE_STRIPES 16
#define BACKEND_ROW_LENGTH TYPEALIGN(64 / sizeof(uint64), COUNTER_COUNT)

static int backend_count;
static pg_atomic_uint64 (*backend_rows)[BACKEND_ROW_LENGTH];
static pg_atomic_uint64 (*table_rows)[TABLE_COUNTER_COUNT];

void
counters_lay_out(Layout *layout)
{
	/* Fixed at the first call, so that measuring and placing agree. */
	if (backend_count == 0)
		backend_count = max_backends();
	backend_rows = layout_take(layout, backend_count, sizeof(*backend_rows));
	table_rows = layout_take(layout, TABLE_STRIPES * settings.relation_states, sizeof(*table_rows));
}

void
counter_add(Counter counter, uint64 amount)
{
	/* On 14 another library may add backends after the rows were counted; those share the last. */
	pg_atomic_uint64 *value = &backend_rows[Min(MyProcNumber, backend_count - 1)][counter];

	pg_atomic_write_u64(value, pg_atomic_read_u64(value) + amount);
}

uint64
counter_total(Counter counter)
{
	uint64 total = 0;

	for (int backend = 0; backend < backend_count; backend++)
		total += pg_atomic_read_u64(&backend_rows[backend][counter]);
	return total;
}

static pg_atomic_uint64 *
table_row(int stripe, int table)
{
	return table_rows[stripe * settings.relation_states + table];
}

void
table_counter_add(int table, TableCounter counter, uint64 amount)
{
	if (amount > 0)
		pg_atomic_fetch_add_u64(&table_row(MyProcNumber % TABLE_STRIPES, table)[counter], amount);
}

uint64
table_counter_total(int table, TableCounter counter)
{
	uint64 total = 0;

	for (int stripe = 0; stripe < TABLE_STRIPES; stripe++)
		total += pg_atomic_read_u64(&table_row(stripe, table)[counter]);
	return total;
}

void
table_counters_reset(int table)
{
	for (int stripe = 0; stripe < TABLE_STRIPES; stripe++)
		for (int counter = 0; counter < TABLE_COUNTER_COUNT; counter++)
			pg_atomic_write_u64(&table_row(stripe, table)[counter], 0);
}
