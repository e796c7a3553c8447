/*
 * The tables that a RESP worker has been asked for, by the name that keys give them.
 *
 * A hit has no transaction in which to read the catalog, so what it needs is kept here, and
 * discarded at any announced change of the table, a schema or a role, and at a reload.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "storage/sinval.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/uuid.h"

#include "attachment.h"
#include "counters.h"
#include "reply.h"
#include "resp_tables.h"
#include "resp_transaction.h"
#include "resp_workers.h"
#include "settings.h"
#include "worker_grants.h"

static HTAB *tables;
static WireTable *last_used;
static bool any_is_stale;

/* Nothing is freed here, since the command at hand may be using it. */
static void
on_relation_change(Datum unused, Oid relid)
{
	HASH_SEQ_STATUS all;
	WireTable *table;

	pg_atomic_write_u32(&this_worker->lacks_a_table, false);
	hash_seq_init(&all, tables);
	while ((table = hash_seq_search(&all)))
		if (!OidIsValid(relid) || table->mapping.key.relid == relid)
			table->stale = any_is_stale = true;
}

void
wire_tables_forget(void)
{
	on_relation_change((Datum) 0, InvalidOid);
}

static void
on_schema_or_role_change(Datum unused, int cache, uint32 hash)
{
	wire_tables_forget();
}

void
wire_tables_init(void)
{
	tables = hash_create("pg_local_cache wire tables", 64,
						 &(HASHCTL){.keysize = MAX_WIRE_NAME, .entrysize = sizeof(WireTable)},
						 HASH_ELEM | HASH_STRINGS);
	CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
	CacheRegisterSyscacheCallback(NAMESPACEOID, on_schema_or_role_change, (Datum) 0);
	CacheRegisterSyscacheCallback(AUTHOID, on_schema_or_role_change, (Datum) 0);
	CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, on_schema_or_role_change, (Datum) 0);
}

static void
free_contents(WireTable *table)
{
	for (size_t i = 0; i < lengthof(table->upserts); i++)
		if (table->upserts[i])
			SPI_freeplan(table->upserts[i]);
	if (table->delete)
		SPI_freeplan(table->delete);
	MemoryContextDelete(table->context);
}

/* Between commands, and after their bytes have been read: a REVOKE sent before them is seen. */
void
wire_tables_refresh(void)
{
	HASH_SEQ_STATUS all;
	WireTable *table;

	AcceptInvalidationMessages();
	if (likely(!any_is_stale))
		return;

	any_is_stale = false;
	last_used = NULL;
	hash_seq_init(&all, tables);
	while ((table = hash_seq_search(&all)))
		if (table->stale)
		{
			free_contents(table);
			hash_search(tables, table->name, HASH_REMOVE, NULL);
		}
}

static inline WireTable *
find_table(Slice name)
{
	char terminated[MAX_WIRE_NAME];

	if (!last_used || !slices_equal(name, (Slice){last_used->name, last_used->name_length}))
	{
		if (name.length >= MAX_WIRE_NAME || memchr(name.bytes, '\0', name.length))
			return NULL;
		memcpy(terminated, name.bytes, name.length);
		terminated[name.length] = '\0';
		last_used = hash_search(tables, terminated, HASH_FIND, NULL);
	}
	return last_used && !last_used->stale ? last_used : NULL;
}

static void
count_if_ungranted(Oid relid)
{
	Attachment *attachment = attachment_of(relid);

	if (attachment && worker_grants_problem(relid, attachment->options.writable))
	{
		counter_add(COUNTER_mapping_reload_failures, 1);
		pg_atomic_write_u32(&this_worker->lacks_a_table, true);
	}
}

static Oid
lock_by_name(Slice name)
{
	char *database = client_text(name);
	char *schema = strchr(database, '.');
	char *table = schema ? strchr(schema + 1, '.') : NULL;

	if (!table || strchr(table + 1, '.') || table - schema > NAMEDATALEN ||
		strlen(table) > NAMEDATALEN || name.length >= MAX_WIRE_NAME)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("\"%s\" is not a name of the form database.schema.table", database));
	*schema++ = *table++ = '\0';

	if (strcmp(database, settings.database) != 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_DATABASE),
				errmsg("database \"%s\" is not served here", database));
	/* First, since the lookup itself fails without USAGE on the schema. */
	count_if_ungranted(get_relname_relid(table, get_namespace_oid(schema, false)));
	return RangeVarGetRelid(makeRangeVar(schema, table, -1), AccessShareLock, false);
}

/* All that can fail comes first, so that the hash table never holds half an entry. */
static WireTable *
load_table(Slice name, Oid relid)
{
	WireTable loaded = {.name_length = name.length};
	Relation relation = table_open(relid, NoLock);
	Attachment *attachment = attachment_of(relid);
	bool found;

	json_reader_check(relation, &loaded.mapping);
	table_close(relation, NoLock);

	memcpy(loaded.name, name.bytes, name.length);
	loaded.writable = attachment && attachment->options.writable;
	loaded.context = AllocSetContextCreate(CurrentMemoryContext, "pg_local_cache wire table",
										   ALLOCSET_SMALL_SIZES);
	for (int i = 0; i < loaded.mapping.key.column_count; i++)
	{
		char *column = get_attname(relid, loaded.mapping.key.columns[i].attnum, false);
		char *utf8 = pg_server_to_any(column, strlen(column), PG_UTF8);

		loaded.key_names[i] = (Slice){MemoryContextStrdup(loaded.context, utf8), strlen(utf8)};
	}

	WireTable *table = hash_search(tables, loaded.name, HASH_ENTER, &found);

	if (found)
		free_contents(table);
	MemoryContextSetParent(loaded.context, TopMemoryContext);
	*table = loaded;
	return table;
}

