/*
 * The rules for names and groups, when a load is defined or edited: loads and groups share one set of names,
 * and the members of a group have one owner and do not feed each other.
 */
#include "delta_load.h"

#include "api/membership.h"
#include "catalog/group.h"
#include "catalog/lock.h"
#include "load/graph.h"
#include "load/links.h"
#include "logical/members.h"
#include "writers/ordinary.h"

/* Returns the other load that has exactly this name, or NULL. */
static Definition *
other_load_named(const Definition *def, const char *name)
{
	Definition *holder = definition_named(name);

	return holder && holder->load_id != def->load_id ? holder : NULL;
}

/* Returns the load that has exactly this name, or NULL. No other can get the name until the commit. */
Definition *
claim_load_name(const char *name)
{
	lock_name(name);
	return definition_named(name);
}

/* Returns the members of a group, apart from this load. */
static List *
other_members(const Definition *def, const char *group)
{
	List *others = NIL;

	each (Definition, member, group_members(group))
		if (member->load_id != def->load_id)
			others = lappend(others, member);
	return others;
}

/* Raises an error if the load's name or that of its group is taken. `before` is NULL for a new load. */
void
claim_names(const Definition *def, const Definition *before)
{
	const char *hint = "Loads and groups share one set of names. Choose another.";

	if (before == NULL || !same_text(def->name, before->name))
	{
		lock_name(def->name);
		if (other_load_named(def, def->name))
			ereport(
				ERROR, errcode(ERRCODE_DUPLICATE_OBJECT), errmsg("load \"%s\" already exists", def->name),
				errhint("Choose another name, or change that load with or_replace or in delta_load.loads."));
		if (other_members(def, def->name))
			load_error(def->name, ERRCODE_DUPLICATE_OBJECT, hint, "a group has that name");
	}
	if (def->load_group == NULL)
		return;
	if (strlen(def->load_group) > MAX_NAME_BYTES)
		load_error(def->name, ERRCODE_NAME_TOO_LONG, "Choose a shorter name.",
				   "load_group is longer than %d bytes", MAX_NAME_BYTES);
	if (before == NULL || !same_text(def->load_group, before->load_group) || def->owner != before->owner)
		lock_name(def->load_group);
	if (same_text(def->load_group, def->name) || other_load_named(def, def->load_group))
		load_error(def->name, ERRCODE_DUPLICATE_OBJECT, hint, "load_group \"%s\" is the name of a load",
				   def->load_group);
}

/*
 * Refuses a load that puts two members of a group on one chain, whether it is one of them or stands between
 * them. Under the group's snapshot, the later one would not see what the earlier one has just written.
 */
static void
refuse_feeding(const Definition *def, const List *others)
{
	const char *hint =
		"The members of a group read under one snapshot. Put the later load into another group, or into none.";
	List *downstream = NIL;

	each (Definition, earlier, chain_from(def, others, upstream_of))
	{
		if (earlier->load_group == NULL)
			continue;
		if (downstream == NIL)
			downstream = chain_from(def, others, downstream_of);
		each (Definition, later, downstream)
		{
			if (later == earlier || !same_text(later->load_group, earlier->load_group))
				continue;
			if (earlier == def || later == def)
				load_error(def->name, ERRCODE_INVALID_OBJECT_DEFINITION, hint,
						   "it %s %s, which is in group \"%s\" too", later == def ? "is fed by" : "feeds",
						   load_label(later == def ? earlier : later), def->load_group);
			load_error(def->name, ERRCODE_INVALID_OBJECT_DEFINITION, hint,
					   "through it, %s would feed %s, which is in the same group", load_label(earlier),
					   load_label(later));
		}
	}
}

/*
 * Points out that members which foreign keys link to each other are never written in batches: this load, and
 * if it `is_new` in its place, those that it is linked to.
 */
static void
notice_single_batch(const Definition *def, bool is_new)
{
	List *members = lcons(unconstify(Definition *, def), other_members(def, def->load_group));
	List *to_tell = NIL;

	each (Definition, member, members)
		if (member->batch_size && (member == def || is_new))
			to_tell = lappend(to_tell, member);
	if (to_tell == NIL)
		return;
	each (Link, link, kinship_of(members).links)
	{
		if ((link->parent == 0) == (link->child == 0))
			continue;
		each (Definition, member,
			  list_make2(linitial(members), list_nth(members, link->parent + link->child)))
		{
			if (!list_member_ptr(to_tell, member))
				continue;
			to_tell = list_delete_ptr(to_tell, member);
			load_report(
				NOTICE, member->name, ERRCODE_SUCCESSFUL_COMPLETION,
				"Rows that refer to each other have to commit together.",
				"batch_size has no effect, because foreign key \"%s\" links the target to another of its group",
				link->name);
		}
	}
}

/* Checks a load that has a new group or new tables against the other loads. */
static void
check_place(const Definition *def, bool joins)
{
	List *others = NIL;
	Definition *fellow = NULL;

	if (def->load_group)
		lock_name(def->load_group);
	each (Definition, other, all_definitions())
	{
		if (other->load_id == def->load_id)
			continue;
		others = lappend(others, other);
		if (fellow == NULL && def->load_group && same_text(other->load_group, def->load_group))
			fellow = other;
	}
	if (joins && fellow)
		group_check_owners(def->load_group, list_make2(unconstify(Definition *, def), fellow));
	refuse_feeding(def, others);
}

/*
 * Checks a load against the groups that it is in or between. Its tables exist by now. One UPDATE can give all
 * members a new owner, so that is left to check_owners_of_groups().
 */
void
membership_check(const Definition *def, const Definition *before)
{
	bool joins = before == NULL || !same_text(def->load_group, before->load_group);
	bool moves = joins || def->source != before->source || def->target != before->target ||
				 def->history_table != before->history_table || def->tracking_table != before->tracking_table;

	/* Leaving a group puts no members on one chain, and is the way out if they are. */
	if (moves && (def->load_group || before == NULL || !joins))
		check_place(def, joins);
	if (def->load_group && (moves || !same_text(def->batch_size, before->batch_size)) &&
		OidIsValid(def->target) && may_have_triggers(def->target))
		notice_single_batch(def, moves);
}

/* Notes that a load which has joined a group, or has been paused in it, shows another state than the rest. */
void
membership_follow_edit(const Definition *def, const Definition *before, State *state)
{
	if (!same_text(def->load_group, before->load_group))
		feeds_follow_group(def, state);
	if (def->load_group == NULL)
		state->out_of_step = NULL;
	else if (state->started &&
			 (!same_text(def->load_group, before->load_group) || (def->active && !before->active)))
		state->out_of_step = "has yet to run with the others";
}

/*
 * Checks, at the end of an UPDATE of owners, the groups in which this transaction has changed a member. It
 * holds the locks on their names, so no load has joined them unseen. Loads that only share a slot are parted.
 */
void
check_owners_of_groups(void)
{
	List *groups = NIL;

	each (Definition, def, all_definitions())
		if (def->load_group && TransactionIdIsCurrentTransactionId(def->stored.xmin))
			groups = add_text_once(groups, def->load_group);
	each (char, group, groups)
		group_check_owners(group, group_members(group));
	feeds_follow_owners();
}
