/*
 * A row's JSON, or the fact that there is no such row, as an entry in the store.
 *
 * JSON is cached only where it depends on nothing but the row and the session's settings. An entry
 * carries a fingerprint of those, and is invisible to a session with another.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "json_entry.h"
#include "key.h"

typedef struct Header
{
	uint64 settings;
	TimestampTz expires;
} Header;

static uint64 session_settings;

/* Built-in types, but for those that print the name of something in the catalog. */
static bool
prints_without_the_catalog(Oid type)
{
	type = getBaseType(type);
	if (OidIsValid(get_element_type(type)))
		return prints_without_the_catalog(get_element_type(type));
	return type < FirstGenbkiObjectId && type != ACLITEMOID && !type_is_rowtype(type) &&
		   strncmp(format_type_be(type), "reg", 3) != 0;
}

bool
json_is_cacheable(TupleDesc descriptor)
{
	for (int i = 0; i < descriptor->natts; i++)
		if (!TupleDescAttr(descriptor, i)->attisdropped &&
			!prints_without_the_catalog(TupleDescAttr(descriptor, i)->atttypid))
			return false;
	return true;
}

/* Before using entries, and again whenever a setting may have changed. */
void
json_entry_note_settings(void)
{
	static const char *const names[] = {"TimeZone",			  "DateStyle",	  "IntervalStyle",
										"extra_float_digits", "bytea_output", "lc_monetary"};

	session_settings = 0;
	for (size_t i = 0; i < lengthof(names); i++)
	{
		const char *value = GetConfigOption(names[i], false, false);

		session_settings =
			hash_bytes_extended((const unsigned char *) value, strlen(value), session_settings);
	}
}

/* False if it was written under other settings. */
bool
json_entry_read(const StoreValue *value, JsonEntry *entry)
{
	const Header *header = (const Header *) value->bytes;
	int length = value->length - sizeof(Header);

	*entry = (JsonEntry){length ? value->bytes + sizeof(Header) : NULL, length, header->expires,
						 value->xmin};
	return header->settings == session_settings;
}

bool
json_entry_get(const StoreSpace *space, StoreKey *key, StoreBuffer *buffer, JsonEntry *entry,
			   uint64 *version)
{
	StoreValue value;

	key->form = FORM_JSON;
	return store_get(space, key, buffer, &value, version) && json_entry_read(&value, entry);
}

int
json_entry_length(const JsonEntry *entry)
{
	return sizeof(Header) + entry->length;
}

void
json_entry_put(const StoreSpace *space, StoreKey *key, const JsonEntry *entry, uint64 version)
{
	StoreValue value = {palloc(json_entry_length(entry)), json_entry_length(entry), entry->xmin};

	*(Header *) value.bytes = (Header){session_settings, entry->expires};
	if (entry->json)
		memcpy(value.bytes + sizeof(Header), entry->json, entry->length);
	key->form = FORM_JSON;
	store_put(space, key, &value, version);
}
