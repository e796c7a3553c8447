/*
 * Committing a RESP write, with a bound on the wait for a synchronous standby.
 *
 * A worker that waits serves nobody, so it gives up after statement_timeout_ms. The write is then
 * committed here and perhaps nowhere else, and its client gets an error. Until the standby has it,
 * later writes are refused before they commit. They would only stall their workers too, or find
 * nothing left to do and acknowledge what a failover would undo.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/lwlock.h"
#include "tcop/tcopprot.h"
#include "utils/timeout.h"

#include "resp_commit.h"
#include "resp_workers.h"
#include "settings.h"

static volatile sig_atomic_t was_cancelled;

/* Whether a commit at that place in the WAL would have nothing to wait for. */
static bool
is_confirmed(XLogRecPtr place)
{
	if (!SyncRepRequested() || !*SyncRepStandbyNames)
		return true;

	int mode = synchronous_commit == SYNCHRONOUS_COMMIT_REMOTE_WRITE   ? SYNC_REP_WAIT_WRITE
			   : synchronous_commit == SYNCHRONOUS_COMMIT_REMOTE_FLUSH ? SYNC_REP_WAIT_FLUSH
																	   : SYNC_REP_WAIT_APPLY;

	LWLockAcquire(SyncRepLock, LW_SHARED);
	bool confirmed = place <= WalSndCtl->lsn[mode];

	LWLockRelease(SyncRepLock);
	return confirmed;
}

void
require_confirmed_commits(void)
{
	XLogRecPtr latest = InvalidXLogRecPtr;

	for (int i = 0; i < settings.workers; i++)
		latest = Max(latest, pg_atomic_read_u64(&workers[i].abandoned_commit));
	if (latest != InvalidXLogRecPtr && !is_confirmed(latest))
		ereport(
			ERROR, errcode(ERRCODE_CANNOT_CONNECT_NOW),
			errmsg(
				"nothing was written: the synchronous standby has not confirmed an earlier write"));
}

static void
note_abandoned_commit(XLogRecPtr place)
{
	if (place > pg_atomic_read_u64(&this_worker->abandoned_commit))
		pg_atomic_write_u64(&this_worker->abandoned_commit, place);
}

/* Other workers must know before the wait ends, because that makes the write visible to them. */
static void
cancel_commit(SIGNAL_ARGS)
{
	was_cancelled = true;
	note_abandoned_commit(XactLastRecEnd);
	StatementCancelHandler(postgres_signal_arg);
}

/* A cancel or a termination ends PostgreSQL's wait as if it had succeeded, but for a warning. */
void
commit_write(void)
{
	/* Any WAL makes a commit wait, even a hint bit's beside a write to an unlogged table. */
	if (XactLastRecEnd != InvalidXLogRecPtr)
		require_confirmed_commits();

	was_cancelled = false;
	pqsignal(SIGINT, cancel_commit);
	PG_TRY();
	{
		CHECK_FOR_INTERRUPTS();
		enable_timeout_after(STATEMENT_TIMEOUT, settings.statement_timeout_ms);
		CommitTransactionCommand();
	}
	PG_FINALLY();
	{
		disable_timeout(STATEMENT_TIMEOUT, false);
		pqsignal(SIGINT, StatementCancelHandler);
	}
	PG_END_TRY();

	QueryCancelPending = false;
	if (!ProcDiePending && (!was_cancelled || is_confirmed(XactLastCommitEnd)))
		return;

	note_abandoned_commit(XactLastCommitEnd);
	if (ProcDiePending)
		ereport(FATAL, errcode(ERRCODE_ADMIN_SHUTDOWN),
				errmsg("terminating a RESP worker without acknowledging its last write"));
	ereport(
		ERROR, errcode(ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN),
		errmsg(
			"the write has committed here, but no synchronous standby has confirmed it in time"));
}
