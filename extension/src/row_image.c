/*
 * A row as the store holds it: a heap tuple that depends on nothing outside itself.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/htup_details.h"
#include "common/hashfn.h"

#include "row_image.h"

/* A fingerprint of all that decides how a tuple's bytes are read. */
uint32
row_shape(TupleDesc descriptor)
{
	uint32 shape = murmurhash32(descriptor->natts);

	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(descriptor, i);

		shape = hash_combine(shape, murmurhash32(column->atttypid));
		shape = hash_combine(shape, (uint16) column->attlen << 8 | column->attalign);
	}
	return shape;
}

/* The image's length, but for padding, without fetching anything from the TOAST table. */
Size
row_image_estimate(HeapTuple tuple, TupleDesc descriptor)
{
	Size length = tuple->t_len;

	if (!HeapTupleHasExternal(tuple))
		return length;

	Datum *values = palloc(descriptor->natts * sizeof(Datum));
	bool *nulls = palloc(descriptor->natts * sizeof(bool));

	heap_deform_tuple(tuple, descriptor, values, nulls);
	for (int i = 0; i < descriptor->natts; i++)
		if (!nulls[i] && TupleDescAttr(descriptor, i)->attlen == -1 &&
			VARATT_IS_EXTERNAL(DatumGetPointer(values[i])))
			length += toast_datum_size(values[i]) - VARSIZE_EXTERNAL(DatumGetPointer(values[i]));
	return length;
}

/*
 * External values come inline, still compressed. What the header says about transactions changes
 * under us and is cleared, so one row version always gives the same bytes.
 */
StoreValue
row_image_make(HeapTuple tuple, TupleDesc descriptor)
{
	HeapTuple copy = HeapTupleHasExternal(tuple) ? toast_flatten_tuple(tuple, descriptor)
												 : heap_copytuple(tuple);
	HeapTupleHeader header = copy->t_data;

	memset(&header->t_choice, 0, sizeof(header->t_choice));
	header->t_infomask &= ~HEAP_XACT_MASK;
	header->t_infomask2 &= ~HEAP2_XACT_MASK;
	/* WHERE CURRENT OF needs the row's address, which holds until the table is rewritten. */
	header->t_ctid = tuple->t_self;
	return (StoreValue){.bytes = (char *) header, .length = copy->t_len};
}

HeapTupleData
row_image_tuple(const StoreValue *image, Oid relid)
{
	HeapTupleHeader header = (HeapTupleHeader) image->bytes;

	return (HeapTupleData){
		.t_len = image->length,
		.t_self = header->t_ctid,
		.t_tableOid = relid,
		.t_data = header,
	};
}
