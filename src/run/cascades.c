/*
 * Deletes and updates that pass through a foreign key into the target of another load. Outside a group, loads
 * commit one by one, so a parent's delete can arrive before its children have moved.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "run/cascades.h"
#include "run/registry.h"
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

/*
 * Could the rows of `other` that the write's actions have changed in `table` stay wrong after its next run?
 */
static bool
may_stay_wrong(const Write *write, const Definition *other, const Reached *table)
{
	const Writer *writer = writer_named(other->write_mode);
	Policy policy = policy_of_pair(other, reader_named(other->delta_type), writer);

	/* No run writes the older rows of a log or a history again. */
	bool keeps_old_rows = writer->keeps_log || writer->keeps_versions;

	/* The rows of a joined load were as the source has them, and the commit has to leave them so. */
	if (is_joined(write, other))
		return write->value_reused || (table->indirect && (policy.sees_deletes || policy.rereads_keys));
	if (policy.whole_source && !keeps_old_rows)
		return false;

	/* The children of a value that has passed to another row need not have changed in the source. */
	if (write->value_reused)
		return true;

	/* A load that finds no deletes depends on the action. */
	if (!policy.sees_deletes && !policy.compares_keys)
		return false;

	/* A child that has moved is delivered again, but the rows below it are not. */
	return table->indirect || keeps_old_rows || !children_follow_in_source(write->load->def, other);
}

/*
 * Reports the other loads whose rows a finished write has changed: with an error if those may stay wrong, and
 * else with a warning. It reads only their definitions, and takes no lock on them.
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

		if (may_stay_wrong(write, other, hit))
			load_error(
				load->name, ERRCODE_FOREIGN_KEY_VIOLATION,
				is_joined(write, other)
					? "Give that load a delta_type that sees all changes, such as trigger, or drop the foreign key's action."
					: "Give both loads one load_group, or run the loads of the referring tables first.",
				"through foreign key \"%s\", it would change rows that %s may have to keep", hit->key,
				load_label(other));
		if (!is_joined(write, other))
			load_report(WARNING, load->name, ERRCODE_WARNING, "Run that load too.",
						"through foreign key \"%s\", it changed the target of %s", hit->key,
						load_label(other));
	}
}
