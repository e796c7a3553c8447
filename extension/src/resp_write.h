/*
 * SET, DEL and INVALIDATE. Each is the Work of one transaction.
 */
#ifndef LOCAL_CACHE_RESP_WRITE_H
#define LOCAL_CACHE_RESP_WRITE_H

#include "resp_transaction.h"

extern void write_set(Output *output, const Slice *arguments, int count);
extern void write_delete(Output *output, const Slice *keys, int count);
extern void write_invalidate(Output *output, const Slice *arguments, int count);

#endif
