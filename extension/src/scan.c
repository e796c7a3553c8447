/*
 * The plan node that reads one table by primary key.
 *
 * It has no child plan, and decides between cache and table only when it runs, so a plan made at
 * any time is good at any other. Rows are looked up one by one as they are asked for.
 */
#include "postgres.h"

#include "commands/explain.h"
#include "executor/executor.h"
#include "nodes/extensible.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "compat.h"
#include "lookup.h"
#include "scan.h"

#define SCAN_NAME "pg_local_cache_sql"
#define NO_LIMIT PG_INT64_MAX

typedef enum Phase
{
	PHASE_NEW,
	PHASE_BY_KEY,	  /* a lookup for each key, through the cache */
	PHASE_OPEN_TABLE, /* one index scan for all keys, about to start */
	PHASE_READ_TABLE, /* that scan is under way */
	PHASE_DONE,
} Phase;

typedef struct KeyScan
{
	CustomScanState node;
	ScanSpec spec;
	Phase phase;
	bool began_lookup;
	Lookup lookup;

	Datum values[MAX_KEY_COLUMNS];
	Datum *batch; /* the batch column's values, none of them NULL */
	int key_count;
	int keys_done;

	int64 rows_to_skip;
	int64 rows_to_return;
} KeyScan;

/* Constants and clients' parameters, which is nearly all there is, need no compiling. */
static Datum
evaluate(KeyScan *scan, Node *expression, bool *is_null)
{
	PlanState *state = &scan->node.ss.ps;
	ParamListInfo parameters = state->state->es_param_list_info;

	while (IsA(expression, RelabelType))
		expression = (Node *) ((RelabelType *) expression)->arg;

	if (IsA(expression, Const))
	{
		*is_null = ((Const *) expression)->constisnull;
		return ((Const *) expression)->constvalue;
	}
	if (IsA(expression, Param) && parameters && !parameters->paramFetch)
	{
		Param *parameter = (Param *) expression;

		if (parameter->paramkind == PARAM_EXTERN && parameter->paramid <= parameters->numParams &&
			parameters->params[parameter->paramid - 1].ptype == parameter->paramtype)
		{
			*is_null = parameters->params[parameter->paramid - 1].isnull;
			return parameters->params[parameter->paramid - 1].value;
		}
	}
	return ExecEvalExpr(ExecInitExpr((Expr *) expression, state), state->ps_ExprContext, is_null);
}

/* False for NULL. */
static bool
evaluate_key_value(KeyScan *scan, Node *expression, Datum *value)
{
	bool is_null;
	Datum datum = evaluate(scan, expression, &is_null);

	if (!is_null)
		*value = key_value(datum, exprType(expression));
	return !is_null;
}

static int
evaluate_list(KeyScan *scan, List *elements)
{
	int count = 0;
	ListCell *cell;

	scan->batch = palloc(list_length(elements) * sizeof(Datum));
	foreach (cell, elements)
		count += evaluate_key_value(scan, lfirst(cell), &scan->batch[count]);
	return count;
}

static int
evaluate_array(KeyScan *scan, Node *expression)
{
	bool is_null;
	Datum datum = evaluate(scan, expression, &is_null);

	if (is_null)
		return 0;

	ArrayType *array = DatumGetArrayTypeP(datum);
	Oid type = ARR_ELEMTYPE(array);
	int16 length;
	bool by_value;
	char alignment;
	bool *nulls;
	int element_count;
	int count = 0;

	get_typlenbyvalalign(type, &length, &by_value, &alignment);
	deconstruct_array(array, type, length, by_value, alignment, &scan->batch, &nulls,
					  &element_count);
	for (int i = 0; i < element_count; i++)
		if (!nulls[i])
			scan->batch[count++] = key_value(scan->batch[i], type);
	return count;
}

