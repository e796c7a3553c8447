/*
 * The SQL functions that monitoring calls. None waits for a table's lock or scans the store.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "attachment.h"
#include "compat.h"
#include "counters.h"
#include "mapping.h"
#include "pg_local_cache.h"
#include "reply.h"
#include "resp_workers.h"
#include "settings.h"
#include "table_state.h"
#include "worker_grants.h"

static bool
is_served(Oid relid)
{
	return table_state_epoch(table_state_find(relid), relid) != NOT_SERVED;
}

/* Opening a table is slow, in a new session above all, so one that is served is spared it. */
static const char *
locked_table_problem(const Attachment *attachment)
{
	Oid relid = attachment->relid;
	const char *problem = NULL;
	Mapping mapping;

	if (!is_served(relid) || attachment_problem(attachment) || table_may_have_lapsed(relid) ||
		holds_lock(relid, ShareRowExclusiveLock))
	{
		Relation relation = relation_open(relid, NoLock);

		problem = mapping_problem(relation, &mapping);
		if (!problem && !is_served(relid))
			problem = mapping_serve(relation, &mapping);
		relation_close(relation, NoLock);
	}
	return problem ? problem : worker_grants_problem(relid, attachment->options.writable);
}

/* Why an attached table is not served, or NULL. Starts serving it if no reader has yet. */
static const char *
serving_problem(const Attachment *attachment)
{
	Oid relid = attachment->relid;
	const char *problem = server_problem();

	if (problem)
		return problem;
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		return is_served(relid) ? NULL : "another transaction has locked it";
	if (SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid)))
		problem = locked_table_problem(attachment);
	UnlockRelationOid(relid, AccessShareLock);
	return problem;
}

SQL_FUNCTION(pg_local_cache_health);

Datum
pg_local_cache_health(PG_FUNCTION_ARGS)
{
	List *attachments = attachments_all();
	List *reasons = server_problem() ? list_make1(pstrdup(server_problem())) : NIL;
	int served = 0;
	ListCell *cell;

	foreach (cell, reasons ? NIL : attachments)
	{
		Oid relid = ((Attachment *) lfirst(cell))->relid;
		const char *problem = serving_problem(lfirst(cell));

		if (problem)
			reasons =
				lappend(reasons, psprintf("%s is not served: %s", table_name(relid), problem));
		else
			served++;
	}

	WorkerTotals totals =
		shared_memory_exists() && !RecoveryInProgress() ? workers_totals() : (WorkerTotals){0};

	if (totals.running < totals.configured)
		reasons = lappend(reasons,
						  psprintf("%d of %d RESP workers are running; the server's log says why",
								   totals.running, totals.configured));
	if (totals.refuses_writes)
		reasons =
			lappend(reasons, "RESP refuses writes until the synchronous standby has confirmed "
							 "an earlier one; see pg_stat_replication");

	return reply_jsonb(psprintf(
		"{\"ready\": %s, \"reasons\": %s, \"preloaded\": %s, \"enabled\": %s, \"in_recovery\": %s, "
		"\"build_id\": %s, \"tables_attached\": %d, \"tables_served\": %d}",
		json_bool(reasons == NIL), json_strings(reasons), json_bool(shared_memory_exists()),
		json_bool(settings.enabled), json_bool(RecoveryInProgress()), json_string(build_id),
		list_length(attachments), served));
}

static void
add_table_row(FunctionCallInfo fcinfo, const Attachment *attachment, const char *namespace)
{
	Oid relid = attachment->relid;
	const char *problem = serving_problem(attachment);
	int table = shared_memory_exists() ? table_state_find(relid) : NO_TABLE;
	Usage usage = table == NO_TABLE ? (Usage){0} : table_state_usage(table);
	int64 counts[TABLE_COUNTER_COUNT] = {0};

	for (int counter = 0; table != NO_TABLE && counter < TABLE_COUNTER_COUNT; counter++)
		counts[counter] = table_counter_total(table, counter);

	Datum values[] = {
		ObjectIdGetDatum(relid),
		CStringGetTextDatum(namespace),
		BoolGetDatum(!problem),
		CStringGetTextDatum(problem ? problem : ""),
		Int64GetDatum(usage.entries),
		Int64GetDatum(usage.bytes),
		Int64GetDatum(counts[TABLE_HITS]),
		Int64GetDatum(counts[TABLE_MISSES]),
		Int64GetDatum(counts[TABLE_INVALIDATIONS]),
	};
	bool nulls[lengthof(values)] = {[3] = !problem};

	reply_rows_add(fcinfo, values, nulls);
}

SQL_FUNCTION(pg_local_cache_tables);

Datum
pg_local_cache_tables(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	if (shared_memory_exists())
		table_states_flush_if_requested();

	reply_rows_begin(fcinfo);
	foreach (cell, attachments_all())
	{
		Attachment *attachment = lfirst(cell);
		char *namespace = attachment_namespace(attachment->relid, &attachment->options);

		if (namespace)
			add_table_row(fcinfo, attachment, namespace);
	}
	return (Datum) 0;
}
