/*
 * Recognising a row whose JSON would be enormous, without printing it.
 */
#ifndef LOCAL_CACHE_ROW_WIDTH_H
#define LOCAL_CACHE_ROW_WIDTH_H

#include "executor/tuptable.h"

extern bool row_is_wider_than(TupleTableSlot *row, int64 limit);

#endif
