/* create_mirror and drop_mirror. */
#include "delta_load.h"

#include "catalog/lock.h"
#include "catalog/namespace.h"
#include "foreign/foreign.h"
#include "utils/guc.h"

#include "api/define.h"
#include "api/membership.h"
#include "api/options.h"
#include "catalog/group.h"
#include "catalog/query.h"
#include "load/writer.h"
#include "mirror/follow.h"
#include "run/registry.h"
#include "worker/control.h"

PG_FUNCTION_INFO_V1(delta_load_create_mirror);
PG_FUNCTION_INFO_V1(delta_load_drop_mirror);

/* Leaves room in a load's name for a dot and the name of any table. */
#define MAX_MIRROR_NAME_BYTES (MAX_NAME_BYTES - NAMEDATALEN)

enum
{
	ARG_NAME,
	ARG_SERVER,
	ARG_SOURCE_SCHEMA,
	ARG_TARGET_SCHEMA,
	ARG_TABLES,
	ARG_EXCEPT_TABLES,
	ARG_DELTA_TYPE,
	ARG_WRITE_MODE,
	ARG_DELETES,
	ARG_MAX_DELETE_FRACTION,
	ARG_BATCH_SIZE,
	ARG_PUBLICATION,
	ARG_SCHEDULE,
	ARG_OR_REPLACE
};

static char *
optional_arg(FunctionCallInfo fcinfo, int number, Oid type)
{
	return PG_ARGISNULL(number) ? NULL : trimmed(datum_to_text(PG_GETARG_DATUM(number), type));
}

static char *
name_arg(FunctionCallInfo fcinfo, int number, const char *argument, size_t limit)
{
	char *name = trimmed(required_text_arg(fcinfo, number, argument));

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("the %s of a mirror must not be empty", argument));
	if (strlen(name) > limit)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("the %s of a mirror must not be longer than %zu bytes", argument, limit));
	return name;
}

static List *
patterns_arg(FunctionCallInfo fcinfo, int number, const Mirror *mirror, const char *argument)
{
	List *patterns = NIL;

	if (PG_ARGISNULL(number))
		return NIL;
	each (char, pattern, array_to_texts(PG_GETARG_DATUM(number)))
	{
		if (trimmed(pattern) == NULL)
			mirror_error(mirror, ERRCODE_INVALID_PARAMETER_VALUE, "Remove it.",
						 "%s has a NULL or empty entry", argument);
		patterns = add_text_once(patterns, trimmed(pattern));
	}
	return patterns;
}

/*
 * Checks the options that the loads will get, as far as that needs no table, and normalizes their spelling.
 */
static void
check_options(Mirror *mirror)
{
	Definition *def = mirror_template(mirror);

	/* The checks of a load want a source and a key, and look at neither. */
	def->source = RelationRelationId;
	def->key_columns = list_make1("key");
	options_normalize(def);
	if (def->publication && def->delta_type == NULL)
		def->delta_type = linitial(reader_names(FOR_PUBLICATIONS));
	if (def->publication == NULL && has_text(reader_names(FOR_PUBLICATIONS), def->delta_type))
		mirror_error(mirror, ERRCODE_INVALID_PARAMETER_VALUE,
					 "Set publication to the name of one in the source's database.",
					 "delta_type %s needs a publication", def->delta_type);
	mirror->delta_type = def->delta_type;
	mirror->write_mode = def->write_mode;
	mirror->deletes = def->deletes;
	if (def->write_mode == NULL)
		def->write_mode = pstrdup(default_writer(true, false)->name);
	if (!writer_named(def->write_mode)->writes_target)
		mirror_error(mirror, ERRCODE_INVALID_PARAMETER_VALUE, "Choose another write_mode.",
					 "write_mode %s keeps no copy", def->write_mode);
	if (def->publication == NULL)
		def->delta_type = linitial(exact_reader_names(false, true));
	options_check(def);
}

