/*
 * SET, DEL and INVALIDATE. Each is the Work of one transaction.
 *
 * Writes are ordinary SQL, so constraints, triggers and invalidation apply as for anyone. That SQL
 * is made of the catalog's names alone; all that a client sends goes in as a parameter.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "attachment.h"
#include "counters.h"
#include "hstore_input.h"
#include "reply.h"
#include "resp_commit.h"
#include "resp_tables.h"
#include "resp_write.h"
#include "settings.h"
#include "table_state.h"

static TableKey
writable_key(Slice text)
{
	TableKey key = wire_key_open(text);

	if (!key.table->writable)
		refuse(ERRCODE_INSUFFICIENT_PRIVILEGE, "write to", key.table->mapping.key.relid,
			   "it is not attached as writable");
	return key;
}

static void
add_to_list(StringInfo list, const char *item)
{
	appendStringInfo(list, "%s%s", list->len ? ", " : "", item);
}

/* The key's values are the first parameters, and the row's JSON the last. */
static char *
upsert_sql(Relation relation, const Mapping *mapping, bool default_expiry, bool *updates)
{
	const PrimaryKey *key = &mapping->key;
	StringInfoData columns, values, key_columns, assignments;

	initStringInfo(&columns);
	initStringInfo(&values);
	initStringInfo(&key_columns);
	initStringInfo(&assignments);
	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(relation), i);
		const char *name = quote_identifier(NameStr(column->attname));
		int position = key_position_of(key, column->attnum);

		if (position >= 0)
			add_to_list(&key_columns, name);
		/* A key is written as given, even an identity. The table makes any other identity. */
		if (column->attisdropped || column->attgenerated ||
			(position < 0 && column->attidentity == ATTRIBUTE_IDENTITY_ALWAYS))
			continue;

		if (position < 0)
			add_to_list(&assignments, psprintf("%s = EXCLUDED.%s", name, name));
		if (default_expiry && column->attnum == mapping->expiry_attnum)
			continue;

		add_to_list(&columns, name);
		add_to_list(&values,
					position >= 0 ? psprintf("$%d", position + 1) : psprintf("given.%s", name));
	}

	*updates = assignments.len > 0;
	return psprintf("INSERT INTO %s AS t (%s) OVERRIDING SYSTEM VALUE SELECT %s "
					"FROM pg_catalog.json_populate_record(NULL::%s, $%d) AS given "
					"ON CONFLICT (%s) DO %s%s RETURNING %s",
					table_name(key->relid), columns.data, values.data, table_name(key->relid),
					key->column_count + 1, key_columns.data, *updates ? "UPDATE SET " : "NOTHING",
					assignments.data, key_condition_sql(mapping));
}

static SPIPlanPtr
prepare(const char *sql, const PrimaryKey *key)
{
	Oid types[MAX_KEY_COLUMNS + 1];

	for (int i = 0; i < key->column_count; i++)
		types[i] = key_value_type(&key->columns[i]);
	types[key->column_count] = JSONOID;

	SPIPlanPtr plan = SPI_prepare(sql, key->column_count + 1, types);

	if (!plan || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\"", sql);
	return plan;
}

/* What the one boolean that a write returns said, if it wrote a row. */
typedef enum Returned
{
	RETURNED_NOTHING,
	RETURNED_FALSE,
	RETURNED_TRUE,
} Returned;

static Returned
execute(SPIPlanPtr plan, int expected_status, const TableKey *key, const char *json)
{
	int column_count = key->table->mapping.key.column_count;
	Datum parameters[MAX_KEY_COLUMNS + 1];
	Returned returned = RETURNED_NOTHING;
	bool is_null;

	memcpy(parameters, key->values, column_count * sizeof(Datum));
	parameters[column_count] = CStringGetTextDatum(json);

	int settings_level = NewGUCNestLevel();

	if (SPI_execute_plan(plan, parameters, NULL, false, 0) != expected_status)
		refuse(ERRCODE_FEATURE_NOT_SUPPORTED, "write to", key->relid, "a rule replaces the write");
	/* The next key may be for another owner's table. */
	AtEOXact_GUC(false, settings_level);
	wire_key_recheck(key);
	/* A standby has no unlogged rows. */
	if (get_rel_persistence(key->relid) == RELPERSISTENCE_PERMANENT)
		make_commit_wait_for_standby();

	if (SPI_tuptable->numvals > 0)
		returned =
			DatumGetBool(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null))
				? RETURNED_TRUE
				: RETURNED_FALSE;
	SPI_freetuptable(SPI_tuptable);
	counter_add(COUNTER_database_writes, 1);
	return returned;
}

static bool
field_equals(const JsonbValue *field, const KeyColumn *column, Datum value)
{
	if (field->type != jbvString && field->type != jbvNumeric)
		return false;

	char *printed = field->type == jbvString
						? pnstrdup(field->val.string.val, field->val.string.len)
						: DatumGetCString(DirectFunctionCall1(numeric_out,
															  NumericGetDatum(field->val.numeric)));

	return key_values_sort(column, (Datum[]){value, key_value_of_text(column, printed)}, 2) == 1;
}

/*
 * json_populate_record would pass over a misspelt field, and leave its column NULL. Returns whether
 * the row omits the table's expiry column.
 */
