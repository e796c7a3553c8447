/*
 * The RESP commands, and a connection's state between them.
 */
#include "postgres.h"

#include "counters.h"
#include "key.h"
#include "metrics.h"
#include "pg_local_cache.h"
#include "resp_commands.h"
#include "resp_read.h"
#include "resp_token.h"
#include "resp_workers.h"
#include "resp_write.h"
#include "settings.h"

#define MAX_FAILED_ATTEMPTS 5
/* Enough for HELLO with the longest token, and little for a stranger to make us parse. */
#define MAX_UNAUTHENTICATED_REQUEST 4096
#define GETS_AT_ONCE 32
#define ANY_NUMBER RESP_MAX_ARGUMENTS
/* Clients choose what to send by this. */
#define IMITATED_VERSION "7.0.0"

/* A command has one of the three ways to run. */
typedef struct Command
{
	const char *name;
	int fewest_arguments;
	int most_arguments;
	bool before_authentication;
	void (*local)(Session *session, const Slice *arguments, int count);
	Work in_transaction;
	ReadKind read;
} Command;

static Request request;

static inline bool
is_word(Slice text, const char *word)
{
	return text.length == (int) strlen(word) && pg_strncasecmp(text.bytes, word, text.length) == 0;
}

static bool
is_exactly(Slice text, const char *string)
{
	return slices_equal(text, (Slice){string, strlen(string)});
}

/* Replies only if it fails. */
static bool
authenticate(Session *session, const Slice *user, Slice token)
{
	if (token_matches(token) &&
		(!user || is_exactly(*user, "default") || is_exactly(*user, settings.role)))
		return session->authenticated = true;

	counter_add(COUNTER_authentication_failures, 1);
	output_error(&session->output, "WRONGPASS invalid username-password pair");
	session->ended = ++session->failed_attempts >= MAX_FAILED_ATTEMPTS;
	return false;
}

static void
auth(Session *session, const Slice *arguments, int count)
{
	if (authenticate(session, count == 2 ? &arguments[0] : NULL, arguments[count - 1]))
		output_status(&session->output, "OK");
}

static void
describe_server(Output *output)
{
	static const char *const fields[] = {"server", "pg_local_cache", "version", IMITATED_VERSION,
										 "mode",   "standalone",	 "role",	"master"};

	output_map(output, lengthof(fields) / 2 + 3);
	for (size_t i = 0; i < lengthof(fields); i++)
		output_text(output, fields[i]);
	output_text(output, "proto");
	output_integer(output, output->protocol);
	output_text(output, "id");
	output_integer(output, 0);
	output_text(output, "modules");
	output_array(output, 0);
}

static void
hello(Session *session, const Slice *arguments, int count)
{
	Output *output = &session->output;

	if (count > 0 && !is_word(arguments[0], "2") && !is_word(arguments[0], "3"))
	{
		output_error(output, "NOPROTO unsupported protocol version");
		return;
	}
	for (int i = 1; i < count; i += is_word(arguments[i], "AUTH") ? 3 : 2)
	{
		if (is_word(arguments[i], "AUTH") && i + 2 < count)
		{
			if (!authenticate(session, &arguments[i + 1], arguments[i + 2]))
				return;
		}
		else if (!is_word(arguments[i], "SETNAME") || i + 1 == count)
		{
			output_error(output, "ERR syntax error in HELLO");
			return;
		}
	}

	if (!session->authenticated)
	{
		output_error(output, "NOAUTH HELLO needs AUTH, or a connection that has authenticated");
		return;
	}
	if (count > 0)
		output->protocol = arguments[0].bytes[0] - '0';
	describe_server(output);
}

static void
quit(Session *session, const Slice *arguments, int count)
{
	output_status(&session->output, "OK");
	session->ended = true;
}

static void
echo(Session *session, const Slice *arguments, int count)
{
	if (count == 0)
		output_status(&session->output, "PONG");
	else
		output_bulk(&session->output, arguments[0].bytes, arguments[0].length);
}

