/*
 * A RESP worker's start and its event loop.
 *
 * It polls with epoll itself, since a WaitEventSet cannot let go of a socket. Signals end the wait
 * early; one that arrives just before it is noticed at the next tick.
 */
#include "postgres.h"

#include <sys/epoll.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "counters.h"
#include "resp_clients.h"
#include "resp_commit.h"
#include "resp_listener.h"
#include "resp_tables.h"
#include "resp_token.h"
#include "resp_transaction.h"
#include "resp_workers.h"
#include "settings.h"

#define TICK_MS 100
#define STATISTICS_MS 1000
#define EVENTS_AT_ONCE 64
#define LISTENER_EVENT (-1)
#define MAILBOX_EVENT (-2)

static int poller, mailbox, listener = -1;

static void
watch(int operation, int socket, int name, uint32 events)
{
	struct epoll_event event = {.events = events, .data.fd = name};

	if (epoll_ctl(poller, operation, socket, &event) < 0)
		ereport(FATAL, errcode_for_socket_access(), errmsg("could not watch a socket: %m"));
}

static void
mark_stopped(int code, Datum unused)
{
	pg_atomic_write_u32(&this_worker->running, false);
	pg_atomic_write_u64(&this_worker->loading, 0);
}

static void
pin_setting(const char *name, const char *value)
{
	SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
}

static void
connect_to_database(void)
{
	BackgroundWorkerInitializeConnection(settings.database, settings.role, 0);
	pin_setting("default_transaction_isolation", "read committed");
	pin_setting("lock_timeout", psprintf("%d", settings.lock_timeout_ms));
	/* It would end the worker, and with it every client's connection. */
	if (GetConfigOption("transaction_timeout", true, false))
		pin_setting("transaction_timeout", "0");

	StartTransactionCommand();
	require_acceptable_role(FATAL);
	CommitTransactionCommand();
	wire_tables_init();
	transactions_init();
}

static void
open_sockets(int number)
{
	if ((poller = epoll_create1(EPOLL_CLOEXEC)) < 0)
		ereport(FATAL, errcode_for_socket_access(),
				errmsg("could not create an epoll instance: %m"));
	clients_init(poller);
	watch(EPOLL_CTL_ADD, mailbox = mailbox_open(number), MAILBOX_EVENT, EPOLLIN);
	if (number == LISTENING_WORKER)
		watch(EPOLL_CTL_ADD, listener = listener_open(), LISTENER_EVENT, EPOLLIN);
}

static void
handle_signals(void)
{
	/* There is no statement to cancel. */
	QueryCancelPending = false;
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
		wire_tables_forget();
	}
}

/* True at most once in that many milliseconds, unless the clock is set back. */
static bool
is_due(TimestampTz *last, int interval_ms, TimestampTz now)
{
	if (now >= *last && !TimestampDifferenceExceeds(*last, now, interval_ms))
		return false;
	*last = now;
	return true;
}

static void
tick(TimestampTz now)
{
	static TimestampTz last_report;

	if (!PostmasterIsAlive())
		proc_exit(1);
	clients_drop_overdue(now);
	forget_abandoned_commit_once_confirmed();
	/* Autovacuum learns of writes from this. Unforced, it waits for another transaction to end. */
	if (is_due(&last_report, STATISTICS_MS, now))
		pgstat_report_stat(true);
	/* Unread, the announcements of catalog changes would pile up for everyone. */
	wire_tables_refresh();
}

/* While a connection waits for room in a mailbox, the listener is polled by the clock instead. */
static bool
accept_connections(bool was_held_up)
{
	bool is_held_up = listener_accept(listener, mailbox);

	if (is_held_up != was_held_up)
		watch(EPOLL_CTL_MOD, listener, LISTENER_EVENT, is_held_up ? 0 : EPOLLIN);
	return is_held_up;
}

static void
run_event_loop(void)
{
	TimestampTz last_tick = 0;
	bool has_queue = false, listener_is_held_up = false;

	for (;;)
	{
		struct epoll_event events[EVENTS_AT_ONCE];

		handle_signals();
		pgstat_report_wait_start(PG_WAIT_EXTENSION);
		int count = epoll_wait(poller, events, EVENTS_AT_ONCE,
							   has_queue			 ? 0
							   : listener_is_held_up ? 1
													 : TICK_MS);

		pgstat_report_wait_end();
		handle_signals();

		TimestampTz now = GetCurrentTimestamp();
		bool has_callers = listener_is_held_up, has_mail = false;

		for (int i = 0; i < count; i++)
		{
			has_callers |= events[i].data.fd == LISTENER_EVENT;
			has_mail |= events[i].data.fd == MAILBOX_EVENT;
			if (events[i].data.fd >= 0)
				clients_handle(events[i].data.fd, events[i].events, now);
		}

		/* Last, so that no event of this round is taken for a new client in the same slot. */
		if (has_callers)
			listener_is_held_up = accept_connections(listener_is_held_up);
		for (int socket; has_mail && (socket = mailbox_receive(mailbox)) >= 0;)
			clients_add(socket, now);

		if (is_due(&last_tick, TICK_MS, now))
			tick(now);
		has_queue = clients_serve_queue(now);
	}
}

extern PGDLLEXPORT void pg_local_cache_worker_main(Datum number);

/* Any failure ends the process, and the postmaster starts it again. */
void
pg_local_cache_worker_main(Datum number)
{
	this_worker = &workers[DatumGetInt32(number)];
	pqsignal(SIGTERM, die);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	BackgroundWorkerUnblockSignals();

	if (token_problem())
		ereport(FATAL, errcode(ERRCODE_CONFIG_FILE_ERROR),
				errmsg("pg_local_cache cannot serve RESP: %s", token_problem()));
	connect_to_database();

	pg_atomic_write_u32(&this_worker->clients, 0);
	open_sockets(DatumGetInt32(number));
	before_shmem_exit(mark_stopped, (Datum) 0);
	counter_add(COUNTER_worker_starts, 1);
	pg_atomic_write_u32(&this_worker->running, true);

	MemoryContextSwitchTo(
		AllocSetContextCreate(TopMemoryContext, "pg_local_cache turn", ALLOCSET_DEFAULT_SIZES));
	run_event_loop();
}
