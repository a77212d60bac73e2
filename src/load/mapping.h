/* Which source column or expression goes to which target column, and what identifies a row. */
#ifndef DELTA_LOAD_LOAD_MAPPING_H
#define DELTA_LOAD_LOAD_MAPPING_H

#include "load/load.h"

extern Column *source_column(const Load *load, const char *name, const char *option);
extern List *managed_columns(const Load *load);
extern void load_map(Load *load, const struct Reader *reader, const struct Writer *writer);
extern void load_match_target(Load *load);
extern List *load_premises(const Load *load);
extern struct Query *mapping_query(const Load *load, const Source *source);

#endif
