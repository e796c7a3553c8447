/*
 * Shaping what the SQL functions return: rows, JSON objects and refusals.
 */
#ifndef LOCAL_CACHE_REPLY_H
#define LOCAL_CACHE_REPLY_H

#include "fmgr.h"
#include "lib/stringinfo.h"

extern char *table_name(Oid relid);
extern void refuse(int code, const char *action, Oid relid, const char *reason)
	__attribute__((noreturn));

extern void reply_rows_begin(FunctionCallInfo fcinfo);
extern void reply_rows_add(FunctionCallInfo fcinfo, Datum *values, bool *nulls);

/* The JSON text of a value, for a template that reply_jsonb turns into the result. */
extern char *json_string(const char *string_or_null);
extern char *json_strings(struct List *strings);
#define json_bool(value) ((value) ? "true" : "false")
extern Datum reply_jsonb(const char *json);

#endif
