/*
 * A row's JSON, or the fact that there is no such row, as an entry in the store.
 *
 * JSON is cached only where it depends on nothing but the row and the session's settings. An entry
 * carries a fingerprint of those, its style.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "json_entry.h"
#include "key.h"

/* The JSON follows as a text value, unless there is no such row. */
typedef struct Header
{
	uint64 style;
	TimestampTz expires;
} Header;

/* Built-in types, but for those that print the name of something in the catalog. */
static bool
prints_without_the_catalog(Oid type)
{
	type = getBaseType(type);
	if (OidIsValid(get_element_type(type)))
		return prints_without_the_catalog(get_element_type(type));

	switch (type)
	{
		case ACLITEMOID:
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case REGNAMESPACEOID:
		case REGOPERATOROID:
		case REGOPEROID:
		case REGPROCEDUREOID:
		case REGPROCOID:
		case REGROLEOID:
		case REGTYPEOID:
			return false;
		default:
			return type < FirstGenbkiObjectId && !type_is_rowtype(type);
	}
}

/* A virtual column is computed for each reader, who must have the right to run its functions. */
bool
json_is_cacheable(TupleDesc descriptor)
{
	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(descriptor, i);

		if (!column->attisdropped && (column->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL ||
									  !prints_without_the_catalog(column->atttypid)))
			return false;
	}
	return true;
}

static inline uint64
hash_string(const char *string, uint64 seed)
{
	return hash_bytes_extended((const unsigned char *) string, strlen(string), seed);
}

/*
 * All that an entry made now would depend on, beside the row. That includes the expiry column,
 * since a reader's lock does not keep the table from being attached with another.
 */
uint64
json_style(AttrNumber expiry_attnum)
{
	int numbers[] = {DateStyle,			 DateOrder,	   IntervalStyle,
					 extra_float_digits, bytea_output, expiry_attnum};
	uint64 style = hash_bytes_extended((const unsigned char *) numbers, sizeof(numbers), 0);

	return hash_string(locale_monetary, hash_string(pg_get_timezone_name(session_timezone), style));
}

JsonEntry
json_entry_of(const StoreValue *value)
{
	Header *header = (Header *) value->bytes;

	return (JsonEntry){header->style, value->length > sizeof(Header) ? (text *) (header + 1) : NULL,
					   header->expires, value->xmin};
}

/* Of whatever style. The entry lies in the buffer. */
bool
json_entry_get(const StoreSpace *space, StoreKey *key, StoreBuffer *buffer, JsonEntry *entry,
			   uint64 *version)
{
	StoreValue value;

	key->form = FORM_JSON;
	if (!store_get(space, key, buffer, &value, version))
		return false;
	*entry = json_entry_of(&value);
	return true;
}

int
json_entry_length(const JsonEntry *entry)
{
	return sizeof(Header) + (entry->json ? VARSIZE(entry->json) : 0);
}

void
json_entry_put(const StoreSpace *space, StoreKey *key, const JsonEntry *entry, uint64 version)
{
	StoreValue value = {palloc(json_entry_length(entry)), json_entry_length(entry), entry->xmin};

	*(Header *) value.bytes = (Header){entry->style, entry->expires};
	if (entry->json)
		memcpy(value.bytes + sizeof(Header), entry->json, VARSIZE(entry->json));
	key->form = FORM_JSON;
	store_put(space, key, &value, version);
}
