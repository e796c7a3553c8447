/*
 * An attachment as the catalog records it: two triggers, with the options as their arguments.
 *
 * The arguments are a stored format: writable ("true" or "false"), the namespace and the expiry
 * column, the last two empty when not given. Triggers are known by their function, not by name.
 * The row trigger fires on inserts only for RESP, which caches that a row does not exist.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "nodes/makefuncs.h"
#include "parser/parse_func.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "attachment.h"
#include "catalog.h"
#include "compat.h"
#include "settings.h"

#define TRIGGER_SYMBOL "pg_local_cache_trigger"
#define TRIGGER_FUNCTION "invalidate_trigger"
#define EVENTS(for_rows)                                                                           \
	((for_rows) ? TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE : TRIGGER_TYPE_TRUNCATE)

static AttachOptions
read_options(HeapTuple row, TupleDesc catalog)
{
	const char *arguments[3] = {0};
	bool is_null;
	bytea *packed = DatumGetByteaPP(heap_getattr(row, Anum_pg_trigger_tgargs, catalog, &is_null));
	const char *next = VARDATA_ANY(packed);

	for (int i = 0; i < Min(((Form_pg_trigger) GETSTRUCT(row))->tgnargs, lengthof(arguments)); i++)
	{
		arguments[i] = *next ? pstrdup(next) : NULL;
		next += strlen(next) + 1;
	}
	return (AttachOptions){
		.writable = arguments[0] && strcmp(arguments[0], "true") == 0,
		.namespace = arguments[1],
		.expiry_column = arguments[2],
	};
}

/* In force: it fires after every change, whatever session_replication_role says. */
static AttachedTrigger *
read_trigger(HeapTuple row)
{
	Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(row);
	AttachedTrigger *trigger = palloc(sizeof(*trigger));

	trigger->oid = form->oid;
	trigger->name = pstrdup(NameStr(form->tgname));
	trigger->for_rows = TRIGGER_FOR_ROW(form->tgtype);
	trigger->on_insert = TRIGGER_FOR_INSERT(form->tgtype);
	trigger->in_force =
		form->tgenabled == TRIGGER_FIRES_ALWAYS &&
		(form->tgtype & ~(TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT)) == EVENTS(trigger->for_rows) &&
		form->tgattr.dim1 == 0 && !OidIsValid(form->tgconstraint) &&
		heap_attisnull(row, Anum_pg_trigger_tgqual, NULL);
	return trigger;
}

/* Of one table, or with InvalidOid of all, in the order of their OIDs. */
static List *
read_attachments(Oid relid)
{
	List *attachments = NIL;
	Attachment *current = NULL;
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	Relation index = index_open(TriggerRelidNameIndexId, AccessShareLock);
	ScanKeyData of_table;
	HeapTuple row;

	ScanKeyInit(&of_table, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));

	SysScanDesc scan =
		systable_beginscan_ordered(catalog, index, NULL, OidIsValid(relid) ? 1 : 0, &of_table);

	while ((row = systable_getnext_ordered(scan, ForwardScanDirection)))
	{
		Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(row);

		if (form->tgisinternal || !function_has_symbol(form->tgfoid, TRIGGER_SYMBOL))
			continue;
		if (!current || current->relid != form->tgrelid)
		{
			current = palloc(sizeof(*current));
			*current = (Attachment){form->tgrelid, read_options(row, RelationGetDescr(catalog))};
			attachments = lappend(attachments, current);
		}
		current->triggers = lappend(current->triggers, read_trigger(row));
	}

	systable_endscan_ordered(scan);
	index_close(index, AccessShareLock);
	table_close(catalog, AccessShareLock);
	return attachments;
}

/* NULL if the table has no trigger of ours. */
Attachment *
attachment_of(Oid relid)
{
	List *attachments = OidIsValid(relid) ? read_attachments(relid) : NIL;

	return attachments ? linitial(attachments) : NULL;
}

List *
attachments_all(void)
{
	return read_attachments(InvalidOid);
}