static void
info(Session *session, const Slice *arguments, int count)
{
	output_text(
		&session->output,
		psprintf("# Server\r\nredis_version:" IMITATED_VERSION "\r\nredis_mode:standalone\r\n"
				 "pg_local_cache_build:%s\r\nloading:0\r\nrole:master\r\nconnected_clients:%d\r\n",
				 build_id, workers_totals().clients));
}

static void
stats(Session *session, const Slice *arguments, int count)
{
	output_text(&session->output, metrics_json());
}

/* Names are accepted and forgotten. Tracking is refused, or a client would trust its own cache. */
static void
client(Session *session, const Slice *arguments, int count)
{
	if (is_word(arguments[0], "SETNAME") || is_word(arguments[0], "SETINFO"))
		output_status(&session->output, "OK");
	else if (is_word(arguments[0], "GETNAME"))
		output_null(&session->output);
	else if (is_word(arguments[0], "ID"))
		output_integer(&session->output, 0);
	else
		output_error(&session->output, "ERR unknown subcommand of CLIENT");
}

/* It describes no command, in the shape that each subcommand has in Redis. */
static void
command(Session *session, const Slice *arguments, int count)
{
	if (count > 0 && is_word(arguments[0], "DOCS"))
		output_map(&session->output, 0);
	else if (count > 0 && is_word(arguments[0], "COUNT"))
		output_integer(&session->output, 0);
	else if (count == 0 || is_word(arguments[0], "LIST"))
		output_array(&session->output, 0);
	else if (is_word(arguments[0], "INFO"))
	{
		output_array(&session->output, count - 1);
		for (int i = 1; i < count; i++)
			output_null(&session->output);
	}
	else
		output_error(&session->output, "ERR unknown subcommand of COMMAND");
}

static void
select_database(Session *session, const Slice *arguments, int count)
{
	if (is_word(arguments[0], "0"))
		output_status(&session->output, "OK");
	else
		output_error(&session->output, "ERR DB index is out of range");
}

static void
multi(Session *session, const Slice *arguments, int count)
{
	session->in_multi = true;
	output_error(&session->output, "ERR MULTI is not supported; use SQL for transactions");
}

/* Clients send a whole transaction without waiting, and will report all of it as failed. */
static void
refuse_in_multi(Session *session, Slice name)
{
	session->in_multi = !is_word(name, "EXEC") && !is_word(name, "DISCARD");
	if (is_word(name, "DISCARD"))
		output_status(&session->output, "OK");
	else if (is_word(name, "EXEC"))
		output_error(&session->output, "EXECABORT MULTI is not supported; nothing was run");
	else
		output_error(&session->output, "ERR not run, because it follows MULTI");
}

static const Command commands[] = {
	{"GET", 1, 1, .read = READ_GET},
	{"MGET", 1, MAX_BATCH_KEYS, .read = READ_MGET},
	{"EXISTS", 1, MAX_BATCH_KEYS, .read = READ_EXISTS},
	{"SET", 2, 2, .in_transaction = write_set},
	{"DEL", 1, MAX_BATCH_KEYS, .in_transaction = write_delete},
	{"INVALIDATE", 1, 1, .in_transaction = write_invalidate},
	{"AUTH", 1, 2, true, auth},
	{"HELLO", 0, 6, true, hello},
	{"QUIT", 0, 0, true, quit},
	{"PING", 0, 1, false, echo},
	{"ECHO", 1, 1, false, echo},
	{"INFO", 0, ANY_NUMBER, false, info},
	{"STAT", 0, 0, false, stats},
	{"STATS", 0, 0, false, stats},
	{"CLIENT", 1, ANY_NUMBER, false, client},
	{"COMMAND", 0, ANY_NUMBER, false, command},
	{"SELECT", 1, 1, false, select_database},
	{"MULTI", 0, ANY_NUMBER, false, multi},
};

