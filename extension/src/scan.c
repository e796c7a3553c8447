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
	AttrNumber *output_columns; /* set when picking these replaces the projection */
	Phase phase;
	Lookup lookup; /* begun once it has a relation */

	Datum values[MAX_KEY_COLUMNS];
	Datum *batch; /* the batch column's values, none of them NULL */
	int key_count;
	int keys_done;

	int64 rows_to_skip;
	int64 rows_to_return;
} KeyScan;

/* Constants and clients' parameters, which is nearly all there is, need no compiling. */
static bool
read_plain_value(EState *estate, Node *expression, Datum *value, bool *is_null)
{
	ParamListInfo parameters = estate->es_param_list_info;

	expression = without_relabeling(expression);
	if (IsA(expression, Const))
	{
		*value = ((Const *) expression)->constvalue;
		*is_null = ((Const *) expression)->constisnull;
		return true;
	}

	Param *parameter = (Param *) expression;

	if (!IsA(expression, Param) || parameter->paramkind != PARAM_EXTERN || !parameters ||
		parameters->paramFetch || parameter->paramid > parameters->numParams ||
		parameters->params[parameter->paramid - 1].ptype != parameter->paramtype)
		return false;

	*value = parameters->params[parameter->paramid - 1].value;
	*is_null = parameters->params[parameter->paramid - 1].isnull;
	return true;
}

static Datum
evaluate(KeyScan *scan, Node *expression, bool *is_null)
{
	PlanState *state = &scan->node.ss.ps;
	Datum value;

	if (read_plain_value(state->state, expression, &value, is_null))
		return value;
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

	Elements elements = elements_of(DatumGetArrayTypeP(datum));
	int count = 0;

	scan->batch = elements.values;
	for (int i = 0; i < elements.count; i++)
		if (!elements.nulls[i])
			scan->batch[count++] = key_value(elements.values[i], elements.type);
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

static void
begin_lookup(KeyScan *scan)
{
	Lookup *lookup = &scan->lookup;

	if (lookup->relation)
		return;
	lookup_begin(lookup, scan->node.ss.ss_currentRelation, scan->node.ss.ps.state->es_snapshot);

	/* Before 18 a SQL function plans all its statements first, and one may alter the table. */
	if (lookup->mapping.key.signature != scan->spec.key_signature)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the primary key of \"%s\" changed after this query was planned",
					   RelationGetRelationName(lookup->relation)));
}

/* If the key is known without running anything, start fetching it. Returns its hash, or zero. */
static uint64
prefetch_single_key(KeyScan *scan)
{
	ListCell *cell;

	if (scan->spec.batch_column != NO_BATCH)
		return 0;
	foreach (cell, scan->spec.values)
	{
		Datum value;
		bool is_null;

		if (!read_plain_value(scan->node.ss.ps.state, lfirst(cell), &value, &is_null) || is_null)
			return 0;
		scan->values[foreach_current_index(cell)] = key_value(value, exprType(lfirst(cell)));
	}
	begin_lookup(scan);

	uint64 hash = lookup_hash(&scan->lookup, scan->values);

	if (hash)
		store_prefetch_bucket(hash);
	return hash;
}

static void
sort_and_prefetch_batch(KeyScan *scan)
{
	const KeyColumn *column = &scan->lookup.mapping.key.columns[scan->spec.batch_column];
	uint64 hashes[MAX_BATCH_KEYS];

	scan->key_count = key_values_sort(column, scan->batch, scan->key_count);
	for (int i = 0; i < scan->key_count; i++)
		hashes[i] = lookup_hash(&scan->lookup, key_at(scan, i));
	store_prefetch_all(hashes, scan->key_count, FORM_ROW);
}

