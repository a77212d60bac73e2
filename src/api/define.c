/* create_load, drop_load and edits of the view "loads". api/validate.c checks each definition. */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "commands/trigger.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "api/consequences.h"
#include "api/define.h"
#include "api/membership.h"
#include "api/options.h"
#include "api/redeploy.h"
#include "catalog/binding.h"
#include "catalog/lock.h"
#include "catalog/note.h"
#include "catalog/query.h"
#include "catalog/reject.h"
#include "catalog/undo.h"
#include "mirror/mirror.h"
#include "run/drift.h"
#include "run/registry.h"
#include "run/run.h"
#include "worker/control.h"
#include "writers/dates.h"
#include "writers/logged.h"
#include "api/validate.h"

PG_FUNCTION_INFO_V1(delta_load_create_load);
PG_FUNCTION_INFO_V1(delta_load_drop_load);
PG_FUNCTION_INFO_V1(delta_load_edit_load);

static const Field request_fields[] = {
	FIELD(Request, TEXT, target),
	FIELD(Request, TEXT, tracking_table),
	FIELD(Request, BOOL, need_reload),
	FIELD(Request, BOOL, or_replace),
	{NULL, 0, 0},
};
static const RecordType request_type = {"loads", sizeof(Request), request_fields};

/* Returns the session's order of date fields as a value of the option date_order. */
char *
session_date_order(void)
{
	return DateOrder == DATEORDER_DMY ? "dmy" : (DateOrder == DATEORDER_YMD ? "ymd" : "mdy");
}

/*
 * Takes the owner and the settings that the definition lacks from the session, and checks that the caller
 * may act as that owner.
 */
static void
fill_environment(Definition *def)
{
	if (!OidIsValid(def->owner))
		def->owner = GetUserId();
	if (!may_administer(def))
		load_error(def->name, ERRCODE_INSUFFICIENT_PRIVILEGE, "Set owner to a role whose rights you have.",
				   "permission denied to act as role \"%s\"", GetUserNameFromId(def->owner, false));
	if (def->search_path == NULL)
		def->search_path = pstrdup(namespace_search_path);
	if (def->time_zone == NULL)
		def->time_zone = pstrdup(GetConfigOption("TimeZone", false, false));
	if (def->date_order == NULL)
		def->date_order = session_date_order();
}

/* Checks and stores a new load, or with or_replace edits the one that has its name. */
static void
create_load(Definition *def, Request *request)
{
	PreventCommandIfReadOnly("create_load()");
	options_normalize(def);
	note_given_options(def, NULL);
	request->target = trimmed(request->target);
	request->tracking_table = trimmed(request->tracking_table);
	if (request->or_replace && redeploy(def, request))
		return;
	fill_environment(def);
	claim_names(def, NULL);
	mirror_check_load(def);
	def->load_id = (int32) catalog_next("object_ids");
	def->reader_id = datum_to_text(DirectFunctionCall1(gen_random_uuid, 0), UUIDOID);

	Acting caller = act_as_owner(def);
	Load *load = validate_load(def, request);
	State state = {.load_id = def->load_id, .need_reload = request->need_reload};

	state.reload_reason = state.need_reload ? "need_reload was set by hand" : NULL;
	shape_accept(load, &state);
	connections_close(load->source.connections);
	act_end(caller);
	bindings_update(def, NULL);
	membership_check(def, NULL);
	record_save(&definition_type, def);
	record_save(&state_type, &state);
	scheduler_wake(def);
}

/*
 * Lets the load's reader give up what it holds on the source. One that is gone may have been of any kind.
 * `successor` is the reader for which the load has just been defined, or NULL.
 */
static void
release_source(const Definition *def, bool source_is_gone, const Reader *successor)
{
	each (Reader, reader, readers_named(def->delta_type))
		if (reader->release && (reader == reader_of(def) || get_rel_name(def->source) == NULL) &&
			!(reader == successor && reader->releases_in_define))
			reader->release(def, source_is_gone);
}

/* Checks an edited load as its owner, and brings its state in line with the edit. */
static void
redefine(Definition *def, const Definition *before, const Request *request, State *state)
{
	Acting caller = act_as_owner(def);
	Load *load = validate_load(def, request);

	apply_consequences(load, before, state);
	connections_close(load->source.connections);
	act_end(caller);
	if (def->source != before->source || !same_text(def->delta_type, before->delta_type))
		release_source(before, false, load->reader);
	bindings_update(def, before);
}

