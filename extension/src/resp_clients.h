/*
 * A worker's connections: their buffers, their turns and their deadlines.
 */
#ifndef LOCAL_CACHE_RESP_CLIENTS_H
#define LOCAL_CACHE_RESP_CLIENTS_H

#include "datatype/timestamp.h"

/* A client's events carry its number, which is not negative. */
extern void clients_init(int epoll);
extern void clients_add(int socket, TimestampTz now);
extern void clients_handle(int number, uint32 events, TimestampTz now);

/* Returns whether any are still queued. */
extern bool clients_serve_queue(TimestampTz now);
extern void clients_drop_overdue(TimestampTz now);

#endif
