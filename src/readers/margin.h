/* How far below a settled value the mark has to stay. */
#ifndef DELTA_LOAD_READERS_MARGIN_H
#define DELTA_LOAD_READERS_MARGIN_H

#include "scan/marks.h"

extern Oid leading_type(const Load *load);
extern bool type_is_number(Oid type);
extern void check_lookback(const Load *load);
extern Mark mark_for(const Load *load, const Source *source, List *values);

#endif
