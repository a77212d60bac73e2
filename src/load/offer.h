/* The option "columns": which columns the source offers a target. */
#ifndef DELTA_LOAD_LOAD_OFFER_H
#define DELTA_LOAD_LOAD_OFFER_H

#include "load/load.h"

extern bool takes_unnamed_columns(const Definition *def);
extern bool is_named_column(const Load *load, const Column *column);
extern bool is_left_out(const Load *load, const char *name);
extern List *offered_columns(Load *load);

#endif
