/*
 * A row's JSON, or the fact that there is no such row, as an entry in the store.
 */
#ifndef LOCAL_CACHE_JSON_ENTRY_H
#define LOCAL_CACHE_JSON_ENTRY_H

#include "access/tupdesc.h"
#include "datatype/timestamp.h"

#include "store.h"

typedef struct JsonEntry
{
	const char *json; /* UTF-8; NULL if there is no such row */
	int length;
	TimestampTz expires;
	uint64 xmin;
} JsonEntry;

extern bool json_is_cacheable(TupleDesc descriptor);
extern void json_entry_note_settings(void);

extern bool json_entry_read(const StoreValue *value, JsonEntry *entry);
extern bool json_entry_get(const StoreSpace *space, StoreKey *key, StoreBuffer *buffer,
						   JsonEntry *entry, uint64 *version);
extern int json_entry_length(const JsonEntry *entry);
extern void json_entry_put(const StoreSpace *space, StoreKey *key, const JsonEntry *entry,
						   uint64 version);

#endif