/* The number of keys. NULL equals nothing, so it makes none. */
static int
evaluate_keys(KeyScan *scan)
{
	int count = 1;
	bool has_null = false;
	ListCell *cell;

	foreach (cell, scan->spec.values)
	{
		int column = foreach_current_index(cell);
		Node *expression = lfirst(cell);

		if (column != scan->spec.batch_column)
			has_null |= !evaluate_key_value(scan, expression, &scan->values[column]);
		else if (IsA(expression, List))
			count = evaluate_list(scan, (List *) expression);
		else
			count = evaluate_array(scan, expression);
	}
	return has_null ? 0 : count;
}

static int64
evaluate_row_count(KeyScan *scan, Node *expression, int64 when_null)
{
	Datum count;

	return expression && evaluate_key_value(scan, expression, &count) ? DatumGetInt64(count)
																	  : when_null;
}

static void
evaluate_window(KeyScan *scan)
{
	scan->rows_to_skip = evaluate_row_count(scan, scan->spec.offset, 0);
	if (scan->rows_to_skip < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE),
				errmsg("OFFSET must not be negative"));

	scan->rows_to_return = evaluate_row_count(scan, scan->spec.limit, NO_LIMIT);
	if (scan->rows_to_return < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_ROW_COUNT_IN_LIMIT_CLAUSE),
				errmsg("LIMIT must not be negative"));
}

static inline const Datum *
key_at(KeyScan *scan, int position)
{
	if (scan->spec.batch_column != NO_BATCH)
		scan->values[scan->spec.batch_column] =
			scan->batch[scan->spec.descending ? scan->key_count - 1 - position : position];
	return scan->values;
}

static Phase
start(KeyScan *scan)
{
	Lookup *lookup = &scan->lookup;
	int batch_column = scan->spec.batch_column;

	evaluate_window(scan);
	if (scan->rows_to_return == 0 || (scan->key_count = evaluate_keys(scan)) == 0)
		return PHASE_DONE;

	if (!scan->began_lookup)
		lookup_begin(lookup, scan->node.ss.ss_currentRelation, scan->node.ss.ps.state->es_snapshot);
	scan->began_lookup = true;
	if (lookup->mapping.key.column_count != list_length(scan->spec.values))
		elog(ERROR, "the primary key changed under a running query");

	if (!lookup_uses_cache(lookup) || scan->key_count > MAX_BATCH_KEYS)
		return PHASE_OPEN_TABLE;

	scan->keys_done = 0;
	if (scan->key_count > 1)
	{
		scan->key_count = key_values_sort(&lookup->mapping.key.columns[batch_column], scan->batch,
										  scan->key_count);
		for (int i = 0; i < scan->key_count; i++)
			lookup_prefetch(lookup, key_at(scan, i));
	}
	return PHASE_BY_KEY;
}

static TupleTableSlot *
next_row(KeyScan *scan)
{
	TupleTableSlot *row = NULL;

	switch (scan->phase)
	{
		case PHASE_BY_KEY:
			while (!row && scan->keys_done < scan->key_count)
				row = lookup_row(&scan->lookup, key_at(scan, scan->keys_done++));
			break;
		case PHASE_OPEN_TABLE:
			scan->phase = PHASE_READ_TABLE;
			row = scan->spec.batch_column == NO_BATCH
					  ? lookup_row(&scan->lookup, scan->values)
					  : lookup_uncached_batch(&scan->lookup, scan->values, scan->spec.batch_column,
											  scan->batch, scan->key_count,
											  scan->spec.descending ? BackwardScanDirection
																	: ForwardScanDirection);
			break;
		case PHASE_READ_TABLE:
			row = lookup_next_in_table(&scan->lookup);
			break;
		default:
			break;
	}
	if (!row)
		scan->phase = PHASE_DONE;
	return row;
}