static Phase
start(KeyScan *scan)
{
	evaluate_window(scan);
	if (scan->rows_to_return == 0 || (scan->key_count = evaluate_keys(scan)) == 0)
		return PHASE_DONE;

	begin_lookup(scan);
	if (!lookup_uses_cache(&scan->lookup) || scan->key_count > MAX_BATCH_KEYS)
		return PHASE_OPEN_TABLE;

	scan->keys_done = 0;
	if (scan->key_count > 1)
		sort_and_prefetch_batch(scan);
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

/* Fill a virtual slot with those columns of the row, or without any given with its first ones. */
static TupleTableSlot *
pick_columns(TupleTableSlot *slot, TupleTableSlot *row, const AttrNumber *attnums, int count)
{
	ExecClearTuple(slot);
	for (int i = 0; i < count; i++)
	{
		int source = attnums ? attnums[i] - 1 : i;

		slot->tts_values[i] = row->tts_values[source];
		slot->tts_isnull[i] = row->tts_isnull[source];
	}
	/* For WHERE CURRENT OF. */
	slot->tts_tid = row->tts_tid;
	slot->tts_tableOid = row->tts_tableOid;
	return ExecStoreVirtualTuple(slot);
}

/* The scan slot is virtual, the only kind that a custom scan can have before 16. */
static TupleTableSlot *
fetch(ScanState *state)
{
	KeyScan *scan = (KeyScan *) state;
	/* ExecScan resets this context before each row, so memory does not grow with the batch. */
	MemoryContext caller = MemoryContextSwitchTo(state->ps.ps_ExprContext->ecxt_per_tuple_memory);
	TupleTableSlot *row = next_row(scan);

	MemoryContextSwitchTo(caller);
	if (!row)
		return ExecClearTuple(state->ss_ScanTupleSlot);

	int needed = Min(scan->spec.columns_needed, row->tts_tupleDescriptor->natts);

	slot_getsomeattrs(row, needed);
	/* Without a filter to evaluate on it, the row needs no copy in the scan slot. */
	if (state->ss_ScanTupleSlot == state->ps.ps_ResultTupleSlot)
		return row;
	return pick_columns(state->ss_ScanTupleSlot, row, NULL, needed);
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
			return scan->output_columns
					   ? pick_columns(node->ss.ps.ps_ResultTupleSlot, slot, scan->output_columns,
									  node->ss.ps.ps_ResultTupleDesc->natts)
					   : slot;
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
		.key_signature = lfourth_int(plan->custom_private),
	};
}

static void
end(CustomScanState *node)
{
	KeyScan *scan = (KeyScan *) node;

	if (scan->lookup.relation)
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
	plan->custom_private = list_make4_int(spec->batch_column, spec->descending,
										  spec->columns_needed, spec->key_signature);
	plan->methods = &plan_methods;
	return plan;
}

bool
is_key_scan(const Plan *plan)
{
	return IsA(plan, CustomScan) && ((const CustomScan *) plan)->methods == &plan_methods;
}

/* Whether every target is a column of the table, and still of the type it was planned with. */
static bool
targets_are_plain(List *targets, TupleDesc table)
{
	ListCell *cell;

	foreach (cell, targets)
	{
		TargetEntry *target = lfirst(cell);
		Var *column = (Var *) target->expr;

		if (!IsA(column, Var) || column->varattno < 1 || !target->resname ||
			TupleDescAttr(table, column->varattno - 1)->atttypid != column->vartype)
			return false;
	}
	return true;
}

static void
describe_result(KeyScan *scan, List *targets, TupleDesc table)
{
	TupleDesc result = CreateTemplateTupleDesc(list_length(targets));
	ListCell *cell;

	scan->output_columns = palloc(list_length(targets) * sizeof(AttrNumber));
	foreach (cell, targets)
	{
		TargetEntry *target = lfirst(cell);
		AttrNumber attnum = ((Var *) target->expr)->varattno;

		scan->output_columns[target->resno - 1] = attnum;
		TupleDescCopyEntry(result, target->resno, table, attnum);
		if (strcmp(NameStr(TupleDescAttr(table, attnum - 1)->attname), target->resname) != 0)
			namestrcpy(&TupleDescAttr(result, target->resno - 1)->attname, target->resname);
	}
	scan->node.ss.ps.ps_ResultTupleDesc = result;
}

/* ExecInitNode for a scan that is the whole plan, with neither catalog lookups nor projection. */
PlanState *
scan_init(CustomScan *plan, EState *estate)
{
	Relation relation = ExecOpenScanRelation(estate, plan->scan.scanrelid, estate->es_top_eflags);

	if (!targets_are_plain(plan->scan.plan.targetlist, RelationGetDescr(relation)))
		return ExecInitNode(&plan->scan.plan, estate, estate->es_top_eflags);

	KeyScan *scan = (KeyScan *) create_state(plan);
	ScanState *state = &scan->node.ss;

	state->ps.plan = &plan->scan.plan;
	state->ps.state = estate;
	state->ps.ExecProcNode = state->ps.ExecProcNodeReal = (ExecProcNodeMtd) execute;
	state->ss_currentRelation = relation;
	begin(&scan->node, estate, estate->es_top_eflags);

	/* The bucket arrives during the rest of this, and the entry while the client is told the
	 * columns. */
	uint64 hash = prefetch_single_key(scan);

	describe_result(scan, plan->scan.plan.targetlist, RelationGetDescr(relation));
	ExecAssignExprContext(estate, &state->ps);
	ExecInitResultSlot(&state->ps, &TTSOpsVirtual);
	if (plan->scan.plan.qual)
	{
		ExecInitScanTupleSlot(estate, state, RelationGetDescr(relation), &TTSOpsVirtual);
		state->ps.qual = ExecInitQual(plan->scan.plan.qual, &state->ps);
	}
	else
		state->ss_ScanTupleSlot = state->ps.ps_ResultTupleSlot;

	if (hash)
		store_prefetch_entry(hash, FORM_ROW);
	return &state->ps;
}
