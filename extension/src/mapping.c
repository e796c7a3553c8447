/*
 * One backend's view of a table: its key, and whether the catalog allows caching it.
 *
 * That view can lag behind the catalog, so it never decides alone that a table is served. The
 * shared state does, and mapping_serve is the one way to turn that on.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "commands/dbcommands.h"
#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "attachment.h"
#include "json_entry.h"
#include "mapping.h"
#include "pg_local_cache.h"
#include "row_image.h"
#include "settings.h"
#include "table_state.h"
#include "visibility.h"

/* By relation OID, which is a mapping's first field. */
static HTAB *mappings;
static uint64 invalidations_seen;

static void
forget_mappings(Datum unused, Oid relid)
{
	HASH_SEQ_STATUS all;
	Mapping *mapping;

	invalidations_seen++;
	if (!mappings)
		return;
	if (OidIsValid(relid))
	{
		hash_search(mappings, &relid, HASH_REMOVE, NULL);
		return;
	}

	hash_seq_init(&all, mappings);
	while ((mapping = hash_seq_search(&all)))
		hash_search(mappings, mapping, HASH_REMOVE, NULL);
}

void
mapping_install_hooks(void)
{
	StaticAssertStmt(offsetof(Mapping, key.relid) == 0, "the hash key comes first");
	CacheRegisterRelcacheCallback(forget_mappings, (Datum) 0);
}

/* Only replay can rename a database under its sessions, so after recovery once is enough. */
bool
database_is_served(void)
{
	static bool settled, served;

	if (likely(settled) || !shared_memory_exists() || !OidIsValid(MyDatabaseId))
		return served;

	bool in_recovery = RecoveryInProgress();

	if (!in_recovery)
		AcceptInvalidationMessages();

	char *name = get_database_name(MyDatabaseId);

	served = name && strcmp(name, settings.database) == 0;
	settled = !in_recovery;
	return served;
}

/* Why this backend can serve no table at all, or NULL. */
const char *
server_problem(void)
{
	if (!shared_memory_exists())
		return "pg_local_cache is not in shared_preload_libraries";
	if (!database_is_served())
		return "pg_local_cache.database names another database";
	if (!settings.enabled)
		return "pg_local_cache.enabled is off";
	if (RecoveryInProgress())
		return "the server is in recovery";
	return NULL;
}

static const char *
read_catalog(Relation relation, Mapping *mapping)
{
	Attachment *attachment = attachment_of(RelationGetRelid(relation));
	const AttachedTrigger *row_trigger = attachment_trigger(attachment, true);
	const char *expiry_column = attachment ? attachment->options.expiry_column : NULL;

	*mapping = (Mapping){
		.attached = attachment != NULL,
		.notes_new_keys = settings.port && row_trigger && row_trigger->on_insert,
		.json_is_cacheable = attachment && json_is_cacheable(RelationGetDescr(relation)),
		.expires = expiry_column != NULL,
		.row_trigger = row_trigger && row_trigger->in_force ? row_trigger->oid : InvalidOid,
		.shape = row_shape(RelationGetDescr(relation)),
		.table = NO_TABLE,
	};

	const char *problems[] = {
		attachment ? table_problem(relation) : attachment_problem(NULL),
		primary_key_problem(relation, &mapping->key, &mapping->index),
		expiry_column_problem(relation, expiry_column, &mapping->expiry_attnum),
		attachment_problem(attachment),
	};

	for (size_t i = 0; i < lengthof(problems); i++)
		if (problems[i])
			return problems[i];
	mapping->cacheable = true;
	return NULL;
}

/* Read the mapping afresh, and say why the table is not cacheable. The caller has it locked. */
const char *
mapping_problem(Relation relation, Mapping *mapping)
{
	uint64 seen_before = invalidations_seen;
	const char *problem = read_catalog(relation, mapping);

	/*
	 * Remember it only if a change is sure to be announced: not without the hook, not if the
	 * announcement may have passed already, and not while the last child might be dropped.
	 */
	if (!shared_memory_exists() || invalidations_seen != seen_before ||
		(mapping->attached && problem && relation->rd_rel->relhassubclass))
		return problem;

	if (!mappings)
		mappings = hash_create("pg_local_cache mappings", 64,
							   &(HASHCTL){.keysize = sizeof(Oid), .entrysize = sizeof(Mapping)},
							   HASH_ELEM | HASH_BLOBS);
	*(Mapping *) hash_search(mappings, mapping, HASH_ENTER, NULL) = *mapping;
	return problem;
}

void
mapping_get(Relation relation, Mapping *mapping)
{
	Oid relid = RelationGetRelid(relation);
	Mapping *known = mappings ? hash_search(mappings, &relid, HASH_FIND, NULL) : NULL;

	if (!known)
		mapping_problem(relation, mapping);
	else
	{
		if (known->attached &&
			(known->table == NO_TABLE || table_state_relid(known->table) != relid))
			known->table = table_state_find(relid);
		*mapping = *known;
	}
}

/* The planner's test: an index built over broken HOT chains is no use to an older snapshot. */
bool
mapping_index_is_usable(const Mapping *mapping)
{
	return !mapping->index.check_xmin || mapping->index.xmin < widen_xid(TransactionXmin);
}

/* The table's current epoch, or NOT_SERVED. */
uint64
mapping_epoch(Mapping *mapping)
{
	uint64 epoch = table_state_epoch(mapping->table, mapping->key.relid);

	if (likely(epoch != NOT_SERVED))
		return epoch;

	mapping->table = table_state_find(mapping->key.relid);
	return table_state_epoch(mapping->table, mapping->key.relid);
}

/*
 * Start serving a table, or say why not. The caller has found no server_problem.
 *
 * Whatever can stop a table's triggers or change its rows unseen takes ShareRowExclusiveLock or
 * stronger, and unserves the table before it commits. RowExclusiveLock conflicts with that, so
 * what is validated under it is current, and any later change will unserve what is served here.
 */
const char *
mapping_serve(Relation relation, Mapping *mapping)
{
	Oid relid = RelationGetRelid(relation);

	if (holds_lock(relid, ShareRowExclusiveLock))
		return "this transaction has locked or altered it";
	if (!ConditionalLockRelationOid(relid, RowExclusiveLock))
		return "another transaction has locked it";
	AcceptInvalidationMessages();

	const char *problem = mapping_problem(relation, mapping);

	if (!problem && (mapping->table = table_state_serve(relid)) == NO_TABLE)
		problem = "more tables are attached than pg_local_cache.relation_states allows";
	UnlockRelationOid(relid, RowExclusiveLock);
	return problem;
}
