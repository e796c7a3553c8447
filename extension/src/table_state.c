/*
 * What all backends know about a table: whether it is served, and under which epoch.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/lwlock.h"
#include "storage/spin.h"

#include "counters.h"
#include "settings.h"
#include "table_state.h"

/* Read by every lookup and rarely written. */
typedef struct Registry
{
	pg_atomic_uint32 database;		  /* written under registry_lock */
	pg_atomic_uint32 tables_in_use;	  /* high-water mark; written under registry_lock */
	pg_atomic_uint32 flush_requested; /* set by the postmaster, cleared under registry_lock */
	uint64 last_epoch;				  /* registry_lock */
} Registry;

/* Written by every fill, so kept away from what readers look at. */
typedef struct Account
{
	slock_t mutex;
	Usage usage; /* mutex */
} Account;

typedef struct Totals
{
	pg_atomic_uint64 entries;
	pg_atomic_uint64 bytes;
} Totals;

static LWLock *registry_lock;
static Registry *registry;
static pg_atomic_uint32 *relids; /* written under registry_lock */
static pg_atomic_uint64 *epochs; /* written under registry_lock and the account's mutex */
static Account *accounts;
static Totals *totals;

void
table_states_lay_out(Layout *layout)
{
	registry_lock = (LWLock *) layout_take_locks(layout, 1);
	registry = layout_take(layout, 1, sizeof(*registry));
	relids = layout_take(layout, settings.relation_states, sizeof(*relids));
	epochs = layout_take(layout, settings.relation_states, sizeof(*epochs));
	accounts = layout_take(layout, settings.relation_states, sizeof(*accounts));
	totals = layout_take(layout, 1, sizeof(*totals));

	for (int table = 0; accounts && table < settings.relation_states; table++)
		SpinLockInit(&accounts[table].mutex);
}

/* Disown the table's entries and return their number. The caller holds registry_lock. */
static int64
change_epoch(int table, bool served)
{
	Account *account = &accounts[table];
	uint64 epoch = served ? ++registry->last_epoch : NOT_SERVED;

	SpinLockAcquire(&account->mutex);
	Usage dropped = account->usage;

	account->usage = (Usage){0};
	pg_atomic_write_u64(&epochs[table], epoch);
	SpinLockRelease(&account->mutex);

	pg_atomic_fetch_sub_u64(&totals->entries, dropped.entries);
	pg_atomic_fetch_sub_u64(&totals->bytes, dropped.bytes);
	counter_add(COUNTER_invalidations, dropped.entries);
	table_counter_add(table, TABLE_INVALIDATIONS, dropped.entries);
	return dropped.entries;
}

static void
unserve(int table, bool release)
{
	change_epoch(table, false);
	if (release)
		pg_atomic_write_u32(&relids[table], InvalidOid);
}

static void
unserve_all(bool release)
{
	for (uint32 table = 0; table < pg_atomic_read_u32(&registry->tables_in_use); table++)
		unserve(table, release);
}

/* For the postmaster, which must not take locks: the next backend to look does the work. */
void
table_states_request_flush(void)
{
	pg_atomic_write_u32(&registry->flush_requested, true);
}

void
table_states_flush_if_requested(void)
{
	if (likely(!pg_atomic_read_u32(&registry->flush_requested)))
		return;

	LWLockAcquire(registry_lock, LW_EXCLUSIVE);
	unserve_all(false);
	pg_atomic_write_u32(&registry->flush_requested, false);
	LWLockRelease(registry_lock);
}

void
table_states_release_all(void)
{
	LWLockAcquire(registry_lock, LW_EXCLUSIVE);
	unserve_all(true);
	LWLockRelease(registry_lock);
}

Oid
table_states_database(void)
{
	return pg_atomic_read_u32(&registry->database);
}

Usage
table_states_usage(void)
{
	return (Usage){pg_atomic_read_u64(&totals->entries), pg_atomic_read_u64(&totals->bytes)};
}

static int
position_of(Oid relid)
{
	uint32 in_use = pg_atomic_read_u32(&registry->tables_in_use);

	for (uint32 table = 0; table < in_use; table++)
		if (pg_atomic_read_u32(&relids[table]) == relid)
			return table;
	return NO_TABLE;
}

int
table_state_find(Oid relid)
{
	if (table_states_database() != MyDatabaseId)
		return NO_TABLE;
	pg_read_barrier();
	return position_of(relid);
}

Oid
table_state_relid(int table)
{
	return pg_atomic_read_u32(&relids[table]);
}

