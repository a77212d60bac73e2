/*
 * The rules for names and groups, when a load is defined or edited: loads and groups share one set of names,
 * and the members of a group have one owner and do not feed each other.
 */
#include "delta_load.h"

#include "common/hashfn.h"

#include "api/membership.h"
#include "catalog/group.h"
#include "catalog/lock.h"
#include "load/graph.h"
#include "load/links.h"
#include "writers/ordinary.h"

/* Keeps other transactions from giving a name to a load or a group until this one has ended. */
void
lock_name(const char *name)
{
	catalog_lock(LOCK_NAME, hash_bytes((const unsigned char *) name, (int) strlen(name)), ExclusiveLock,
				 true);
}

/* Returns the other load that has exactly this name, or NULL. */
static Definition *
other_load_named(const Definition *def, const char *name)
{
	Definition *holder = record_find_one(&definition_type, "definition_name_key", CStringGetTextDatum(name));

	return holder && holder->load_id != def->load_id ? holder : NULL;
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
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT), errmsg("load \"%s\" already exists", def->name),
					errhint("Choose another name, or change that load in delta_load.loads."));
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

/* Under the group's snapshot, a member would not see what another has just written. */
static void
refuse_feeding(const Definition *def, const List *others)
{
	List *upstream = get_rel_name(def->source) ? upstream_of(def, others) : NIL;
	List *downstream = downstream_of(def, others);

	if (upstream || downstream)
		load_error(
			def->name, ERRCODE_INVALID_OBJECT_DEFINITION,
			"The members of a group read under one snapshot. Put the later load into another group, or into none.",
			"it %s load \"%s\", which is in group \"%s\" too", upstream ? "is fed by" : "feeds",
			((Definition *) linitial(upstream ? upstream : downstream))->name, def->load_group);
}

/* Points out that a member which foreign keys link to others is never written in batches. */
static void
notice_single_batch(const Definition *def, const List *others)
{
	each (Link, link, kinship_of(lcons(unconstify(Definition *, def), list_copy(others))).links)
	{
		if ((link->parent == 0) == (link->child == 0))
			continue;
		load_report(
			NOTICE, def->name, ERRCODE_SUCCESSFUL_COMPLETION,
			"Rows that refer to each other have to commit together.",
			"batch_size has no effect, because foreign key \"%s\" links the target to another of its group",
			link->name);
		return;
	}
}

/*
 * Checks a load against the other members of its group. Its tables exist by now. One UPDATE can give all
 * members a new owner, so that is left to check_owners_of_groups().
 */
void
membership_check(const Definition *def, const Definition *before)
{
	bool joins = before == NULL || !same_text(def->load_group, before->load_group);

	if (def->load_group == NULL ||
		(!joins && def->source == before->source && def->target == before->target &&
		 def->history_table == before->history_table && def->tracking_table == before->tracking_table))
		return;
	lock_name(def->load_group);

	List *others = other_members(def, def->load_group);

	if (joins && others)
		group_check_owners(def->load_group, list_make2(unconstify(Definition *, def), linitial(others)));
	refuse_feeding(def, others);
	if (def->batch_size && OidIsValid(def->target) && may_have_triggers(def->target))
		notice_single_batch(def, others);
}

/* Notes that a load which has joined a group, or has been paused in it, shows another state than the rest. */
void
membership_follow_edit(const Definition *def, const Definition *before, State *state)
{
	if (def->load_group == NULL)
		state->out_of_step = NULL;
	else if (state->started &&
			 (!same_text(def->load_group, before->load_group) || (def->active && !before->active)))
		state->out_of_step = "has yet to run with the others";
}

/*
 * Checks, at the end of an UPDATE of owners, the groups in which this transaction has changed a member. It
 * holds the locks on their names, so no load has joined them unseen.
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
}
