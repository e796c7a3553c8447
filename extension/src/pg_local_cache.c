/*
 * A transactional row cache for primary-key reads. docs/consistency.md argues why it is right.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "pg_local_cache.h"
#include "resp_workers.h"
#include "settings.h"

PG_MODULE_MAGIC;

/* The rollout finds this text in the file, to know a library without loading it. */
#define BUILD_MARKER "pg_local_cache build "
static const char marked_build_id[] = BUILD_MARKER BUILD_ID;
const char *const build_id = marked_build_id + sizeof(BUILD_MARKER) - 1;

extern PGDLLEXPORT void _PG_init(void);

/* Loaded any other way than by the preload, the library stays inert: pg_upgrade needs that. */
void
_PG_init(void)
{
	if (!process_shared_preload_libraries_in_progress)
		return;

	settings_define();
	shared_memory_install_hooks();
	mapping_install_hooks();
	invalidation_install_hooks();
	executor_install_hooks();
	planner_install_hooks();
	workers_register();
}
