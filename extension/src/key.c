/*
 * Primary-key values: their canonical form, their order and how the index finds them.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/uuid.h"
#include "utils/varlena.h"

#include "key.h"

Elements
elements_of(ArrayType *array)
{
	Elements elements = {.type = ARR_ELEMTYPE(array)};
	int16 length;
	bool by_value;
	char alignment;

	get_typlenbyvalalign(elements.type, &length, &by_value, &alignment);
	deconstruct_array(array, elements.type, length, by_value, alignment, &elements.values,
					  &elements.nulls, &elements.count);
	return elements;
}

KeyKind
key_kind_of_type(Oid type)
{
	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			return KEY_INTEGER;
		case TEXTOID:
		case VARCHAROID:
			return KEY_TEXT;
		case BPCHAROID:
			return KEY_BPCHAR;
		case UUIDOID:
			return KEY_UUID;
		default:
			return KEY_UNSUPPORTED;
	}
}

/* The kind whose default B-tree operator family has this function as an equality. */
KeyKind
key_kind_of_equality(Oid function)
{
	switch (function)
	{
		case F_INT2EQ:
		case F_INT24EQ:
		case F_INT28EQ:
		case F_INT4EQ:
		case F_INT42EQ:
		case F_INT48EQ:
		case F_INT8EQ:
		case F_INT82EQ:
		case F_INT84EQ:
			return KEY_INTEGER;
		case F_TEXTEQ:
			return KEY_TEXT;
		case F_BPCHAREQ:
			return KEY_BPCHAR;
		case F_UUID_EQ:
			return KEY_UUID;
		default:
			return KEY_UNSUPPORTED;
	}
}

Oid
key_value_type(const KeyColumn *column)
{
	static const Oid types[] = {
		[KEY_INTEGER] = INT8OID,
		[KEY_TEXT] = TEXTOID,
		[KEY_BPCHAR] = BPCHAROID,
		[KEY_UUID] = UUIDOID,
	};

	return types[column->kind];
}

/* -1 if the column is not part of the key. */
int
key_position_of(const PrimaryKey *key, AttrNumber attnum)
{
	for (int i = 0; i < key->column_count; i++)
		if (key->columns[i].attnum == attnum)
			return i;
	return -1;
}

/* Without the column's length limit, which would cut spaces off and so name another row. */
Datum
key_value_of_text(const KeyColumn *column, char *string)
{
	Oid function, parameter;

	getTypeInputInfo(key_value_type(column), &function, &parameter);
	return OidInputFunctionCall(function, string, parameter, -1);
}

/* From a datum of a key type, or of a domain over one. */
Datum
key_value(Datum datum, Oid type)
{
	if (key_kind_of_type(type) == KEY_UNSUPPORTED)
		type = getBaseType(type);

	switch (type)
	{
		case INT2OID:
			return Int64GetDatum(DatumGetInt16(datum));
		case INT4OID:
			return Int64GetDatum(DatumGetInt32(datum));
		case INT8OID:
		case UUIDOID:
			return datum;
		default:
			return PointerGetDatum(PG_DETOAST_DATUM_PACKED(datum));
	}
}

void
key_values_of_row(const PrimaryKey *key, TupleTableSlot *row, Datum *values)
{
	for (int i = 0; i < key->column_count; i++)
	{
		AttrNumber attnum = key->columns[i].attnum;
		bool is_null;

		values[i] = key_value(slot_getattr(row, attnum, &is_null),
							  TupleDescAttr(row->tts_tupleDescriptor, attnum - 1)->atttypid);
	}
}

/* The bytes that decide equality. Collations are deterministic, and bpchar ignores padding. */
static inline char *
significant_bytes(const KeyColumn *column, const Datum *value, int *length)
{
	switch (column->kind)
	{
		case KEY_INTEGER:
			*length = sizeof(int64);
			return (char *) value;
		case KEY_UUID:
			*length = UUID_LEN;
			return (char *) DatumGetUUIDP(*value)->data;
		default:
			*length = VARSIZE_ANY_EXHDR(DatumGetPointer(*value));
			if (column->kind == KEY_BPCHAR)
				*length = bpchartruelen(VARDATA_ANY(DatumGetPointer(*value)), *length);
			return VARDATA_ANY(DatumGetPointer(*value));
	}
}