/* The scan slot is virtual, the only kind that a custom scan can have before 16. */
static TupleTableSlot *
fetch(ScanState *state)
{
	KeyScan *scan = (KeyScan *) state;
	TupleTableSlot *slot = ExecClearTuple(state->ss_ScanTupleSlot);
	/* ExecScan resets this context before each row, so memory does not grow with the batch. */
	MemoryContext caller = MemoryContextSwitchTo(state->ps.ps_ExprContext->ecxt_per_tuple_memory);
	TupleTableSlot *row = next_row(scan);

	MemoryContextSwitchTo(caller);
	if (!row)
		return slot;

	slot_getsomeattrs(row, scan->spec.columns_needed);
	memcpy(slot->tts_values, row->tts_values, scan->spec.columns_needed * sizeof(Datum));
	memcpy(slot->tts_isnull, row->tts_isnull, scan->spec.columns_needed * sizeof(bool));
	/* For WHERE CURRENT OF. */
	slot->tts_tid = row->tts_tid;
	slot->tts_tableOid = row->tts_tableOid;
	return ExecStoreVirtualTuple(slot);
}

/* Only row locks need a recheck, and queries with them are not planned here. */
static bool
recheck(ScanState *state, TupleTableSlot *slot)
{
	return true;
}

static TupleTableSlot *
execute(CustomScanState *node)
{
	KeyScan *scan = (KeyScan *) node;

	if (scan->phase == PHASE_NEW)
		scan->phase = start(scan);

	while (scan->rows_to_return > 0)
	{
		TupleTableSlot *slot = ExecScan(&node->ss, fetch, recheck);

		if (TupIsNull(slot))
			return slot;
		if (scan->rows_to_skip == 0)
		{
			scan->rows_to_return--;
			return slot;
		}
		scan->rows_to_skip--;
	}
	return NULL;
}

static void
begin(CustomScanState *node, EState *estate, int flags)
{
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;

	((KeyScan *) node)->spec = (ScanSpec){
		.values = linitial(plan->custom_exprs),
		.limit = lsecond(plan->custom_exprs),
		.offset = lthird(plan->custom_exprs),
		.batch_column = linitial_int(plan->custom_private),
		.descending = lsecond_int(plan->custom_private),
		.columns_needed = lthird_int(plan->custom_private),
	};
}

static void
end(CustomScanState *node)
{
	KeyScan *scan = (KeyScan *) node;

	if (scan->began_lookup)
		lookup_end(&scan->lookup);
}

static void
rescan(CustomScanState *node)
{
	((KeyScan *) node)->phase = PHASE_NEW;
	ExecScanReScan(&node->ss);
}

static void
explain(CustomScanState *node, List *ancestors, ExplainState *output)
{
	Lookup *lookup = &((KeyScan *) node)->lookup;

	if (!output->analyze)
		return;
	ExplainPropertyUInteger("Cache Hits", NULL, lookup->hits, output);
	ExplainPropertyUInteger("Cache Misses", NULL, lookup->misses, output);
	ExplainPropertyUInteger("Cache Bypasses", NULL, lookup->bypasses, output);
}

static const CustomExecMethods executor_methods = {
	.CustomName = SCAN_NAME,
	.BeginCustomScan = begin,
	.ExecCustomScan = execute,
	.EndCustomScan = end,
	.ReScanCustomScan = rescan,
	.ExplainCustomScan = explain,
};

static Node *
create_state(CustomScan *plan)
{
	CustomScanState *node = (CustomScanState *) newNode(sizeof(KeyScan), T_CustomScanState);

	node->methods = &executor_methods;
	return (Node *) node;
}

static const CustomScanMethods plan_methods = {
	.CustomName = SCAN_NAME,
	.CreateCustomScanState = create_state,
};

void
scan_register(void)
{
	RegisterCustomScanMethods(&plan_methods);
}

/* A scan of the first entry of the range table. */
CustomScan *
scan_make(const ScanSpec *spec, List *targets, List *filters)
{
	CustomScan *plan = makeNode(CustomScan);

	plan->scan.scanrelid = 1;
	plan->scan.plan.targetlist = targets;
	plan->scan.plan.qual = filters;
	plan->scan.plan.plan_rows = 1;
	plan->custom_exprs = list_make3(spec->values, spec->limit, spec->offset);
	plan->custom_private =
		list_make3_int(spec->batch_column, spec->descending, spec->columns_needed);
	plan->methods = &plan_methods;
	return plan;
}
