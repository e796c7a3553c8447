/*
 * All attachments, remembered, so that a session can attach many tables at a steady cost.
 *
 * Any change to a table's triggers is announced, also when it is rolled back. Only those tables
 * are read again.
 */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/memutils.h"

#include "attachment.h"
#include "roster.h"

#define MAX_CHANGES 256

static MemoryContext context;
static List *roster;
static int rereads; /* each leaves garbage in the context */

static Oid changes[MAX_CHANGES];
static int change_count;
static bool has_lost_track = true;

static void
note_change(Datum unused, Oid relid)
{
	if (!OidIsValid(relid) || change_count == MAX_CHANGES)
		has_lost_track = true;
	else if (change_count == 0 || changes[change_count - 1] != relid)
		changes[change_count++] = relid;
}

static void
read_again(Oid relid)
{
	Attachment *attachment = attachment_of(relid);
	ListCell *cell;

	foreach (cell, roster)
		if (((Attachment *) lfirst(cell))->relid == relid)
			roster = foreach_delete_current(roster, cell);
	if (attachment)
		roster = lappend(roster, attachment);
	rereads++;
}

List *
roster_get(void)
{
	static bool was_interrupted;

	if (!context)
	{
		context = AllocSetContextCreate(TopMemoryContext, "pg_local_cache roster",
										ALLOCSET_DEFAULT_SIZES);
		CacheRegisterRelcacheCallback(note_change, (Datum) 0);
	}
	AcceptInvalidationMessages();

	bool starts_over =
		has_lost_track || was_interrupted || rereads > 2 * list_length(roster) + MAX_CHANGES;
	MemoryContext caller = MemoryContextSwitchTo(context);

	was_interrupted = true;
	if (starts_over)
	{
		MemoryContextReset(context);
		has_lost_track = false;
		change_count = rereads = 0;
		roster = attachments_all();
	}
	while (change_count > 0)
		read_again(changes[--change_count]);
	was_interrupted = false;

	MemoryContextSwitchTo(caller);
	return roster;
}
