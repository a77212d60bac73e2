/*
 * Making a mirror follow its source's schema. All of it runs as the mirror's owner, under the mirror's lock.
 *
 * Each table is dealt with in a subtransaction. One that fails is set aside with the reason, and the others
 * go on. While the inventory keeps its hash and no table awaits another try, nothing is written.
 */
#include "delta_load.h"

#include "catalog/namespace.h"

#include "catalog/lock.h"
#include "mirror/columns.h"
#include "mirror/ddl.h"
#include "mirror/enums.h"
#include "mirror/follow.h"
#include "mirror/types.h"

#define GONE "it has gone from the source"

/* One pass over a mirror's tables. */
typedef struct Pass
{
	Mirror *mirror;
	bool is_defining;      /* create_mirror has asked for it, and waits for locks */
	bool has_new_patterns; /* a table that is missing from the inventory may have been left out by the user */
	bool can_commit;       /* it may stop after adding enum labels, for another pass after a commit */
	bool added_labels;     /* the result */
} Pass;

/* Chooses a schema for the foreign tables that nobody else uses, and creates the missing schemas. */
static void
provide_schemas(Mirror *mirror)
{
	provide_schema(mirror->target_schema);
	for (int attempt = 0; mirror->foreign_schema == NULL; attempt++)
	{
		char *name = name_with_suffix(psprintf("mirror_%s", mirror->name), "source", attempt);

		if (!OidIsValid(get_namespace_oid(name, true)))
			mirror->foreign_schema = name;
	}
	provide_schema(mirror->foreign_schema);
}

/* Finds the target, if the user has made one. Two loads that each keep a whole copy in it would fight. */
static void
find_target(const Pairing *pairing)
{
	Member *member = pairing->member;
	Oid target =
		get_relname_relid(member->table_name, get_namespace_oid(pairing->mirror->target_schema, false));

	member->made_target = !OidIsValid(target);
	member->target = target;
	each (Definition, other, OidIsValid(target) ? definitions_using(target) : NIL)
		if (other->target == target)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("%s is the target of %s", sql_relation(target), load_label(other)));
}

/* Gives a table all that it needs here, or brings that up to date. */
static void
follow_table(void *arg)
{
	Pairing *pairing = arg;
	Member *member = pairing->member;

	if (pairing->def == NULL)
	{
		foreign_table_drop(member);
		find_target(pairing);
		foreign_table_create(pairing);
		load_create(pairing);
		return;
	}

	/* A user may have pointed the load at another source. */
	if (pairing->def->source == member->foreign_table)
	{
		columns_follow(pairing);
		load_follow_options(pairing);
	}
	load_bring_back(pairing->mirror, member);
}

/* Returns why the table cannot be mirrored, as far as that shows without trying. Sets member->retries. */
static char *
obstacle_of(const Pairing *pairing)
{
	Member *member = pairing->member;

	member->retries = false;
	if (pairing->table->obstacle)
		return pairing->table->obstacle;
	if (pairing->table->columns == NIL)
		return "it has no columns";
	member->retries = true;
	if (pairing->def == NULL && get_rel_name(member->foreign_table) && get_rel_name(member->target))
		return "its load was dropped. To mirror it again, drop its target or its foreign table.";
	each (RemoteColumn, column, readable_columns(pairing->table))
		if (column->type->problem)
			return psprintf("column \"%s\": %s", column->name, column->type->problem);
	return NULL;
}

/* Returns in words how the table's copy differs from what was asked for, or NULL. */
static char *
caveat_of(const Pairing *pairing)
{
	List *caveats = load_caveats(pairing);

	each (RemoteColumn, column, pairing->table->columns)
	{
		if (!column->readable)
			caveats =
				lappend(caveats, psprintf("the role on the source may not read column \"%s\"", column->name));
		else if (column->collation_name && !OidIsValid(local_collation(column)))
			caveats = lappend(caveats, psprintf("collation \"%s\" of column \"%s\" does not exist here",
												column->collation_name, column->name));
	}
	return caveats ? join_texts(caveats, "; ") : NULL;
}