static inline int
compare_values(const Datum *a, const Datum *b, const KeyColumn *column)
{
	if (column->kind == KEY_INTEGER)
		return (DatumGetInt64(*a) > DatumGetInt64(*b)) - (DatumGetInt64(*a) < DatumGetInt64(*b));

	int a_length, b_length;
	char *a_bytes = significant_bytes(column, a, &a_length);
	char *b_bytes = significant_bytes(column, b, &b_length);

	if (column->kind == KEY_UUID)
		return memcmp(a_bytes, b_bytes, UUID_LEN);
	return varstr_cmp(a_bytes, a_length, b_bytes, b_length, column->collation);
}

#define ST_SORT sort_values
#define ST_ELEMENT_TYPE Datum
#define ST_COMPARE(a, b, column) compare_values(a, b, column)
#define ST_COMPARE_ARG_TYPE const KeyColumn
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Put values in index order without duplicates, and return how many are left. */
int
key_values_sort(const KeyColumn *column, Datum *values, int count)
{
	int kept = Min(count, 1);

	sort_values(values, count, column);
	for (int i = 1; i < count; i++)
		if (compare_values(&values[kept - 1], &values[i], column) != 0)
			values[kept++] = values[i];
	return kept;
}

/* MurmurHash3's finalizer: every bit of the number reaches every bit of the hash. */
static inline uint64
scramble(uint64 number)
{
	number = (number ^ number >> 33) * UINT64CONST(0xff51afd7ed558ccd);
	number = (number ^ number >> 33) * UINT64CONST(0xc4ceb9fe1a85ec53);
	return number ^ number >> 33;
}

/* False if the key is too long to cache. */
bool
key_encode(const PrimaryKey *key, const Datum *values, StoreKey *encoded)
{
	encoded->form = FORM_ROW;
	if (key->column_count == 1 && key->columns[0].kind == KEY_INTEGER)
	{
		memcpy(encoded->bytes, values, encoded->length = sizeof(int64));
		encoded->hash = scramble(DatumGetInt64(values[0]) + scramble(key->relid));
		return true;
	}

	encoded->length = 0;
	for (int i = 0; i < key->column_count; i++)
	{
		const KeyColumn *column = &key->columns[i];
		int length;
		const char *bytes = significant_bytes(column, &values[i], &length);
		/* Strings hold no zero byte, so one can end a string that another column follows. */
		bool terminated =
			(column->kind == KEY_TEXT || column->kind == KEY_BPCHAR) && i + 1 < key->column_count;

		if (length + terminated > STORE_MAX_KEY_LENGTH - encoded->length)
			return false;
		memcpy(encoded->bytes + encoded->length, bytes, length);
		encoded->length += length;
		if (terminated)
			encoded->bytes[encoded->length++] = '\0';
	}
	encoded->hash =
		hash_bytes_extended((const unsigned char *) encoded->bytes, encoded->length, key->relid);
	return true;
}

void
key_decode(const PrimaryKey *key, const StoreKey *encoded, Datum *values)
{
	const char *at = encoded->bytes;

	for (int i = 0; i < key->column_count; i++)
	{
		int length;

		switch (key->columns[i].kind)
		{
			case KEY_INTEGER:
				memcpy(&values[i], at, length = sizeof(int64));
				break;
			case KEY_UUID:
				values[i] = PointerGetDatum(memcpy(palloc(UUID_LEN), at, length = UUID_LEN));
				break;
			default:
				length = strnlen(at, encoded->bytes + encoded->length - at);
				values[i] = PointerGetDatum(cstring_to_text_with_len(at, length++));
		}
		at += length;
	}
}

static RegProcedure
equality_function(const KeyColumn *column)
{
	switch (column->kind)
	{
		case KEY_INTEGER:
			return column->integer_width == sizeof(int16)	? F_INT28EQ
				   : column->integer_width == sizeof(int32) ? F_INT48EQ
															: F_INT8EQ;
		case KEY_TEXT:
			return F_TEXTEQ;
		case KEY_BPCHAR:
			return F_BPCHAREQ;
		default:
			return F_UUID_EQ;
	}
}

/* Scan keys for the primary-key index, lacking only the key values as their arguments. */
void
key_scan_init(const PrimaryKey *key, ScanKey scan_keys)
{
	for (int i = 0; i < key->column_count; i++)
	{
		const KeyColumn *column = &key->columns[i];

		ScanKeyEntryInitialize(&scan_keys[i], 0, i + 1, BTEqualStrategyNumber,
							   key_value_type(column), column->collation, equality_function(column),
							   (Datum) 0);
	}
}
