/*
 * Every difference between PostgreSQL 14 and 18 that the extension meets.
 */
#ifndef LOCAL_CACHE_COMPAT_H
#define LOCAL_CACHE_COMPAT_H

#include "access/genam.h"
#include "access/transam.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "nodes/plannodes.h"
#include "parser/analyze.h"
#include "postmaster/autovacuum.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"

#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

#if PG_VERSION_NUM < 140000 || PG_VERSION_NUM >= 190000
#error "pg_local_cache supports PostgreSQL 14 to 18"
#endif

#if SIZEOF_VOID_P != 8 || defined(PG_HAVE_ATOMIC_U64_SIMULATION)
#error "pg_local_cache needs a 64-bit platform with native atomics"
#endif

/* Before 16, PG_FUNCTION_INFO_V1 does not export the function itself. */
#define SQL_FUNCTION(name)                                                                         \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS);                                               \
	PG_FUNCTION_INFO_V1(name)

#if PG_VERSION_NUM < 150000
#define MarkGUCPrefixReserved EmitWarningsOnPlaceholders
#define parse_analyze_varparams(tree, source, types, count, environment)                           \
	parse_analyze_varparams(tree, source, types, count)
#endif

#if PG_VERSION_NUM < 160000
/* Its parameter is declared as a function of (), which C23 reads as (void). */
#define expression_tree_walker(node, walker, context)                                              \
	expression_tree_walker(node, (void *) (walker), context)
#define object_aclcheck(catalog, schema, role, mode) pg_namespace_aclcheck(schema, role, mode)
#define object_ownercheck(catalog, relid, role) pg_class_ownercheck(relid, role)
#endif

#if PG_VERSION_NUM < 170000
#define MyProcNumber (MyProc->pgprocno)
#define TransamVariables ShmemVariableCache
#endif

#if PG_VERSION_NUM < 180000
#define ATTRIBUTE_GENERATED_VIRTUAL 'v'
#define escape_json_text(buffer, value) escape_json(buffer, text_to_cstring(value))
#define expand_generated_columns_in_expr(node, rel, rt_index) (node)
#define index_beginscan(heap, index, snapshot, instrument, keys, orderbys)                         \
	index_beginscan(heap, index, snapshot, keys, orderbys)
#endif

#if PG_VERSION_NUM >= 180000
#define EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define EXECUTOR_RUN_ARGUMENTS query, direction, count
#else
#define EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define EXECUTOR_RUN_ARGUMENTS query, direction, count, once
#endif

/* Its own header needs ICU's, which the server's development package does not bring. */
extern PGDLLIMPORT char *locale_monetary;

/* 15 moved shared memory requests from _PG_init to a hook. */
#define HAVE_SHMEM_REQUEST_HOOK (PG_VERSION_NUM >= 150000)

/* The field changed in minor releases. The caller holds SyncRepLock. */
static inline bool
sync_standbys_are_defined(void)
{
#ifdef SYNC_STANDBY_DEFINED
	return (WalSndCtl->sync_standbys_status & SYNC_STANDBY_DEFINED) != 0;
#else
	return WalSndCtl->sync_standbys_defined;
#endif
}

/* MaxBackends, which 14 has not yet computed when libraries load. */
static inline int
max_backends(void)
{
#if PG_VERSION_NUM >= 150000
	return MaxBackends;
#else
	return MaxConnections + autovacuum_max_workers + 1 + max_worker_processes + max_wal_senders;
#endif
}

/* Whether this backend holds that lock, or a stronger one, on the relation. */
static inline bool
holds_lock(Oid relid, LOCKMODE weakest)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
#if PG_VERSION_NUM >= 170000
	return LockHeldByMe(&tag, weakest, true);
#else
	for (LOCKMODE mode = weakest; mode <= MaxLockMode; mode++)
		if (LockHeldByMe(&tag, mode))
			return true;
	return false;
#endif
}

/* These functions would tell a cached row, whose values are all inline, from the table's. */
static inline bool
reveals_storage(Oid function)
{
#if PG_VERSION_NUM >= 170000
	if (function == F_PG_COLUMN_TOAST_CHUNK_ID)
		return true;
#endif
	return function == F_PG_COLUMN_SIZE;
}

/* Give a plan of one table the query's range table, and with it the permission checks. */
static inline void
adopt_range_table(PlannedStmt *statement, CustomScan *scan, const Query *query)
{
	statement->rtable = query->rtable;
	scan->custom_relids = bms_make_singleton(scan->scan.scanrelid);
#if PG_VERSION_NUM >= 160000
	statement->permInfos = query->rteperminfos;
#endif
#if PG_VERSION_NUM >= 180000
	statement->unprunableRelids = scan->custom_relids;
#endif
}

static inline void
check_and_open_range_table(EState *estate, PlannedStmt *statement)
{
#if PG_VERSION_NUM >= 180000
	ExecCheckPermissions(statement->rtable, statement->permInfos, true);
	ExecInitRangeTable(estate, statement->rtable, statement->permInfos,
					   statement->unprunableRelids);
#elif PG_VERSION_NUM >= 160000
	ExecCheckPermissions(statement->rtable, statement->permInfos, true);
	ExecInitRangeTable(estate, statement->rtable, statement->permInfos);
#else
	ExecCheckRTPerms(statement->rtable, true);
	ExecInitRangeTable(estate, statement->rtable);
#endif
}

#endif