/* NULL if the table has just been dropped. */
char *
attachment_namespace(Oid relid, const AttachOptions *options)
{
	if (options->namespace)
		return pstrdup(options->namespace);

	char *schema = get_namespace_name(get_rel_namespace(relid));
	char *table = get_rel_name(relid);

	return schema && table ? psprintf("%s.%s", schema, table) : NULL;
}

/* The row trigger or the truncate trigger; NULL if it has been dropped. */
const AttachedTrigger *
attachment_trigger(const Attachment *attachment, bool for_rows)
{
	ListCell *cell;

	foreach (cell, attachment ? attachment->triggers : NIL)
		if (((AttachedTrigger *) lfirst(cell))->for_rows == for_rows)
			return lfirst(cell);
	return NULL;
}

/* NULL if both triggers are in force. */
const char *
attachment_problem(const Attachment *attachment)
{
	if (!attachment)
		return "it is not attached";

	for (int for_rows = true; for_rows >= false; for_rows--)
	{
		const AttachedTrigger *trigger = attachment_trigger(attachment, for_rows);

		if (!trigger)
			return psprintf("its %s trigger is missing; reconcile the table",
							for_rows ? "row" : "truncate");
		if (!trigger->in_force)
			return psprintf("its trigger \"%s\" is disabled, altered or not enabled ALWAYS; "
							"reconcile the table",
							trigger->name);
	}
	return NULL;
}

static void
write_trigger(Relation relation, const AttachOptions *options, Oid function, bool for_rows)
{
	Oid relid = RelationGetRelid(relation);
	const AttachedTrigger *existing = attachment_trigger(attachment_of(relid), for_rows);
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);

	statement->replace = existing != NULL;
	statement->trigname = existing	 ? existing->name
						  : for_rows ? "pg_local_cache_rows"
									 : "pg_local_cache_truncate";
	statement->row = for_rows;
	statement->timing = TRIGGER_TYPE_AFTER;
	statement->events = EVENTS(for_rows) | (for_rows && settings.port ? TRIGGER_TYPE_INSERT : 0);
	statement->args =
		list_make3(makeString(options->writable ? "true" : "false"),
				   makeString(pstrdup(options->namespace ? options->namespace : "")),
				   makeString(pstrdup(options->expiry_column ? options->expiry_column : "")));

	ObjectAddress trigger =
		CreateTriggerFiringOn(statement, NULL, relid, InvalidOid, InvalidOid, InvalidOid, function,
							  InvalidOid, NULL, false, false, TRIGGER_FIRES_ALWAYS);
	ObjectAddress extension;

	/* As ALTER TRIGGER ... DEPENDS ON EXTENSION: DROP EXTENSION then needs no CASCADE. */
	ObjectAddressSet(extension, ExtensionRelationId,
					 getExtensionOfObject(ProcedureRelationId, function));
	recordDependencyOn(&trigger, &extension, DEPENDENCY_AUTO_EXTENSION);
	CommandCounterIncrement();
}

/*
 * Create or repair both triggers. The caller has checked ownership and holds
 * ShareRowExclusiveLock. Nobody is granted the trigger function, since that would let them attach
 * tables unchecked, so this runs as a superuser. It calls no code of the table's owner.
 */
void
attachment_write(Relation relation, const AttachOptions *options, Oid schema)
{
	Caller caller = become_superuser();
	List *name = list_make2(makeString(get_namespace_name(schema)), makeString(TRIGGER_FUNCTION));
	Oid function = LookupFuncName(name, 0, NULL, false);

	if (!function_has_symbol(function, TRIGGER_SYMBOL))
		elog(ERROR, "function %s is not part of pg_local_cache", TRIGGER_FUNCTION);
	write_trigger(relation, options, function, true);
	write_trigger(relation, options, function, false);
	become_caller_again(caller);
}

/* The caller has checked ownership and holds AccessExclusiveLock. */
void
attachment_remove(const Attachment *attachment)
{
	ListCell *cell;

	foreach (cell, attachment->triggers)
	{
		ObjectAddress trigger;

		ObjectAddressSet(trigger, TriggerRelationId, ((AttachedTrigger *) lfirst(cell))->oid);
		performDeletion(&trigger, DROP_RESTRICT, 0);
	}
	CommandCounterIncrement();
}
