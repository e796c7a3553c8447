/*
 * The executor hooks, and the short way through the executor for a key scan.
 *
 * Once a row costs one memory copy, most of a statement goes into catalog lookups that describe
 * its result. A scan that returns plain columns can take all that from the table's descriptor.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "utils/snapmgr.h"

#include "catalog.h"
#include "compat.h"
#include "pg_local_cache.h"
#include "scan.h"
#include "sender.h"
#include "trigger.h"

static ExecutorStart_hook_type previous_start;
static ExecutorRun_hook_type previous_run;

/* What standard_ExecutorStart does for a SELECT without subplans, row locks or instrumentation. */
static void
start_key_scan(QueryDesc *query, int flags)
{
	EState *estate = query->estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);

	estate->es_plannedstmt = query->plannedstmt;
	estate->es_param_list_info = query->params;
	estate->es_sourceText = query->sourceText;
	estate->es_queryEnv = query->queryEnv;
	estate->es_snapshot = RegisterSnapshot(query->snapshot);
	estate->es_crosscheck_snapshot = RegisterSnapshot(query->crosscheck_snapshot);
	estate->es_top_eflags = flags | EXEC_FLAG_SKIP_TRIGGERS;
	check_and_open_range_table(estate, query->plannedstmt);

	query->planstate = scan_init((CustomScan *) query->plannedstmt->planTree, estate);
	query->tupDesc = ExecGetResultType(query->planstate);
	MemoryContextSwitchTo(caller);
}

static void
start(QueryDesc *query, int flags)
{
	if (previous_start)
		previous_start(query, flags);
	else if (is_key_scan(query->plannedstmt->planTree) && !query->instrument_options &&
			 !(flags & EXEC_FLAG_EXPLAIN_ONLY))
		start_key_scan(query, flags);
	else
		standard_ExecutorStart(query, flags);

	if (query->estate->es_opened_result_relations)
		trigger_add_conditions(query->estate);
}

/* SELECT local_cache.mget(...), and no more. */
static bool
only_calls_mget(const Plan *plan)
{
	if (!IsA(plan, Result) || plan->lefttree || list_length(plan->targetlist) != 1)
		return false;

	FuncExpr *call = (FuncExpr *) linitial_node(TargetEntry, plan->targetlist)->expr;

	return IsA(call, FuncExpr) && call->funcresulttype == TEXTARRAYOID &&
		   function_has_symbol(call->funcid, "pg_local_cache_mget");
}

static void
run(EXECUTOR_RUN_PARAMETERS)
{
	Sender sender;
	DestReceiver *destination = query->dest;
	const Plan *plan = query->plannedstmt->planTree;

	if ((is_key_scan(plan) || only_calls_mget(plan)) && sender_init(&sender, query))
		query->dest = &sender.receiver;
	(previous_run ? previous_run : standard_ExecutorRun)(EXECUTOR_RUN_ARGUMENTS);
	query->dest = destination;
}

void
executor_install_hooks(void)
{
	previous_start = ExecutorStart_hook;
	ExecutorStart_hook = start;
	previous_run = ExecutorRun_hook;
	ExecutorRun_hook = run;
}
