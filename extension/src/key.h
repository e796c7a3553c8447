/*
 * Primary-key values: their canonical form, their order and how the index finds them.
 *
 * A key value is a Datum of its kind's type. All integers are widened to int8, and strings are
 * detoasted. Two keys are equal for the index exactly when their canonical bytes are.
 */
#ifndef LOCAL_CACHE_KEY_H
#define LOCAL_CACHE_KEY_H

#include "access/attnum.h"
#include "access/skey.h"
#include "executor/tuptable.h"
#include "utils/array.h"

#include "store.h"

#define MAX_KEY_COLUMNS 16
#define MAX_BATCH_KEYS 1024

typedef enum KeyKind
{
	KEY_UNSUPPORTED,
	KEY_INTEGER,
	KEY_TEXT,
	KEY_BPCHAR,
	KEY_UUID,
} KeyKind;

typedef struct KeyColumn
{
	AttrNumber attnum;
	uint8 kind;
	uint8 integer_width;
	Oid collation;
} KeyColumn;

typedef struct PrimaryKey
{
	Oid relid;
	int column_count;
	uint32 signature; /* a hash of the columns */
	KeyColumn columns[MAX_KEY_COLUMNS];
} PrimaryKey;

/* An array's elements, as they are: not yet key values. */
typedef struct Elements
{
	Oid type;
	Datum *values;
	bool *nulls;
	int count;
} Elements;

extern Elements elements_of(ArrayType *array);

extern KeyKind key_kind_of_type(Oid type);
extern KeyKind key_kind_of_equality(Oid function);
extern Oid key_value_type(const KeyColumn *column);

extern int key_position_of(const PrimaryKey *key, AttrNumber attnum);

extern Datum key_value(Datum datum, Oid type);
extern Datum key_value_of_text(const KeyColumn *column, char *string);
extern void key_values_of_row(const PrimaryKey *key, TupleTableSlot *row, Datum *values);
extern int key_values_sort(const KeyColumn *column, Datum *values, int count);

extern bool key_encode(const PrimaryKey *key, const Datum *values, StoreKey *encoded);
extern void key_decode(const PrimaryKey *key, const StoreKey *encoded, Datum *values);
extern void key_scan_init(const PrimaryKey *key, ScanKey scan_keys);

#endif
