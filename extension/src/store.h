/*
 * The shared store: bytes under keys, with versions. It knows nothing of SQL.
 */
#ifndef LOCAL_CACHE_STORE_H
#define LOCAL_CACHE_STORE_H

#include "shared_memory.h"

#define STORE_MAX_KEY_LENGTH 1024
#define STORE_MAX_VALUE_LENGTH 8192
#define STORE_MINIMUM_SIZE ((Size) 1024 * 1024)

/* A key may have a value in each. Invalidation goes by hash, and drops both. */
typedef enum Form
{
	FORM_ROW,
	FORM_JSON,
} Form;

typedef struct StoreKey
{
	uint64 hash;
	Form form;
	int length;
	char bytes[STORE_MAX_KEY_LENGTH];
} StoreKey;

/* One table's entries of one epoch. */
typedef struct StoreSpace
{
	int table;
	uint64 epoch;
	uint32 shape; /* seeds the checksum, so bytes stored for another row shape fail it */
} StoreSpace;

typedef struct StoreValue
{
	char *bytes; /* MAXALIGNed */
	int length;
	uint64 xmin;
} StoreValue;

/* Room for any entry. */
typedef struct StoreBuffer
{
	uint64 words[(64 + STORE_MAX_KEY_LENGTH + STORE_MAX_VALUE_LENGTH) / sizeof(uint64)];
} StoreBuffer;

extern void store_lay_out(Layout *layout, Size available);
extern int64 store_capacity(void);

/* Each step of a lookup waits for memory. Asking ahead, in this order, overlaps the waits. */
extern void store_prefetch_bucket(uint64 hash);
extern bool store_prefetch_entry(uint64 hash, Form form);
extern void store_prefetch_all(const uint64 *hashes, int count, Form preferred);
extern bool store_get(const StoreSpace *space, const StoreKey *key, StoreBuffer *buffer,
					  StoreValue *value, uint64 *version);
extern bool store_version_is(uint64 hash, uint64 version);
extern uint64 store_position_count(void);
extern bool store_at(const StoreSpace *space, uint64 position, StoreKey *key, StoreValue *value);

extern bool store_has_room(const StoreKey *key, int value_length);
extern bool store_admits(const StoreKey *key, int value_length);
extern bool store_put(const StoreSpace *space, const StoreKey *key, const StoreValue *value,
					  uint64 version);
extern int store_invalidate(uint64 hash);

#endif
