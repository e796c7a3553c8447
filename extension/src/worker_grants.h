/*
 * What the RESP workers' role may do to an attached table: no more than its mapping needs.
 */
#ifndef LOCAL_CACHE_WORKER_GRANTS_H
#define LOCAL_CACHE_WORKER_GRANTS_H

/* NULL if RESP is off or the role has what it needs. */
extern const char *worker_grants_problem(Oid relid, bool writable);

/* The caller has checked that it owns the table. Both do nothing while RESP is off. */
extern bool worker_grants_converge(Oid relid, bool writable);
extern void worker_grants_revoke(Oid relid);

#endif
