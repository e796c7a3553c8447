/*
 * Reading what a RESP client sends. Plain C without PostgreSQL, so that it can be fuzzed alone.
 *
 * Keys hold JSON, but PostgreSQL's parser allocates and raises errors, and a hit may do neither.
 */
#include <stddef.h>
#include <string.h>

#include "resp_parse.h"

#define TOO_LONG "request is too long"
#define INCOMPLETE (-1)
#define MALFORMED (-2)

typedef struct Cursor
{
	const char *at;
	const char *end;
} Cursor;

static inline bool
is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/* A line such as "$12\r\n". Lengths past any limit come out as just past it. */
static inline int
read_length(Cursor *in, char marker)
{
	int length = 0;

	if (in->at == in->end)
		return INCOMPLETE;
	if (*in->at++ != marker)
		return MALFORMED;

	const char *first = in->at;

	for (; in->at < in->end && is_digit(*in->at); in->at++)
		if ((length = length * 10 + (*in->at - '0')) > RESP_MAX_REQUEST)
			return RESP_MAX_REQUEST + 1;
	if (in->end - in->at < 2)
		return INCOMPLETE;
	if (in->at == first || in->at[0] != '\r' || in->at[1] != '\n')
		return MALFORMED;
	in->at += 2;
	return length;
}

/* Leaves the request's length zero if the input ends first. */
static const char *
read_array(Cursor *in, int limit, Request *request)
{
	const char *start = in->at;
	int count = read_length(in, '*');

	if (count < 0)
		return count == MALFORMED ? "invalid array length" : NULL;
	if (count > RESP_MAX_ARGUMENTS)
		return TOO_LONG;

	while (request->count < count)
	{
		int length = read_length(in, '$');

		if (length < 0)
			return length == MALFORMED ? "expected a bulk string" : NULL;
		if (length + 2 > limit - (in->at - start))
			return TOO_LONG;
		if (length + 2 > in->end - in->at)
			return NULL;
		if (in->at[length] != '\r' || in->at[length + 1] != '\n')
			return "a bulk string is longer than announced";
		request->arguments[request->count++] = (Slice){in->at, length};
		in->at += length + 2;
	}
	request->length = in->at - start;
	return NULL;
}

/* A line of words, as a person types it. */
static const char *
read_line(Cursor *in, Request *request)
{
	const char *newline = memchr(in->at, '\n', in->end - in->at);
	const char *word = in->at;

	for (const char *at = in->at; newline && at <= newline; at++)
	{
		if (*at != ' ' && *at != '\r' && *at != '\n')
			continue;
		if (at > word && request->count == RESP_MAX_ARGUMENTS)
			return TOO_LONG;
		if (at > word)
			request->arguments[request->count++] = (Slice){word, at - word};
		word = at + 1;
	}
	request->length = newline ? newline + 1 - in->at : 0;
	return NULL;
}

/* The first request in the input, which may take up to limit bytes. */
const char *
resp_parse_request(Slice input, int limit, Request *request)
{
	Cursor in = {input.bytes, input.bytes + (input.length < limit ? input.length : limit)};

	request->length = request->count = 0;
	if (input.length == 0)
		return NULL;

	const char *problem = *in.at == '*' ? read_array(&in, limit, request) : read_line(&in, request);

	return !problem && request->length == 0 && input.length >= limit ? TOO_LONG : problem;
}

static inline void
skip_space(Cursor *in)
{
	while (in->at < in->end &&
		   (*in->at == ' ' || *in->at == '\t' || *in->at == '\r' || *in->at == '\n'))
		in->at++;
}

static inline bool
take(Cursor *in, char expected)
{
	if (in->at == in->end || *in->at != expected)
		return false;
	in->at++;
	return true;
}

static inline bool
take_token(Cursor *in, char expected)
{
	skip_space(in);
	return take(in, expected);
}

/* The four digits after \u, or -1. */
static long
read_code_unit(Cursor *in)
{
	long unit = 0;

	for (int i = 0; i < 4; i++)
	{
		int digit = in->at < in->end ? hex_digit(*in->at++) : -1;

		if (digit < 0)
			return -1;
		unit = unit << 4 | digit;
	}
	return unit;
}

