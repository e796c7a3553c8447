/*
 * How the cache learns of writes.
 *
 * The triggers catch every one. But PostgreSQL queues an event for each changed row until the
 * statement ends, and then fetches the row again. So an ordinary statement gets a condition on its
 * own copy of the row trigger, which notes the row on the spot and says not to fire. Writers that
 * start no executor, such as logical replication, fire the trigger as usual.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "executor/executor.h"
#include "utils/rel.h"

#include "compat.h"
#include "invalidation.h"
#include "mapping.h"
#include "trigger.h"

SQL_FUNCTION(pg_local_cache_trigger);

Datum
pg_local_cache_trigger(PG_FUNCTION_ARGS)
{
	TriggerData *event = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_AFTER(event->tg_event))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("pg_local_cache's trigger function must be fired after a write"));

	if (!TRIGGER_FIRED_FOR_ROW(event->tg_event))
		invalidation_note_table(event->tg_relation);
	else if (TRIGGER_FIRED_BY_INSERT(event->tg_event))
		invalidation_note_row(event->tg_relation, NULL, event->tg_trigslot);
	else
		invalidation_note_row(event->tg_relation, event->tg_trigslot,
							  TRIGGER_FIRED_BY_UPDATE(event->tg_event) ? event->tg_newslot : NULL);
	return PointerGetDatum(NULL);
}

/* Evaluated as the trigger's WHEN clause, whose OLD is the inner tuple and NEW the outer. */
static Datum
note_row_instead_of_firing(ExprState *condition, ExprContext *context, bool *is_null)
{
	invalidation_note_row(condition->evalfunc_private, context->ecxt_innertuple,
						  context->ecxt_outertuple);
	*is_null = false;
	return BoolGetDatum(false);
}

static void
add_condition(EState *estate, ResultRelInfo *target)
{
	TriggerDesc *triggers = target->ri_TrigDesc;
	Mapping mapping;

	if (!triggers || !triggers->trig_update_after_row || !database_is_served())
		return;

	mapping_get(target->ri_RelationDesc, &mapping);
	for (int i = 0; i < triggers->numtriggers; i++)
	{
		if (triggers->triggers[i].tgoid != mapping.row_trigger)
			continue;

		ExprState *condition = MemoryContextAllocZero(estate->es_query_cxt, sizeof(ExprState));

		NodeSetTag(condition, T_ExprState);
		condition->flags = EEO_FLAG_IS_QUAL;
		condition->evalfunc = note_row_instead_of_firing;
		condition->evalfunc_private = target->ri_RelationDesc;
		/* The text of a condition is read only to compile one that has not been. */
		triggers->triggers[i].tgqual = "";
		target->ri_TrigWhenExprs[i] = condition;
	}
}

void
trigger_add_conditions(EState *estate)
{
	ListCell *cell;

	foreach (cell, estate->es_opened_result_relations)
		add_condition(estate, lfirst(cell));
}
