/*
 * Making a mirror follow its source's schema. All of it runs as the mirror's owner, under the mirror's lock.
 *
 * Each table is dealt with in a subtransaction. One that fails is set aside with the reason, and the others
 * go on. While the inventory keeps its hash and no table awaits another try, nothing is written.
 *
 * A new type or key can leave a target with converted values, or with none. Such tables come last, and the
 * group runs before the commit, so that nobody sees that.
 */
#include "delta_load.h"

#include "catalog/namespace.h"

#include "catalog/group.h"
#include "catalog/lock.h"
#include "mirror/columns.h"
#include "mirror/ddl.h"
#include "mirror/enums.h"
#include "mirror/follow.h"
#include "mirror/rehearsal.h"
#include "mirror/types.h"
#include "run/group.h"
#include "util/blame.h"

#define GONE "it has gone from the source"

/* One pass over a mirror's tables. */
typedef struct Pass
{
	Mirror *mirror;
	bool is_defining;      /* create_mirror has asked for it, and waits for locks */
	bool has_new_patterns; /* a table that is missing from the inventory may have been left out by the user */
	RunRequest request;    /* for a run that has to follow before the commit */

	/* The results. */
	bool is_busy;      /* another transaction has the mirror or one of its loads, so nothing was done */
	bool added_labels; /* it has stopped after adding enum labels, and another has to follow a commit */
	bool needs_run;    /* a target must not be seen before the group has run */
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

/* Returns the table in the target schema that has the member's name, or InvalidOid. */
static Oid
namesake_of(const Mirror *mirror, const Member *member)
{
	return get_relname_relid(member->table_name, get_namespace_oid(mirror->target_schema, false));
}

static bool
has_rows(Oid relid)
{
	return sql_rows((Statement){.sql = psprintf("SELECT 1 FROM %s LIMIT 1", sql_relation(relid))}) != NIL;
}

/*
 * Finds the target, if the user has made one. Two loads that each keep a whole copy in it would fight. A
 * table that turns up on the source later may share its name with one here by chance, and must not wipe that
 * out.
 */
static void
find_target(const Pairing *pairing)
{
	Member *member = pairing->member;
	Oid target = namesake_of(pairing->mirror, member);

	if (OidIsValid(target) && target != member->target && has_rows(target))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("%s exists here, and its rows would be replaced", sql_relation(target)),
				errhint("Rename, drop or empty it."));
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

/*
 * Follows one table of the inventory, or sets it aside. Returns false, having done nothing, if it needs a run
 * in this transaction and none follows.
 */
static bool
take_table(Pass *pass, const RemoteTable *table, const Member *before, bool run_follows)
{
	Pairing pairing = {.mirror = pass->mirror,
					   .table = table,
					   .member = record_copy(&member_type, before),
					   .def = definition_by_id(before->load_id),
					   .run_follows = run_follows};
	char *problem = obstacle_of(&pairing);
	ErrorData *error = problem ? NULL : try_in_subtransaction(follow_table, &pairing);

	if (pairing.needs_run && !run_follows)
		return false;
	if (error)
	{
		/* An option that does not suit a working load is the caller's mistake. */
		if (pairing.concerns_all ||
			(pass->is_defining && definition_by_id(before->load_id) && before->problem == NULL))
			ReThrowError(error);
		problem = problem_in(error);
		pairing.member = record_copy(&member_type, before);
		pairing.member->retries = true;
	}
	pairing.member->problem = problem;
	pairing.member->retries &= problem != NULL;
	pairing.member->caveat = problem ? NULL : caveat_of(&pairing);
	pass->added_labels |= problem == NULL && pairing.added_labels;
	pass->needs_run |= problem == NULL && pairing.needs_run;
	store_member(pass->mirror, pairing.member, before);
	return true;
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
member_for(const Pass *pass, const RemoteTable *table, List **members)
{
	each (Member, member, *members)
		if (same_text(member->table_name, table->name))
		{
			*members = list_delete_nth_cell(*members, index_of(member));
			return member;
		}

	Member *added = palloc0(sizeof(Member));

	added->mirror_id = pass->mirror->mirror_id;
	added->table_name = table->name;

	/* Whoever calls create_mirror knows of the tables that are here, and offers them as targets. */
	if (pass->is_defining)
		added->target = namesake_of(pass->mirror, added);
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

	/* A user may have added loads to the group, which would keep it from running. */
	each (Definition, def, group_members(pass->mirror->name))
		if (!catalog_lock(LOCK_LOAD, def->load_id, ExclusiveLock, pass->is_defining))
			return false;
	return true;
}

/* Does as take_table() in a memory context of its own. */
static bool
take_table_and_free(Pass *pass, const RemoteTable *table, const Member *member, bool run_follows)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load member", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	CHECK_FOR_INTERRUPTS();

	bool is_done = take_table(pass, table, member, run_follows);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return is_done;
}

/* The tables that a pass follows, with their members in the same order. */
typedef struct Agenda
{
	Pass *pass;
	List *tables;
	List *members;
	List *late; /* the places of those that need a run in the same transaction */
} Agenda;

static void
take_early_tables(void *arg)
{
	Agenda *agenda = arg;

	each (RemoteTable, table, agenda->tables)
		if (!take_table_and_free(agenda->pass, table, list_nth(agenda->members, index_of(table)), false))
			agenda->late = lappend_int(agenda->late, index_of(table));
}

/* Follows all tables, or those that await another try. Returns false if some are left to the next pass. */
static bool
take_tables(Pass *pass, const Inventory *inventory, List *members, bool takes_all)
{
	Agenda agenda = {.pass = pass};
	List *newcomers = NIL;
	ListCell *cell;

	each (RemoteTable, table, inventory->tables)
	{
		Member *member = member_for(pass, table, &members);

		if (!takes_all && !needs_attention(member))
			continue;
		agenda.tables = lappend(agenda.tables, table);
		agenda.members = lappend(agenda.members, member);
		if (member->load_id == 0 && member->problem == NULL && table->obstacle == NULL)
			newcomers = lappend(newcomers, table);
	}
	with_rehearsal(pass->mirror, newcomers, take_early_tables, &agenda);
	each (Member, member, members)
		miss_table(pass, member);

	/* create_mirror loads no rows, and a run could not use new labels yet. */
	if (pass->is_defining || pass->added_labels)
		return agenda.late == NIL;
	foreach (cell, agenda.late)
		(void) take_table_and_free(pass, list_nth(agenda.tables, lfirst_int(cell)),
								   list_nth(agenda.members, lfirst_int(cell)), true);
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
	if (mirror->last_error)
	{
		mirror->last_error = before->last_error = NULL;
		record_save(&mirror_type, mirror);
	}
	if (inventory->is_known)
		return;
	pass->is_busy = !lock_loads(pass, members);
	if (pass->is_busy)
		return;
	provide_schemas(mirror);
	pass->added_labels = types_provide(mirror, inventory);
	mirror->labels = labels_to_remember(inventory);
	if (pass->added_labels && !pass->is_defining)
	{
		/* Converting a column may need the new labels, so the tables wait for the next pass. */
		mirror->inventory_hash = NULL;
		record_save(&mirror_type, mirror);
		return;
	}
	mirror->inventory_hash = take_tables(pass, inventory, members, is_new) ? inventory->hash : NULL;
	if (!record_same(&mirror_type, mirror, before))
		record_save(&mirror_type, mirror);
}

/* Makes the pass as the mirror's owner, unless the mirror is gone or another transaction has it. */
static void
make_pass(Pass *pass)
{
	int32 mirror_id = pass->mirror->mirror_id;
	Acting caller = act_as_owner(mirror_template(pass->mirror));

	/* It is read again under the owner's settings, in which its values print as the loads' do. */
	pass->mirror = mirror_locked(pass->mirror, pass->is_defining);
	if (pass->mirror)
		follow_schema(pass);
	else
		pass->is_busy = mirror_by_id(mirror_id) != NULL;
	act_end(caller);
}

/* Gives a new or changed mirror its tables. It has been stored, without an inventory_hash. */
void
mirror_define(Mirror *mirror, bool has_new_patterns)
{
	Assert(mirror->inventory_hash == NULL);
	make_pass(&(Pass){.mirror = mirror, .is_defining = true, .has_new_patterns = has_new_patterns});
}

/* Makes the pass, and the run that it may need. That takes no batches, which would each be committed. */
static void
make_pass_and_run(void *arg)
{
	Pass *pass = arg;

	make_pass(pass);
	if (pass->needs_run)
		group_run(&(Round){.group = pass->mirror->name, .request = pass->request, .waits = true});
}

/* Stores the last_error of a Mirror, unless the mirror has loads, whose status shows it. */
static void
store_error(void *arg)
{
	const Mirror *failed = arg;
	Mirror *mirror = mirror_has_loads(failed) ? NULL : mirror_locked(failed, false);

	if (mirror == NULL || same_text(mirror->last_error, failed->last_error))
		return;
	mirror->last_error = failed->last_error;
	record_save(&mirror_type, mirror);
}

/*
 * Follows the schema before a sync of the mirror's group, and commits. Returns whether the group is to run.
 * Sets *error to what has stopped it, once that is on record, or to NULL. The caller is connected to SPI as
 * for sync_batches().
 */
bool
mirror_follow_and_commit(Mirror *mirror, const Supervisor *supervisor, bool in_routine, ErrorData **error)
{
	Pass pass = {.added_labels = true};

	for (*error = NULL; pass.added_labels && *error == NULL;)
	{
		pass = (Pass){.mirror = mirror, .request = {.commits_soon = true, .in_routine = in_routine}};
		*error = sync_prelude(mirror->name, supervisor, make_pass_and_run, &pass);
	}
	if (*error)
	{
		mirror->last_error = error_text(*error);
		(void) sync_prelude(mirror->name, supervisor, store_error, mirror);
		return false;
	}

	/* A run would report success, although it may lack tables. */
	if (pass.is_busy)
		ereport(NOTICE, errmsg("mirror \"%s\" is being run or changed by another transaction, skipping",
							   mirror->name));
	return !pass.is_busy && mirror_has_loads(mirror);
}

/*
 * Follows the schema in the caller's transaction, in which the group has to run next. Returns false if
 * another transaction has the mirror.
 */
bool
mirror_follow_in_transaction(const Mirror *mirror)
{
	Pass pass = {.mirror = (Mirror *) mirror};

	PreventCommandIfReadOnly("run_group()");
	make_pass(&pass);
	if (pass.added_labels)
		mirror_error(mirror, ERRCODE_UNSAFE_NEW_ENUM_VALUE_USAGE,
					 psprintf("CALL delta_load.sync(%s) adds it, commits and runs the mirror.",
							  quote_literal_cstr(mirror->name)),
					 "an enum has a new label, which has to be committed before it is used");
	return !pass.is_busy;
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
