/*
 * Which tables can be cached. Each function returns NULL, or a clause that says why not.
 */
#ifndef LOCAL_CACHE_ELIGIBILITY_H
#define LOCAL_CACHE_ELIGIBILITY_H

#include "utils/relcache.h"

#include "key.h"

typedef struct KeyIndex
{
	Oid oid;
	uint64 xmin;	 /* of its catalog row */
	bool check_xmin; /* pg_index.indcheckxmin */
} KeyIndex;

extern const char *table_problem(Relation relation);
extern bool table_may_have_lapsed(Oid relid);
extern const char *primary_key_problem(Relation relation, PrimaryKey *key, KeyIndex *index);
extern const char *expiry_column_problem(Relation relation, const char *name, AttrNumber *attnum);

#endif
