/*
 * Shaping what the SQL functions return: rows, JSON objects and refusals.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/tuplestore.h"

#include "reply.h"

/* Qualified and quoted as SQL needs it. A table that has been dropped is left with its OID. */
char *
table_name(Oid relid)
{
	char *schema = get_namespace_name(get_rel_namespace(relid));
	char *table = get_rel_name(relid);

	return schema && table ? quote_qualified_identifier(schema, table) : psprintf("%u", relid);
}

void
refuse(int code, const char *action, Oid relid, const char *reason)
{
	ereport(ERROR, errcode(code), errmsg("cannot %s %s: %s", action, table_name(relid), reason));
	pg_unreachable();
}

void
reply_rows_begin(FunctionCallInfo fcinfo)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	if (!result || !IsA(result, ReturnSetInfo) || !(result->allowedModes & SFRM_Materialize))
		elog(ERROR, "set-valued function called in context that cannot accept a set");

	MemoryContext caller = MemoryContextSwitchTo(result->econtext->ecxt_per_query_memory);

	get_call_result_type(fcinfo, NULL, &result->setDesc);
	result->returnMode = SFRM_Materialize;
	result->setResult =
		tuplestore_begin_heap(result->allowedModes & SFRM_Materialize_Random, false, work_mem);
	MemoryContextSwitchTo(caller);
}

void
reply_rows_add(FunctionCallInfo fcinfo, Datum *values, bool *nulls)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

char *
json_string(const char *string_or_null)
{
	StringInfoData json;

	if (!string_or_null)
		return "null";
	initStringInfo(&json);
	escape_json(&json, string_or_null);
	return json.data;
}

char *
json_strings(List *strings)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	foreach (cell, strings)
		appendStringInfo(&json, "%s%s", json.len ? "," : "", json_string(lfirst(cell)));
	return psprintf("[%s]", json.data);
}

Datum
reply_jsonb(const char *json)
{
	return DirectFunctionCall1(jsonb_in, CStringGetDatum(json));
}
