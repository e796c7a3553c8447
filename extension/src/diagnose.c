/*
 * local_cache.verify and explain: is the cache right, and would this query use it?
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "funcapi.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "lookup.h"
#include "recognize.h"
#include "reply.h"
#include "row_image.h"
#include "settings.h"
#include "visibility.h"

/* Compare an entry with the row that the table has for its key, and drop it if they differ. */
static bool
entry_matches(Lookup *lookup, const StoreValue *cached)
{
	Datum values[MAX_KEY_COLUMNS];
	StoreKey key;

	key_values_of_row(&lookup->mapping.key, lookup_image_row(lookup, cached), values);

	TupleTableSlot *row = lookup_in_table(lookup, values);

	if (row)
	{
		StoreValue actual =
			row_image_make(ExecFetchSlotHeapTuple(row, false, NULL), row->tts_tupleDescriptor);

		if (actual.length == cached->length &&
			memcmp(actual.bytes, cached->bytes, actual.length) == 0)
			return true;
	}
	if (key_encode(&lookup->mapping.key, values, &key))
		store_invalidate(key.hash);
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

SQL_FUNCTION(pg_local_cache_verify);

/* It checks the entries that a reader with this snapshot would use, so writers may carry on. */
Datum
pg_local_cache_verify(PG_FUNCTION_ARGS)
{
	Relation relation = table_open(PG_GETARG_OID(0), AccessShareLock);
	Lookup lookup;
	int64 checked = 0, mismatches = 0;
	uint64 position = 0;
	StoreValue cached;
	TupleDesc columns;

	lookup_begin(&lookup, relation, GetActiveSnapshot());
	if (!lookup_uses_cache(&lookup))
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "verify", PG_GETARG_OID(0),
			   bypass_reason(&lookup));

	MemoryContext per_row = AllocSetContextCreate(CurrentMemoryContext, "pg_local_cache verify",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(per_row);

	for (; store_next(&lookup.space, &position, &cached); MemoryContextReset(per_row))
	{
		if (!snapshot_sees(lookup.snapshot, cached.xmin))
			continue;
		checked++;
		mismatches += !entry_matches(&lookup, &cached);
	}

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(per_row);
	lookup_end(&lookup);
	table_close(relation, NoLock);

	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(heap_form_tuple(
		BlessTupleDesc(columns), (Datum[]){Int64GetDatum(checked), Int64GetDatum(mismatches)},
		(bool[]){false, false}));
}

/* Error positions point into the argument, not into the statement that called us. */
static void
report_position_in(void *source)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(source);
	}
}

static const char *
query_problem(char *source)
{
	List *statements = pg_parse_query(source);
	Oid *parameter_types = NULL;
	int parameter_count = 0;
	KeyedQuery keyed;

	if (list_length(statements) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("explain takes one statement, but was given %d", list_length(statements)));
	if (!IsA(linitial_node(RawStmt, statements)->stmt, SelectStmt))
		return "it is not a SELECT";

	Query *query = parse_analyze_varparams(linitial(statements), source, &parameter_types,
										   &parameter_count, NULL);

	if (server_problem())
		return server_problem();
	if (!settings.sql_cache)
		return "pg_local_cache.sql_cache is off";
	return recognize(llast(pg_rewrite_query(query)), 0, NULL, &keyed);
}

SQL_FUNCTION(pg_local_cache_explain);

Datum
pg_local_cache_explain(PG_FUNCTION_ARGS)
{
	char *source = TextDatumGetCString(PG_GETARG_DATUM(0));
	ErrorContextCallback context = {error_context_stack, report_position_in, source};

	error_context_stack = &context;
	const char *problem = query_problem(source);

	error_context_stack = context.previous;
	return reply_jsonb(
		psprintf("{\"cacheable\": %s, \"reason\": %s}", json_bool(!problem), json_string(problem)));
}
