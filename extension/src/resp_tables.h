/*
 * The tables that a RESP worker has been asked for, by the name that keys give them.
 */
#ifndef LOCAL_CACHE_RESP_TABLES_H
#define LOCAL_CACHE_RESP_TABLES_H

#include "executor/spi.h"
#include "mb/pg_wchar.h"

#include "json_reader.h"
#include "resp_parse.h"

#define MAX_WIRE_NAME (3 * NAMEDATALEN * MAX_CONVERSION_GROWTH)

typedef struct WireTable
{
	char name[MAX_WIRE_NAME]; /* database.schema.table */
	int name_length;
	bool stale; /* the catalog has changed since the rest was read */
	bool writable;
	Mapping mapping;
	Slice key_names[MAX_KEY_COLUMNS]; /* in UTF-8 */
	MemoryContext context;

	/* Where its JSON was when a reader last had it locked. Hits go on while that epoch lasts. */
	StoreSpace json_space;
	uint64 json_style;

	SPIPlanPtr upserts[2]; /* by whether the expiry column takes its default */
	bool upsert_updates;   /* false if the key is all that can be written */
	SPIPlanPtr delete;
} WireTable;

/* A key as the index takes it. */
typedef struct TableKey
{
	WireTable *table;
	Oid relid; /* what the table's name meant when the key was opened */
	Datum values[MAX_KEY_COLUMNS];
} TableKey;

extern void wire_tables_init(void);
extern void wire_tables_forget(void);
extern void wire_tables_refresh(void);

/* Without a transaction, or any allocation. NULL if that is not enough. */
extern WireTable *wire_key_encode(Slice text, StoreKey *key);

/* In a transaction. These lock the table, and raise an error for what is wrong. */
extern WireTable *wire_table_open(Slice name);
extern TableKey wire_key_open(Slice text);
extern void wire_key_recheck(const TableKey *key);

#endif
