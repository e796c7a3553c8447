/*
 * Recognising a query that reads one attached table by primary key.
 */
#ifndef LOCAL_CACHE_RECOGNIZE_H
#define LOCAL_CACHE_RECOGNIZE_H

#include "nodes/params.h"
#include "nodes/parsenodes.h"

#include "scan.h"

/* The parts of such a query, ready for the executor. They may share nodes with the query. */
typedef struct KeyedQuery
{
	Oid relid;
	ScanSpec scan;
	List *targets;
	List *filters;	  /* the other conditions on the row, cheapest first */
	List *gates;	  /* conditions that do not look at the row */
	bool needs_sort;  /* the order of the index is not the order asked for */
	bool needs_limit; /* LIMIT and OFFSET apply above a sort or a gate, not in the scan */

	/* What the plan depends on, beside the table. */
	List *relation_oids;
	List *invalidation_items;
} KeyedQuery;

/* NULL, or why PostgreSQL must plan the query. Leaves the query as it was. */
extern const char *recognize(Query *query, int cursor_options, ParamListInfo parameters,
							 KeyedQuery *keyed);

#endif
