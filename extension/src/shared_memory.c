/*
 * The extension's one shared memory region, and its division under the budget.
 *
 * The kernel hands out zeroed pages, at startup and again after a crash, and zero means empty in
 * every structure. So startup touches almost none of the region, however large it is.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "compat.h"
#include "counters.h"
#include "pg_local_cache.h"
#include "resp_workers.h"
#include "settings.h"
#include "shared_memory.h"
#include "store.h"
#include "table_state.h"

#define REGION_NAME "pg_local_cache"

/* The named locks are part of the budget, though PostgreSQL allocates them. */
#define BYTES_USED(layout) ((layout).size + (layout).lock_count * sizeof(LWLockPadded))

static Layout measured;
static Layout placed;

#if HAVE_SHMEM_REQUEST_HOOK
static shmem_request_hook_type previous_request_hook;
#endif
static shmem_startup_hook_type previous_startup_hook;

void *
layout_take(Layout *layout, Size count, Size size)
{
	char *part = layout->base ? layout->base + layout->size : NULL;

	layout->size += CACHELINEALIGN(count * size);
	return part;
}

LWLockPadded *
layout_take_locks(Layout *layout, int count)
{
	LWLockPadded *locks = layout->locks ? layout->locks + layout->lock_count : NULL;

	layout->lock_count += count;
	return locks;
}

/* Fixed structures first; rows get what they leave. */
static void
lay_out(Layout *layout)
{
	counters_lay_out(layout);
	table_states_lay_out(layout);
	workers_lay_out(layout);

	Size fixed = BYTES_USED(*layout) + workers_private_memory();

	if (fixed + STORE_MINIMUM_SIZE > shared_memory_budget())
		ereport(
			FATAL, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("pg_local_cache.memory_budget_mb is too small"),
			errdetail("Fixed structures need %zu bytes and rows at least %zu more.", fixed,
					  STORE_MINIMUM_SIZE),
			errhint(
				"Raise it, or lower max_connections or pg_local_cache's relation_states, workers or max_clients."));

	store_lay_out(layout, shared_memory_budget() - fixed);
}

static void
request_region(void)
{
#if HAVE_SHMEM_REQUEST_HOOK
	if (previous_request_hook)
		previous_request_hook();
#endif
	lay_out(&measured);
	RequestAddinShmemSpace(measured.size);
	RequestNamedLWLockTranche(REGION_NAME, measured.lock_count);
}

/* Runs in the postmaster, whose children inherit the pointers. */
static void
place_region(void)
{
	bool found;

	if (previous_startup_hook)
		previous_startup_hook();

	placed = (Layout){
		.base = ShmemInitStruct(REGION_NAME, measured.size, &found),
		.locks = GetNamedLWLockTranche(REGION_NAME),
	};
	lay_out(&placed);
}

void
shared_memory_install_hooks(void)
{
#if HAVE_SHMEM_REQUEST_HOOK
	previous_request_hook = shmem_request_hook;
	shmem_request_hook = request_region;
#else
	request_region();
#endif
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = place_region;
}

bool
shared_memory_exists(void)
{
	return placed.base != NULL;
}

Size
shared_memory_size(void)
{
	return BYTES_USED(placed);
}

Size
shared_memory_budget(void)
{
	return (Size) settings.memory_budget_mb * 1024 * 1024;
}
