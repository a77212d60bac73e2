/* Dealing with changes that make loaded rows wrong without a write to the source. */
#ifndef DELTA_LOAD_RUN_DOUBT_H
#define DELTA_LOAD_RUN_DOUBT_H

#include "catalog/note.h"
#include "run/drift.h"

extern void doubt_values(Drift *drift, const char *name, bool unrelated, const char *reason);
extern void check_key(Drift *drift);
extern void follow_premises(Drift *drift);
extern void follow_note(Drift *drift, const LoadNote *note);

#endif
