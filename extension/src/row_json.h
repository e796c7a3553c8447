/*
 * A row as the text that row_to_json would give this caller.
 */
#ifndef LOCAL_CACHE_ROW_JSON_H
#define LOCAL_CACHE_ROW_JSON_H

#include "executor/tuptable.h"
#include "utils/relcache.h"

typedef struct RowWriter RowWriter;

extern RowWriter *row_writer_create(Relation relation);
extern text *row_writer_json(RowWriter *writer, TupleTableSlot *row);
extern void row_writer_end(RowWriter *writer);

extern text *json_in_utf8(text *json);

#endif
