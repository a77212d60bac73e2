/* What the code needs to know about types. */
#ifndef DELTA_LOAD_UTIL_TYPES_H
#define DELTA_LOAD_UTIL_TYPES_H

#include "util/column.h"

extern bool type_is_sortable(Oid type);
extern bool type_has_equality(Oid type);
extern bool type_is_integer(Oid type);
extern bool type_is_clock(Oid type);
extern bool type_has_plain_array(Oid type);
extern bool type_widens(const Column *from, const Column *to);
extern bool parse_known_type(const char *name, Oid *type, int32 *typmod);

#endif
