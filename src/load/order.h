/* The order in which loads have to run. */
#ifndef DELTA_LOAD_LOAD_ORDER_H
#define DELTA_LOAD_LOAD_ORDER_H

#include "nodes/bitmapset.h"

extern Bitmapset **feeders_of_steps(const List *steps);
extern List *feeders_first(const List *definitions);

#endif
