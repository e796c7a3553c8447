/*
 * Rows as JSON, by key, with the caller's privileges: what get, mget and RESP have in common.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_namespace.h"
#include "executor/spi.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "json_entry.h"
#include "json_reader.h"
#include "reply.h"
#include "resp_output.h"
#include "row_width.h"
#include "visibility.h"

/* A stored value can be several times as long as its JSON: a jsonb array of digits is six. */
#define WIDEST_RESP_ROW (16 * RESP_MAX_VALUE)

text json_too_wide;

void
json_reader_check(Relation relation, Mapping *mapping)
{
	Oid relid = RelationGetRelid(relation);
	Oid schema = RelationGetNamespace(relation);

	/* A regclass can be given by number, which no name lookup has checked. */
	if (object_aclcheck(NamespaceRelationId, schema, GetUserId(), ACL_USAGE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SCHEMA, get_namespace_name(schema));
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ALL) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(relation->rd_rel->relkind),
					   RelationGetRelationName(relation));

	mapping_get(relation, mapping);
	if (!mapping->attached || mapping->key.column_count == 0 ||
		(mapping->expires && mapping->expiry_attnum == InvalidAttrNumber))
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "get rows of", relid,
			   mapping_problem(relation, mapping));
}

static const char *
column_name(const Mapping *mapping, AttrNumber attnum)
{
	return quote_identifier(get_attname(mapping->key.relid, attnum, false));
}

char *
key_condition_sql(const Mapping *mapping)
{
	StringInfoData condition;

	initStringInfo(&condition);
	for (int i = 0; i < mapping->key.column_count; i++)
		appendStringInfo(&condition, "%st.%s OPERATOR(pg_catalog.=) $%d", i ? " AND " : "",
						 column_name(mapping, mapping->key.columns[i].attnum), i + 1);
	return condition.data;
}

const char *
unexpired_condition_sql(const Mapping *mapping)
{
	if (!mapping->expires)
		return "true";
	return psprintf("(t.%s OPERATOR(pg_catalog.>) pg_catalog.now()) IS NOT FALSE",
					column_name(mapping, mapping->expiry_attnum));
}

void
json_reader_begin(JsonReader *reader, Oid relid, bool for_resp)
{
	Relation relation = table_open(relid, AccessShareLock);
	Lookup *lookup = &reader->lookup;
	Mapping *mapping = &lookup->mapping;

	json_reader_check(relation, mapping);
	lookup_begin(lookup, relation, GetActiveSnapshot());
	lookup->for_resp = for_resp;

	/* Row security, child tables and the like are PostgreSQL's to apply. */
	bool is_plain = mapping->cacheable && mapping_index_is_usable(mapping) &&
					(RelationIsPermanent(relation) || !RecoveryInProgress());

	reader->writer = is_plain ? row_writer_create(relation) : NULL;
	reader->query = is_plain ? NULL
							 : psprintf("SELECT pg_catalog.row_to_json(t.*)::pg_catalog.text "
										"FROM %s AS t WHERE %s AND %s",
										table_name(relid), key_condition_sql(mapping),
										unexpired_condition_sql(mapping));
	reader->shares_json =
		for_resp && is_plain && lookup_uses_cache(lookup) && mapping->json_is_cacheable;
}

void
json_reader_end(JsonReader *reader)
{
	if (reader->writer)
		row_writer_end(reader->writer);
	lookup_end(&reader->lookup);
	table_close(reader->lookup.relation, NoLock);
}

static text *
read_by_query(JsonReader *reader, Datum *values)
{
	const PrimaryKey *key = &reader->lookup.mapping.key;
	Oid types[MAX_KEY_COLUMNS];
	text *json = NULL;
	bool is_null;

	for (int i = 0; i < key->column_count; i++)
		types[i] = key_value_type(&key->columns[i]);

	SPI_connect();
	if (SPI_execute_with_args(reader->query, key->column_count, types, values, NULL, true, 1) !=
		SPI_OK_SELECT)
		elog(ERROR, "could not run \"%s\"", reader->query);
	if (SPI_processed > 0)
		json = (text *) DatumGetPointer(SPI_datumTransfer(
			SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null), false, -1));
	SPI_finish();
	reader->lookup.bypasses++;
	return json ? DatumGetTextP(PointerGetDatum(json)) : NULL;
}

static TimestampTz
expiry_of(const Mapping *mapping, TupleTableSlot *row)
{
	bool is_null = true;
	Datum expiry = mapping->expires ? slot_getattr(row, mapping->expiry_attnum, &is_null) : 0;

	return is_null ? DT_NOEND : DatumGetTimestampTz(expiry);
}

static inline bool
has_passed(TimestampTz expiry)
{
	return expiry <= GetCurrentTransactionStartTimestamp();
}

static bool
is_too_wide(const JsonReader *reader, TupleTableSlot *row)
{
	return reader->lookup.for_resp && row_is_wider_than(row, WIDEST_RESP_ROW);
}

/* From the store if this snapshot may use what is there, else from the row, and then into it. */
static text *
read_shared_json(JsonReader *reader, Datum *values)
{
	Lookup *lookup = &reader->lookup;
	Finding finding;
	JsonEntry entry;

	/* Absence is not believed here: this snapshot may be older than the delete. */
	if (key_encode(&lookup->mapping.key, values, &finding.key) &&
		json_entry_get(&lookup->space, &finding.key, NULL, &entry, &finding.version) &&
		entry.json && snapshot_sees(lookup->snapshot, entry.xmin))
	{
		lookup->hits++;
		return has_passed(entry.expires) ? NULL
										 : cstring_to_text_with_len(entry.json, entry.length);
	}

	TupleTableSlot *row = lookup_find(lookup, values, &finding);

	if (row && is_too_wide(reader, row))
		return has_passed(expiry_of(&lookup->mapping, row)) ? NULL : &json_too_wide;

	text *json = row ? json_in_utf8(row_writer_json(reader->writer, row)) : NULL;

	entry = json ? (JsonEntry){VARDATA(json), VARSIZE(json) - VARHDRSZ,
							   expiry_of(&lookup->mapping, row)}
				 : (JsonEntry){.expires = DT_NOEND};
	if (lookup_may_publish(lookup, values, &finding, json_entry_length(&entry)))
	{
		entry.xmin = finding.xmin;
		json_entry_put(&lookup->space, &finding.key, &entry, finding.version);
	}
	return has_passed(entry.expires) ? NULL : json;
}

/* The row with that key, or NULL. It lasts until the next call. */
text *
json_reader_row(JsonReader *reader, Datum *values)
{
	TupleTableSlot *row;
	text *json = NULL;

	if (reader->shares_json)
		return read_shared_json(reader, values);

	if (reader->query)
		json = read_by_query(reader, values);
	else if ((row = lookup_row(&reader->lookup, values)) &&
			 !has_passed(expiry_of(&reader->lookup.mapping, row)))
	{
		if (is_too_wide(reader, row))
			return &json_too_wide;
		json = row_writer_json(reader->writer, row);
	}
	return json && reader->lookup.for_resp ? json_in_utf8(json) : json;
}
