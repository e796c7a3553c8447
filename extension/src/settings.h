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
} Settings;

/* All zero when the library is not preloaded. */
extern Settings settings;

extern void settings_define(void);

#endif
