/*
 * A row as the text that row_to_json would give this caller.
 *
 * The work that row_to_json repeats for every value, finding out what its type needs, is done once.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/jsonapi.h"
#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/json.h"
#include "utils/jsonb.h"
#include "utils/rel.h"

#include "compat.h"
#include "row_json.h"

typedef struct ColumnWriter
{
	int position;
	Oid type;
	int label_end;		   /* in the writer's labels */
	FmgrInfo function;	   /* for the types that need one */
	ExprState *expression; /* of a virtual generated column */
} ColumnWriter;

struct RowWriter
{
	StringInfoData buffer;
	StringInfoData labels; /* what precedes each value, end to end */
	ExprContext *context;  /* if a column has an expression */
	int column_count;
	ColumnWriter columns[FLEXIBLE_ARRAY_MEMBER];
};

/* The function that write_value calls for this type, if any. */
static Oid
function_for(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case JSONBOID:
			return InvalidOid;
		case FLOAT4OID:
			return F_FLOAT4OUT;
		case FLOAT8OID:
			return F_FLOAT8OUT;
		case NUMERICOID:
			return F_NUMERIC_OUT;
		case UUIDOID:
			return F_UUID_OUT;
		default:
			return F_TO_JSON;
	}
}

static void
write_quoted(StringInfo buffer, const char *needs_no_escapes)
{
	appendStringInfoCharMacro(buffer, '"');
	appendStringInfoString(buffer, needs_no_escapes);
	appendStringInfoCharMacro(buffer, '"');
}

static void
write_value(StringInfo buffer, ColumnWriter *column, Datum value)
{
	char scratch[MAXDATELEN + 1];
	char *printed;
	text *rendered;
	Jsonb *document;

	switch (column->type)
	{
		case BOOLOID:
			appendStringInfoString(buffer, DatumGetBool(value) ? "true" : "false");
			break;
		case INT2OID:
			appendBinaryStringInfo(buffer, scratch, pg_lltoa(DatumGetInt16(value), scratch));
			break;
		case INT4OID:
			appendBinaryStringInfo(buffer, scratch, pg_lltoa(DatumGetInt32(value), scratch));
			break;
		case INT8OID:
			appendBinaryStringInfo(buffer, scratch, pg_lltoa(DatumGetInt64(value), scratch));
			break;
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			escape_json_text(buffer, DatumGetTextPP(value));
			break;
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			write_quoted(buffer, JsonEncodeDateTime(scratch, value, column->type, NULL));
			break;
		case JSONBOID:
			document = DatumGetJsonbP(value);
			JsonbToCString(buffer, &document->root, VARSIZE(document));
			break;
		case FLOAT4OID:
		case FLOAT8OID:
		case NUMERICOID:
			printed = OutputFunctionCall(&column->function, value);
			if (IsValidJsonNumber(printed, strlen(printed)))
				appendStringInfoString(buffer, printed);
			else
				write_quoted(buffer, printed);
			break;
		case UUIDOID:
			write_quoted(buffer, OutputFunctionCall(&column->function, value));
			break;
		default:
			rendered = DatumGetTextPP(FunctionCall1(&column->function, value));
			appendBinaryStringInfo(buffer, VARDATA_ANY(rendered), VARSIZE_ANY_EXHDR(rendered));
	}
}

static void
add_column(RowWriter *writer, Relation relation, Form_pg_attribute attribute)
{
	ColumnWriter *column = &writer->columns[writer->column_count++];
	Oid function = function_for(attribute->atttypid);
	Var *reference = makeVar(1, attribute->attnum, attribute->atttypid, attribute->atttypmod,
							 attribute->attcollation, 0);

	column->position = attribute->attnum - 1;
	column->type = attribute->atttypid;

	appendStringInfoChar(&writer->labels, writer->column_count == 1 ? '{' : ',');
	escape_json(&writer->labels, NameStr(attribute->attname));
	appendStringInfoChar(&writer->labels, ':');
	column->label_end = writer->labels.len;

	if (OidIsValid(function))
		fmgr_info(function, &column->function);
	/* to_json learns its argument's type from the call's expression. */
	if (function == F_TO_JSON)
		column->function.fn_expr = (Node *) makeFuncExpr(
			function, JSONOID, list_make1(reference), InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);

	if (attribute->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
	{
		Node *expression = expand_generated_columns_in_expr((Node *) reference, relation, 1);

		column->expression = ExecInitExpr(expression_planner((Expr *) expression), NULL);
		if (!writer->context)
			writer->context = CreateStandaloneExprContext();
	}
}

/* For a table with at least one column. */
RowWriter *
row_writer_create(Relation relation)
{
	int natts = RelationGetNumberOfAttributes(relation);
	RowWriter *writer = palloc0(sizeof(RowWriter) + natts * sizeof(ColumnWriter));

	initStringInfo(&writer->buffer);
	initStringInfo(&writer->labels);
	for (int i = 0; i < natts; i++)
		if (!TupleDescAttr(RelationGetDescr(relation), i)->attisdropped)
			add_column(writer, relation, TupleDescAttr(RelationGetDescr(relation), i));
	return writer;
}

/* The result is the writer's, and lasts until the next call. */
text *
row_writer_json(RowWriter *writer, TupleTableSlot *row)
{
	StringInfo buffer = &writer->buffer;
	int label_start = 0;

	resetStringInfo(buffer);
	appendStringInfoSpaces(buffer, VARHDRSZ);
	slot_getallattrs(row);

	for (ColumnWriter *column = writer->columns; column < writer->columns + writer->column_count;
		 column++)
	{
		Datum value = row->tts_values[column->position];
		bool is_null = row->tts_isnull[column->position];

		if (column->expression)
		{
			writer->context->ecxt_scantuple = row;
			value = ExecEvalExpr(column->expression, writer->context, &is_null);
		}

		appendBinaryStringInfo(buffer, writer->labels.data + label_start,
							   column->label_end - label_start);
		label_start = column->label_end;
		if (is_null)
			appendStringInfoString(buffer, "null");
		else
			write_value(buffer, column, value);
	}

	appendStringInfoCharMacro(buffer, '}');
	SET_VARSIZE(buffer->data, buffer->len);
	return (text *) buffer->data;
}

void
row_writer_end(RowWriter *writer)
{
	if (writer->context)
		FreeExprContext(writer->context, true);
}

text *
json_in_utf8(text *json)
{
	char *converted = pg_server_to_any(VARDATA(json), VARSIZE(json) - VARHDRSZ, PG_UTF8);

	return converted == VARDATA(json) ? json : cstring_to_text(converted);
}