/* Returns the mirror that the arguments describe, with the session's role and settings. */
static Mirror *
requested_mirror(FunctionCallInfo fcinfo)
{
	Mirror *mirror = palloc0(sizeof(Mirror));

	mirror->name = name_arg(fcinfo, ARG_NAME, "name", MAX_MIRROR_NAME_BYTES);
	mirror->server = name_arg(fcinfo, ARG_SERVER, "server", NAMEDATALEN - 1);
	mirror->source_schema = name_arg(fcinfo, ARG_SOURCE_SCHEMA, "source_schema", MAX_NAME_BYTES);
	mirror->target_schema = name_arg(fcinfo, ARG_TARGET_SCHEMA, "target_schema", NAMEDATALEN - 1);
	mirror->tables = patterns_arg(fcinfo, ARG_TABLES, mirror, "tables");
	mirror->except_tables = patterns_arg(fcinfo, ARG_EXCEPT_TABLES, mirror, "except_tables");
	mirror->delta_type = optional_arg(fcinfo, ARG_DELTA_TYPE, TEXTOID);
	mirror->write_mode = optional_arg(fcinfo, ARG_WRITE_MODE, TEXTOID);
	mirror->deletes = optional_arg(fcinfo, ARG_DELETES, TEXTOID);
	mirror->max_delete_fraction = optional_arg(fcinfo, ARG_MAX_DELETE_FRACTION, FLOAT8OID);
	mirror->batch_size = optional_arg(fcinfo, ARG_BATCH_SIZE, INT8OID);
	mirror->publication = optional_arg(fcinfo, ARG_PUBLICATION, TEXTOID);
	mirror->schedule = optional_arg(fcinfo, ARG_SCHEDULE, INTERVALOID);
	mirror->owner = GetUserId();
	mirror->search_path = pstrdup(namespace_search_path);
	mirror->time_zone = pstrdup(GetConfigOption("TimeZone", false, false));
	mirror->date_order = session_date_order();
	if (mirror->tables == NIL && !PG_ARGISNULL(ARG_TABLES))
		mirror_error(mirror, ERRCODE_INVALID_PARAMETER_VALUE, "Pass NULL for all tables.", "tables is empty");
	if (same_text(mirror->target_schema, EXTENSION_NAME))
		mirror_error(mirror, ERRCODE_INVALID_PARAMETER_VALUE, "Choose another target_schema.",
					 "schema \"%s\" belongs to the extension", EXTENSION_NAME);
	check_options(mirror);
	return mirror;
}

static void
add_mirror(Mirror *mirror)
{
	if (group_members(mirror->name) || definition_named(mirror->name))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("a load or group named \"%s\" already exists", mirror->name),
				errhint("Choose another name."));
	mirror->mirror_id = (int32) catalog_next("object_ids");
	record_save(&mirror_type, mirror);
	mirror_define(mirror, false);
}

/* Gives a locked mirror the arguments of `request`, unless it has them. Its owner and settings stay. */
static void
replace_mirror(const Mirror *stored, Mirror *request)
{
	bool has_new_patterns = !same_texts(stored->tables, request->tables) ||
							!same_texts(stored->except_tables, request->except_tables);

	/* A server that has been renamed is still the same. */
	if ((!same_text(stored->server, request->server) && GetForeignServerByName(stored->server, true)) ||
		!same_text(stored->source_schema, request->source_schema) ||
		!same_text(stored->target_schema, request->target_schema))
		mirror_error(stored, ERRCODE_FEATURE_NOT_SUPPORTED,
					 "Drop the mirror and create it again. Its targets stay, and are used again.",
					 "its server and schemas cannot be changed");
	request->stored = stored->stored;
	request->mirror_id = stored->mirror_id;
	request->owner = stored->owner;
	request->search_path = stored->search_path;
	request->time_zone = stored->time_zone;
	request->date_order = stored->date_order;
	request->foreign_schema = stored->foreign_schema;
	request->inventory_hash = stored->inventory_hash;
	request->labels = stored->labels;
	request->last_error = stored->last_error;
	if (record_same(&mirror_type, stored, request))
		return;
	request->inventory_hash = NULL;
	record_save(&mirror_type, request);
	mirror_define(request, has_new_patterns);
}

Datum
delta_load_create_mirror(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("create_mirror()");

	Mirror *request = requested_mirror(fcinfo);
	Mirror *stored = mirror_named(request->name);
	bool replaces = !PG_ARGISNULL(ARG_OR_REPLACE) && PG_GETARG_BOOL(ARG_OR_REPLACE);

	/* Another transaction may be creating it. */
	if (stored == NULL)
	{
		lock_name(request->name);
		stored = mirror_named(request->name);
	}
	if (stored && !(replaces && has_privs_of_role(GetUserId(), stored->owner)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("mirror \"%s\" already exists", request->name),
				errhint("Choose another name, or change a mirror of your own with or_replace => true."));
	if (stored && (stored = mirror_locked(stored, true)) != NULL)
		replace_mirror(stored, request);
	else
		add_mirror(request);
	scheduler_wake(mirror_template(request));
	PG_RETURN_VOID();
}

Datum
delta_load_drop_mirror(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("drop_mirror()");

	char *name = required_text_arg(fcinfo, 0, "name");
	Mirror *mirror = own_mirror_named(name);

	if (mirror && (mirror = mirror_locked(mirror, true)) != NULL)
	{
		mirror_remove(mirror);
		scheduler_wake(mirror_template(mirror));
	}
	else if (!PG_ARGISNULL(1) && PG_GETARG_BOOL(1))
		ereport(NOTICE, errmsg("mirror \"%s\" does not exist, skipping", name));
	else
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("mirror \"%s\" does not exist", name),
				errhint("delta_load.mirrors lists the mirrors that you own."));
	PG_RETURN_VOID();
}
