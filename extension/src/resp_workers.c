/*
 * What the RESP workers share with each other and with those who watch them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"

#include "key.h"
#include "resp_output.h"
#include "resp_parse.h"
#include "resp_workers.h"
#include "settings.h"

#define RESTART_SECONDS 1

WorkerState *workers;
WorkerState *this_worker;
static pg_atomic_uint32 *peak_clients; /* written by the listener */

/* pg_upgrade keeps clients out by closing PostgreSQL's own port, and knows nothing of ours. */
static int
worker_count(void)
{
	return settings.port && !IsBinaryUpgrade ? settings.workers : 0;
}

static int
client_limit(void)
{
	return Min(settings.max_clients, worker_count() * settings.max_clients_per_worker);
}

void
workers_register(void)
{
	for (int i = 0; i < worker_count(); i++)
	{
		BackgroundWorker worker = {
			.bgw_type = "pg_local_cache worker",
			.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
			.bgw_start_time = BgWorkerStart_RecoveryFinished,
			.bgw_restart_time = RESTART_SECONDS,
			.bgw_library_name = "pg_local_cache",
			.bgw_function_name = "pg_local_cache_worker_main",
			.bgw_main_arg = Int32GetDatum(i),
		};

		snprintf(worker.bgw_name, BGW_MAXLEN, "%s %d", worker.bgw_type, i);
		RegisterBackgroundWorker(&worker);
	}
}

void
workers_lay_out(Layout *layout)
{
	workers = layout_take(layout, worker_count(), sizeof(*workers));
	peak_clients = layout_take(layout, 1, sizeof(*peak_clients));
}

/* Of one worker. */
int
workers_client_slots(void)
{
	return (client_limit() + settings.workers - 1) / settings.workers;
}

/* The fixed buffers of all workers: their clients', and those of the command at hand. */
Size
workers_private_memory(void)
{
	Size per_worker = (Size) workers_client_slots() * (RESP_MAX_REQUEST + OUTPUT_SIZE) +
					  LARGE_OUTPUT_SIZE + sizeof(Request) + MAX_BATCH_KEYS * sizeof(StoreKey) +
					  4 * RESP_MAX_REQUEST;

	return worker_count() * per_worker;
}

WorkerTotals
workers_totals(void)
{
	WorkerTotals totals = {
		.configured = worker_count(),
		.max_clients = client_limit(),
		.peak_clients = pg_atomic_read_u32(peak_clients),
	};

	for (int i = 0; i < worker_count(); i++)
	{
		totals.refuses_writes |= pg_atomic_read_u64(&workers[i].abandoned_commit) != 0;
		if (!pg_atomic_read_u32(&workers[i].running))
			continue;
		totals.running++;
		totals.lacking_a_table += pg_atomic_read_u32(&workers[i].lacks_a_table);
		totals.clients += pg_atomic_read_u32(&workers[i].clients);
	}
	return totals;
}

/* Count a new client in with the worker that has fewest, and return that. -1 at the limit. */
int
workers_admit_client(void)
{
	WorkerTotals totals = workers_totals();
	uint32 fewest = workers_client_slots();
	int chosen = -1;

	for (int i = 0; i < worker_count() && totals.clients < totals.max_clients; i++)
	{
		uint32 clients = pg_atomic_read_u32(&workers[i].clients);

		if (pg_atomic_read_u32(&workers[i].running) && clients < fewest)
		{
			fewest = clients;
			chosen = i;
		}
	}

	if (chosen >= 0)
	{
		pg_atomic_fetch_add_u32(&workers[chosen].clients, 1);
		pg_atomic_write_u32(peak_clients, Max(totals.peak_clients, totals.clients + 1));
	}
	return chosen;
}
