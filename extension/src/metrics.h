/*
 * The gauges and counters, by name.
 */
#ifndef LOCAL_CACHE_METRICS_H
#define LOCAL_CACHE_METRICS_H

/* The text of stats(). It reads no catalog. */
extern char *metrics_json(void);

#endif
