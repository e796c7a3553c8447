/*
 * What the RESP workers share with each other and with those who watch them.
 */
#ifndef LOCAL_CACHE_RESP_WORKERS_H
#define LOCAL_CACHE_RESP_WORKERS_H

#include "port/atomics.h"

#include "shared_memory.h"

/* Each field is written by its worker alone, but that the listener counts a client in. */
typedef struct WorkerState
{
	pg_atomic_uint32 running;
	pg_atomic_uint32 clients;
	pg_atomic_uint32 lacks_a_table;	   /* an attached table has been refused to it */
	pg_atomic_uint64 loading;		   /* the hash of the key that it is reading from a table */
	pg_atomic_uint64 abandoned_commit; /* in the WAL: the last that the standby may lack */
} WorkerState;

typedef struct WorkerTotals
{
	int configured;
	int running;
	int lacking_a_table;
	int max_clients;
	int clients;
	int peak_clients;
	bool refuses_writes; /* until the standby has an abandoned commit */
} WorkerTotals;

extern WorkerState *workers;
extern WorkerState *this_worker;

extern void workers_register(void);
extern void workers_lay_out(Layout *layout);
extern int workers_client_slots(void);
extern Size workers_private_memory(void);

extern WorkerTotals workers_totals(void);
extern int workers_admit_client(void);

#endif
