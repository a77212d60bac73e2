/*
 * The members of a group whose targets are linked by foreign keys. Such a family is written as one statement,
 * and never in batches: the end of a batch could part a child from its parent.
 */
#include "delta_load.h"

#include "utils/rls.h"

#include "load/links.h"
#include "load/writer.h"
#include "run/family.h"
#include "writers/cascade.h"

/*
 * May the load's owner write all the referring rows? Only then may it spare them an action. A view may
 * mention another role's table without writing it, and row security may hide the rows of others.
 */
static bool
may_write_children(const Load *load, const Link *link, char action)
{
	Oid target = load->def->target;
	Oid table = get_rel_relkind(target) == RELKIND_VIEW ? link->child_table : target;
	AclMode any_of = ACL_UPDATE | ACL_DELETE | (action == FKCONSTR_ACTION_RESTRICT ? ACL_INSERT : 0);

	return pg_class_aclcheck(table, load->def->owner, any_of) == ACLCHECK_OK &&
		   check_enable_rls(table, load->def->owner, true) != RLS_ENABLED;
}

/*
 * Does the load deliver by itself all that a foreign key's action does to its source? A load that does not
 * depends on the same action in its target.
 */
static bool
delivers_action(const Load *load, const Link *link, char action, bool on_update)
{
	const Policy *policy = &load->policy;

	if (!may_write_children(load, link, action))
		return false;
	if (action == FKCONSTR_ACTION_RESTRICT)
		return true;
	if (!load->writer->writes_target || !link->whole_child ||
		!has_all_texts(column_names(load->map.stored), link->columns))
		return false;
	if (on_update || action != FKCONSTR_ACTION_CASCADE)
		return policy->rereads_keys || policy->sees_deletes;
	return !same_text(load->def->deletes, "ignore") &&
		   (policy->sees_deletes || policy->compares_keys || (policy->whole_source && policy->general));
}

/*
 * Returns the OIDs of the family's keys whose action on a delete, or on an update, no member depends on. The
 * copies that partitions have of a key all go the way of the declared one, whose trigger acts on them all.
 */
static List *
needless_actions(const List *runs, const List *links, bool on_update)
{
	List *needless = NIL;
	List *needed = NIL;

	each (Link, link, links)
	{
		char action = on_update ? link->on_update : link->on_delete;

		if (action == FKCONSTR_ACTION_NOACTION ||
			fires_actions_at_once(((Run *) list_nth(runs, link->parent))->load) ||
			!delivers_action(((Run *) list_nth(runs, link->child))->load, link, action, on_update))
			needed = list_append_unique_oid(needed, link->declared);
	}
	each (Link, link, links)
		if (!list_member_oid(needed, link->declared))
			needless = lappend_oid(needless, link->constraint);
	return needless;
}

static Joint *
joint_for(const Family *family, const List *runs, const List *links)
{
	Joint *joint = palloc0(sizeof(Joint));

	joint->checked_on_delete = needless_actions(runs, links, false);
	joint->checked_on_update = needless_actions(runs, links, true);
	each (Link, link, links)
		if (link->on_delete != FKCONSTR_ACTION_NOACTION || link->on_update != FKCONSTR_ACTION_NOACTION)
			joint->referred_tables = lappend_oid(joint->referred_tables, link->parent_table);
	list_sort(joint->referred_tables, list_oid_cmp);
	list_deduplicate_oid(joint->referred_tables);
	each (Run, run, family->runs)
		joint->load_ids = lappend_int(joint->load_ids, run->def->load_id);
	return joint;
}

/* Adds a run to its family, after its parents. A command's statements check their keys at once. */
static void
add_after_parents(Family *family, const List *runs, const Kinship *kinship, bool *added, int place)
{
	ListCell *cell;

	check_stack_depth();
	if (added[place])
		return;
	added[place] = true;
	foreach (cell, kinship->parents[place])
		add_after_parents(family, runs, kinship, added, lfirst_int(cell));
	family->runs = lappend(family->runs, list_nth(runs, place));
}

/* Shares resolved runs out among Families. */
List *
families_of(const List *runs)
{
	int count = list_length(runs);
	Family *families = palloc0(count * sizeof(Family));
	List **links = palloc0(count * sizeof(List *));
	bool *added = palloc0(count * sizeof(bool));
	List *definitions = NIL;
	List *found = NIL;

	each (Run, run, runs)
		definitions = lappend(definitions, run->def);

	Kinship kinship = kinship_of(definitions);

	each (Link, link, kinship.links)
		links[kinship.family[link->child]] = lappend(links[kinship.family[link->child]], link);
	for (int i = 0; i < count; i++)
		add_after_parents(&families[kinship.family[i]], runs, &kinship, added, i);
	for (int i = 0; i < count; i++)
	{
		if (links[i])
			families[i].joint = joint_for(&families[i], runs, links[i]);
		if (families[i].runs)
			found = lappend(found, &families[i]);
	}
	return found;
}
