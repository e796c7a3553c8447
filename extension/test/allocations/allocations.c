/*
 * For tests: a function that counts what its process allocates outside transactions.
 */
#include "postgres.h"

#include "access/xact.h"
#include "fmgr.h"
#include "nodes/memnodes.h"
#include "utils/memutils.h"

PG_MODULE_MAGIC;

#if PG_VERSION_NUM >= 170000
#define ALLOC_PARAMETERS MemoryContext context, Size size, int flags
#define ALLOC_ARGUMENTS context, size, flags
#else
#define ALLOC_PARAMETERS MemoryContext context, Size size
#define ALLOC_ARGUMENTS context, size
#endif

static const MemoryContextMethods *standard;
static MemoryContextMethods counting;
static int64 count;

static void *
count_and_allocate(ALLOC_PARAMETERS)
{
	count += !IsTransactionState();
	return standard->alloc(ALLOC_ARGUMENTS);
}

static void
watch(MemoryContext context)
{
	if (context->methods == standard)
		context->methods = &counting;
	for (MemoryContext child = context->firstchild; child; child = child->nextchild)
		watch(child);
}

PG_FUNCTION_INFO_V1(allocations);

/* Since the first call. */
Datum
allocations(PG_FUNCTION_ARGS)
{
	if (!standard)
	{
		standard = TopMemoryContext->methods;
		counting = *standard;
		counting.alloc = count_and_allocate;
	}
	watch(TopMemoryContext);
	PG_RETURN_INT64(count);
}
