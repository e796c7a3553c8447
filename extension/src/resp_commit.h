/*
 * Committing a RESP write, with a bound on the wait for a synchronous standby.
 */
#ifndef LOCAL_CACHE_RESP_COMMIT_H
#define LOCAL_CACHE_RESP_COMMIT_H

/* Returns only if the write may be acknowledged. After an error it may still have committed. */
extern void commit_write(void);

/* Raises an error while any worker's commit is still to be confirmed by the standby. */
extern void require_confirmed_commits(void);

#endif