/* Stores a member if it has changed, and tells the user what is new about it. */
static void
store_member(const Mirror *mirror, Member *member, const Member *before)
{
	if (member->problem)
		load_set_aside(mirror, member);
	if (member->problem && !same_text(member->problem, before->problem))
		ereport(WARNING, errmsg("mirror \"%s\": table \"%s\" is set aside: %s", mirror->name,
								member->table_name, member->problem));
	if (member->caveat && !same_text(member->caveat, before->caveat))
		ereport(NOTICE,
				errmsg("mirror \"%s\": table \"%s\": %s", mirror->name, member->table_name, member->caveat));
	if (!ItemPointerIsValid(&member->stored.tid) || !record_same(&member_type, member, before))
		record_save(&member_type, member);
}

/* Follows one table of the inventory, or sets it aside. */
static void
take_table(Pass *pass, const RemoteTable *table, const Member *before)
{
	Pairing pairing = {.mirror = pass->mirror,
					   .table = table,
					   .member = record_copy(&member_type, before),
					   .def = definition_by_id(before->load_id)};
	char *problem = obstacle_of(&pairing);

	if (problem == NULL && pass->is_defining && pairing.def && before->problem == NULL)
	{
		/* An option that does not suit a working load is the caller's mistake. */
		follow_table(&pairing);
	}
	else if (problem == NULL && (problem = problem_of(follow_table, &pairing)) != NULL)
	{
		pairing.member = record_copy(&member_type, before);
		pairing.member->retries = true;
	}
	pairing.member->problem = problem;
	pairing.member->retries &= problem != NULL;
	pairing.member->caveat = problem ? NULL : caveat_of(&pairing);
	pass->added_labels |= problem == NULL && pairing.added_labels;
	store_member(pass->mirror, pairing.member, before);
}

static void
drop_member(void *member)
{
	load_drop(member);
	foreign_table_drop(member);
}

/* Deals with a member that the inventory lacks. Once it has no load either, it is forgotten. */
static void
miss_table(const Pass *pass, Member *before)
{
	if (pass->has_new_patterns)
		drop_member(before);
	if (definition_by_id(before->load_id) == NULL)
	{
		/* A foreign table that a user's view depends on is left behind. */
		(void) problem_of(drop_member, before);
		record_delete(&member_type, before);
		return;
	}

	Member *member = record_copy(&member_type, before);

	member->problem = GONE;
	member->retries = false;
	member->caveat = NULL;
	store_member(pass->mirror, member, before);
}

/* Says whether the member has to be looked at although the source is as it was. */
static bool
needs_attention(const Member *member)
{
	bool has_lost_load = member->load_id != 0 && definition_by_id(member->load_id) == NULL;

	return member->retries ||
		   (has_lost_load && (member->problem == NULL || same_text(member->problem, GONE)));
}

/* Removes the table's member from the list and returns it, or else returns a new one. */
static Member *
member_for(const Mirror *mirror, const RemoteTable *table, List **members)
{
	each (Member, member, *members)
		if (same_text(member->table_name, table->name))
		{
			*members = list_delete_nth_cell(*members, index_of(member));
			return member;
		}

	Member *added = palloc0(sizeof(Member));

	added->mirror_id = mirror->mirror_id;
	added->table_name = table->name;
	return added;
}

static void
check_source(const Pass *pass, const Inventory *inventory)
{
	const Mirror *mirror = pass->mirror;

	if (pass->is_defining && !inventory->has_schema)
		mirror_error(mirror, ERRCODE_UNDEFINED_SCHEMA, "Spell the name as it is there, without quotes.",
					 "server \"%s\" has no schema \"%s\"", mirror->server, mirror->source_schema);
	if (inventory->is_this_database && same_text(mirror->source_schema, mirror->target_schema))
		mirror_error(mirror, ERRCODE_INVALID_PARAMETER_VALUE, "Choose another target_schema.",
					 "its target schema is its source schema");
}

/* Locks the members' loads. Returns false if the pass does not wait, and another transaction has one. */
static bool
lock_loads(const Pass *pass, const List *members)
{
	each (Member, member, members)
		if (member->load_id != 0 &&
			!catalog_lock(LOCK_LOAD, member->load_id, ExclusiveLock, pass->is_defining))
			return false;
	return true;
}

