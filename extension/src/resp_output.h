/*
 * A client's replies, from being written to being sent.
 */
#ifndef LOCAL_CACHE_RESP_OUTPUT_H
#define LOCAL_CACHE_RESP_OUTPUT_H

#define RESP_MAX_VALUE (64 * 1024)
#define RESP_MAX_REPLY (8 * 1024 * 1024)
#define OUTPUT_SIZE (128 * 1024)
/* One for each worker, lent to whichever client has an MGET reply that outgrows its own. */
#define LARGE_OUTPUT_SIZE (OUTPUT_SIZE + RESP_MAX_REPLY)

typedef struct Output
{
	char *own;
	char *data; /* its own buffer, or the large one */
	int size;
	int used;
	int sent;
	bool overflowed; /* something did not fit, and was left out */
	int protocol;
} Output;

extern void output_init(Output *output, char *buffer);
extern void output_release(Output *output);
extern bool output_large_is_free(void);
extern bool output_has_room(const Output *output);
extern void output_rewind(Output *output, int used);
extern bool output_send(Output *output, int socket);

extern void output_status(Output *output, const char *status);
extern void output_error(Output *output, const char *format, ...) pg_attribute_printf(2, 3);
extern void output_integer(Output *output, int64 number);
extern void output_bulk(Output *output, const char *bytes, int length);
extern void output_text(Output *output, const char *string);
extern void output_null(Output *output);
extern void output_array(Output *output, int count);
extern void output_map(Output *output, int pairs);

#endif