WireTable *
wire_table_open(Slice name)
{
	WireTable *table = find_table(name);

	if (table)
		LockRelationOid(table->mapping.key.relid, AccessShareLock);

	/* Privileges change without a lock, so one may have changed while it was being read. */
	while (!table || table->stale)
	{
		uint64 seen_before = SharedInvalidMessageCounter;

		table = load_table(name, lock_by_name(name));
		any_is_stale |= table->stale = SharedInvalidMessageCounter != seen_before;
		CHECK_FOR_INTERRUPTS();
	}
	return table;
}

/* The key's values in index order. False unless it names each key column exactly once. */
static inline bool
order_fields(const WireTable *table, const WireKey *key, Slice *values)
{
	if (key->count != table->mapping.key.column_count)
		return false;

	for (int column = 0; column < key->count; column++)
	{
		int field = 0;

		while (!slices_equal(key->names[field], table->key_names[column]))
			if (++field == key->count)
				return false;
		values[column] = key->values[field];
	}
	return true;
}

TableKey
wire_key_open(Slice text)
{
	WireKey wire;
	Slice fields[MAX_KEY_COLUMNS];
	const char *problem = resp_parse_key(text, palloc(text.length), &wire);

	if (problem)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("%s", problem));

	TableKey key = {.table = wire_table_open(wire.table)};
	const PrimaryKey *primary = &key.table->mapping.key;

	key.relid = primary->relid;
	if (!order_fields(key.table, &wire, fields))
		refuse(ERRCODE_INVALID_PARAMETER_VALUE, "use a key of", primary->relid,
			   "it must name each primary-key column exactly once");
	for (int i = 0; i < primary->column_count; i++)
		key.values[i] = key_value_of_text(&primary->columns[i], client_text(fields[i]));
	return key;
}

/* Renaming a schema locks none of its tables, so a name can pass to another within a command. */
void
wire_key_recheck(const TableKey *key)
{
	WireTable *table = key->table;

	if (table->mapping.key.relid != key->relid ||
		(table->stale && lock_by_name((Slice){table->name, table->name_length}) != key->relid))
		refuse(ERRCODE_T_R_SERIALIZATION_FAILURE, "use a key of", key->relid,
			   "its schema was renamed during the command");
}

static inline bool
read_plain_integer(Slice text, Datum *value)
{
	bool negative = text.length > 0 && text.bytes[0] == '-';
	uint64 magnitude = 0;

	/* That many digits cannot overflow. */
	if (text.length == negative || text.length - negative > 19)
		return false;
	for (int i = negative; i < text.length; i++)
	{
		unsigned digit = text.bytes[i] - '0';

		if (digit > 9)
			return false;
		magnitude = magnitude * 10 + digit;
	}
	*value = Int64GetDatum(negative ? -magnitude : magnitude);
	return magnitude <= (uint64) PG_INT64_MAX + negative;
}

static bool
read_plain_uuid(Slice text, char *uuid)
{
	const char *at = text.bytes;

	if (text.length != 2 * UUID_LEN + 4)
		return false;
	for (int i = 0; i < UUID_LEN; i++, at += 2)
	{
		if ((i == 4 || i == 6 || i == 8 || i == 10) && *at++ != '-')
			return false;
		if (hex_digit(at[0]) < 0 || hex_digit(at[1]) < 0)
			return false;
		uuid[i] = hex_digit(at[0]) << 4 | hex_digit(at[1]);
	}
	return true;
}

/*
 * The usual spelling of each kind of value; any other is for the type's input function. Invalid
 * UTF-8 needs no check, since no stored key can equal it.
 */
static inline bool
read_plain_value(const KeyColumn *column, Slice text, char *space, Datum *value)
{
	*value = PointerGetDatum(space);
	if (column->kind == KEY_INTEGER)
		return read_plain_integer(text, value);
	if (column->kind == KEY_UUID)
		return read_plain_uuid(text, space);
	if (text.length > STORE_MAX_KEY_LENGTH)
		return false;

	for (int i = 0; GetDatabaseEncoding() != PG_UTF8 && i < text.length; i++)
		if (IS_HIGHBIT_SET(text.bytes[i]))
			return false;
	SET_VARSIZE(space, VARHDRSZ + text.length);
	memcpy(VARDATA(space), text.bytes, text.length);
	return true;
}

WireTable *
wire_key_encode(Slice text, StoreKey *key)
{
	static char scratch[RESP_MAX_REQUEST];
	static int32 spaces[MAX_KEY_COLUMNS][(VARHDRSZ + STORE_MAX_KEY_LENGTH) / sizeof(int32)];
	WireKey wire;
	WireTable *table;
	Slice fields[MAX_KEY_COLUMNS];
	Datum values[MAX_KEY_COLUMNS];

	if (resp_parse_key(text, scratch, &wire) || !(table = find_table(wire.table)) ||
		!order_fields(table, &wire, fields))
		return NULL;

	for (int i = 0; i < wire.count; i++)
		if (!read_plain_value(&table->mapping.key.columns[i], fields[i], (char *) spaces[i],
							  &values[i]))
			return NULL;
	return key_encode(&table->mapping.key, values, key) ? table : NULL;
}
