/*
 * The text form of a text[], quickly where it holds JSON objects as mget's result does.
 */
#ifndef LOCAL_CACHE_ARRAY_TEXT_H
#define LOCAL_CACHE_ARRAY_TEXT_H

/* What array_out returns for it. */
extern char *array_text(Datum array);

#endif
