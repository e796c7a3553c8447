/*
 * A row as the store holds it: a heap tuple that depends on nothing outside itself.
 */
#ifndef LOCAL_CACHE_ROW_IMAGE_H
#define LOCAL_CACHE_ROW_IMAGE_H

#include "access/htup.h"
#include "access/tupdesc.h"

#include "store.h"

extern uint32 row_shape(TupleDesc descriptor);
extern Size row_image_estimate(HeapTuple tuple, TupleDesc descriptor);
extern StoreValue row_image_make(HeapTuple tuple, TupleDesc descriptor);
extern HeapTupleData row_image_tuple(const StoreValue *image, Oid relid);

#endif
