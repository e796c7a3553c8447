/*
 * All attachments, remembered, so that a session can attach many tables at a steady cost.
 */
#ifndef LOCAL_CACHE_ROSTER_H
#define LOCAL_CACHE_ROSTER_H

#include "nodes/pg_list.h"

/* What attachments_all gives, in any order. It lasts until the next call. */
extern List *roster_get(void);

#endif
