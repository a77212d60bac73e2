/* Foreign keys that lead from a target back to itself, or to another load's target. */
#ifndef DELTA_LOAD_WRITERS_CASCADE_H
#define DELTA_LOAD_WRITERS_CASCADE_H

#include "load/load.h"
#include "run/run.h"
#include "writers/statements.h"

extern char *self_reference(const Load *load);
extern void warn_of_cascades(const Load *load);
extern List *harmful_cascades(const Load *load);
extern void cascade_note_deletes(const Change *change, const char *join, const char *where);
extern void cascade_check(Run *run);

#endif
