/*
 * A client's replies, from being written to being sent.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "resp_output.h"

#define HEADER_LENGTH (MAXINT8LEN + 4)
#define MAX_ERROR_LENGTH 1024

/* Untouched, and so without memory behind it, in all but the workers. */
static char large_buffer[LARGE_OUTPUT_SIZE];
static bool large_is_lent;

void
output_init(Output *output, char *buffer)
{
	*output = (Output){.own = buffer, .data = buffer, .size = OUTPUT_SIZE, .protocol = 2};
}

/* Forget what has been written, sent or not. */
void
output_release(Output *output)
{
	if (output->data == large_buffer)
		large_is_lent = false;
	output->data = output->own;
	output->size = OUTPUT_SIZE;
	output->used = output->sent = 0;
}

bool
output_large_is_free(void)
{
	return !large_is_lent;
}

/* For any reply but MGET's. */
bool
output_has_room(const Output *output)
{
	return output->used + RESP_MAX_VALUE + 2 * HEADER_LENGTH <= OUTPUT_SIZE;
}

void
output_rewind(Output *output, int used)
{
	output->used = used;
	output->overflowed = false;
}

/* As much as the socket takes. False if the client is gone. */
bool
output_send(Output *output, int socket)
{
	if (output->sent < output->used)
	{
		ssize_t sent =
			send(socket, output->data + output->sent, output->used - output->sent, MSG_NOSIGNAL);

		if (sent < 0)
			return errno == EAGAIN || errno == EINTR;
		output->sent += sent;
	}
	if (output->sent == output->used)
		output_release(output);
	return true;
}

static inline bool
reserve(Output *output, int length)
{
	if (unlikely(output->used + length > output->size) && !large_is_lent)
	{
		large_is_lent = true;
		output->data = memcpy(large_buffer, output->own, output->used);
		output->size = LARGE_OUTPUT_SIZE;
	}
	output->overflowed |= output->used + length > output->size;
	return !output->overflowed;
}

static inline void
put_line(Output *output, const char *bytes, int length)
{
	memcpy(output->data + output->used, bytes, length);
	memcpy(output->data + output->used + length, "\r\n", 2);
	output->used += length + 2;
}

static inline void
add_header(Output *output, char type, int64 number)
{
	if (!reserve(output, HEADER_LENGTH))
		return;
	output->data[output->used++] = type;
	output->used += pg_lltoa(number, output->data + output->used);
	put_line(output, "", 0);
}

static void
add_line(Output *output, char type, const char *line)
{
	if (!reserve(output, strlen(line) + 3))
		return;
	output->data[output->used++] = type;
	put_line(output, line, strlen(line));
}

void
output_status(Output *output, const char *status)
{
	add_line(output, '+', status);
}

/* A message may quote the client, who must not be able to end the line or break its encoding. */
void
output_error(Output *output, const char *format, ...)
{
	char message[MAX_ERROR_LENGTH];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);

	for (char *at = message, *end = at + strlen(message); at < end;)
	{
		int length = pg_encoding_verifymbchar(PG_UTF8, at, end - at);

		if (length < 0 || *at == '\r' || *at == '\n')
			*at = ' ';
		at += Max(length, 1);
	}
	add_line(output, '-', message);
}

void
output_integer(Output *output, int64 number)
{
	add_header(output, ':', number);
}

void
output_bulk(Output *output, const char *bytes, int length)
{
	add_header(output, '$', length);
	if (reserve(output, length + 2))
		put_line(output, bytes, length);
}

void
output_text(Output *output, const char *string)
{
	output_bulk(output, string, strlen(string));
}

void
output_null(Output *output)
{
	if (output->protocol == 3)
		add_line(output, '_', "");
	else
		add_header(output, '$', -1);
}

void
output_array(Output *output, int count)
{
	add_header(output, '*', count);
}

void
output_map(Output *output, int pairs)
{
	if (output->protocol == 3)
		add_header(output, '%', pairs);
	else
		output_array(output, pairs * 2);
}
