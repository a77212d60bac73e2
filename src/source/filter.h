/* Which part of a filter may run on the other server. */
#ifndef DELTA_LOAD_SOURCE_FILTER_H
#define DELTA_LOAD_SOURCE_FILTER_H

#include "source/source.h"

extern void remote_ship_filter(Source *source, const char *alias, const char *filter);

#endif
