/*
 * The gauges and counters, by name. Without the preload all are zero.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"

#include "compat.h"
#include "counters.h"
#include "metrics.h"
#include "reply.h"
#include "resp_workers.h"
#include "store.h"
#include "table_state.h"

typedef struct Metric
{
	const char *name; /* NULL ends a list */
	const char *column;
	int64 value;
} Metric;

static Metric *
read_metrics(void)
{
	bool up = shared_memory_exists();

	if (up)
		table_states_flush_if_requested();

	Usage usage = up ? table_states_usage() : (Usage){0};
	WorkerTotals totals = up ? workers_totals() : (WorkerTotals){0};

#define GAUGE(name, value) {name, name, up ? (value) : 0}
#define COUNTER(name) {#name, #name "_total", up ? counter_total(COUNTER_##name) : 0},
	Metric metrics[] = {
		GAUGE("up", 1),
		GAUGE("entries", usage.entries),
		GAUGE("used_bytes", usage.bytes),
		GAUGE("cache_capacity", store_capacity()),
		GAUGE("shared_memory_bytes", shared_memory_size()),
		GAUGE("worker_memory_bytes", workers_private_memory()),
		GAUGE("estimated_memory_bytes", shared_memory_size() + workers_private_memory()),
		GAUGE("memory_budget_bytes", shared_memory_budget()),
		GAUGE("active_clients", totals.clients),
		GAUGE("peak_active_clients", totals.peak_clients),
		GAUGE("max_clients", totals.max_clients),
		GAUGE("workers_configured", totals.configured),
		GAUGE("workers_running", totals.running),
		GAUGE("workers_with_incomplete_mappings", totals.lacking_a_table),
		FOR_EACH_COUNTER(COUNTER){0},
	};

	return memcpy(palloc(sizeof(metrics)), metrics, sizeof(metrics));
}

char *
metrics_json(void)
{
	StringInfoData json;

	initStringInfo(&json);
	for (Metric *metric = read_metrics(); metric->name; metric++)
		appendStringInfo(&json, "%c\"%s\":" INT64_FORMAT, json.len ? ',' : '{', metric->name,
						 metric->value);
	appendStringInfoChar(&json, '}');
	return json.data;
}

SQL_FUNCTION(pg_local_cache_stats);

Datum
pg_local_cache_stats(PG_FUNCTION_ARGS)
{
	return reply_jsonb(metrics_json());
}

SQL_FUNCTION(pg_local_cache_metrics);

/* Columns go by name, so that a new library can answer for an extension not yet updated. */
Datum
pg_local_cache_metrics(PG_FUNCTION_ARGS)
{
	TupleDesc columns;

	get_call_result_type(fcinfo, NULL, &columns);

	Datum *values = palloc0(columns->natts * sizeof(Datum));
	bool *nulls = palloc0(columns->natts * sizeof(bool));

	for (Metric *metric = read_metrics(); metric->name; metric++)
		for (int i = 0; i < columns->natts; i++)
			if (namestrcmp(&TupleDescAttr(columns, i)->attname, metric->column) == 0)
				values[i] = Int64GetDatum(metric->value);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}
