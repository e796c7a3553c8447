/*
 * The SQL functions that attach, detach, repair and invalidate tables.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/objectaddress.h"
#include "commands/dbcommands.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "attachment.h"
#include "compat.h"
#include "mapping.h"
#include "reply.h"
#include "roster.h"
#include "settings.h"
#include "table_state.h"
#include "worker_grants.h"

#define MAX_NAMESPACE_LENGTH 255

/* What to make of a table's attachment. */
typedef struct Request
{
	const char *action;
	Oid relid;
	const AttachOptions *options; /* NULL keeps those that it has */
	Oid schema;					  /* the extension's */
} Request;

typedef struct Outcome
{
	const char *problem;
	bool changed;
	AttachOptions options;
	PrimaryKey key;
} Outcome;

static void
require_served_database(const Request *request)
{
	if (!database_is_served())
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, request->action, request->relid,
			   server_problem());
}

static const char *
ownership_problem(Oid relid)
{
	if (!get_rel_name(relid))
		return "it does not exist";
	return object_ownercheck(RelationRelationId, relid, GetUserId()) ? NULL
																	 : "you must be its owner";
}

/* Before any lock is asked for, so that only an owner can make others wait. */
static void
require_owner(const char *action, Oid relid)
{
	const char *problem = ownership_problem(relid);

	if (problem)
		refuse(get_rel_name(relid) ? ERRCODE_INSUFFICIENT_PRIVILEGE : ERRCODE_UNDEFINED_TABLE,
			   action, relid, problem);
}

static bool
same_text(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool
is_in_order(const Attachment *attachment, const AttachOptions *wanted)
{
	return !attachment_problem(attachment) &&
		   attachment_trigger(attachment, true)->on_insert == (settings.port != 0) &&
		   attachment->options.writable == wanted->writable &&
		   same_text(attachment->options.namespace, wanted->namespace) &&
		   same_text(attachment->options.expiry_column, wanted->expiry_column);
}

/* Whether there is room for the table beside the others. */
static const char *
crowding_problem(Oid relid, const AttachOptions *options)
{
	char *namespace = attachment_namespace(relid, options);
	int others = 0;
	ListCell *cell;

	foreach (cell, roster_get())
	{
		Attachment *other = lfirst(cell);

		if (other->relid == relid)
			continue;
		others++;
		/* Two default names can only clash through dots in them, and any name may be used. */
		if ((options->namespace || other->options.namespace) &&
			same_text(namespace, attachment_namespace(other->relid, &other->options)))
			return psprintf("namespace \"%s\" belongs to %s", namespace, table_name(other->relid));
	}
	if (others >= settings.relation_states)
		return psprintf("%d tables are attached, and pg_local_cache.relation_states allows no more",
						others);
	return NULL;
}

static Outcome
assess(Relation relation, const Request *request)
{
	Attachment *attachment = attachment_of(request->relid);
	Outcome outcome = {0};
	KeyIndex index;
	AttrNumber expiry_attnum;

	if (!request->options && !attachment)
		return (Outcome){.problem = attachment_problem(NULL)};

	outcome.options = request->options ? *request->options : attachment->options;
	outcome.changed = !is_in_order(attachment, &outcome.options);
	/* The owner may have changed while this waited for a lock. */
	outcome.problem = ownership_problem(request->relid);
	if (!outcome.problem)
		outcome.problem = table_problem(relation);
	if (!outcome.problem)
		outcome.problem = primary_key_problem(relation, &outcome.key, &index);
	if (!outcome.problem)
		outcome.problem =
			expiry_column_problem(relation, outcome.options.expiry_column, &expiry_attnum);
	return outcome;
}

/* A table that is in order already is not locked against writers, and keeps its entries. */
static Outcome
converge(const Request *request)
{
	Relation relation = try_relation_open(request->relid, AccessShareLock);

	if (!relation)
		return (Outcome){.problem = "it does not exist"};

	Outcome outcome = assess(relation, request);

	if (outcome.changed && !outcome.problem && request->options)
		outcome.problem = crowding_problem(request->relid, request->options);
	if (outcome.changed && !outcome.problem)
	{
		PreventCommandIfReadOnly(psprintf("%s_table()", request->action));
		LockRelation(relation, ShareRowExclusiveLock);
		outcome = assess(relation, request);
	}
	if (outcome.changed && !outcome.problem)
		attachment_write(relation, &outcome.options, request->schema);
	if (!outcome.problem)
		outcome.changed |= worker_grants_converge(request->relid, outcome.options.writable);

	relation_close(relation, NoLock);
	return outcome;
}

/* The form of a row's key on the wire; NULL if a name holds one of that form's separators. */
static char *
key_template(Oid relid, List *columns)
{
	const char *names[] = {get_database_name(MyDatabaseId),
						   get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid)};
	StringInfoData fields;
	ListCell *cell;

	for (size_t i = 0; i < lengthof(names); i++)
		if (strpbrk(names[i], ".:"))
			return NULL;

	initStringInfo(&fields);
	foreach (cell, columns)
		appendStringInfo(&fields, "%s%s:<%s>", fields.len ? "," : "", json_string(lfirst(cell)),
						 (char *) lfirst(cell));
	return psprintf("CRUD:%s.%s.%s:{%s}", names[0], names[1], names[2], fields.data);
}

