/*
 * A libFuzzer target for both RESP parsers. Every input is tried as a request and as a key.
 *
 * Buffers are allocated to their exact size, so that ASan sees a step past either end.
 */
#undef NDEBUG
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "resp_parse.h"

/* The longest that a byte becomes in JSON: \u001f. */
#define ESCAPE_LENGTH 6
#define PUNCTUATION_LENGTH 16

static Request whole, other;

static char *
exact_copy(Slice text, int length)
{
	return memcpy(malloc(length), text.bytes, length);
}

static bool
lies_within(Slice part, const char *start, int length)
{
	return part.length >= 0 && part.bytes >= start && part.bytes + part.length <= start + length;
}

static void
check_same_arguments(void)
{
	assert(other.count == whole.count);
	for (int i = 0; i < whole.count; i++)
		assert(slices_equal(other.arguments[i], whole.arguments[i]));
}

/* With only so many bytes received, the parser waits or comes to the same verdict. */
static void
check_prefix(Slice input, int length, int limit, const char *verdict)
{
	char *prefix = exact_copy(input, length);
	const char *problem = resp_parse_request((Slice){prefix, length}, limit, &other);

	if (problem)
		assert(verdict);
	else if (verdict || whole.length == 0 || length < whole.length)
		assert(other.length == 0);
	else
	{
		assert(other.length == whole.length);
		check_same_arguments();
	}
	free(prefix);
}

/* An array is its arguments and nothing more, so writing them out again gives the same request. */
static void
check_request_round_trip(void)
{
	char *written = malloc(whole.length + 1);
	int length = sprintf(written, "*%d\r\n", whole.count);

	for (int i = 0; i < whole.count; i++)
	{
		length += sprintf(written + length, "$%d\r\n", whole.arguments[i].length);
		memcpy(written + length, whole.arguments[i].bytes, whole.arguments[i].length);
		length += whole.arguments[i].length;
		length += sprintf(written + length, "\r\n");
	}
	assert(!resp_parse_request((Slice){written, length}, RESP_MAX_REQUEST, &other));
	assert(other.length == length);
	check_same_arguments();
	free(written);
}

static void
check_request(Slice input, int limit, uint32_t chance)
{
	const char *verdict = resp_parse_request(input, limit, &whole);
	bool is_complete = !verdict && whole.length > 0;

	/* Otherwise a client with a full buffer would wait for ever. */
	assert(verdict || is_complete || input.length < limit);
	if (is_complete)
	{
		assert(whole.length <= input.length && whole.length <= limit);
		assert(whole.count >= 0 && whole.count <= RESP_MAX_ARGUMENTS);
		for (int i = 0; i < whole.count; i++)
			assert(lies_within(whole.arguments[i], input.bytes, whole.length));
		check_prefix(input, whole.length, limit, NULL);
		check_prefix(input, whole.length - 1, limit, NULL);
		if (input.bytes[0] == '*')
			check_request_round_trip();
	}
	check_prefix(input, chance % (input.length + 1), limit, verdict);
}

static char *
write_string(char *out, Slice string, char follower)
{
	*out++ = '"';
	for (int i = 0; i < string.length; i++)
	{
		unsigned char c = string.bytes[i];

		if (c < ' ' || c == '"' || c == '\\')
			out += sprintf(out, "\\u%04x", c);
		else
			*out++ = c;
	}
	*out++ = '"';
	*out++ = follower;
	return out;
}

/* Spelled another way, it is the same key. */
static void
check_key_round_trip(const WireKey *key, int input_length)
{
	char *written = malloc(input_length * ESCAPE_LENGTH + key->count * PUNCTUATION_LENGTH);
	char *out = written + sprintf(written, RESP_KEY_PREFIX);
	WireKey again;

	memcpy(out, key->table.bytes, key->table.length);
	out += key->table.length;
	out += sprintf(out, ":{");
	for (int i = 0; i < key->count; i++)
	{
		out = write_string(out, key->names[i], ':');
		out = write_string(out, key->values[i], i + 1 < key->count ? ',' : '}');
	}

	char *scratch = malloc(out - written);

	assert(!resp_parse_key((Slice){written, out - written}, scratch, &again));
	assert(again.count == key->count && slices_equal(again.table, key->table));
	for (int i = 0; i < key->count; i++)
		assert(slices_equal(again.names[i], key->names[i]) &&
			   slices_equal(again.values[i], key->values[i]));
	free(scratch);
	free(written);
}

static void
check_key(Slice input)
{
	char *scratch = malloc(input.length);
	WireKey key;

	if (!resp_parse_key(input, scratch, &key))
	{
		assert(key.count >= 1 && key.count <= RESP_MAX_KEY_FIELDS);
		assert(lies_within(key.table, input.bytes, input.length));
		for (int i = 0; i < key.count; i++)
		{
			assert(lies_within(key.names[i], scratch, input.length) ||
				   lies_within(key.names[i], input.bytes, input.length));
			assert(lies_within(key.values[i], scratch, input.length) ||
				   lies_within(key.values[i], input.bytes, input.length));
			/* As a C string it would name another row. */
			assert(!memchr(key.values[i].bytes, '\0', key.values[i].length));
		}
		check_key_round_trip(&key, input.length);
	}
	free(scratch);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Slice input = {(const char *) data, size};
	uint32_t chance = size;

	for (size_t i = 0; i < size && i < 64; i++)
		chance = chance * 31 + data[i];

	check_request(input, RESP_MAX_REQUEST, chance);
	/* A small limit brings its edge within reach of short inputs. */
	check_request(input, 1 + (chance >> 8) % 64, chance);
	check_key(input);
	return 0;
}
