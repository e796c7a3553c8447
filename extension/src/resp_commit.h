/*
 * Committing a RESP write, with a bound on the wait for a synchronous standby.
 */
#ifndef LOCAL_CACHE_RESP_COMMIT_H
#define LOCAL_CACHE_RESP_COMMIT_H

/* Returns only if the write may be acknowledged. After an error it may still have committed. */
extern void commit_write(void);

/* For after each statement on a logged table, whether or not it changed a row. */
extern void make_commit_wait_for_standby(void);

extern void forget_abandoned_commit_once_confirmed(void);

#endif
