/* Checking a load's target when the load is defined or edited. */
#ifndef DELTA_LOAD_API_VETTING_H
#define DELTA_LOAD_API_VETTING_H

#include "load/load.h"

extern void batches_check(const Load *load);
extern void target_check(Load *load);

#endif
