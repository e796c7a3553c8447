/*
 * What all backends know about a table: whether it is served, and under which epoch.
 *
 * A table is named here by its position in a fixed array. Epochs come from one counter, so an
 * epoch belongs to one table for good, and a new epoch disowns all of a table's entries at once.
 */
#ifndef LOCAL_CACHE_TABLE_STATE_H
#define LOCAL_CACHE_TABLE_STATE_H

#include "shared_memory.h"

#define NO_TABLE (-1)
#define NOT_SERVED UINT64CONST(0)

/* Entries of a current epoch. */
typedef struct Usage
{
	int64 entries;
	int64 bytes;
} Usage;

extern void table_states_lay_out(Layout *layout);

/* The database of the tables that have a state, if any has had one. */
extern Oid table_states_database(void);
extern Usage table_states_usage(void);
extern void table_states_request_flush(void);
extern void table_states_flush_if_requested(void);
extern void table_states_release_all(void);

extern int table_state_find(Oid relid);
extern Oid table_state_relid(int table);
extern uint64 table_state_epoch(int table, Oid relid);
extern bool table_state_is_current(int table, uint64 epoch);
extern Usage table_state_usage(int table);

extern int table_state_serve(Oid relid);
extern int64 table_state_invalidate(Oid relid);
extern void table_state_unserve(Oid relid, bool release);

extern bool table_state_add_entry(int table, uint64 epoch, int bytes);
extern bool table_state_remove_entry(int table, uint64 epoch, int bytes);

#endif
