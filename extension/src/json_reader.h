/*
 * Rows as JSON, by key, with the caller's privileges: what get, mget and RESP have in common.
 */
#ifndef LOCAL_CACHE_JSON_READER_H
#define LOCAL_CACHE_JSON_READER_H

#include "lookup.h"
#include "row_json.h"

typedef struct JsonReader
{
	Lookup lookup;
	RowWriter *writer; /* made for the first row that has to be printed */
	char *query;	   /* set when only an ordinary query gives the right rows */
	bool shares_json;  /* through the store */
	uint64 style;
	StoreBuffer buffer;
} JsonReader;

/* For RESP, what stands for a row so large that it was not even printed. */
extern text json_too_wide;

/* Raises an error unless the caller may read the table this way. */
extern void json_reader_check(Relation relation, Mapping *mapping);

/* Under the active snapshot. For RESP the JSON is in UTF-8, and otherwise in the database's. */
extern void json_reader_begin(JsonReader *reader, Oid relid, bool for_resp);
extern text *json_reader_row(JsonReader *reader, Datum *values);
extern void json_reader_end(JsonReader *reader);

/* Conditions on the table as "t". The key's values are the first parameters. */
extern char *key_condition_sql(const Mapping *mapping);
extern const char *unexpired_condition_sql(const Mapping *mapping);

#endif
