/*
 * local_cache.get and mget: rows as JSON, by key.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "json_reader.h"
#include "reply.h"

/* A value of another kind goes through text, as it would from a client. Nothing is truncated. */
static Datum
convert(Datum value, Oid type, const KeyColumn *column)
{
	Oid function;
	bool is_varlena;

	if (key_kind_of_type(type) == column->kind)
		return key_value(value, type);

	/* The padding of a char(n) is not part of its value. */
	if (type == BPCHAROID)
		value = DirectFunctionCall1(rtrim1, value);
	getTypeOutputInfo(type, &function, &is_varlena);
	return key_value_of_text(column, OidOutputFunctionCall(function, value));
}

/*
 * Keys come one after another, a value for each key column. Turn the one at that position into key
 * values, in place. NULL if part of it is null.
 */
static Datum *
convert_key(JsonReader *reader, const Elements *keys, int position)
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

static text *
read_row(JsonReader *reader, Datum *values_or_null)
{
	return values_or_null ? json_reader_row(reader, values_or_null) : NULL;
}

static void
check_key_width(JsonReader *reader, int width)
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
	JsonReader reader;
	Datum argument = PG_GETARG_DATUM(1);
	bool is_null = false;
	Elements keys = {key_argument_type(fcinfo), &argument, &is_null, 1};

	json_reader_begin(&reader, PG_GETARG_OID(0), false);
	if (keys.type == TEXTOID
			? reader.lookup.mapping.key.column_count > 1 && *TextDatumGetCString(argument) == '{'
			: key_kind_of_type(keys.type) == KEY_UNSUPPORTED && type_is_array_domain(keys.type))
		keys = elements_of(array_argument(argument, keys.type));
	check_key_width(&reader, keys.count);

	text *json = read_row(&reader, convert_key(&reader, &keys, 0));

	json_reader_end(&reader);
	if (!json)
		PG_RETURN_NULL();
	return datumCopy(PointerGetDatum(json), false, -1);
}

SQL_FUNCTION(pg_local_cache_mget);

Datum
pg_local_cache_mget(PG_FUNCTION_ARGS)
{
	JsonReader reader;
	ArrayType *array = array_argument(PG_GETARG_DATUM(1), key_argument_type(fcinfo));
	int count = ARR_NDIM(array) > 0 ? ARR_DIMS(array)[0] : 0;

	json_reader_begin(&reader, PG_GETARG_OID(0), false);
	if (count > MAX_BATCH_KEYS)
		refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED, "get rows of", PG_GETARG_OID(0),
			   psprintf("mget takes at most %d keys, but was given %d", MAX_BATCH_KEYS, count));
	if (count > 0)
		check_key_width(&reader, ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) / count);

	Elements keys = elements_of(array);
	Datum *values[MAX_BATCH_KEYS];
	uint64 hashes[MAX_BATCH_KEYS];

	for (int i = 0; i < count; i++)
	{
		values[i] = convert_key(&reader, &keys, i);
		hashes[i] = values[i] ? lookup_hash(&reader.lookup, values[i]) : 0;
	}
	if (lookup_uses_cache(&reader.lookup))
		store_prefetch_all(hashes, count, FORM_JSON);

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
	json_reader_end(&reader);
	PG_RETURN_ARRAYTYPE_P(
		construct_md_array(rows, absent, 1, &count, &(int){1}, TEXTOID, -1, false, TYPALIGN_INT));
}
