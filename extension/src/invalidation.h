/*
 * What a transaction owes the cache before it commits.
 */
#ifndef LOCAL_CACHE_INVALIDATION_H
#define LOCAL_CACHE_INVALIDATION_H

#include "executor/tuptable.h"
#include "utils/relcache.h"

extern void invalidation_note_row(Relation relation, TupleTableSlot *old_row,
								  TupleTableSlot *new_row);
extern void invalidation_note_table(Relation relation);

#endif
