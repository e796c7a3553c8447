/*
 * Planning a recognised query without the standard planner, which costs more than running it.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "optimizer/planmain.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "mapping.h"
#include "pg_local_cache.h"
#include "recognize.h"
#include "settings.h"

static planner_hook_type previous_planner;

/* Put a node that passes rows through on top of its child. */
static Plan *
stack(Plan *node, Plan *child)
{
	ListCell *cell;

	node->lefttree = child;
	node->plan_rows = child->plan_rows;
	node->plan_node_id = child->plan_node_id + 1;
	node->targetlist = NIL;
	foreach (cell, child->targetlist)
	{
		TargetEntry *target = flatCopyTargetEntry(lfirst(cell));

		target->expr = (Expr *) makeVarFromTargetEntry(OUTER_VAR, target);
		node->targetlist = lappend(node->targetlist, target);
	}
	return node;
}

static PlannedStmt *
make_statement(Query *query, const KeyedQuery *keyed)
{
	PlannedStmt *statement = makeNode(PlannedStmt);
	ScanSpec spec = keyed->scan;

	if (keyed->needs_limit)
		spec.limit = spec.offset = NULL;

	CustomScan *scan = scan_make(&spec, keyed->targets, keyed->filters);
	Plan *plan = &scan->scan.plan;

	if (keyed->gates)
	{
		Result *gate = makeNode(Result);

		gate->resconstantqual = (Node *) keyed->gates;
		plan = stack(&gate->plan, plan);
	}
	if (keyed->needs_sort)
		plan = stack((Plan *) make_sort_from_sortclauses(query->sortClause, plan), plan);
	if (keyed->needs_limit)
		plan = stack((Plan *) make_limit(plan, keyed->scan.offset, keyed->scan.limit,
										 LIMIT_OPTION_COUNT, 0, NULL, NULL, NULL),
					 plan);

	statement->commandType = CMD_SELECT;
	statement->queryId = query->queryId;
	statement->canSetTag = query->canSetTag;
	statement->planTree = plan;
	statement->relationOids = lappend_oid(keyed->relation_oids, keyed->relid);
	statement->invalItems = keyed->invalidation_items;
	statement->stmt_location = query->stmt_location;
	statement->stmt_len = query->stmt_len;
	adopt_range_table(statement, scan, query);
	return statement;
}

/* Whether the plan does no more than read that table, as the standard planner's would. */
static bool
is_plain_scan(PlannedStmt *statement, Oid relid)
{
	Plan *plan = statement->planTree;

	while (plan->lefttree && !plan->initPlan &&
		   (IsA(plan, Limit) || IsA(plan, Sort) || IsA(plan, IncrementalSort) || IsA(plan, Result)))
		plan = plan->lefttree;

	return (IsA(plan, SeqScan) || IsA(plan, IndexScan) || IsA(plan, IndexOnlyScan) ||
			IsA(plan, BitmapHeapScan)) &&
		   !plan->initPlan && list_length(statement->rtable) == 1 &&
		   rt_fetch(((Scan *) plan)->scanrelid, statement->rtable)->relid == relid;
}

static PlannedStmt *
plan_query(Query *query, const char *source, int cursor_options, ParamListInfo parameters)
{
	KeyedQuery keyed;

	if (!settings.sql_cache || !settings.enabled || !database_is_served() ||
		recognize(query, cursor_options, parameters, &keyed) != NULL)
		return (previous_planner ? previous_planner : standard_planner)(query, source,
																		cursor_options, parameters);
	if (!previous_planner)
		return make_statement(query, &keyed);

	/* Another extension may need to see the query, or know better where its rows are. */
	PlannedStmt *theirs = previous_planner(copyObject(query), source, cursor_options, parameters);

	return is_plain_scan(theirs, keyed.relid) ? make_statement(query, &keyed) : theirs;
}

void
planner_install_hooks(void)
{
	scan_register();
	previous_planner = planner_hook;
	planner_hook = plan_query;
}
