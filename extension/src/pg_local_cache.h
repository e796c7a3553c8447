/*
 * The library as a whole.
 */
#ifndef LOCAL_CACHE_H
#define LOCAL_CACHE_H

extern const char *const build_id;

/* Each installs its module's hooks. Called once, and only when the library is preloaded. */
extern void executor_install_hooks(void);
extern void invalidation_install_hooks(void);
extern void mapping_install_hooks(void);
extern void planner_install_hooks(void);
extern void shared_memory_install_hooks(void);

#endif
