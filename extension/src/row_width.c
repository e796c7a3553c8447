/*
 * Recognising a row whose JSON would be enormous, without printing it.
 *
 * A value's width is its uncompressed size, plus the printed length of every numeric in it: the
 * eight bytes of 1e131071 print as 128 KiB. Each function takes the room that is left, and returns
 * what is left after it, stopping once that is negative.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "row_width.h"

static int64 after_numerics_in(Datum value, Oid type, int64 room);

static int64
after_numeric(Datum number, int64 room)
{
	return room - (int64) strlen(DatumGetCString(DirectFunctionCall1(numeric_out, number)));
}

static int64
after_document(Jsonb *document, int64 room)
{
	JsonbIterator *parts = JsonbIteratorInit(&document->root);
	JsonbIteratorToken token;
	JsonbValue part;

	while (room >= 0 && (token = JsonbIteratorNext(&parts, &part, false)) != WJB_DONE)
		if ((token == WJB_VALUE || token == WJB_ELEM) && part.type == jbvNumeric)
			room = after_numeric(NumericGetDatum(part.val.numeric), room);
	return room;
}

static int64
after_array(ArrayType *array, int64 room)
{
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	Datum element;
	bool is_null;

	while (room >= 0 && array_iterate(elements, &element, &is_null))
		if (!is_null)
			room = after_numerics_in(element, ARR_ELEMTYPE(array), room);
	return room;
}

static int64
after_record(HeapTupleHeader record, Oid type, int64 room)
{
	TupleDesc fields = lookup_rowtype_tupdesc(type, HeapTupleHeaderGetTypMod(record));
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(record), .t_data = record};
	bool is_null;

	for (int i = 0; room >= 0 && i < fields->natts; i++)
	{
		Datum field = heap_getattr(&tuple, i + 1, fields, &is_null);

		if (!is_null && !TupleDescAttr(fields, i)->attisdropped)
			room = after_numerics_in(field, TupleDescAttr(fields, i)->atttypid, room);
	}
	ReleaseTupleDesc(fields);
	return room;
}

static int64
after_numerics_in(Datum value, Oid type, int64 room)
{
	if (room < 0 || type == TEXTOID || type == VARCHAROID)
		return room;

	check_stack_depth();
	type = getBaseType(type);
	if (type == NUMERICOID)
		return after_numeric(value, room);
	if (type == JSONBOID)
		return after_document(DatumGetJsonbP(value), room);
	if (type_is_array(type))
		return after_array(DatumGetArrayTypeP(value), room);
	return type_is_rowtype(type) ? after_record(DatumGetHeapTupleHeader(value), type, room) : room;
}

bool
row_is_wider_than(TupleTableSlot *row, int64 limit)
{
	int64 room = limit;

	slot_getallattrs(row);
	for (int i = 0; room >= 0 && i < row->tts_nvalid; i++)
	{
		Form_pg_attribute column = TupleDescAttr(row->tts_tupleDescriptor, i);
		Datum value = row->tts_values[i];

		if (!row->tts_isnull[i] && !column->attisdropped && column->attlen == -1)
			room = after_numerics_in(value, column->atttypid,
									 room - (int64) toast_raw_datum_size(value));
	}
	return room < 0;
}