static bool
check_fields(Relation relation, const TableKey *key, const char *json)
{
	const PrimaryKey *primary = &key->table->mapping.key;
	Jsonb *row = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(json)));
	JsonbIterator *fields = JsonbIteratorInit(&row->root);
	JsonbValue name, value;
	bool omits_expiry = key->table->mapping.expires;

	if (JsonbIteratorNext(&fields, &name, false) != WJB_BEGIN_OBJECT)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE, "write to", primary->relid,
			   "a row is a JSON object");

	while (JsonbIteratorNext(&fields, &name, true) == WJB_KEY)
	{
		char *column = pnstrdup(name.val.string.val, name.val.string.len);
		int attnum = name.val.string.len < NAMEDATALEN ? attnameAttNum(relation, column, false) : 0;
		int position = key_position_of(primary, attnum);

		JsonbIteratorNext(&fields, &value, true);
		if (attnum == InvalidAttrNumber)
			refuse(ERRCODE_UNDEFINED_COLUMN, "write to", primary->relid,
				   psprintf("it has no column \"%s\"", column));
		if (position >= 0 &&
			!field_equals(&value, &primary->columns[position], key->values[position]))
			refuse(ERRCODE_INVALID_PARAMETER_VALUE, "write to", primary->relid,
				   psprintf("the row's \"%s\" differs from the key's", column));
		if (attnum == key->table->mapping.expiry_attnum)
			omits_expiry = false;
	}
	return omits_expiry;
}

static bool
key_exists(Relation relation, const TableKey *key)
{
	Lookup lookup;

	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	lookup_begin(&lookup, relation, GetActiveSnapshot());

	bool exists = lookup_in_table(&lookup, key->values) != NULL;

	lookup_end(&lookup);
	PopActiveSnapshot();
	return exists;
}

void
write_set(Output *output, const Slice *arguments, int count)
{
	TableKey key = writable_key(arguments[0]);
	WireTable *table = key.table;
	Relation relation = table_open(key.relid, RowExclusiveLock);
	char *json = client_text(arguments[1]);
	bool default_expiry = check_fields(relation, &key, json);
	SPIPlanPtr *upsert = &table->upserts[default_expiry];

	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	if (!*upsert)
		*upsert =
			prepare(upsert_sql(relation, &table->mapping, default_expiry, &table->upsert_updates),
					&table->mapping.key);

	Returned has_the_key =
		execute(*upsert, SPI_OK_INSERT_RETURNING, &key, with_hstores_as_literals(relation, json));

	SPI_finish();
	PopActiveSnapshot();

	/* Assignment cuts spaces off a string that is too long, and a trigger can change or skip a row.
	 */
	if (has_the_key == RETURNED_FALSE ||
		(has_the_key == RETURNED_NOTHING && (table->upsert_updates || !key_exists(relation, &key))))
		refuse(ERRCODE_DATA_EXCEPTION, "write to", key.relid,
			   "the row would not be stored under this key");
	table_close(relation, NoLock);
	output_status(output, "OK");
}

/* As in Redis, a row that has expired does not count, though it is deleted too. */
static char *
delete_sql(const Mapping *mapping)
{
	return psprintf("DELETE FROM %s AS t WHERE %s RETURNING %s", table_name(mapping->key.relid),
					key_condition_sql(mapping), unexpired_condition_sql(mapping));
}

void
write_delete(Output *output, const Slice *keys, int count)
{
	int64 deleted = 0;

	SPI_connect();
	for (int i = 0; i < count; i++)
	{
		TableKey key = writable_key(keys[i]);
		WireTable *table = key.table;

		PushActiveSnapshot(GetTransactionSnapshot());
		if (!table->delete)
			table->delete = prepare(delete_sql(&table->mapping), &table->mapping.key);
		deleted += execute(table->delete, SPI_OK_DELETE_RETURNING, &key, "") == RETURNED_TRUE;
		PopActiveSnapshot();
	}
	SPI_finish();
	output_integer(output, deleted);
}

static int64
invalidate_everything(void)
{
	int64 dropped = 0;
	ListCell *cell;

	foreach (cell, attachments_all())
		dropped += table_state_invalidate(((Attachment *) lfirst(cell))->relid);
	return dropped;
}

static int64
invalidate_key(Slice text)
{
	TableKey key = wire_key_open(text);
	StoreKey encoded;

	return key_encode(&key.table->mapping.key, key.values, &encoded)
			   ? store_invalidate(encoded.hash)
			   : 0;
}

/* CRUD[:database[.schema.table[:{key}]]] */
void
write_invalidate(Output *output, const Slice *arguments, int count)
{
	const int prefix = strlen(RESP_KEY_PREFIX);
	char *scope = client_text(arguments[0]);

	if (strcmp(scope, "CRUD") == 0 ||
		strcmp(scope, psprintf(RESP_KEY_PREFIX "%s", settings.database)) == 0)
		output_integer(output, invalidate_everything());
	else if (strncmp(scope, RESP_KEY_PREFIX, prefix) != 0 || strchr(scope + prefix, ':'))
		output_integer(output, invalidate_key(arguments[0]));
	else
	{
		WireTable *table =
			wire_table_open((Slice){arguments[0].bytes + prefix, arguments[0].length - prefix});

		output_integer(output, table_state_invalidate(table->mapping.key.relid));
	}
}
