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
#include "funcapi.h"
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

static void
check_privileges(Relation relation)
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
}

static void
check_mapping(Relation relation, Mapping *mapping)
{
	if (!mapping->attached || mapping->key.column_count == 0 ||
		(mapping->expires && mapping->expiry_attnum == InvalidAttrNumber))
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "get rows of", RelationGetRelid(relation),
			   mapping_problem(relation, mapping));
}

void
json_reader_check(Relation relation, Mapping *mapping)
{
	check_privileges(relation);
	mapping_get(relation, mapping);
	check_mapping(relation, mapping);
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

	check_privileges(relation);
	lookup_begin(lookup, relation, GetActiveSnapshot());
	check_mapping(relation, mapping);
	lookup->for_resp = for_resp;

	/* Row security, child tables and the like are PostgreSQL's to apply. */
	bool is_plain = mapping->cacheable && mapping_index_is_usable(mapping) &&
					(RelationIsPermanent(relation) || !RecoveryInProgress());

	reader->writer = NULL;
	reader->query = is_plain
						? NULL
						: psprintf("SELECT t.* FROM %s AS t WHERE %s AND %s", table_name(relid),
								   key_condition_sql(mapping), unexpired_condition_sql(mapping));
	reader->shares_json = is_plain && lookup_uses_cache(lookup) && mapping->json_is_cacheable &&
						  (for_resp || GetDatabaseEncoding() == PG_UTF8);
	reader->style = json_style(mapping->expiry_attnum);
}

void
json_reader_end(JsonReader *reader)
{
	if (reader->writer)
		row_writer_end(reader->writer);
	lookup_end(&reader->lookup);
	table_close(reader->lookup.relation, NoLock);
}

static bool
is_too_wide(const JsonReader *reader, TupleTableSlot *row)
{
	return reader->lookup.for_resp && row_is_wider_than(row, WIDEST_RESP_ROW);
}

static text *
in_callers_encoding(const JsonReader *reader, text *json)
{
	return reader->lookup.for_resp ? json_in_utf8(json) : json;
}

static text *
print_result(JsonReader *reader, SPITupleTable *result)
{
	TupleTableSlot *row =
		MakeSingleTupleTableSlot(BlessTupleDesc(result->tupdesc), &TTSOpsHeapTuple);
	text *json = &json_too_wide;

	if (!is_too_wide(reader, ExecStoreHeapTuple(result->vals[0], row, false)))
		json = in_callers_encoding(reader, DatumGetTextP(DirectFunctionCall1(
											   row_to_json, ExecFetchSlotHeapTupleDatum(row))));
	ExecDropSingleTupleTableSlot(row);
	return json;
}

static text *
read_by_query(JsonReader *reader, Datum *values)
{
	const PrimaryKey *key = &reader->lookup.mapping.key;
	MemoryContext caller = CurrentMemoryContext;
	Oid types[MAX_KEY_COLUMNS];

	for (int i = 0; i < key->column_count; i++)
		types[i] = key_value_type(&key->columns[i]);

	SPI_connect();
	if (SPI_execute_with_args(reader->query, key->column_count, types, values, NULL, true, 1) !=
		SPI_OK_SELECT)
		elog(ERROR, "could not run \"%s\"", reader->query);
	MemoryContextSwitchTo(caller);

	text *json = SPI_processed > 0 ? print_result(reader, SPI_tuptable) : NULL;

	SPI_finish();
	reader->lookup.bypasses++;
	return json;
}

static text *
print_row(JsonReader *reader, TupleTableSlot *row)
{
	if (is_too_wide(reader, row))
		return &json_too_wide;
	if (!reader->writer)
	{
		MemoryContext caller = MemoryContextSwitchTo(reader->lookup.context);

		reader->writer = row_writer_create(reader->lookup.relation);
		MemoryContextSwitchTo(caller);
	}
	return in_callers_encoding(reader, row_writer_json(reader->writer, row));
}

static TimestampTz
expiry_of(const Mapping *mapping, TupleTableSlot *row)
{
	bool is_null = true;
	Datum expiry =
		row && mapping->expires ? slot_getattr(row, mapping->expiry_attnum, &is_null) : 0;

	return is_null ? DT_NOEND : DatumGetTimestampTz(expiry);
}

static inline bool
has_passed(TimestampTz expiry)
{
	return expiry != DT_NOEND && expiry <= GetCurrentTransactionStartTimestamp();
}

/* SQL can do without JSON entries, so it makes one only of a row that has hit, and in spare room.
 */
static bool
is_worth_sharing(Finding *finding, const JsonEntry *entry)
{
	return finding->source == SOURCE_STORE &&
		   store_has_room(&finding->key, json_entry_length(entry));
}

/* The row with that key, or NULL. It lasts until the next call. */
text *
json_reader_row(JsonReader *reader, Datum *values)
{
	Lookup *lookup = &reader->lookup;
	Finding finding;
	JsonEntry entry;

	if (reader->query)
		return read_by_query(reader, values);

	bool has_entry =
		reader->shares_json && key_encode(&lookup->mapping.key, values, &finding.key) &&
		json_entry_get(&lookup->space, &finding.key, &reader->buffer, &entry, &finding.version);

	/* Absence is not believed here: this snapshot may be older than the delete. */
	if (has_entry && entry.style == reader->style && entry.json &&
		snapshot_sees(lookup->snapshot, entry.xmin))
	{
		lookup->hits++;
		return has_passed(entry.expires) ? NULL : entry.json;
	}

	/* RESP needs the entry to hit without a transaction, so it takes the place of any other. */
	bool must_share = reader->shares_json && lookup->for_resp;
	bool may_share = reader->shares_json && !has_entry;
	TupleTableSlot *row = lookup_find(lookup, values, &finding);

	entry = (JsonEntry){.style = reader->style, .expires = expiry_of(&lookup->mapping, row)};
	if (!must_share)
	{
		lookup_offer_row(lookup, values, &finding);
		if (!row || has_passed(entry.expires))
			return NULL;
	}

	entry.json = row ? print_row(reader, row) : NULL;
	if (entry.json != &json_too_wide &&
		(must_share || (may_share && is_worth_sharing(&finding, &entry))) &&
		lookup_may_publish(lookup, values, &finding, json_entry_length(&entry)))
	{
		entry.xmin = finding.xmin;
		json_entry_put(&lookup->space, &finding.key, &entry, finding.version);
	}
	return has_passed(entry.expires) ? NULL : entry.json;
}
