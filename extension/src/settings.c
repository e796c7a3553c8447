/*
 * The pg_local_cache.* settings.
 */
#include "postgres.h"

#include <limits.h>

#include "utils/plancache.h"

#include "compat.h"
#include "pg_local_cache.h"
#include "settings.h"
#include "shared_memory.h"
#include "table_state.h"

Settings settings;
static char *shown_build_id;

static const struct
{
	const char *name;
	const char *description;
	int *value;
	int initial;
	int minimum;
	int maximum;
} integer_settings[] = {
	{"pg_local_cache.memory_budget_mb", "Sets all the shared memory of the cache, in MiB.",
	 &settings.memory_budget_mb, 384, 16, 1024 * 1024},
	{"pg_local_cache.cache_entries", "Caps the number of cached rows; 0 means as many as fit.",
	 &settings.cache_entries, 0, 0, INT_MAX},
	{"pg_local_cache.relation_states", "Sets how many tables can be attached.",
	 &settings.relation_states, 1024, 128, MAX_RELATION_STATES},
	{"pg_local_cache.max_dirty_keys",
	 "Sets how many written keys a transaction remembers before it invalidates a whole table.",
	 &settings.max_dirty_keys, 4096, 1, 1024 * 1024},
};

/* Prepared statements must change planner too. */
static void
assign_sql_cache(bool value, void *extra)
{
	if (value != settings.sql_cache)
		ResetPlanCache();
}

static void
assign_enabled(bool value, void *extra)
{
	if (value == settings.enabled)
		return;

	ResetPlanCache();
	/* The postmaster reloads first, and exactly once. */
	if (!IsUnderPostmaster && shared_memory_exists())
		table_states_request_flush();
}

void
settings_define(void)
{
	DefineCustomBoolVariable("pg_local_cache.sql_cache", "Lets ordinary queries use the cache.",
							 NULL, &settings.sql_cache, true, PGC_USERSET, 0, NULL,
							 assign_sql_cache, NULL);
	DefineCustomBoolVariable("pg_local_cache.enabled", "Lets any read use the cache.",
							 "Changing this empties the cache.", &settings.enabled, true,
							 PGC_SIGHUP, 0, NULL, assign_enabled, NULL);
	DefineCustomStringVariable("pg_local_cache.database", "Sets the database that is served.", NULL,
							   &settings.database, "postgres", PGC_POSTMASTER, GUC_IS_NAME, NULL,
							   NULL, NULL);
	DefineCustomStringVariable(
		"pg_local_cache.build_id", "Shows the hash of the sources of the loaded library.", NULL,
		&shown_build_id, build_id, PGC_INTERNAL, GUC_DISALLOW_IN_FILE, NULL, NULL, NULL);

	for (size_t i = 0; i < lengthof(integer_settings); i++)
		DefineCustomIntVariable(integer_settings[i].name, integer_settings[i].description, NULL,
								integer_settings[i].value, integer_settings[i].initial,
								integer_settings[i].minimum, integer_settings[i].maximum,
								PGC_POSTMASTER, 0, NULL, NULL, NULL);

	MarkGUCPrefixReserved("pg_local_cache");
}
