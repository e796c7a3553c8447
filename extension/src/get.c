/*
 * local_cache.get and mget: rows as JSON, by key.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "lookup.h"
#include "reply.h"
#include "row_json.h"

/* Keys as the caller gave them: one after another, a value for each key column. */
typedef struct Keys
{
	Oid type;
	Datum *values;
	bool *nulls;
	int value_count;
} Keys;

typedef struct Reader
{
	Lookup lookup;
	RowWriter *writer;
	char *query; /* set when only an ordinary query gives the right rows */
} Reader;

static Relation
open_for_select(Oid relid)
{
	Relation relation = table_open(relid, AccessShareLock);
	Oid schema = RelationGetNamespace(relation);

	/* A regclass can be given by number, which no name lookup has checked. */
	if (object_aclcheck(NamespaceRelationId, schema, GetUserId(), ACL_USAGE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SCHEMA, get_namespace_name(schema));

	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ALL) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(relation->rd_rel->relkind),
					   RelationGetRelationName(relation));
	return relation;
}

static const char *
column_name(Relation relation, AttrNumber attnum)
{
	return quote_identifier(
		NameStr(TupleDescAttr(RelationGetDescr(relation), attnum - 1)->attname));
}

static char *
ordinary_query(Relation relation, const Mapping *mapping)
{
	StringInfoData query;

	initStringInfo(&query);
	appendStringInfo(&query,
					 "SELECT pg_catalog.row_to_json(t.*)::pg_catalog.text FROM %s AS t WHERE true",
					 table_name(RelationGetRelid(relation)));
	for (int i = 0; i < mapping->key.column_count; i++)
		appendStringInfo(&query, " AND t.%s OPERATOR(pg_catalog.=) $%d",
						 column_name(relation, mapping->key.columns[i].attnum), i + 1);
	if (mapping->expires)
		appendStringInfo(&query, " AND (t.%s OPERATOR(pg_catalog.>) pg_catalog.now()) IS NOT FALSE",
						 column_name(relation, mapping->expiry_attnum));
	return query.data;
}

static void
reader_begin(Reader *reader, Oid relid)
{
	Relation relation = open_for_select(relid);
	Mapping *mapping = &reader->lookup.mapping;

	lookup_begin(&reader->lookup, relation, GetActiveSnapshot());
	if (!mapping->attached || mapping->key.column_count == 0 ||
		(mapping->expires && mapping->expiry_attnum == InvalidAttrNumber))
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "get rows of", relid,
			   mapping_problem(relation, mapping));

	/* Row security, child tables and the like are PostgreSQL's to apply. */
	bool is_plain = mapping->cacheable && mapping_index_is_usable(mapping) &&
					(RelationIsPermanent(relation) || !RecoveryInProgress());

	reader->writer = is_plain ? row_writer_create(relation) : NULL;
	reader->query = is_plain ? NULL : ordinary_query(relation, mapping);
}

static void
reader_end(Reader *reader)
{
	if (reader->writer)
		row_writer_end(reader->writer);
	lookup_end(&reader->lookup);
	table_close(reader->lookup.relation, NoLock);
}

static text *
read_by_query(Reader *reader, Datum *values)
{
	const PrimaryKey *key = &reader->lookup.mapping.key;
	Oid types[MAX_KEY_COLUMNS];
	text *json = NULL;
	bool is_null;

	for (int i = 0; i < key->column_count; i++)
		types[i] = key_value_type(&key->columns[i]);

	SPI_connect();
	if (SPI_execute_with_args(reader->query, key->column_count, types, values, NULL, true, 1) !=
		SPI_OK_SELECT)
		elog(ERROR, "could not run \"%s\"", reader->query);
	if (SPI_processed > 0)
		json = (text *) DatumGetPointer(SPI_datumTransfer(
			SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null), false, -1));
	SPI_finish();
	reader->lookup.bypasses++;
	return json;
}

static bool
has_expired(const Mapping *mapping, TupleTableSlot *row)
{
	bool is_null = true;
	Datum expiry = mapping->expires ? slot_getattr(row, mapping->expiry_attnum, &is_null) : 0;

	return !is_null && DatumGetTimestampTz(expiry) <= GetCurrentTransactionStartTimestamp();
}

/* A value of another kind goes through text, as it would from a client. Nothing is truncated. */
static Datum
convert(Datum value, Oid type, const KeyColumn *column)
{
	Oid function, io_parameter;
	bool is_varlena;

	if (key_kind_of_type(type) == column->kind)
		return key_value(value, type);

	/* The padding of a char(n) is not part of its value. */
	if (type == BPCHAROID)
		value = DirectFunctionCall1(rtrim1, value);
	getTypeOutputInfo(type, &function, &is_varlena);

	char *printed = OidOutputFunctionCall(function, value);

	getTypeInputInfo(key_value_type(column), &function, &io_parameter);
	return OidInputFunctionCall(function, printed, io_parameter, -1);
}

