/*
 * An attachment as the catalog records it: two triggers, with the options as their arguments.
 */
#ifndef LOCAL_CACHE_ATTACHMENT_H
#define LOCAL_CACHE_ATTACHMENT_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

typedef struct AttachOptions
{
	bool writable;
	const char *namespace;	   /* NULL for the default, which follows renames */
	const char *expiry_column; /* or NULL */
} AttachOptions;

typedef struct AttachedTrigger
{
	Oid oid;
	char *name;
	bool for_rows; /* otherwise for TRUNCATE */
	bool on_insert;
	bool in_force;
} AttachedTrigger;

typedef struct Attachment
{
	Oid relid;
	AttachOptions options;
	List *triggers; /* of AttachedTrigger; never empty */
} Attachment;

extern Attachment *attachment_of(Oid relid);
extern List *attachments_all(void);

extern char *attachment_namespace(Oid relid, const AttachOptions *options);
extern const AttachedTrigger *attachment_trigger(const Attachment *attachment, bool for_rows);
extern const char *attachment_problem(const Attachment *attachment);

extern void attachment_write(Relation relation, const AttachOptions *options, Oid schema);
extern void attachment_remove(const Attachment *attachment);

#endif
