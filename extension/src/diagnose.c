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

#include "json_entry.h"
#include "lookup.h"
#include "recognize.h"
#include "reply.h"
#include "row_image.h"
#include "row_json.h"
#include "settings.h"
#include "visibility.h"

/* What the store should hold for that key in that form; nothing if the table has no such row. */
static StoreValue
expected_value(Lookup *lookup, RowWriter *writer, Form form, const Datum *values)
{
	TupleTableSlot *row = lookup_in_table(lookup, values);

	if (!row)
		return (StoreValue){0};
	if (form == FORM_ROW)
		return row_image_make(ExecFetchSlotHeapTuple(row, false, NULL), row->tts_tupleDescriptor);

	text *json = json_in_utf8(row_writer_json(writer, row));

	return (StoreValue){(char *) json, VARSIZE(json)};
}

/* Compare a cached value with the table's, and drop it if they differ. */
static bool
matches_table(Lookup *lookup, RowWriter *writer, StoreKey *key, const char *bytes, int length)
{
	Datum values[MAX_KEY_COLUMNS];

	key_decode(&lookup->mapping.key, key, values);

	StoreValue expected = expected_value(lookup, writer, key->form, values);

	if (expected.length == length && memcmp(expected.bytes, bytes, length) == 0)
		return true;
	key_encode(&lookup->mapping.key, values, key);
	store_invalidate(key->hash);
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
	StoreKey key;
	StoreValue cached;
	TupleDesc columns;

	lookup_begin(&lookup, relation, GetActiveSnapshot());
	if (!lookup_uses_cache(&lookup))
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "verify", PG_GETARG_OID(0),
			   bypass_reason(&lookup));

	RowWriter *writer = row_writer_create(relation);
	MemoryContext per_row = AllocSetContextCreate(CurrentMemoryContext, "pg_local_cache verify",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(per_row);
	uint64 style = json_style(lookup.mapping.expiry_attnum);

	for (; store_next(&lookup.space, &position, &key, &cached); MemoryContextReset(per_row))
	{
		bool is_row = key.form == FORM_ROW;
		JsonEntry entry = is_row ? (JsonEntry){0} : json_entry_of(&cached);

		/* An absence has no transaction to hold against the snapshot. */
		if (!snapshot_sees(lookup.snapshot, cached.xmin) ||
			(!is_row && !(entry.json && entry.style == style)))
			continue;
		checked++;
		mismatches += !(is_row ? matches_table(&lookup, writer, &key, cached.bytes, cached.length)
							   : matches_table(&lookup, writer, &key, (char *) entry.json,
											   VARSIZE(entry.json)));
	}

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(per_row);
	row_writer_end(writer);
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
