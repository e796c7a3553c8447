/*
 * The pg_local_cache.* settings.
 */
#include "postgres.h"

#include <limits.h>

#include "access/xact.h"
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
	{"pg_local_cache.port", "Sets the RESP port; 0 turns RESP off.", &settings.port, 0, 0, 65535},
	{"pg_local_cache.workers", "Sets the number of RESP workers.", &settings.workers, 4, 1, 32},
	{"pg_local_cache.max_clients", "Caps the RESP clients.", &settings.max_clients, 256, 1, 8192},
	{"pg_local_cache.max_clients_per_worker", "Caps the RESP clients of one worker.",
	 &settings.max_clients_per_worker, 64, 1, 256},
	{"pg_local_cache.idle_timeout_ms", "Sets how long a RESP client may be silent.",
	 &settings.idle_timeout_ms, 300000, 100, INT_MAX},
	{"pg_local_cache.statement_timeout_ms", "Sets how long a RESP command may run.",
	 &settings.statement_timeout_ms, 2000, 1, INT_MAX},
	{"pg_local_cache.lock_timeout_ms", "Sets how long a RESP command may wait for a lock.",
	 &settings.lock_timeout_ms, 250, 1, INT_MAX},
	{"pg_local_cache.singleflight_wait_ms",
	 "Sets how long a GET waits for another worker to read the same row.",
	 &settings.singleflight_wait_ms, 25, 0, 1000},
	{"pg_local_cache.max_pipeline_commands",
	 "Sets how many commands of one client run before the others get a turn.",
	 &settings.max_pipeline_commands, 256, 1, 65536},
};

/* GUC_SUPERUSER_ONLY alone would show it to monitoring roles. */
static const char *
show_token(void)
{
	return IsTransactionState() && superuser() ? settings.auth_token : "";
}

static const struct
{
	const char *name;
	const char *description;
	char **value;
	const char *initial;
	int flags;
	GucShowHook show;
} string_settings[] = {
	{"pg_local_cache.database", "Sets the database that is served.", &settings.database, "postgres",
	 GUC_IS_NAME},
	{"pg_local_cache.bind_address", "Sets the IP address of the RESP port.", &settings.bind_address,
	 "127.0.0.1"},
	{"pg_local_cache.role", "Sets the role of the RESP workers.", &settings.role,
	 "local_cache_worker", GUC_IS_NAME},
	{"pg_local_cache.auth_token_file", "Names the file with the RESP token.",
	 &settings.auth_token_file, "", GUC_SUPERUSER_ONLY},
	{"pg_local_cache.auth_token", "Sets the RESP token, for tests.", &settings.auth_token, "",
	 GUC_SUPERUSER_ONLY | GUC_NO_SHOW_ALL, show_token},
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
	DefineCustomBoolVariable("pg_local_cache.allow_superuser", "Lets the RESP role be a superuser.",
							 NULL, &settings.allow_superuser, false, PGC_POSTMASTER, 0, NULL, NULL,
							 NULL);
	DefineCustomStringVariable(
		"pg_local_cache.build_id", "Shows the hash of the sources of the loaded library.", NULL,
		&shown_build_id, build_id, PGC_INTERNAL, GUC_DISALLOW_IN_FILE, NULL, NULL, NULL);

	for (size_t i = 0; i < lengthof(integer_settings); i++)
		DefineCustomIntVariable(integer_settings[i].name, integer_settings[i].description, NULL,
								integer_settings[i].value, integer_settings[i].initial,
								integer_settings[i].minimum, integer_settings[i].maximum,
								PGC_POSTMASTER, 0, NULL, NULL, NULL);

	for (size_t i = 0; i < lengthof(string_settings); i++)
		DefineCustomStringVariable(string_settings[i].name, string_settings[i].description, NULL,
								   string_settings[i].value, string_settings[i].initial,
								   PGC_POSTMASTER, string_settings[i].flags, NULL, NULL,
								   string_settings[i].show);

	MarkGUCPrefixReserved("pg_local_cache");
}
