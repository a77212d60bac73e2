/*
 * create_load(..., or_replace => true) for a load that exists: the call becomes an edit.
 *
 * An option that the call leaves out goes back to its default. Some defaults depend on the tables, and would
 * change a load whenever its source gained a key or its target existed. Those stay as they were worked out.
 */
#include "delta_load.h"

#include "api/defaults.h"
#include "api/membership.h"
#include "api/redeploy.h"
#include "catalog/binding.h"
#include "catalog/identity.h"
#include "catalog/lock.h"
#include "catalog/undo.h"
#include "writers/target.h"

static bool
default_depends_on_tables(const char *option)
{
	return has_text(
		list_make5("delta_type", "key_columns", "history_table", "period_columns", "on_schema_change"),
		option);
}

/*
 * Notes which of those options the user has set, before their defaults are filled in. For an edit of `before`
 * only the options that differ tell anything.
 */
void
note_given_options(Definition *def, const Definition *before)
{
	const Definition none = {0};

	def->given_options = NIL;
	if (!catalog_is_updated())
		return;
	each (OptionRule, rule, option_rules())
	{
		const Field *field = rule->field;
		bool is_given = before && record_same_field(field, def, before)
							? has_text(before->given_options, field->name)
							: !record_same_field(field, def, &none);

		if (is_given && default_depends_on_tables(field->name))
			def->given_options = lappend(def->given_options, pstrdup(field->name));
	}
}

/* Says whether the stored value is a default, and the call leaves the option out again. */
static bool
stays(const Definition *def, const Definition *before, const char *option)
{
	return !has_text(def->given_options, option) && !has_text(before->given_options, option);
}

static bool
has_delta_value(const Definition *def)
{
	return def->delta_column || def->delta_expression;
}

static bool
names_periods(const Definition *def)
{
	return has_text(def->given_options, "history_table") || has_text(def->given_options, "period_columns");
}

/* Keeps the delta type unless the options imply another now, and with it the periods that it has found. */
static void
keep_reading_defaults(Definition *def, const Definition *before)
{
	if (stays(def, before, "delta_type") && has_delta_value(def) == has_delta_value(before) &&
		names_periods(def) == names_periods(before))
		def->delta_type = before->delta_type;
	if (!same_text(def->delta_type, before->delta_type) ||
		(def->source != before->source && def->source_binding == NIL))
		return;
	if (stays(def, before, "period_columns"))
		def->period_columns = before->period_columns;
	if (stays(def, before, "history_table"))
	{
		def->history_table = before->history_table;
		def->history_binding = before->history_binding;
	}
}

/* Keeps the key and on_schema_change. The default write mode follows from the other options alone. */
static void
keep_writing_defaults(Definition *def, const Definition *before, Request *request)
{
	if (stays(def, before, "key_columns"))
	{
		def->key_columns = before->key_columns;

		/* Another delta type or write mode may need a key that the former one did without. */
		request->key_is_settled = same_text(def->delta_type, before->delta_type) &&
								  (def->write_mode == NULL || same_text(def->write_mode, before->write_mode));
	}
	if (def->delta_type && (def->key_columns || request->key_is_settled))
		defaults_fill_write_mode(def);
	if (stays(def, before, "on_schema_change"))
		def->on_schema_change = before->on_schema_change;
	else if (def->on_schema_change == NULL && before->made_target &&
			 (def->target == before->target || def->target_binding))
		def->on_schema_change = "add";
}

/*
 * Returns the table that the call names, and clears the name if there is one. It keeps no lock: a run may be
 * about to alter the table, while we go on to wait for that run.
 */
static Oid
existing_table(const Definition *def, const char *option, char **name)
{
	Oid relid = *name ? target_lookup(def->name, option, *name) : InvalidOid;

	if (OidIsValid(relid))
	{
		UnlockRelationOid(relid, AccessShareLock);
		*name = NULL;
	}
	return relid;
}

/*
 * Looks up the call's tables as the load's owner. Under by_name, the same name keeps its binding, so that a
 * deployment does not accept a table that a run would refuse.
 */
static void
find_tables(Definition *def, const Definition *before, Request *request)
{
	Acting caller = act_as_owner(def);

	def->target = existing_table(def, "target", &request->target);
	def->tracking_table = existing_table(def, "tracking_table", &request->tracking_table);
	act_end(caller);
	if (!def->by_name)
		return;
	each (BoundTable, table, bound_tables(def))
	{
		BoundTable *former = list_nth(bound_tables(before), index_of(table));

		if (binding_names(*former->binding, *table->relid))
		{
			*table->binding = *former->binding;
			*table->relid = *former->relid;
		}
	}
}

/* Returns the stored definition as the call would have it, and completes the request. */
static Definition *
as_called(const Definition *call, const Definition *before, Request *request)
{
	Definition *def = record_copy(&definition_type, call);

	def->stored = before->stored;
	def->load_id = before->load_id;
	def->reader_id = before->reader_id;
	def->made_target = before->made_target;
	def->owner = before->owner;
	def->search_path = before->search_path;
	def->time_zone = before->time_zone;
	def->date_order = before->date_order;
	if (request->omits_active)
		def->active = before->active;
	find_tables(def, before, request);
	keep_reading_defaults(def, before);
	keep_writing_defaults(def, before, request);
	return def;
}

static void
edit(Definition *def, const Definition *before, const Request *request)
{
	State *state = state_of(before);

	if (request->need_reload)
	{
		undo_forget(state);
		state_doubt(state, "need_reload was set by hand");
	}
	apply_edit(def, before, request, state);
}

/*
 * Makes the load of that name match a call, whose options are normalized. Returns false if there is no such
 * load. Deployments of one name take turns, and one that changes nothing does not wait for a run.
 */
bool
redeploy(const Definition *call, const Request *request)
{
	int32 locked_id = 0;

	for (Definition *before; (before = claim_load_name(call->name)) != NULL;)
	{
		if (!may_administer(before))
			ereport(
				ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to replace load \"%s\", which belongs to another role", call->name),
				errhint("Choose another name, or make the call as its owner."));

		Request completed = *request;
		Definition *def = as_called(call, before, &completed);

		if (record_same(&definition_type, def, before) && !completed.target && !completed.tracking_table &&
			!completed.need_reload)
			return true;
		if (before->load_id == locked_id)
		{
			edit(def, before, &completed);
			return true;
		}

		/* The load may be changed or dropped while we wait, so it is read again. */
		refuse_own_run(before);
		catalog_lock(LOCK_LOAD, before->load_id, ExclusiveLock, true);
		locked_id = before->load_id;
	}
	return false;
}