/* NOT_SERVED also when the position, which callers remember, has gone to another table. */
uint64
table_state_epoch(int table, Oid relid)
{
	if (table == NO_TABLE)
		return NOT_SERVED;
	table_states_flush_if_requested();

	uint64 epoch = pg_atomic_read_u64(&epochs[table]);

	pg_read_barrier();
	return table_state_relid(table) == relid ? epoch : NOT_SERVED;
}

/* The arguments may come from a damaged entry. */
bool
table_state_is_current(int table, uint64 epoch)
{
	return table < settings.relation_states && epoch != NOT_SERVED &&
		   pg_atomic_read_u64(&epochs[table]) == epoch;
}

Usage
table_state_usage(int table)
{
	SpinLockAcquire(&accounts[table].mutex);
	Usage usage = accounts[table].usage;

	SpinLockRelease(&accounts[table].mutex);
	return usage;
}

static int
claim_position(Oid relid)
{
	int table = position_of(InvalidOid);

	if (table == NO_TABLE)
	{
		table = pg_atomic_read_u32(&registry->tables_in_use);
		if (table == settings.relation_states)
			return NO_TABLE;
		pg_atomic_write_u32(&registry->tables_in_use, table + 1);
	}
	table_counters_reset(table);
	pg_atomic_write_u32(&relids[table], relid);
	return table;
}

/* Only for mapping_serve, which knows when this is safe. NO_TABLE if every position is taken. */
int
table_state_serve(Oid relid)
{
	table_states_flush_if_requested();
	LWLockAcquire(registry_lock, LW_EXCLUSIVE);
	if (table_states_database() != MyDatabaseId)
	{
		/* The sessions of a database being dropped can serve its tables to the last moment. */
		unserve_all(true);
		pg_write_barrier();
		pg_atomic_write_u32(&registry->database, MyDatabaseId);
	}

	int table = position_of(relid);

	if (table == NO_TABLE)
		table = claim_position(relid);
	if (table != NO_TABLE && pg_atomic_read_u64(&epochs[table]) == NOT_SERVED)
		change_epoch(table, true);
	LWLockRelease(registry_lock);
	return table;
}

/* Drop all of the table's entries, and return their number. It stays served if it was. */
int64
table_state_invalidate(Oid relid)
{
	int64 dropped = 0;

	LWLockAcquire(registry_lock, LW_EXCLUSIVE);
	int table = table_state_find(relid);

	if (table != NO_TABLE)
		dropped = change_epoch(table, pg_atomic_read_u64(&epochs[table]) != NOT_SERVED);
	LWLockRelease(registry_lock);
	return dropped;
}

/* Releasing also gives up the table's position and counters. */
void
table_state_unserve(Oid relid, bool release)
{
	LWLockAcquire(registry_lock, LW_EXCLUSIVE);
	int table = table_state_find(relid);

	if (table != NO_TABLE)
		unserve(table, release);
	LWLockRelease(registry_lock);
}

/* Book a change against the table, unless that epoch is over. */
static bool
book(int table, uint64 epoch, int entries, int bytes)
{
	if (!table_state_is_current(table, epoch))
		return false;

	Account *account = &accounts[table];

	SpinLockAcquire(&account->mutex);
	bool current = table_state_is_current(table, epoch);

	if (current)
	{
		account->usage.entries += entries;
		account->usage.bytes += bytes;
	}
	SpinLockRelease(&account->mutex);
	return current;
}

/* False if the epoch is over or cache_entries is reached. The totals never count too few. */
bool
table_state_add_entry(int table, uint64 epoch, int bytes)
{
	int64 entries = pg_atomic_add_fetch_u64(&totals->entries, 1);

	pg_atomic_fetch_add_u64(&totals->bytes, bytes);
	if ((settings.cache_entries == 0 || entries <= settings.cache_entries) &&
		book(table, epoch, 1, bytes))
		return true;

	pg_atomic_fetch_sub_u64(&totals->entries, 1);
	pg_atomic_fetch_sub_u64(&totals->bytes, bytes);
	return false;
}

/* False if a change of epoch had already disowned the entry. */
bool
table_state_remove_entry(int table, uint64 epoch, int bytes)
{
	if (!book(table, epoch, -1, -bytes))
		return false;

	pg_atomic_fetch_sub_u64(&totals->entries, 1);
	pg_atomic_fetch_sub_u64(&totals->bytes, bytes);
	return true;
}
