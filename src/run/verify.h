/* verify and repair. */
#ifndef DELTA_LOAD_RUN_VERIFY_H
#define DELTA_LOAD_RUN_VERIFY_H

#include "run/run.h"
#include "run/within.h"

extern void verify_list_faults(Run *run, TypedCondition range, RowCallback on_row, void *arg);
extern void verify_mend_faults(Run *run, TypedCondition range);

#endif
