/*
 * How the cache learns of writes.
 */
#ifndef LOCAL_CACHE_TRIGGER_H
#define LOCAL_CACHE_TRIGGER_H

#include "nodes/execnodes.h"

/* For a statement whose executor has just started. */
extern void trigger_add_conditions(EState *estate);

#endif
