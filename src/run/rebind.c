/* by_name: moving a load to the tables that have its names now. */
#include "delta_load.h"

#include "catalog/binding.h"
#include "run/rebind.h"

RedefineHook redefine_hook;

/* Returns the first option for which the definitions have different tables, or NULL. */
static const char *
replaced_option(const Definition *before, const Definition *def)
{
	each (BoundTable, table, bound_tables(def))
		if (*table->relid != *((BoundTable *) list_nth(bound_tables(before), index_of(table)))->relid)
			return table->option;
	return NULL;
}

/*
 * Returns the load's definition with the tables that have its names now, and stores that and the state if one
 * was replaced. The caller holds the load's lock, unless it changes nothing.
 *
 * This is left to the next run, because a rebuild takes several statements, perhaps several transactions, and
 * must neither wait for the load nor fail because of it.
 */
Definition *
follow_names(Definition *before, State *state, bool changes_nothing)
{
	if (!before->by_name)
		return before;

	Definition *def = record_copy(&definition_type, before);

	bindings_resolve(def);

	const char *replaced = replaced_option(before, def);

	if (replaced && changes_nothing)
		load_error(def->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "Run it first.",
				   "its %s was replaced", replaced);
	if (changes_nothing)
		return before;
	if (replaced)
	{
		redefine_hook(def, before, state);
		record_save(&state_type, state);
	}
	else
		bindings_update(def, before);
	if (record_same(&definition_type, def, before))
		return before;
	record_save(&definition_type, def);
	return def;
}
