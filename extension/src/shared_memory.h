/*
 * The extension's one shared memory region, and its division under the budget.
 */
#ifndef LOCAL_CACHE_SHARED_MEMORY_H
#define LOCAL_CACHE_SHARED_MEMORY_H

/*
 * Hands out consecutive parts of the region. A module describes its parts once, in a layout
 * function, which runs with no base to measure them and again to place them.
 */
typedef struct Layout
{
	char *base;
	Size size;
	int lock_count;
	union LWLockPadded *locks;
} Layout;

extern void *layout_take(Layout *layout, Size count, Size size);
extern union LWLockPadded *layout_take_locks(Layout *layout, int count);

/* False when the library is not preloaded. */
extern bool shared_memory_exists(void);
extern Size shared_memory_size(void);
extern Size shared_memory_budget(void);

#endif
