/* The conditions by which statements match keys. */
#ifndef DELTA_LOAD_WRITERS_MATCHING_H
#define DELTA_LOAD_WRITERS_MATCHING_H

#include "writers/write.h"

extern char *sql_key_match(const Write *write, const char *table, const char *rows);
extern char *sql_same_key(const Write *write);
extern char *sql_near_rows(const Write *write);

#endif
