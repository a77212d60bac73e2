/*
 * Loads outside groups whose targets are linked by foreign keys. No order may suit them: a new child needs
 * its parent first, while a deleted parent needs its children to go first. Each would then wait for the other
 * for ever, so run/sync.c runs them together when a foreign key has stopped one.
 */
#include "delta_load.h"

#include "load/links.h"
#include "run/relatives.h"
#include "writers/cascade.h"

/* Can a write to the load's target change another table, through the action of a foreign key? */
bool
acts_on_other_tables(const Definition *def)
{
	if (!OidIsValid(def->target) || get_rel_relkind(def->target) == '\0')
		return false;
	each (Reached, table, follow_actions(def->target, true, NULL))
		if (!table->is_own)
			return true;
	return false;
}

/* Returns the ids of the load and of its owner's active loads outside groups that are linked to it. */
List *
relatives_of(const Definition *def, bool only_scheduled)
{
	List *candidates = list_make1(unconstify(Definition *, def));
	List *ids = NIL;

	each (Definition, other, all_definitions())
		if (other->load_id != def->load_id && other->owner == def->owner && other->active &&
			other->load_group == NULL && (other->schedule || !only_scheduled))
			candidates = lappend(candidates, other);

	Kinship kinship = kinship_of(candidates);

	each (Definition, other, candidates)
		if (kinship.family[index_of(other)] == 0)
			ids = lappend_int(ids, other->load_id);
	return ids;
}