/* Turn the key at that position into key values, in place. NULL if part of it is null. */
static Datum *
convert_key(Reader *reader, const Keys *keys, int position)
{
	const PrimaryKey *key = &reader->lookup.mapping.key;
	int first = position * key->column_count;

	for (int i = 0; i < key->column_count; i++)
	{
		if (keys->nulls[first + i])
			return NULL;
		keys->values[first + i] = convert(keys->values[first + i], keys->type, &key->columns[i]);
	}
	return &keys->values[first];
}

/* The row with that key, or NULL. It lasts until the next call. */
static text *
read_row(Reader *reader, Datum *values)
{
	if (!values)
		return NULL;
	if (reader->query)
		return read_by_query(reader, values);

	TupleTableSlot *row = lookup_row(&reader->lookup, values);

	return row && !has_expired(&reader->lookup.mapping, row) ? row_writer_json(reader->writer, row)
															 : NULL;
}

static Keys
keys_in(ArrayType *array)
{
	Keys keys = {.type = ARR_ELEMTYPE(array)};
	int16 length;
	bool by_value;
	char alignment;

	get_typlenbyvalalign(keys.type, &length, &by_value, &alignment);
	deconstruct_array(array, keys.type, length, by_value, alignment, &keys.values, &keys.nulls,
					  &keys.value_count);
	return keys;
}

static void
check_key_width(Reader *reader, int width)
{
	const PrimaryKey *key = &reader->lookup.mapping.key;

	if (width != key->column_count)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE, "get rows of", key->relid,
			   psprintf("a key needs %d values, in primary-key order, but has %d",
						key->column_count, width));
}

static Oid
key_argument_type(FunctionCallInfo fcinfo)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, 1);

	/* The protocol's fast-path call does not say. */
	if (!OidIsValid(type))
		ereport(ERROR, errcode(ERRCODE_INDETERMINATE_DATATYPE),
				errmsg("could not determine the type of the key"),
				errhint("Call the function from a query."));
	return type;
}

/* A driver that leaves types unknown sends an array as the text of its literal. */
static ArrayType *
array_argument(Datum argument, Oid type)
{
	if (type == TEXTOID)
		argument = OidInputFunctionCall(F_ARRAY_IN, TextDatumGetCString(argument), TEXTOID, -1);
	return DatumGetArrayTypeP(argument);
}

SQL_FUNCTION(pg_local_cache_get);

Datum
pg_local_cache_get(PG_FUNCTION_ARGS)
{
	Reader reader;
	Datum argument = PG_GETARG_DATUM(1);
	bool is_null = false;
	Keys keys = {key_argument_type(fcinfo), &argument, &is_null, 1};

	reader_begin(&reader, PG_GETARG_OID(0));
	if (keys.type == TEXTOID
			? reader.lookup.mapping.key.column_count > 1 && *TextDatumGetCString(argument) == '{'
			: key_kind_of_type(keys.type) == KEY_UNSUPPORTED && type_is_array_domain(keys.type))
		keys = keys_in(array_argument(argument, keys.type));
	check_key_width(&reader, keys.value_count);

	text *json = read_row(&reader, convert_key(&reader, &keys, 0));

	reader_end(&reader);
	if (!json)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(json);
}

SQL_FUNCTION(pg_local_cache_mget);

Datum
pg_local_cache_mget(PG_FUNCTION_ARGS)
{
	Reader reader;
	ArrayType *array = array_argument(PG_GETARG_DATUM(1), key_argument_type(fcinfo));
	int count = ARR_NDIM(array) > 0 ? ARR_DIMS(array)[0] : 0;

	reader_begin(&reader, PG_GETARG_OID(0));
	if (count > MAX_BATCH_KEYS)
		refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED, "get rows of", PG_GETARG_OID(0),
			   psprintf("mget takes at most %d keys, but was given %d", MAX_BATCH_KEYS, count));
	if (count > 0)
		check_key_width(&reader, ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) / count);

	Keys keys = keys_in(array);
	Datum *values[MAX_BATCH_KEYS];
	uint64 hashes[MAX_BATCH_KEYS];

	for (int i = 0; i < count; i++)
	{
		values[i] = convert_key(&reader, &keys, i);
		hashes[i] = values[i] ? lookup_prefetch(&reader.lookup, values[i]) : 0;
	}
	for (int i = 0; i < count; i++)
		if (hashes[i])
			store_prefetch_entry(hashes[i]);

	Datum *rows = palloc(count * sizeof(Datum));
	bool *absent = palloc(count * sizeof(bool));
	MemoryContext per_row =
		AllocSetContextCreate(CurrentMemoryContext, "pg_local_cache mget", ALLOCSET_DEFAULT_SIZES);

	for (int i = 0; i < count; i++)
	{
		MemoryContext caller = MemoryContextSwitchTo(per_row);
		text *json = read_row(&reader, values[i]);

		MemoryContextSwitchTo(caller);
		absent[i] = json == NULL;
		rows[i] = json ? datumCopy(PointerGetDatum(json), false, -1) : 0;
		MemoryContextReset(per_row);
		CHECK_FOR_INTERRUPTS();
	}

	MemoryContextDelete(per_row);
	reader_end(&reader);
	PG_RETURN_ARRAYTYPE_P(
		construct_md_array(rows, absent, 1, &count, &(int){1}, TEXTOID, -1, false, TYPALIGN_INT));
}
