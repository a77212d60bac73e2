/*
 * Deletes and updates that pass through a foreign key into the target of another load. Outside a group, loads
 * commit one by one, so a parent's delete can arrive before its children have moved.
 */
#include "delta_load.h"

#include "catalog/lock.h"
#include "catalog/query.h"
#include "run/cascades.h"
#include "run/registry.h"
#include "run/run.h"
#include "writers/cascade.h"

/* Is the table the load's target, or behind the view that is? */
bool
load_writes_to(const Definition *def, Oid relid)
{
	return OidIsValid(def->target) &&
		   (def->target == relid ||
			(get_rel_relkind(def->target) != RELKIND_RELATION &&
			 list_member_oid(relations_behind(list_make1_oid(def->target), false), relid)));
}

/*
 * Is it certain that the source rows of `child` have changed too, once their parent has left the target of
 * `parent`? A foreign key between the sources sees to that, unless the parent only left a filter.
 */
static bool
children_follow_in_source(const Definition *parent, const Definition *child)
{
	return parent->filter == NULL &&
		   catalog_query(
			   "SELECT 1 FROM pg_constraint WHERE confrelid = $1::oid AND conrelid = $2::oid AND convalidated",
			   TEXTS(psprintf("%u", parent->source), psprintf("%u", child->source))) != NIL;
}

/* Has the other load's target been written in the same statement as this one's? */
static bool
is_joined(const Write *write, const Definition *other)
{
	return write->joint && list_member_int(write->joint->load_ids, other->load_id);
}

/* No run writes the older rows of a log or a history again. */
static bool
keeps_old_rows(const Definition *def)
{
	const Writer *writer = writer_named(def->write_mode);

	return writer->keeps_log || writer->keeps_versions;
}

/*
 * Could the rows of `other` that the write's actions have changed in `table` stay wrong after its next run?
 */
static bool
may_stay_wrong(const Write *write, const Definition *other, const Reached *table)
{
	Policy policy = policy_of_pair(other, reader_of(other), writer_named(other->write_mode));

	/* The rows of a joined load were as the source has them, and the commit has to leave them so. */
	if (is_joined(write, other))
		return write->value_reused || (table->indirect && (policy.sees_deletes || policy.rereads_keys));
	if (policy.whole_source && !keeps_old_rows(other))
		return false;

	/* The children of a value that has passed to another row need not have changed in the source. */
	if (write->value_reused)
		return true;

	/* A load that finds no deletes depends on the action. */
	if (!policy.sees_deletes && !policy.compares_keys)
		return false;

	/* A child that has moved is delivered again, but the rows below it are not. */
	return table->indirect || keeps_old_rows(other) || !children_follow_in_source(write->load->def, other);
}

static const char *
hint_for(const Write *write, const Definition *other)
{
	if (!is_joined(write, other))
		return "Give both loads one load_group, use sync, or run the loads of the referring tables first.";
	if (fires_actions_at_once(write->load))
		return "Let this load write its table without a command or an INSTEAD OF trigger, or drop the foreign key's action.";
	return "Give that load the whole table and a delta_type that sees all changes, such as trigger, or drop the foreign key's action.";
}

/* Says that `other` needs a reload. Returns false if that would not bring its rows back, or if it is busy. */
static bool
ask_for_reload(const Definition *other, const Reached *table)
{
	if (keeps_old_rows(other) || !catalog_lock(LOCK_LOAD, other->load_id, ExclusiveLock, false) ||
		run_is_under_way(other))
		return false;
	if (definition_by_id(other->load_id) == NULL)
		return true;

	State *state = state_of(other);

	state_doubt(state,
				psprintf("another load has changed its target through foreign key \"%s\"", table->key));
	record_save(&state_type, state);
	return true;
}

/*
 * Reports the other loads whose rows a finished write has changed: with an error if those may stay wrong, and
 * else with a warning. A write that insists lets them ask for a reload in place of the error, if it can. It
 * waits for no lock on them.
 */
void
report_cascades(const Write *write)
{
	const Load *load = write->load;

	if (write->reached == NIL)
		return;
	each (Definition, other, all_definitions())
	{
		const Reached *hit = NULL;

		each (Reached, table, write->reached)
			if (other->load_id != load->def->load_id && (hit == NULL || table->indirect) &&
				load_writes_to(other, table->relid))
				hit = table;
		if (hit == NULL)
			continue;

		bool is_harmed = may_stay_wrong(write, other, hit);

		if (is_harmed && !(write->insists && ask_for_reload(other, hit)))
			load_error(load->name, ERRCODE_FOREIGN_KEY_VIOLATION, hint_for(write, other),
					   "through foreign key \"%s\", it would change rows that %s may have to keep", hit->key,
					   load_label(other));
		if (!is_joined(write, other))
			load_report(WARNING, load->name, ERRCODE_WARNING,
						is_harmed ? "Reload that load, and give both one load_group." : "Run that load too.",
						"through foreign key \"%s\", it changed the target of %s", hit->key,
						load_label(other));
	}
}