/* What follows \u, as UTF-8. That is always shorter than the escape. */
static bool
unescape_code_point(Cursor *in, char **out)
{
	long point = read_code_unit(in);

	if (point >= 0xD800 && point <= 0xDBFF)
	{
		long low = take(in, '\\') && take(in, 'u') ? read_code_unit(in) : -1;

		if (low < 0xDC00 || low > 0xDFFF)
			return false;
		point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
	}
	else if (point <= 0 || (point >= 0xDC00 && point <= 0xDFFF))
		return false;

	int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

	*(*out)++ = (char) ("\x00\xC0\xE0\xF0"[trailing] | point >> 6 * trailing);
	while (trailing-- > 0)
		*(*out)++ = (char) (0x80 | (point >> 6 * trailing & 0x3F));
	return true;
}

static bool
unescape(Cursor *in, char **out)
{
	static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";

	if (take(in, 'u'))
		return unescape_code_point(in, out);

	const char *found = in->at < in->end ? memchr(written, *in->at++, sizeof(written) - 1) : NULL;

	if (found)
		*(*out)++ = meant[found - written];
	return found != NULL;
}

/* From after the opening quote. The result holds no zero byte. */
static inline bool
read_string(Cursor *in, char **scratch, Slice *string)
{
	const char *plain = in->at;
	char *out = *scratch;

	/* Most have no escapes, and need no copy. */
	while (plain < in->end && *plain != '"' && *plain != '\\' && (unsigned char) *plain >= ' ')
		plain++;
	if (plain < in->end && *plain == '"')
	{
		*string = (Slice){in->at, plain - in->at};
		in->at = plain + 1;
		return true;
	}

	while (in->at < in->end && (unsigned char) *in->at >= ' ')
	{
		char c = *in->at++;

		if (c == '"')
		{
			*string = (Slice){*scratch, out - *scratch};
			*scratch = out;
			return true;
		}
		if (c != '\\')
			*out++ = c;
		else if (!unescape(in, &out))
			return false;
	}
	return false;
}

static inline bool
take_digits(Cursor *in)
{
	const char *first = in->at;

	while (in->at < in->end && is_digit(*in->at))
		in->at++;
	return in->at > first;
}

static inline bool
read_number(Cursor *in, Slice *number)
{
	number->bytes = in->at;
	take(in, '-');
	if (!take(in, '0') && !take_digits(in))
		return false;
	if (take(in, '.') && !take_digits(in))
		return false;
	if (take(in, 'e') || take(in, 'E'))
	{
		if (!take(in, '+'))
			take(in, '-');
		if (!take_digits(in))
			return false;
	}
	number->length = in->at - number->bytes;
	return true;
}

const char *
resp_parse_key(Slice input, char *scratch, WireKey *key)
{
	static const char malformed[] =
		"a key has the form CRUD:database.schema.table:{\"column\":value}";
	const int prefix = sizeof(RESP_KEY_PREFIX) - 1;

	if (input.length < prefix || memcmp(input.bytes, RESP_KEY_PREFIX, prefix) != 0)
		return malformed;

	const char *colon = memchr(input.bytes + prefix, ':', input.length - prefix);

	if (!colon)
		return malformed;

	Cursor in = {colon + 1, input.bytes + input.length};

	key->table = (Slice){input.bytes + prefix, colon - input.bytes - prefix};
	key->count = 0;
	if (!take_token(&in, '{'))
		return malformed;
	do
	{
		int field = key->count++;

		if (field == RESP_MAX_KEY_FIELDS || !take_token(&in, '"') ||
			!read_string(&in, &scratch, &key->names[field]) || !take_token(&in, ':'))
			return malformed;
		if (take_token(&in, '"') ? !read_string(&in, &scratch, &key->values[field])
								 : !read_number(&in, &key->values[field]))
			return "a key's value must be a JSON number or string";
	} while (take_token(&in, ','));

	if (!take(&in, '}'))
		return malformed;
	skip_space(&in);
	return in.at == in.end ? NULL : malformed;
}
