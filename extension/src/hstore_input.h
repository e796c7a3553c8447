/*
 * Letting an hstore come back in the form that it has in a row's JSON.
 */
#ifndef LOCAL_CACHE_HSTORE_INPUT_H
#define LOCAL_CACHE_HSTORE_INPUT_H

#include "utils/relcache.h"

/* A JSON object that stands for a row, as json_populate_record can take it. */
extern char *with_hstores_as_literals(Relation relation, char *json);

#endif