/* The request's command, or NULL after saying why it will not run. */
static const Command *
admit(Session *session)
{
	Output *output = &session->output;
	Slice name = request.arguments[0];
	int count = request.count - 1;
	const Command *found = NULL;

	for (size_t i = 0; !found && i < lengthof(commands); i++)
		if (is_word(name, commands[i].name))
			found = &commands[i];

	if (!session->authenticated && !(found && found->before_authentication))
		output_error(output, "NOAUTH Authentication required.");
	else if (session->in_multi && !(found && found->local == quit))
		refuse_in_multi(session, name);
	else if (!found)
		output_error(output, "ERR unknown command '%.*s'", Min(name.length, 64), name.bytes);
	else if (count > found->most_arguments && found->most_arguments == MAX_BATCH_KEYS)
		output_error(output, "ERR %s takes at most %d keys", found->name, MAX_BATCH_KEYS);
	else if (count > found->most_arguments && found->in_transaction == write_set)
		output_error(output,
					 "ERR SET takes no options; a row expires by its table's expiry column");
	else if (count < found->fewest_arguments || count > found->most_arguments)
		output_error(output, "ERR wrong number of arguments for '%s' command", found->name);
	else
		return found;
	return NULL;
}

static inline void
consume(Slice *input, int length)
{
	input->bytes += length;
	input->length -= length;
}

static inline bool
request_is_get(void)
{
	return request.length > 0 && request.count == 2 && is_word(request.arguments[0], "GET");
}

/* The request is a GET. Answer it and those that follow it, as far as they hit. */
static bool
run_gets(Session *session, Slice *input, int *allowance)
{
	Slice keys[GETS_AT_ONCE];
	Slice after[GETS_AT_ONCE];
	Slice rest = *input;
	int count = 0;

	do
	{
		consume(&rest, request.length);
		keys[count] = request.arguments[1];
		after[count++] = rest;
	} while (count < Min(GETS_AT_ONCE, *allowance) &&
			 !resp_parse_request(rest, RESP_MAX_REQUEST, &request) && request_is_get());

	int done = read_gets_from_store(&session->output, keys, count);

	if (done > 0)
		*input = after[done - 1];
	else
		resp_parse_request(*input, RESP_MAX_REQUEST, &request);
	*allowance -= done;
	return done > 0;
}

static Outcome
run_command(Session *session, const Command *found, bool may_use_database)
{
	Output *output = &session->output;
	const Slice *arguments = request.arguments + 1;
	int count = request.count - 1;

	if (found->local)
		found->local(session, arguments, count);
	else if (found->in_transaction || found->read == READ_GET ||
			 !read_from_store(found->read, output, arguments, count))
	{
		if (!may_use_database)
			return COMMAND_NEEDS_DATABASE;
		if (found->in_transaction)
			transaction_run(found->in_transaction, output, arguments, count);
		else
			read_from_database(found->read, output, arguments, count);
		return COMMAND_USED_DATABASE;
	}
	return COMMANDS_RAN;
}

Outcome
commands_run(Session *session, Slice *input, int *allowance, bool may_use_database)
{
	Output *output = &session->output;
	int reply_start = output->used;
	int limit = session->authenticated ? RESP_MAX_REQUEST : MAX_UNAUTHENTICATED_REQUEST;
	const char *problem = resp_parse_request(*input, limit, &request);

	if (problem)
	{
		counter_add(COUNTER_protocol_errors, 1);
		output_error(output, "ERR Protocol error: %s (a request has at most %d bytes)", problem,
					 limit);
		session->ended = true;
		return COMMANDS_RAN;
	}
	if (request.length == 0)
		return COMMAND_INCOMPLETE;
	if (session->authenticated && !session->in_multi && request_is_get() &&
		run_gets(session, input, allowance))
		return COMMANDS_RAN;

	const Command *found = request.count > 0 ? admit(session) : NULL;
	Outcome outcome = found ? run_command(session, found, may_use_database) : COMMANDS_RAN;

	/* Only a read can be this long, so running it again does no harm. */
	if (output->overflowed || output->used - reply_start > RESP_MAX_REPLY)
	{
		output_rewind(output, reply_start);
		if (output->size < LARGE_OUTPUT_SIZE)
			return COMMAND_NEEDS_LARGE_OUTPUT;
		output_error(output, "ERR the reply would be longer than %d bytes", RESP_MAX_REPLY);
	}
	if (outcome != COMMAND_NEEDS_DATABASE)
	{
		consume(input, request.length);
		(*allowance)--;
	}
	return outcome;
}
