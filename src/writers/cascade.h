/* Foreign keys that lead from a target back to itself, or to another load's target. */
#ifndef DELTA_LOAD_WRITERS_CASCADE_H
#define DELTA_LOAD_WRITERS_CASCADE_H

#include "writers/statements.h"

/* A table to which a relation is linked by foreign keys that have an action. */
typedef struct Reached
{
	Oid relid;
	char *key;            /* the name of a foreign key by which the way leaves the relation */
	bool is_own;          /* it is the relation itself, or lies behind it */
	bool indirect;        /* some way to it leads through the rows of another table */
	bool on_delete;       /* the first key of some way acts on a delete */
	int64 changes_before; /* its count of changed rows before the actions fired */
} Reached;

extern List *follow_actions(Oid relid, bool to_children, const Joint *joint);
extern bool may_have_foreign_keys(Oid relid);
extern char *self_reference(const Load *load);
extern bool has_harmful_delete_action(Write *write);
extern void cascade_note_deletes(const Change *change, const char *join, const char *condition);
extern void cascade_note_updates(Write *write, const char *condition);
extern void cascade_prepare(Write *write);
extern void cascade_note_row(Write *write, Row old, const Row *new);
extern bool fires_actions_at_once(const Load *load);
extern void cascade_before_joined(Write *write);
extern void cascade_after_joined(Write *write);
extern void cascade_before_triggers(Write *write);
extern void cascade_after_triggers(Write *write);

#endif
