/*
 * The plan node that reads one table by primary key.
 */
#ifndef LOCAL_CACHE_SCAN_H
#define LOCAL_CACHE_SCAN_H

#include "nodes/execnodes.h"

#define NO_BATCH (-1)

typedef struct ScanSpec
{
	/*
	 * An expression for each key column, in index order. The batch column has an array expression
	 * instead, or a List of its elements.
	 */
	List *values;
	uint32 key_signature;
	int batch_column;
	bool descending;
	int columns_needed; /* the highest attribute number that the query uses */
	Node *limit;		/* these two are of any integer type, or NULL */
	Node *offset;
} ScanSpec;

static inline Node *
without_relabeling(Node *node)
{
	while (IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	return node;
}

extern void scan_register(void);
extern CustomScan *scan_make(const ScanSpec *spec, List *targets, List *filters);
extern bool is_key_scan(const Plan *plan);
extern PlanState *scan_init(CustomScan *plan, EState *estate);

#endif
