/*
 * Running a RESP command's work in a transaction of its own.
 */
#ifndef LOCAL_CACHE_RESP_TRANSACTION_H
#define LOCAL_CACHE_RESP_TRANSACTION_H

#include "resp_output.h"
#include "resp_parse.h"

typedef void (*Work)(Output *output, const Slice *arguments, int count);

extern void transactions_init(void);

/* If the work or its commit fails, what it has written is replaced by an error. */
extern void transaction_run(Work work, Output *output, const Slice *arguments, int count);

/* A client's UTF-8 as a string in the database's encoding. Raises an error if it is not valid. */
extern char *client_text(Slice utf8);

extern void require_acceptable_role(int level);

#endif
