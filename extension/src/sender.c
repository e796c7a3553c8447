/*
 * Sending rows of built-in types to the client.
 *
 * PostgreSQL looks up each column's base type and output function for every statement, and copies
 * each value twice on its way out. For the common types those are known, and the bytes the same.
 */
#include "postgres.h"

#include "access/printtup.h"
#include "catalog/pg_type.h"
#include "libpq/libpq.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "array_text.h"
#include "sender.h"

#define ROW_DESCRIPTION_MESSAGE 'T'
#define DATA_ROW_MESSAGE 'D'
#define TEXT_FORMAT 0
#define BINARY_FORMAT 1

typedef struct TypeFunctions
{
	PGFunction output;
	PGFunction send;
} TypeFunctions;

static Datum
text_array_out(PG_FUNCTION_ARGS)
{
	PG_RETURN_CSTRING(array_text(PG_GETARG_DATUM(0)));
}

static Datum
text_array_send(PG_FUNCTION_ARGS)
{
	PG_RETURN_BYTEA_P(OidSendFunctionCall(F_ARRAY_SEND, PG_GETARG_DATUM(0)));
}

/* None of these needs the call information that a catalog lookup would provide. */
static inline TypeFunctions
functions_of(Oid type)
{
	switch (type)
	{
		case BOOLOID:
			return (TypeFunctions){boolout, boolsend};
		case INT2OID:
			return (TypeFunctions){int2out, int2send};
		case INT4OID:
			return (TypeFunctions){int4out, int4send};
		case INT8OID:
			return (TypeFunctions){int8out, int8send};
		case FLOAT4OID:
			return (TypeFunctions){float4out, float4send};
		case FLOAT8OID:
			return (TypeFunctions){float8out, float8send};
		case NUMERICOID:
			return (TypeFunctions){numeric_out, numeric_send};
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case JSONOID:
			return (TypeFunctions){textout, textsend};
		case BYTEAOID:
			return (TypeFunctions){byteaout, byteasend};
		case UUIDOID:
			return (TypeFunctions){uuid_out, uuid_send};
		case DATEOID:
			return (TypeFunctions){date_out, date_send};
		case TIMESTAMPOID:
			return (TypeFunctions){timestamp_out, timestamp_send};
		case TIMESTAMPTZOID:
			return (TypeFunctions){timestamptz_out, timestamptz_send};
		case JSONBOID:
			return (TypeFunctions){jsonb_out, jsonb_send};
		case TEXTARRAYOID:
			return (TypeFunctions){text_array_out, text_array_send};
		default:
			return (TypeFunctions){0};
	}
}

static inline void
add_bytes(StringInfo message, const char *bytes, int length)
{
	if (unlikely(message->maxlen - message->len <= length + (int) sizeof(int32)))
		enlargeStringInfo(message, length + sizeof(int32));
	pq_writeint32(message, length);
	memcpy(message->data + message->len, bytes, length);
	message->len += length;
}

static inline void
add_text(StringInfo message, const char *characters, int length)
{
	const char *converted = pg_server_to_client(characters, length);

	add_bytes(message, converted, converted == characters ? length : strlen(converted));
}

static inline void
add_value(StringInfo message, Datum value, Oid type, int format)
{
	TypeFunctions functions = functions_of(type);
	char digits[MAXINT8LEN + 1];

	if (functions.output == textout)
	{
		/* A string's two formats are the same. */
		text *string = DatumGetTextPP(value);

		add_text(message, VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string));
	}
	else if (format == BINARY_FORMAT)
	{
		bytea *bytes = DatumGetByteaPP(DirectFunctionCall1(functions.send, value));

		add_bytes(message, VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
	}
	else if (type == INT4OID)
		add_bytes(message, digits, pg_ltoa(DatumGetInt32(value), digits));
	else if (type == INT8OID)
		add_bytes(message, digits, pg_lltoa(DatumGetInt64(value), digits));
	else
	{
		char *printed = DatumGetCString(DirectFunctionCall1(functions.output, value));

		add_text(message, printed, strlen(printed));
	}
}

static inline int
format_of(int column)
{
	return ActivePortal->formats ? ActivePortal->formats[column] : TEXT_FORMAT;
}

static bool
send_row(TupleTableSlot *row, DestReceiver *receiver)
{
	Sender *sender = (Sender *) receiver;
	TupleDesc columns = row->tts_tupleDescriptor;
	MemoryContext caller = MemoryContextSwitchTo(sender->per_row);
	StringInfoData message;

	slot_getallattrs(row);
	initStringInfo(&message);
	pq_writeint16(&message, columns->natts);
	for (int i = 0; i < columns->natts; i++)
		if (row->tts_isnull[i])
			pq_sendint32(&message, -1);
		else
			add_value(&message, row->tts_values[i], TupleDescAttr(columns, i)->atttypid,
					  format_of(i));

	pq_putmessage(DATA_ROW_MESSAGE, message.data, message.len);
	MemoryContextSwitchTo(caller);
	return true;
}

/* In the extended protocol the client asks for this by itself. */
static void
describe_rows(DestReceiver *receiver, int operation, TupleDesc columns)
{
	if (receiver->mydest != DestRemote)
		return;

	List *targets = FetchPortalTargetList(ActivePortal);
	StringInfoData message;

	pq_beginmessage(&message, ROW_DESCRIPTION_MESSAGE);
	pq_writeint16(&message, columns->natts);
	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);
		/* Those that are not sent come last. */
		TargetEntry *target = list_nth(targets, i);

		enlargeStringInfo(&message, NAMEDATALEN * MAX_CONVERSION_GROWTH +
										3 * (sizeof(int32) + sizeof(int16)));
		pq_writestring(&message, NameStr(column->attname));
		pq_writeint32(&message, target->resorigtbl);
		pq_writeint16(&message, target->resorigcol);
		pq_writeint32(&message, column->atttypid);
		pq_writeint16(&message, column->attlen);
		pq_writeint32(&message, column->atttypmod);
		pq_writeint16(&message, format_of(i));
	}
	pq_endmessage(&message);
}

static void
shut_down(DestReceiver *receiver)
{
}

/* By its function, since another extension's wrapper may claim the same destination. */
static bool
is_standard_client_receiver(DestReceiver *receiver)
{
	static DestReceiver model;

	if (unlikely(!model.receiveSlot))
		model = *printtup_create_DR(DestRemote);
	return receiver->receiveSlot == model.receiveSlot;
}

bool
sender_init(Sender *sender, QueryDesc *query)
{
	if (!is_standard_client_receiver(query->dest) || !ActivePortal ||
		ActivePortal->queryDesc != query)
		return false;

	for (int i = 0; i < query->tupDesc->natts; i++)
		if (!functions_of(TupleDescAttr(query->tupDesc, i)->atttypid).output ||
			(format_of(i) != TEXT_FORMAT && format_of(i) != BINARY_FORMAT))
			return false;

	*sender = (Sender){
		.receiver = {send_row, describe_rows, shut_down, NULL, query->dest->mydest},
		/* The plan resets it before each row. */
		.per_row = query->planstate->ps_ExprContext->ecxt_per_tuple_memory,
	};
	return true;
}
