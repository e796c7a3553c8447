/*
 * Letting an hstore come back in the form that it has in a row's JSON.
 *
 * row_to_json prints it as an object, through its cast to json. There is no cast the other way,
 * and json_populate_record takes only the type's own literal.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog.h"
#include "hstore_input.h"
#include "reply.h"

/* Itself, or under any number of domains and arrays. */
static bool
is_hstore(Oid type)
{
	Oid input, parameter;

	if (type < FirstNormalObjectId)
		return false;
	type = getBaseType(type);
	if (type_is_array(type))
		return is_hstore(get_element_type(type));
	getTypeInputInfo(type, &input, &parameter);
	return function_has_symbol(input, "hstore_in");
}

static char *
string_of(const JsonbValue *string)
{
	return pnstrdup(string->val.string.val, string->val.string.len);
}

static void
append_quoted(StringInfo literal, const JsonbValue *string)
{
	appendStringInfoChar(literal, '"');
	for (const char *at = string_of(string); *at; at++)
	{
		if (*at == '"' || *at == '\\')
			appendStringInfoChar(literal, '\\');
		appendStringInfoChar(literal, *at);
	}
	appendStringInfoChar(literal, '"');
}

/* From after the start of an object. NULL if a value is neither a string nor null. */
static char *
read_literal(JsonbIterator **parts)
{
	StringInfoData literal;
	JsonbValue name, value;

	initStringInfo(&literal);
	while (JsonbIteratorNext(parts, &name, true) == WJB_KEY)
	{
		JsonbIteratorNext(parts, &value, true);
		if (literal.len > 0)
			appendStringInfoChar(&literal, ',');
		append_quoted(&literal, &name);
		appendStringInfoString(&literal, "=>");
		if (value.type == jbvString)
			append_quoted(&literal, &value);
		else if (value.type == jbvNull)
			appendStringInfoString(&literal, "NULL");
		else
			return NULL;
	}
	return literal.data;
}

/* Print the value with a string in place of each object. False if it is no hstore's. */
static bool
append_converted(StringInfo json, JsonbValue *value)
{
	check_stack_depth();
	if (value->type != jbvBinary)
	{
		appendStringInfoString(json,
							   json_string(value->type == jbvString ? string_of(value) : NULL));
		return value->type == jbvString || value->type == jbvNull;
	}

	JsonbIterator *parts = JsonbIteratorInit(value->val.binary.data);
	JsonbValue element;

	if (JsonbIteratorNext(&parts, &element, false) == WJB_BEGIN_OBJECT)
	{
		char *literal = read_literal(&parts);

		appendStringInfoString(json, json_string(literal));
		return literal != NULL;
	}

	appendStringInfoChar(json, '[');
	for (int i = 0; JsonbIteratorNext(&parts, &element, true) == WJB_ELEM; i++)
	{
		if (i > 0)
			appendStringInfoChar(json, ',');
		if (!append_converted(json, &element))
			return false;
	}
	appendStringInfoChar(json, ']');
	return true;
}

/* Each such field is given once more. The last one counts, and the others keep their exact text. */
char *
with_hstores_as_literals(Relation relation, char *json)
{
	Jsonb *row = NULL;
	StringInfoData result = {.data = json};

	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
	{
		if (!is_hstore(TupleDescAttr(RelationGetDescr(relation), i)->atttypid))
			continue;
		if (!row)
		{
			row = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(json)));
			initStringInfo(&result);
			appendBinaryStringInfo(&result, json, strrchr(json, '}') - json);
		}

		char *name = get_attname(RelationGetRelid(relation), i + 1, false);
		JsonbValue *field = getKeyJsonValueFromContainer(&row->root, name, strlen(name), NULL);

		if (!field)
			continue;
		appendStringInfo(&result, ",%s:", json_string(name));
		if (!append_converted(&result, field))
			refuse(ERRCODE_INVALID_PARAMETER_VALUE, "write to", RelationGetRelid(relation),
				   psprintf("an hstore in \"%s\" must be an object of strings and nulls", name));
	}
	if (row)
		appendStringInfoChar(&result, '}');
	return result.data;
}
