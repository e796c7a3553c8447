/*
 * Transaction ids that stay meaningful for longer than PostgreSQL's 32 bits allow.
 */
#ifndef LOCAL_CACHE_VISIBILITY_H
#define LOCAL_CACHE_VISIBILITY_H

#include "utils/snapmgr.h"

#include "compat.h"

/* The 64-bit form of an id that is still in use somewhere. Frozen ids come before all others. */
static inline uint64
widen_xid(TransactionId xid)
{
	if (!TransactionIdIsNormal(xid))
		return 0;

	/* An aligned read needs no lock, and any value from after xid was assigned will do. */
	uint64 next = *(volatile uint64 *) &TransamVariables->nextXid.value;

	return next - (uint32) ((uint32) next - xid);
}

/* Whether the snapshot sees a transaction that is known to have committed. */
static inline bool
snapshot_sees(Snapshot snapshot, uint64 xid)
{
	return xid < widen_xid(snapshot->xmin) || !XidInMVCCSnapshot((TransactionId) xid, snapshot);
}

#endif
