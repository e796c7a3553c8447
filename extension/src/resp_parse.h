/*
 * Reading what a RESP client sends. Plain C without PostgreSQL, so that it can be fuzzed alone.
 */
#ifndef LOCAL_CACHE_RESP_PARSE_H
#define LOCAL_CACHE_RESP_PARSE_H

#include <stdbool.h>
#include <string.h>

#define RESP_MAX_REQUEST (64 * 1024)
/* The shortest argument, "$0\r\n\r\n", has six bytes. */
#define RESP_MAX_ARGUMENTS (RESP_MAX_REQUEST / 6)
#define RESP_MAX_KEY_FIELDS 16
#define RESP_KEY_PREFIX "CRUD:"

typedef struct Slice
{
	const char *bytes;
	int length;
} Slice;

typedef struct Request
{
	int length; /* of input; zero if the request is not all there yet */
	int count;
	Slice arguments[RESP_MAX_ARGUMENTS];
} Request;

/* CRUD:database.schema.table:{"column":value,...} */
typedef struct WireKey
{
	Slice table; /* database.schema.table */
	int count;
	Slice names[RESP_MAX_KEY_FIELDS];
	Slice values[RESP_MAX_KEY_FIELDS]; /* a string's characters, or a number as written */
} WireKey;

static inline bool
slices_equal(Slice a, Slice b)
{
	return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

static inline int
hex_digit(char c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

/* Both return NULL or what is wrong. Their slices point into the input or the scratch space. */
extern const char *resp_parse_request(Slice input, int limit, Request *request);
extern const char *resp_parse_key(Slice input, char *scratch_as_long_as_input, WireKey *key);

#endif
