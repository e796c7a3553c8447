/*
 * GET, MGET and EXISTS.
 */
#ifndef LOCAL_CACHE_RESP_READ_H
#define LOCAL_CACHE_RESP_READ_H

#include "resp_output.h"
#include "resp_parse.h"

typedef enum ReadKind
{
	READ_GET,
	READ_MGET,
	READ_EXISTS,
} ReadKind;

/* These two answer from the store alone, without a transaction, or else write nothing. */
extern int read_gets_from_store(Output *output, const Slice *keys, int count);
extern bool read_from_store(ReadKind kind, Output *output, const Slice *keys, int count);

extern void read_from_database(ReadKind kind, Output *output, const Slice *keys, int count);

#endif
