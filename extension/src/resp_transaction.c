/*
 * Running a RESP command's work in a transaction of its own.
 *
 * The work may run a table owner's triggers, defaults and casts. Whatever those do to the session
 * is undone, because the next command may be for another owner's table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/prepare.h"
#include "commands/trigger.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#include "resp_commit.h"
#include "resp_transaction.h"
#include "settings.h"

static ProcessUtility_hook_type next_utility;

char *
client_text(Slice utf8)
{
	char *converted = pg_any_to_server(utf8.bytes, utf8.length, PG_UTF8);

	return converted == utf8.bytes ? pnstrdup(utf8.bytes, utf8.length) : converted;
}

void
require_acceptable_role(int level)
{
	if (superuser() && !settings.allow_superuser)
		ereport(level, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("the RESP worker's role \"%s\" must not be a superuser", settings.role));
}

/* Any role may change its own password and default settings, and those would outlast the worker. */
static void
run_utility(PlannedStmt *statement, const char *source, bool read_only_tree,
			ProcessUtilityContext context, ParamListInfo parameters, QueryEnvironment *environment,
			DestReceiver *destination, QueryCompletion *completion)
{
	if (GetUserId() == GetSessionUserId() && (IsA(statement->utilityStmt, AlterRoleStmt) ||
											  IsA(statement->utilityStmt, AlterRoleSetStmt)))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("a RESP command cannot run ALTER ROLE as the worker's role"));
	next_utility(statement, source, read_only_tree, context, parameters, environment, destination,
				 completion);
}

void
transactions_init(void)
{
	next_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = run_utility;
}

static void
run_and_commit(Work work, Output *output, const Slice *arguments, int count)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	enable_timeout_after(STATEMENT_TIMEOUT, settings.statement_timeout_ms);
	require_acceptable_role(ERROR);

	int settings_level = NewGUCNestLevel();

	work(output, arguments, count);
	AfterTriggerFireDeferred();

	AtEOXact_GUC(false, settings_level);
	PortalHashTableDeleteAll();

	bool has_written = TransactionIdIsValid(GetTopTransactionIdIfAny());

	if (has_written)
	{
		PushActiveSnapshot(GetTransactionSnapshot());
		ResetTempTableNamespace();
		PopActiveSnapshot();
	}

	disable_timeout(STATEMENT_TIMEOUT, false);
	CHECK_FOR_INTERRUPTS();
	if (has_written)
		commit_write();
	else
		CommitTransactionCommand();
}

/* Other errors are the client's business, and may quote its data, so they are not logged. */
static bool
concerns_the_operator(int code)
{
	return ERRCODE_TO_CATEGORY(code) == ERRCODE_INSUFFICIENT_RESOURCES ||
		   ERRCODE_TO_CATEGORY(code) == ERRCODE_SYSTEM_ERROR || code == ERRCODE_DATA_CORRUPTED ||
		   code == ERRCODE_INDEX_CORRUPTED;
}

static void
abort_and_report(Output *output)
{
	HOLD_INTERRUPTS();
	disable_all_timeouts(false);
	QueryCancelPending = false;

	ErrorData *error = CopyErrorData();

	if (concerns_the_operator(error->sqlerrcode))
		EmitErrorReport();
	FlushErrorState();
	AbortOutOfAnyTransaction();
	RESUME_INTERRUPTS();
	output_error(output, "ERR %s (SQLSTATE %s)", error->message,
				 unpack_sql_state(error->sqlerrcode));
}

void
transaction_run(Work work, Output *output, const Slice *arguments, int count)
{
	MemoryContext caller = CurrentMemoryContext;
	int reply_start = output->used;

	PG_TRY();
	{
		run_and_commit(work, output, arguments, count);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		output_rewind(output, reply_start);
		abort_and_report(output);
	}
	PG_END_TRY();

	/* These two outlive even an abort. */
	DropAllPreparedStatements();
	LockReleaseSession(USER_LOCKMETHOD);
	MemoryContextSwitchTo(caller);
}
