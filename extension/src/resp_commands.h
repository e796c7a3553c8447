/*
 * The RESP commands, and a connection's state between them.
 */
#ifndef LOCAL_CACHE_RESP_COMMANDS_H
#define LOCAL_CACHE_RESP_COMMANDS_H

#include "resp_output.h"
#include "resp_parse.h"

typedef struct Session
{
	Output output;
	bool authenticated;
	bool in_multi;
	bool ended; /* nothing more is run; the replies are still to be sent */
	int failed_attempts;
} Session;

typedef enum Outcome
{
	COMMANDS_RAN,
	COMMAND_USED_DATABASE,
	COMMAND_INCOMPLETE,
	COMMAND_NEEDS_DATABASE,
	COMMAND_NEEDS_LARGE_OUTPUT,
} Outcome;

/*
 * Run the next command, or several that hit, taking them off the input and the allowance. The last
 * three outcomes take nothing. The session's output must have room.
 */
extern Outcome commands_run(Session *session, Slice *input, int *allowance, bool may_use_database);

#endif
