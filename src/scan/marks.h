/* Comparing a scan's values with marks, and marks with each other. */
#ifndef DELTA_LOAD_SCAN_MARKS_H
#define DELTA_LOAD_SCAN_MARKS_H

#include "scan/scan.h"

typedef struct Mark
{
	List *values; /* NIL lies below everything; may be a prefix of the delta value */
	bool open;    /* rows equal to it belong to the tail */
} Mark;

extern char *sql_compare(const SourceScan *scan, const char *symbol, const List *bound);
extern char *sql_in_tail(const SourceScan *scan, Mark mark);
extern int compare_bounds(const Load *load, const SourceScan *scan, const List *a, const List *b);
extern bool mark_is_higher(const Load *load, const SourceScan *scan, Mark a, Mark b);

#endif
