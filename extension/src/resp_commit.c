/*
 * Committing a RESP write, with a bound on the wait for a synchronous standby.
 *
 * A worker that waits serves nobody, so it gives up after statement_timeout_ms. The write is then
 * committed here and perhaps nowhere else, and its client gets an error. Until the standby has it,
 * later writes are refused before they commit, since they would only stall their workers too.
 * Safety does not rest on that refusal: each write waits for a commit of its own.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/lwlock.h"
#include "tcop/tcopprot.h"
#include "utils/timeout.h"

#include "compat.h"
#include "resp_commit.h"
#include "resp_workers.h"
#include "settings.h"

static volatile sig_atomic_t was_cancelled;

/* A commit goes by the checkpointer's flag. The worker's own setting may be behind it, or ahead. */
static bool
standby_is_required(void)
{
	if (!SyncRepRequested())
		return false;

	LWLockAcquire(SyncRepLock, LW_SHARED);
	bool required = *SyncRepStandbyNames || sync_standbys_are_defined();

	LWLockRelease(SyncRepLock);
	return required;
}

/* Whether a commit at that place in the WAL would have nothing to wait for. */
static bool
is_confirmed(XLogRecPtr place)
{
	if (!standby_is_required())
		return true;

	int mode = synchronous_commit == SYNCHRONOUS_COMMIT_REMOTE_WRITE   ? SYNC_REP_WAIT_WRITE
			   : synchronous_commit == SYNCHRONOUS_COMMIT_REMOTE_FLUSH ? SYNC_REP_WAIT_FLUSH
																	   : SYNC_REP_WAIT_APPLY;

	LWLockAcquire(SyncRepLock, LW_SHARED);
	bool confirmed = place <= WalSndCtl->lsn[mode];

	LWLockRelease(SyncRepLock);
	return confirmed;
}

/* By the worker, whose synchronous_commit decides what counts. Others only look for a zero. */
void
forget_abandoned_commit_once_confirmed(void)
{
	XLogRecPtr place = pg_atomic_read_u64(&this_worker->abandoned_commit);

	if (place != InvalidXLogRecPtr && is_confirmed(place))
		pg_atomic_write_u64(&this_worker->abandoned_commit, InvalidXLogRecPtr);
}

static void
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

/*
 * A write that finds nothing to do rests on someone else's commit, which the standby may lack. Only
 * a transaction with an id and some WAL waits, and its commit record follows all that it has seen.
 */
void
make_commit_wait_for_standby(void)
{
	bool has_logged = XactLastRecEnd != InvalidXLogRecPtr;
	char nothing = 0;

	require_confirmed_commits();
	if ((has_logged && TransactionIdIsValid(GetTopTransactionIdIfAny())) || !standby_is_required())
		return;

	(void) GetTopTransactionId();
	XLogBeginInsert();
	XLogRegisterData(&nothing, sizeof(nothing));
	XLogInsert(RM_XLOG_ID, XLOG_NOOP);
}

static void
cancel_commit(SIGNAL_ARGS)
{
	was_cancelled = true;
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

	pg_atomic_write_u64(&this_worker->abandoned_commit, XactLastCommitEnd);
	if (ProcDiePending)
		ereport(FATAL, errcode(ERRCODE_ADMIN_SHUTDOWN),
				errmsg("terminating a RESP worker without acknowledging its last write"));
	ereport(
		ERROR, errcode(ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN),
		errmsg(
			"the write has committed here, but no synchronous standby has confirmed it in time"));
}
