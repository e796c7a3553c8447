/*
 * The text form of a text[], quickly where it holds JSON objects as mget's result does.
 *
 * array_out examines each byte twice, first to decide whether its element needs quotes, which is
 * two thirds of the work of an mget. An element that starts with a brace always needs them.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#include "array_text.h"
#include "key.h"

#define WORD ((int) sizeof(uint64))
#define IN_EVERY_BYTE(byte) (UINT64CONST(0x0101010101010101) * (byte))

/* The top bit of each byte of the word that equals this one. */
static inline uint64
bytes_equal_to(uint64 word, char byte)
{
	uint64 differences = word ^ IN_EVERY_BYTE(byte);

	return ~(((differences & IN_EVERY_BYTE(0x7f)) + IN_EVERY_BYTE(0x7f)) | differences) &
		   IN_EVERY_BYTE(0x80);
}

/* Puts a backslash before each quote and backslash, and may scribble on a word past its result. */
static char *
copy_escaped(char *out, const char *in, const char *end)
{
	for (; end - in >= 2 * WORD; in += WORD, out += WORD)
	{
		uint64 word;

		memcpy(&word, in, WORD);
		memcpy(out, &word, WORD);
#ifdef WORDS_BIGENDIAN
		word = pg_bswap64(word);
#endif
		for (uint64 found = bytes_equal_to(word, '"') | bytes_equal_to(word, '\\'); found;
			 found &= found - 1)
		{
			int position = pg_rightmost_one_pos64(found) / BITS_PER_BYTE;

			out++[position] = '\\';
			memcpy(out + position, in + position, WORD);
		}
	}
	for (; in < end; in++)
	{
		if (*in == '"' || *in == '\\')
			*out++ = '\\';
		*out++ = *in;
	}
	return out;
}

/* NULL unless each element is null or starts with a brace. */
static char *
print_objects(ArrayType *array)
{
	Elements elements = elements_of(array);
	/* An element's header makes room for its quotes, and the array's for the braces. */
	Size room = 2 * (Size) VARSIZE(array) + elements.count * strlen("NULL,");

	if (!AllocSizeIsValid(room))
		return NULL;

	char *printed = palloc(room);
	char *out = printed;

	for (int i = 0; i < elements.count; i++)
	{
		text *element = (text *) DatumGetPointer(elements.values[i]);

		*out++ = i == 0 ? '{' : ',';
		if (elements.nulls[i])
			out = stpcpy(out, "NULL");
		else if (VARSIZE_ANY_EXHDR(element) == 0 || *VARDATA_ANY(element) != '{')
			return NULL;
		else
		{
			*out++ = '"';
			out = copy_escaped(out, VARDATA_ANY(element), (char *) element + VARSIZE_ANY(element));
			*out++ = '"';
		}
	}
	strcpy(out, "}");
	return printed;
}

char *
array_text(Datum datum)
{
	ArrayType *array = DatumGetArrayTypeP(datum);
	char *printed = ARR_NDIM(array) == 1 && ARR_LBOUND(array)[0] == 1 && ARR_DIMS(array)[0] > 0
						? print_objects(array)
						: NULL;

	return printed ? printed : OidOutputFunctionCall(F_ARRAY_OUT, PointerGetDatum(array));
}
