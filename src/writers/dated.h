/* Write mode history with the option valid_from. */
#ifndef DELTA_LOAD_WRITERS_DATED_H
#define DELTA_LOAD_WRITERS_DATED_H

#include "writers/write.h"

extern char *sql_row_date(const Load *load, const char *rows);
extern char *sql_covers_date(const Load *load);
extern void write_dated_versions(Write *write);

#endif