/* Does the same for a load whose tables were replaced, which keeps all its options. See run/rebind.h. */
void
redefine_for_tables(Definition *def, const Definition *before, State *state)
{
	/* The new target may be another kind of relation. */
	Request request = {.target = def->target_binding ? linitial(def->target_binding) : NULL,
					   .key_is_settled = true};

	redefine(def, before, &request, state);
	membership_check(def, before);
}

/* Refuses a change from inside the load's own run, which would then store its position over the change. */
void
refuse_own_run(const Definition *def)
{
	if (run_is_under_way(def))
		load_error(def->name, ERRCODE_OBJECT_IN_USE, "Do this outside the load's command and triggers.",
				   "it is running");
}

/* Locks a load and returns its present definition. It waits for a run in another session. */
Definition *
lock_for_change(const Definition *def)
{
	refuse_own_run(def);
	return definition_locked(def, true);
}

/*
 * Checks and stores an edit. The caller holds the load's lock, has normalized the options, and has removed
 * the bindings of the tables that the user has named anew.
 */
void
apply_edit(Definition *def, const Definition *before, const Request *request, State *state)
{
	fill_environment(def);
	claim_names(def, before);
	mirror_check_load(def);
	if (request->target || request->tracking_table || !changes_only_operation(before, def) ||
		lacks_bindings(def))
	{
		if (def->target != before->target && def->target_binding == NIL)
			def->made_target = false;
		if (def->by_name)
			bindings_resolve(def);
		else if (before->by_name)
		{
			bindings_peek(def);
			load_lock_relation(def, def->target, "target");
		}
		redefine(def, before, request, state);
	}
	else
		options_check_operation(def);
	membership_check(def, before);
	membership_follow_edit(def, before, state);

	/* The change may be the cure, so the scheduler tries again at once. */
	state->last_failure = 0;
	record_save(&definition_type, def);
	record_save(&state_type, state);
	scheduler_wake(before->load_group ? before : def);
}

/*
 * Applies an UPDATE of the view "loads". It takes over only the columns that the UPDATE changed, so that it
 * undoes nobody else's change.
 */
static Definition *
update_load(TupleDesc desc, HeapTuple old_tuple, HeapTuple new_tuple)
{
	Definition *old_row = record_from_tuple(&definition_type, desc, old_tuple);
	Definition *new_row = record_from_tuple(&definition_type, desc, new_tuple);
	Request *old_request = record_from_tuple(&request_type, desc, old_tuple);
	Request *request = record_from_tuple(&request_type, desc, new_tuple);
	Definition *before = lock_for_change(definition_by_name(old_row->name));
	Definition *def = record_copy(&definition_type, before);
	State *state = state_of(before);

	for (const Field *field = definition_type.fields; field->name; field++)
		if (!record_same_field(field, old_row, new_row))
			record_copy_field(field, def, new_row);
	if (old_row->source != new_row->source)
		def->source_binding = NIL;
	if (old_row->history_table != new_row->history_table)
		def->history_binding = NIL;
	if (!same_text(old_request->target, request->target))
	{
		def->target = InvalidOid;
		def->target_binding = NIL;
	}
	if (!same_text(old_request->tracking_table, request->tracking_table))
		def->tracking_table = InvalidOid;
	request->target = OidIsValid(def->target) ? NULL : trimmed(request->target);
	request->tracking_table = OidIsValid(def->tracking_table) ? NULL : trimmed(request->tracking_table);

	options_normalize(def);
	note_given_options(def, before);
	if (request->need_reload != old_request->need_reload)
	{
		if (!request->need_reload && state->position_lost &&
			positions_of(def->load_id, &position_type) == NIL)
			load_error(
				def->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				"Call run with reload => true. To go on without a reload, call set_watermark or reset first.",
				"without need_reload it would deliver all rows again, because %s", state->reload_reason);
		if (request->need_reload)
			undo_forget(state);
		state->need_reload = request->need_reload;
		state->reload_reason = request->need_reload ? "need_reload was set by hand" : NULL;
		state->position_lost &= request->need_reload;
	}
	apply_edit(def, before, request, state);
	return def;
}

