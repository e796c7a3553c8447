/*
 * The pg_local_cache.* settings.
 */
#ifndef LOCAL_CACHE_SETTINGS_H
#define LOCAL_CACHE_SETTINGS_H

#define MAX_RELATION_STATES 8192

typedef struct Settings
{
	bool sql_cache;
	bool enabled;
	char *database;
	int memory_budget_mb;
	int cache_entries;
	int relation_states;
	int max_dirty_keys;

	/* The RESP endpoint. */
	int port;
	char *bind_address;
	int workers;
	char *role;
	int max_clients;
	int max_clients_per_worker;
	int idle_timeout_ms;
	int statement_timeout_ms;
	int lock_timeout_ms;
	int singleflight_wait_ms;
	int max_pipeline_commands;
	char *auth_token_file;
	char *auth_token;
	bool allow_superuser;
} Settings;

/* All zero when the library is not preloaded. */
extern Settings settings;

extern void settings_define(void);

#endif
