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
	uint64 style; /* it is of use only to a reader with the same */
	text *json;	  /* UTF-8; NULL if there is no such row */
	TimestampTz expires;
	uint64 xmin;
} JsonEntry;

extern bool json_is_cacheable(TupleDesc descriptor);
extern uint64 json_style(AttrNumber expiry_attnum);

extern JsonEntry json_entry_of(const StoreValue *value);
extern bool json_entry_get(const StoreSpace *space, StoreKey *key, StoreBuffer *buffer,
						   JsonEntry *entry, uint64 *version);
extern int json_entry_length(const JsonEntry *entry);
extern void json_entry_put(const StoreSpace *space, StoreKey *key, const JsonEntry *entry,
						   uint64 version);

#endif
