/* Foreign keys that lead from a target back to itself, or to another load's target. */
#ifndef DELTA_LOAD_WRITERS_CASCADE_H
#define DELTA_LOAD_WRITERS_CASCADE_H

#include "writers/statements.h"

extern List *follow_actions(Oid relid, bool to_children);
extern bool may_have_foreign_keys(Oid relid);
extern char *self_reference(const Load *load);
extern List *harmful_cascades(const Load *load);
extern void cascade_note_deletes(const Change *change, const char *join, const char *where);
extern void cascade_check(Write *write);

#endif
