/*
 * The token that RESP clients authenticate with.
 */
#ifndef LOCAL_CACHE_RESP_TOKEN_H
#define LOCAL_CACHE_RESP_TOKEN_H

#include "resp_parse.h"

/* Why there is no usable token, or NULL. */
extern const char *token_problem(void);
extern bool token_matches(Slice offered);

#endif
