/*
 * One backend's view of a table: its key, and whether the catalog allows caching it.
 */
#ifndef LOCAL_CACHE_MAPPING_H
#define LOCAL_CACHE_MAPPING_H

#include "eligibility.h"

/* Plain data, handed out by copy: any catalog access may invalidate the original. */
typedef struct Mapping
{
	PrimaryKey key; /* no columns if the table has no usable key */
	KeyIndex index;
	bool attached;
	bool cacheable;		 /* attached, eligible, and its triggers are in force */
	bool notes_new_keys; /* so that a key's absence can be cached */
	bool json_is_cacheable;
	bool expires;
	AttrNumber expiry_attnum; /* invalid if it expires by a column that is gone */
	Oid row_trigger;
	uint32 shape;
	int table; /* where its shared state was last seen */
} Mapping;

extern const char *server_problem(void);
extern bool database_is_served(void);

extern void mapping_get(Relation relation, Mapping *mapping);
extern const char *mapping_problem(Relation relation, Mapping *mapping);
extern bool mapping_index_is_usable(const Mapping *mapping);

extern uint64 mapping_epoch(Mapping *mapping);
extern const char *mapping_serve(Relation relation, Mapping *mapping);

#endif