/*
 * Deletes a load with all that is stored about it. The caller has checked its rights, or the load's tables
 * are gone.
 */
void
remove_load(Definition *def, bool source_is_gone)
{
	int32 load_id = def->load_id;

	refuse_own_run(def);
	if (!catalog_lock(LOCK_LOAD, load_id, ExclusiveLock, false))
	{
		worker_cancel(def);
		catalog_lock(LOCK_LOAD, load_id, ExclusiveLock, true);
	}
	def = definition_by_id(load_id);
	if (def == NULL)
		return;

	State *state = state_of(def);

	undo_forget(state);
	record_delete(&state_type, state);
	record_delete(&definition_type, def);
	forget_positions(load_id);
	catalog_query("DELETE FROM delta_load.run_log WHERE load_id = $1::int", TEXTS(int_text(load_id)));
	logged_forget(load_id);
	dates_forget_all(load_id);
	notes_forget(load_id);
	rejects_forget(load_id, false);
	release_source(def, source_is_gone, NULL);
	scheduler_wake(def);
}

/* The arguments are matched with the options by name, so that each release's signature works. */
Datum
delta_load_create_load(PG_FUNCTION_ARGS)
{
	HeapTuple function = SearchSysCache1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	Oid *types;
	char **names;
	char *modes;
	int count = get_func_arg_info(function, &types, &names, &modes);
	List *arguments = NIL;
	Row row = make_row(count);

	ReleaseSysCache(function);
	for (int i = 0; i < count; i++)
	{
		arguments = lappend(arguments, make_column(names[i], types[i]));
		if (!PG_ARGISNULL(i))
			row_set(row, i, PG_GETARG_DATUM(i));
	}

	TupleDesc desc = desc_of_columns(arguments);
	Definition *def = record_from_row(&definition_type, desc, row);
	Request *request = record_from_row(&request_type, desc, row);

	request->omits_active = row.nulls[column_index(arguments, "active")];
	def->active |= request->omits_active;
	create_load(def, request);
	PG_RETURN_VOID();
}

Datum
delta_load_drop_load(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("drop_load()");

	char *name = required_text_arg(fcinfo, 0, "name");
	bool if_exists = PG_NARGS() > 1 && !PG_ARGISNULL(1) && PG_GETARG_BOOL(1);
	Definition *def = if_exists ? definition_if_exists(name) : definition_by_name(name);

	if (def)
		remove_load(def, false);
	else
		ereport(NOTICE, errmsg("load \"%s\" does not exist, skipping", name));
	PG_RETURN_VOID();
}

/* Returns the load's row in the view, with its defaults filled in, for RETURNING. */
static Datum
stored_row(TupleDesc desc, const Definition *def)
{
	Spool *rows = spool_create(columns_of_desc(desc));
	Statement statement = catalog_statement(
		"SELECT * FROM delta_load.loads WHERE name OPERATOR(pg_catalog.=) $1", TEXTS(def->name));
	Row row;

	statement.on_row = spool_row;
	statement.arg = rows;
	sql_run(statement);
	if (!spool_next(rows, &row))
		elog(ERROR, "load \"%s\" was not stored", def->name);

	HeapTuple tuple = heap_form_tuple(desc, row.values, row.nulls);

	spool_end(rows);
	return PointerGetDatum(tuple);
}

/* The INSTEAD OF trigger of the view "loads", which also fires once after an UPDATE of owners. */
Datum
delta_load_edit_load(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) || RelationGetRelid(trigger->tg_relation) != catalog_relid("loads"))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("edit_load() serves only delta_load.loads"));

	if (TRIGGER_FIRED_FOR_STATEMENT(trigger->tg_event))
	{
		check_owners_of_groups();
		return PointerGetDatum(NULL);
	}

	TupleDesc desc = RelationGetDescr(trigger->tg_relation);
	Definition *row = record_from_tuple(&definition_type, desc, trigger->tg_trigtuple);

	if (TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
		return stored_row(desc, update_load(desc, trigger->tg_trigtuple, trigger->tg_newtuple));
	if (TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
	{
		remove_load(definition_by_name(row->name), false);
		return PointerGetDatum(trigger->tg_trigtuple);
	}
	memset(&row->stored, 0, sizeof(Stored));
	create_load(row, record_from_tuple(&request_type, desc, trigger->tg_trigtuple));
	return stored_row(desc, row);
}