static Datum
converge_and_describe(const Request *request)
{
	Oid relid = request->relid;
	List *columns = NIL;

	require_served_database(request);
	require_owner(request->action, relid);

	Outcome outcome = converge(request);

	if (outcome.problem)
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, request->action, relid, outcome.problem);

	for (int i = 0; i < outcome.key.column_count; i++)
		columns = lappend(columns, get_attname(relid, outcome.key.columns[i].attnum, false));
	return reply_jsonb(psprintf(
		"{\"relation\": %s, \"namespace\": %s, \"primary_key_columns\": %s, \"whole_row\": true, "
		"\"writable\": %s, \"expiry_column\": %s, \"worker_role\": %s, "
		"\"templates\": {\"key\": %s}, \"changed\": %s}",
		json_string(table_name(relid)), json_string(attachment_namespace(relid, &outcome.options)),
		json_strings(columns), json_bool(outcome.options.writable),
		json_string(outcome.options.expiry_column),
		json_string(settings.port ? settings.role : NULL),
		json_string(key_template(relid, columns)), json_bool(outcome.changed)));
}

static Oid
extension_schema(FunctionCallInfo fcinfo)
{
	return get_func_namespace(fcinfo->flinfo->fn_oid);
}

SQL_FUNCTION(pg_local_cache_attach_table);

Datum
pg_local_cache_attach_table(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the relation and writable arguments must not be null"));

	AttachOptions options = {
		.writable = PG_GETARG_BOOL(1),
		.namespace = PG_ARGISNULL(2) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(2)),
		.expiry_column = PG_ARGISNULL(3) ? NULL : NameStr(*PG_GETARG_NAME(3)),
	};

	if (options.namespace &&
		(!*options.namespace || strlen(options.namespace) > MAX_NAMESPACE_LENGTH))
		refuse(ERRCODE_INVALID_PARAMETER_VALUE, "attach", PG_GETARG_OID(0),
			   psprintf("a namespace has 1 to %d bytes", MAX_NAMESPACE_LENGTH));
	return converge_and_describe(
		&(Request){"attach", PG_GETARG_OID(0), &options, extension_schema(fcinfo)});
}

SQL_FUNCTION(pg_local_cache_reconcile_table);

Datum
pg_local_cache_reconcile_table(PG_FUNCTION_ARGS)
{
	return converge_and_describe(
		&(Request){"reconcile", PG_GETARG_OID(0), NULL, extension_schema(fcinfo)});
}

SQL_FUNCTION(pg_local_cache_reconcile_all);

/* One table beyond repair must not keep the others from theirs. */
Datum
pg_local_cache_reconcile_all(PG_FUNCTION_ARGS)
{
	int in_order = 0;
	ListCell *cell;

	foreach (cell, attachments_all())
	{
		Request request = {"reconcile", ((Attachment *) lfirst(cell))->relid, NULL,
						   extension_schema(fcinfo)};
		const char *problem = ownership_problem(request.relid);

		require_served_database(&request);
		if (problem || (problem = converge(&request).problem))
			ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot reconcile %s: %s", table_name(request.relid), problem));
		else
			in_order++;
	}
	PG_RETURN_INT32(in_order);
}

SQL_FUNCTION(pg_local_cache_detach_table);

Datum
pg_local_cache_detach_table(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);

	require_owner("detach", relid);
	if (!attachment_of(relid))
		PG_RETURN_BOOL(false);

	PreventCommandIfReadOnly("detach_table()");
	LockRelationOid(relid, AccessExclusiveLock);
	require_owner("detach", relid);

	Attachment *attachment = attachment_of(relid);

	if (!attachment)
		PG_RETURN_BOOL(false);

	attachment_remove(attachment);
	worker_grants_revoke(relid);
	PG_RETURN_BOOL(true);
}

SQL_FUNCTION(pg_local_cache_invalidate);

Datum
pg_local_cache_invalidate(PG_FUNCTION_ARGS)
{
	char *namespace = TextDatumGetCString(PG_GETARG_DATUM(0));
	bool found = false;
	int64 dropped = 0;
	ListCell *cell;

	foreach (cell, attachments_all())
	{
		Attachment *attachment = lfirst(cell);

		if (!same_text(namespace, attachment_namespace(attachment->relid, &attachment->options)))
			continue;
		found = true;
		if (shared_memory_exists())
			dropped += table_state_invalidate(attachment->relid);
	}

	if (!found)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("no attached table has namespace \"%s\"", namespace),
				errhint("local_cache.mapping lists the namespaces."));
	PG_RETURN_INT64(dropped);
}

SQL_FUNCTION(pg_local_cache_attachments);

Datum
pg_local_cache_attachments(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	reply_rows_begin(fcinfo);
	foreach (cell, attachments_all())
	{
		Attachment *attachment = lfirst(cell);
		const char *expiry_column = attachment->options.expiry_column;
		char *namespace = attachment_namespace(attachment->relid, &attachment->options);
		NameData expiry_name;

		if (!namespace)
			continue;
		namestrcpy(&expiry_name, expiry_column ? expiry_column : "");
		reply_rows_add(
			fcinfo,
			(Datum[]){CStringGetTextDatum(namespace), ObjectIdGetDatum(attachment->relid),
					  BoolGetDatum(attachment->options.writable), NameGetDatum(&expiry_name)},
			(bool[]){false, false, false, expiry_column == NULL});
	}
	return (Datum) 0;
}