static void
follow_schema(Pass *pass)
{
	Mirror *mirror = pass->mirror;
	Mirror *before = record_copy(&mirror_type, mirror);
	List *members = members_of(mirror);
	bool retries = false;

	each (Member, member, members)
		retries |= needs_attention(member);

	Inventory *inventory = inventory_take(mirror, retries ? NULL : mirror->inventory_hash);
	bool is_new = !same_text(inventory->hash, mirror->inventory_hash);

	check_source(pass, inventory);
	if (inventory->is_known || !lock_loads(pass, members))
		return;
	provide_schemas(mirror);
	pass->added_labels = types_provide(mirror, inventory);
	mirror->labels = labels_to_remember(inventory);
	if (pass->added_labels && pass->can_commit)
	{
		/* Converting a column may need the new labels, so the tables wait for the next pass. */
		mirror->inventory_hash = NULL;
		record_save(&mirror_type, mirror);
		return;
	}
	each (RemoteTable, table, inventory->tables)
	{
		Member *member = member_for(mirror, table, &members);
		MemoryContext context =
			AllocSetContextCreate(CurrentMemoryContext, "delta_load member", ALLOCSET_DEFAULT_SIZES);
		MemoryContext caller = MemoryContextSwitchTo(context);

		CHECK_FOR_INTERRUPTS();
		if (is_new || needs_attention(member))
			take_table(pass, table, member);
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(context);
	}
	each (Member, member, members)
		miss_table(pass, member);
	mirror->inventory_hash = inventory->hash;
	if (!record_same(&mirror_type, mirror, before))
		record_save(&mirror_type, mirror);
}

/* Makes the pass as the mirror's owner, unless the mirror is gone or another transaction has it. */
static void
make_pass(void *arg)
{
	Pass *pass = arg;
	Acting caller = act_as_owner(mirror_template(pass->mirror));

	/* It is read again under the owner's settings, in which its values print as the loads' do. */
	pass->mirror = mirror_locked(pass->mirror, pass->is_defining);
	if (pass->mirror)
		follow_schema(pass);
	act_end(caller);
}

/* Gives a new or changed mirror its tables. It has been stored, without an inventory_hash. */
void
mirror_define(Mirror *mirror, bool has_new_patterns)
{
	Assert(mirror->inventory_hash == NULL);
	make_pass(&(Pass){.mirror = mirror, .is_defining = true, .has_new_patterns = has_new_patterns});
}

/*
 * Follows the schema before a sync of the mirror's group, and commits. Returns the error that stopped it,
 * once that is on record, or NULL. The caller is connected to SPI as for sync_batches().
 */
ErrorData *
mirror_follow_and_commit(const Mirror *mirror, const Supervisor *supervisor)
{
	Pass pass = {.added_labels = true};
	ErrorData *error = NULL;

	while (pass.added_labels && error == NULL)
	{
		pass = (Pass){.mirror = (Mirror *) mirror, .can_commit = true};
		error = sync_prelude(mirror->name, supervisor, make_pass, &pass);
	}
	return error;
}

/* Follows the schema before a run of the group in the caller's transaction. */
void
mirror_follow_in_transaction(const Mirror *mirror)
{
	Pass pass = {.mirror = (Mirror *) mirror, .can_commit = true};

	PreventCommandIfReadOnly("run_group()");
	make_pass(&pass);
	if (pass.added_labels)
		mirror_error(mirror, ERRCODE_UNSAFE_NEW_ENUM_VALUE_USAGE,
					 psprintf("CALL delta_load.sync(%s) adds it, commits and runs the mirror.",
							  quote_literal_cstr(mirror->name)),
					 "an enum has a new label, which has to be committed before it is used");
}

/*
 * Deletes a locked mirror with its loads and foreign tables. This runs as the caller, who has the owner's
 * rights, since the owner may have been dropped.
 */
void
mirror_remove(Mirror *mirror)
{
	each (Member, member, members_of(mirror))
	{
		CHECK_FOR_INTERRUPTS();
		drop_member(member);
		record_delete(&member_type, member);
	}

	/* The schema stays if someone has put anything else into it. */
	if (mirror->foreign_schema && OidIsValid(get_namespace_oid(mirror->foreign_schema, true)))
		(void) problem_of_ddl(psprintf("DROP SCHEMA %s", quote_identifier(mirror->foreign_schema)));
	record_delete(&mirror_type, mirror);
}
