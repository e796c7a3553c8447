/*
 * Sending rows of built-in types to the client.
 */
#ifndef LOCAL_CACHE_SENDER_H
#define LOCAL_CACHE_SENDER_H

#include "executor/execdesc.h"

typedef struct Sender
{
	DestReceiver receiver;
	MemoryContext per_row;
} Sender;

/* False if PostgreSQL's own receiver must take this query's rows. */
extern bool sender_init(Sender *sender, QueryDesc *query);

#endif
