/*
 * Which tables can be cached. Each function returns NULL, or a clause that says why not.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "common/hashfn.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "eligibility.h"
#include "visibility.h"

static const char *
kind_problem(char relkind)
{
	switch (relkind)
	{
		case RELKIND_RELATION:
			return NULL;
		case RELKIND_VIEW:
			return "it is a view";
		case RELKIND_MATVIEW:
			return "it is a materialized view";
		case RELKIND_FOREIGN_TABLE:
			return "it is a foreign table";
		case RELKIND_PARTITIONED_TABLE:
			return "it is partitioned";
		default:
			return "it is not a table";
	}
}

const char *
table_problem(Relation relation)
{
	Oid relid = RelationGetRelid(relation);
	Form_pg_class form = relation->rd_rel;

	if (kind_problem(form->relkind))
		return kind_problem(form->relkind);
	if (relid < FirstNormalObjectId || IsCatalogNamespace(form->relnamespace))
		return "it is a system table";
	if (form->relpersistence == RELPERSISTENCE_TEMP)
		return "it is temporary";
	if (relation->rd_tableam != GetHeapamTableAmRoutine())
		return "it is not a heap table";
	if (form->relrowsecurity)
		return "it has row-level security";
	if (form->relispartition)
		return "it is a partition";
	if (has_superclass(relid))
		return "it inherits from another table";
	if (find_inheritance_children(relid, NoLock) != NIL)
		return "another table inherits from it";

	Oid extension = getExtensionOfObject(RelationRelationId, relid);

	if (OidIsValid(extension))
		return psprintf("it belongs to extension \"%s\"", get_extension_name(extension));
	return NULL;
}

/*
 * A table can gain a child or join an extension under a weak lock. Any other problem in this file
 * takes a lock that ends the serving, so a served table needs no more than this look.
 */
bool
table_may_have_lapsed(Oid relid)
{
	return has_subclass(relid) || OidIsValid(getExtensionOfObject(RelationRelationId, relid));
}

static Oid
index_row_oid(HeapTuple index_row, TupleDesc catalog, AttrNumber vector, int position)
{
	bool is_null;
	Datum oids = heap_getattr(index_row, vector, catalog, &is_null);

	return ((oidvector *) DatumGetPointer(oids))->values[position];
}

static const char *
key_column_problem(Relation relation, HeapTuple index_row, TupleDesc catalog, int position,
				   KeyColumn *column)
{
	AttrNumber attnum = ((Form_pg_index) GETSTRUCT(index_row))->indkey.values[position];

	if (attnum <= 0)
		return "its primary key has an expression";

	/* Copied, since the catalog lookups below can rebuild the relation's descriptor. */
	FormData_pg_attribute attribute = *TupleDescAttr(RelationGetDescr(relation), attnum - 1);
	const char *name = NameStr(attribute.attname);
	Oid opclass = index_row_oid(index_row, catalog, Anum_pg_index_indclass, position);

	*column = (KeyColumn){
		.attnum = attnum,
		.kind = key_kind_of_type(attribute.atttypid),
		.integer_width = attribute.attbyval ? attribute.attlen : 0,
		.collation = index_row_oid(index_row, catalog, Anum_pg_index_indcollation, position),
	};

	if (column->kind == KEY_UNSUPPORTED)
		return psprintf("key column \"%s\" has type %s, not smallint, integer, bigint, text, "
						"varchar, char or uuid",
						name, format_type_be(attribute.atttypid));
	if (OidIsValid(column->collation) && !get_collation_isdeterministic(column->collation))
		return psprintf("key column \"%s\" has a nondeterministic collation", name);
	if (get_opclass_family(opclass) !=
		lookup_type_cache(attribute.atttypid, TYPECACHE_BTREE_OPFAMILY)->btree_opf)
		return psprintf("key column \"%s\" does not use the default B-tree operator class", name);
	return NULL;
}

static const char *
index_problem(Relation relation, HeapTuple index_row, TupleDesc catalog, PrimaryKey *key,
			  KeyIndex *index)
{
	Form_pg_index form = (Form_pg_index) GETSTRUCT(index_row);

	if (!form->indisvalid)
		return "its primary-key index is not valid";
	if (!form->indimmediate)
		return "its primary key is deferrable";
	if (form->indisexclusion)
		return "its primary key is not a B-tree";
	if (!heap_attisnull(index_row, Anum_pg_index_indpred, NULL))
		return "its primary key is partial";
	if (form->indnkeyatts > MAX_KEY_COLUMNS)
		return psprintf("its primary key has %d columns, and the limit is %d", form->indnkeyatts,
						MAX_KEY_COLUMNS);

	for (int i = 0; i < form->indnkeyatts; i++)
	{
		const char *problem = key_column_problem(relation, index_row, catalog, i, &key->columns[i]);

		if (problem)
			return problem;
	}

	key->column_count = form->indnkeyatts;
	key->signature =
		hash_bytes((unsigned char *) key->columns, key->column_count * sizeof(KeyColumn));
	*index = (KeyIndex){
		.oid = form->indexrelid,
		.xmin = widen_xid(HeapTupleHeaderGetXmin(index_row->t_data)),
		.check_xmin = form->indcheckxmin,
	};
	return NULL;
}

/*
 * Also describes the key, which has no columns if there is a problem. One scan of pg_index sees
 * exactly one primary key even while REINDEX CONCURRENTLY swaps it; cached rows might show none.
 */
const char *
primary_key_problem(Relation relation, PrimaryKey *key, KeyIndex *index)
{
	const char *problem = "it has no primary key";
	Relation catalog = table_open(IndexRelationId, AccessShareLock);
	ScanKeyData of_table;
	HeapTuple row;

	*key = (PrimaryKey){.relid = RelationGetRelid(relation)};
	ScanKeyInit(&of_table, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(key->relid));

	SysScanDesc scan = systable_beginscan(catalog, IndexIndrelidIndexId, true, NULL, 1, &of_table);

	while ((row = systable_getnext(scan)))
		if (((Form_pg_index) GETSTRUCT(row))->indisprimary)
			problem = index_problem(relation, row, RelationGetDescr(catalog), key, index);

	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return problem;
}

const char *
expiry_column_problem(Relation relation, const char *name, AttrNumber *attnum)
{
	*attnum = InvalidAttrNumber;
	if (!name)
		return NULL;

	AttrNumber found = attnameAttNum(relation, name, false);

	if (found == InvalidAttrNumber)
		return psprintf("its expiry column \"%s\" does not exist", name);

	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(relation), found - 1);

	if (column->atttypid != TIMESTAMPTZOID || column->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
		return psprintf("its expiry column \"%s\" is not a stored timestamptz", name);

	*attnum = found;
	return NULL;
}
