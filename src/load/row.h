/* The layout of the rows that pass from a reader to a writer. */
#ifndef DELTA_LOAD_LOAD_ROW_H
#define DELTA_LOAD_LOAD_ROW_H

#include "load/load.h"

/*
 * A row of the delta is the mapped columns, the order columns, and then these. A NULL flag is false. Rows
 * that come from a scan go on with the scan's values and its identity columns.
 */
typedef enum Extra
{
	EXTRA_GONE,     /* the key was deleted; only the key is set */
	EXTRA_REPLAYED, /* delivered before a rewind */
	EXTRA_VALID_FROM,
	EXTRA_VALID_TO,
	EXTRA_SEQUENCE, /* place in the order of writing; negative for a bad row, see scan/sieve.c */
	EXTRA_OUTSIDE,  /* fails the filter; a row that is gone may have it set even without a filter */
	DELTA_EXTRAS,
	EXTRA_UNBORN = DELTA_EXTRAS, /* did not exist at the last position */
	EXTRA_OPEN,                  /* stays in the open tail */
	SCAN_EXTRAS
} Extra;

#define extra_at(load, extra)                                                                                \
	(list_length((load)->map.mapped) + list_length((load)->map.order) + (int) (extra))

extern const char *free_alias(const Load *load, const char *name);
extern const char *free_column(const Load *load, const char *name);
extern const char *delta_column_name(const Load *load, int index);
extern List *delta_columns(const Load *load);
extern void take_key(const Load *load, Row row, Row key);
extern void put_key(const Load *load, Row key, Row row);
extern int compare_leading(const List *order, Row a, Row b);
extern int compare_keys_of(const Load *load, const List *columns, Row a, Row b);
extern int version_index(const Load *load);

#endif
