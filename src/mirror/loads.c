/*
 * Creating and editing the load of a mirror's member. That goes through create_load and the view "loads", as
 * the mirror's owner, so a mirror can do nothing that its owner could not.
 *
 * The member remembers the options that the mirror gave. One that has another value now was edited by a user,
 * and the mirror leaves it alone.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "load/writer.h"
#include "logical/publication.h"
#include "mirror/ddl.h"
#include "mirror/loads.h"
#include "run/registry.h"

/* The options that a mirror chooses, apart from the key, in the order of options_of(). */
static const struct
{
	const char *name;
	Oid type;
} options[] = {{"delta_type", TEXTOID}, {"write_mode", TEXTOID},
			   {"deletes", TEXTOID},    {"max_delete_fraction", FLOAT8OID},
			   {"batch_size", INT8OID}, {"schedule", INTERVALOID},
			   {"publication", TEXTOID}};

/* What a mirror wants of one load. */
typedef struct Wish
{
	Pairing *pairing;
	Definition *def;   /* its delta_type is the one being tried */
	List *delta_types; /* to try in turn */
} Wish;

static List *
options_of(const Definition *def)
{
	return list_concat(
		list_make5(def->delta_type, def->write_mode, def->deletes, def->max_delete_fraction, def->batch_size),
		list_make2(def->schedule, def->publication));
}

static char *
member_load_name(const Mirror *mirror, const Member *member)
{
	return psprintf("%s.%s", mirror->name, member->table_name);
}

/* Says whether the target is the mirror's own, and holds nothing that a reload would not bring back. */
bool
target_is_disposable(const Pairing *pairing)
{
	const Definition *def = pairing->def;
	const Writer *writer = writer_named(def->write_mode);

	return pairing->member->made_target && def->target == pairing->member->target &&
		   !writer->keeps_versions &&
		   !(writer->keeps_log && (def->key_columns || !same_text(def->deletes, "delete"))) &&
		   def->target_filter == NULL && !same_text(def->deletes, "mark") &&
		   !same_text(def->deletes, "ignore") && same_text(def->subset, "general");
}

/*
 * Precedes a change after which the target shows rows that the source never had, until it has reloaded. If no
 * run can follow in this transaction, it raises an error, which the caller knows by pairing->needs_run.
 */
void
require_run(Pairing *pairing)
{
	const Definition *def = pairing->def;
	const Member *member = pairing->member;

	if (!def->enable_reload || !(def->active || member->paused) ||
		!(member->ungrouped || same_text(def->load_group, pairing->mirror->name)))
		load_error(def->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				   "Make it an active load of the mirror's group, with enable_reload.",
				   "a type or the key of its source has changed, and it cannot reload");
	pairing->needs_run = true;
	if (!pairing->run_follows)
		load_error(def->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "Run the mirror.",
				   "its target can only be changed together with a reload");
}

/* Returns the key that the member has, as long as it is one, or else the table's best, or NIL. */
static List *
key_for(const Pairing *pairing)
{
	each (List, key, pairing->table->keys)
		if (same_texts(key, pairing->member->key))
			return key;
	return pairing->table->keys ? linitial(pairing->table->keys) : NIL;
}

/* Adapts the mirror's options to one table. Without a key, rows can neither be found again nor marked. */
static Wish
wish_for(Pairing *pairing)
{
	const RemoteTable *table = pairing->table;
	Definition *def = mirror_template(pairing->mirror);
	const Writer *writer = def->write_mode ? writer_named(def->write_mode) : NULL;
	List *delta_types = def->delta_type ? list_make1(def->delta_type) : NIL;
	bool takes_deltas = writer == NULL || !writer->empties_target;

	def->key_columns = key_for(pairing);
	if (def->key_columns == NIL)
	{
		bool keeps_rows = same_text(def->deletes, "mark") || same_text(def->deletes, "ignore");

		def->deletes = keeps_rows ? "ignore" : NULL;
		def->write_mode = writer && writer->finds_by_key ? NULL : def->write_mode;
		def->max_delete_fraction = keeps_rows ? NULL : def->max_delete_fraction;
		def->batch_size = NULL;
	}
	each (char, name,
		  exact_reader_names(takes_deltas && table->is_tracked && def->key_columns && def->delta_type == NULL,
							 takes_deltas && table->shows_xids))
		delta_types = add_text_once(delta_types, name);
	return (Wish){pairing, def, delta_types};
}

/* Returns a text that changes whenever the wish does. */
static char *
intent_of(const Wish *wish)
{
	List *parts = list_concat(options_of(wish->def), wish->delta_types);

	/* A delta type that the mirror names may depend on the table being tracked or published. */
	parts = lappend(parts, wish->pairing->table->publishing);
	parts = lappend(parts, wish->pairing->table->is_tracked ? "tracked" : NULL);
	return texts_to_literal(
		lappend(parts, wish->def->key_columns ? texts_to_literal(wish->def->key_columns) : NULL));
}

/* Says whether a load was refused a publication for a reason that lies in its own table or options. */
static bool
is_about_table(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_UNFIT_FOR_PUBLICATION ||
		   error->sqlerrcode == ERRCODE_INVALID_PARAMETER_VALUE ||
		   error->sqlerrcode == ERRCODE_FEATURE_NOT_SUPPORTED;
}

/*
 * Runs `action` with each delta type in turn, until one works. The last one's error is raised. So is one
 * about the publication or its slot, since the user would not want every table to be read in a slower way.
 */
static void
try_delta_types(Wish *wish, void (*action)(void *))
{
	Pairing *pairing = wish->pairing;
	const Mirror *mirror = pairing->mirror;
	ErrorData *first_error = NULL;
	char *first_problem = NULL;

	each (char, name, wish->delta_types)
	{
		ErrorData *error = NULL;

		wish->def->delta_type = name;
		wish->def->publication = same_text(name, mirror->delta_type) ? mirror->publication : NULL;
		if (name == llast(wish->delta_types))
			action(wish);
		else
			error = try_in_subtransaction(action, wish);
		if (error == NULL)
			break;

		char *problem = problem_in(error);

		first_problem = first_problem ? first_problem : problem;
		first_error = first_error ? first_error : error;
	}
	if (first_error == NULL)
		return;
	pairing->concerns_all = mirror->publication && !is_about_table(first_error);
	if (pairing->concerns_all)
		ReThrowError(first_error);
	ereport(NOTICE,
			errmsg("mirror \"%s\": table \"%s\" gets delta_type %s, since it cannot have %s", mirror->name,
				   pairing->table->name, wish->def->delta_type, (char *) linitial(wish->delta_types)),
			errdetail_internal("%s", first_problem));
}

static char *
key_param(Params *params, const List *key)
{
	return param(params, key ? texts_to_literal(key) : NULL, TEXTARRAYOID);
}

/* Says whether an existing target has every column of the source. If not, the user has left some out. */
static bool
target_is_complete(const Pairing *pairing)
{
	List *present = columns_of_relation(pairing->def ? pairing->def->target : pairing->member->target);

	each (RemoteColumn, column, readable_columns(pairing->table))
		if (find_column(present, column->name) == NULL)
			return false;
	return true;
}

/* Refuses a key that a load has chosen for itself, where the source does not keep any unique. */
static void
check_key(const Wish *wish, const Definition *def)
{
	if (wish->def->key_columns == NIL && def->key_columns && wish->pairing->member->made_target)
		load_error(def->name, ERRCODE_FEATURE_NOT_SUPPORTED, "Give the table a load of your own.",
				   "rows of the source may share the key (%s)", sql_names(def->key_columns, NULL));
}

static void
call_create_load(void *arg)
{
	const Wish *wish = arg;
	const Mirror *mirror = wish->pairing->mirror;
	const Member *member = wish->pairing->member;
	bool follows = member->made_target || target_is_complete(wish->pairing);

	/* A reload would empty a log, which only the user may decide. */
	bool reloads = mirror->write_mode == NULL || !writer_named(mirror->write_mode)->keeps_log;
	Params *params = make_params(false);
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT delta_load.create_load(%s",
					 param(params, member_load_name(mirror, member), TEXTOID));
	appendStringInfo(&sql, ", %s", param(params, int_text(member->foreign_table), REGCLASSOID));
	appendStringInfo(
		&sql, ", %s",
		param(params, quote_qualified_identifier(mirror->target_schema, member->table_name), TEXTOID));
	appendStringInfo(&sql, ", load_group => %s", param(params, mirror->name, TEXTOID));
	appendStringInfo(&sql, ", key_columns => %s", key_param(params, wish->def->key_columns));
	appendStringInfo(&sql, ", on_schema_change => %s", param(params, follows ? "add" : "ignore", TEXTOID));
	appendStringInfo(&sql, ", enable_reload => %s", param(params, reloads ? "t" : "f", BOOLOID));
	each (char, value, options_of(wish->def))
		appendStringInfo(&sql, ", %s => %s", options[index_of(value)].name,
						 param(params, value, options[index_of(value)].type));
	appendStringInfoChar(&sql, ')');
	sql_run((Statement){.sql = sql.data, .params = params});
	check_key(wish, definition_named(member_load_name(mirror, member)));
}

/* Creates the load of a member that has its foreign table, and the target unless member->target is that. */
void
load_create(Pairing *pairing)
{
	Member *member = pairing->member;
	Wish wish = wish_for(pairing);

	member->intent = intent_of(&wish);
	try_delta_types(&wish, call_create_load);
	pairing->def = definition_named(member_load_name(pairing->mirror, member));
	member->load_id = pairing->def->load_id;
	member->target = pairing->def->target;
	member->key = pairing->def->key_columns;
	member->given = options_of(pairing->def);
	member->paused = member->ungrouped = false;
}

/* Runs an UPDATE of the load's row in the view. The assignments have their values in `params`. */
static void
update_load(const Definition *def, const List *assignments, Params *params)
{
	if (assignments)
		sql_run(
			(Statement){.sql = psprintf("UPDATE delta_load.loads SET %s WHERE name OPERATOR(pg_catalog.=) %s",
										join_texts(assignments, ", "), param(params, def->name, TEXTOID)),
						.params = params});
}

/* Gives the load's key the names that its columns have now. */
void
load_rename_key(Pairing *pairing, const List *key)
{
	Params *params = make_params(false);

	if (same_texts(key, pairing->def->key_columns))
		return;
	update_load(pairing->def, list_make1(psprintf("key_columns = %s", key_param(params, key))), params);
	pairing->def = definition_by_id(pairing->def->load_id);
}

/* Says whether the option at that place still has the value that the mirror gave it. */
static bool
is_unedited(const Pairing *pairing, int index)
{
	const List *given = pairing->member->given;

	/* A publication goes with its delta type. */
	if (same_text(options[index].name, "publication") &&
		!same_text(pairing->def->delta_type, linitial(given)))
		return false;
	return same_text(list_nth(options_of(pairing->def), index), list_nth(given, index));
}

/* Says whether the load is to get another key, which it does not if a user has chosen the present one. */
static bool
changes_key(const Wish *wish)
{
	const List *key = wish->pairing->def->key_columns;

	return same_texts(key, wish->pairing->member->key) && !same_texts(key, wish->def->key_columns) &&
		   (wish->def->key_columns || wish->pairing->member->made_target);
}

/* An edit that changes no option checks nothing, so this asks whether the publication still serves. */
static void
check_publication(const Definition *def)
{
	Connections *connections = connections_create();
	Published *publication =
		publication_describe(source_describe(def->source, connections), def->publication);

	connections_close(connections);
	publication_require(publication, def->name);
}

static void
apply_wish(void *arg)
{
	const Wish *wish = arg;
	const Definition *def = wish->pairing->def;
	Params *params = make_params(false);
	List *assignments = NIL;

	if (def->publication && same_text(def->publication, wish->def->publication))
		check_publication(def);
	each (char, value, options_of(wish->def))
		if (is_unedited(wish->pairing, index_of(value)))
			assignments = lappend(assignments, psprintf("%s = %s", options[index_of(value)].name,
														param(params, value, options[index_of(value)].type)));
	if (changes_key(wish))
		assignments =
			lappend(assignments, psprintf("key_columns = %s", key_param(params, wish->def->key_columns)));
	update_load(wish->pairing->def, assignments, params);
	if (changes_key(wish))
		check_key(wish, definition_by_id(wish->pairing->def->load_id));
}

/* Says whether a plain copy is to keep versions from now on. */
static bool
starts_versions(const Wish *wish)
{
	const Pairing *pairing = wish->pairing;

	return wish->def->write_mode && writer_named(wish->def->write_mode)->keeps_versions &&
		   same_text(pairing->def->write_mode, lsecond(pairing->member->given)) &&
		   target_is_disposable(pairing);
}

/*
 * Gives the target this primary key, or none. One that is to keep versions gets none, and is emptied since
 * its rows have no periods. The edit of the load then causes a reload.
 */
static void
replace_target_key(Pairing *pairing, const List *key, bool for_versions)
{
	Oid relid = pairing->def->target;
	char *target = sql_relation(relid);
	char *constraint = first_value(
		catalog_query("SELECT conname FROM pg_constraint WHERE conrelid = $1::oid AND contype = 'p'",
					  TEXTS(int_text(relid))));

	if (!target_is_disposable(pairing))
		load_error(pairing->def->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				   "Change key_columns and the target's key to match.", "the source's key is no longer (%s)",
				   sql_names(pairing->def->key_columns, NULL));
	require_run(pairing);
	if (constraint)
		run_ddl("ALTER TABLE %s DROP CONSTRAINT %s", target, quote_identifier(constraint));
	each (char, name, pairing->def->key_columns)
		run_ddl("ALTER TABLE %s ALTER %s DROP NOT NULL", target, quote_identifier(name));
	run_ddl("ALTER TABLE %s REPLICA IDENTITY %s", target, key && !for_versions ? "DEFAULT" : "FULL");
	if (key == NIL)
		return;
	each (Column, column, columns_of_relation(pairing->def->source))
		if (has_text(key, column->name) && get_attnum(relid, column->name) == InvalidAttrNumber)
			run_ddl("ALTER TABLE %s ADD %s %s", target, quote_identifier(column->name),
					sql_column_type(column));
	if (for_versions)
	{
		run_ddl("TRUNCATE %s", target);
		return;
	}

	/* The rows that the target has may lack the new key, or share it. */
	char *add_key = psprintf("ALTER TABLE %s ADD PRIMARY KEY (%s)", target, sql_names(key, NULL));

	if (problem_of_ddl(add_key))
	{
		run_ddl("TRUNCATE %s", target);
		run_ddl("%s", add_key);
	}
}

/* Edits the load, if the mirror's options or the table's key or kind have changed. */
void
load_follow_options(Pairing *pairing)
{
	Member *member = pairing->member;
	Wish wish = wish_for(pairing);
	char *intent = intent_of(&wish);

	if (same_text(intent, member->intent))
		return;

	bool rekeys = changes_key(&wish);
	bool for_versions = starts_versions(&wish);

	if (rekeys || for_versions)
		replace_target_key(pairing, rekeys ? wish.def->key_columns : pairing->def->key_columns, for_versions);
	try_delta_types(&wish, apply_wish);

	Definition *def = definition_by_id(member->load_id);
	List *given = NIL;

	if (for_versions)
		run_ddl("CREATE INDEX ON %s (%s, " VALID_TO ")", sql_relation(def->target),
				sql_names(def->key_columns, NULL));
	each (char, value, options_of(def))
		given = lappend(
			given, is_unedited(pairing, index_of(value)) ? value : list_nth(member->given, index_of(value)));
	if (rekeys)
		member->key = def->key_columns;
	member->given = given;
	member->intent = intent;
	pairing->def = def;
}

/* Returns in words each option of the mirror that the load could not be given. */
List *
load_caveats(const Pairing *pairing)
{
	const Mirror *mirror = pairing->mirror;
	const List *given = pairing->member->given;
	List *caveats = NIL;

	if (mirror->delta_type && !same_text(mirror->delta_type, linitial(given)))
		caveats = lappend(caveats, psprintf("it cannot have delta_type %s", mirror->delta_type));
	if (mirror->write_mode && writer_named(mirror->write_mode)->keeps_versions &&
		pairing->def->key_columns == NIL)
		caveats = lappend(caveats, "it has no key, so no versions are kept");
	if (same_text(mirror->deletes, "mark") && pairing->def->key_columns == NIL)
		caveats = lappend(caveats, "it has no key, so its deleted rows stay unmarked");
	if (!pairing->member->made_target && OidIsValid(pairing->def->target) &&
		same_text(pairing->def->on_schema_change, "ignore") && !target_is_complete(pairing))
		caveats = lappend(caveats, "its target lacks some columns, which are left out");
	return caveats;
}

/* Pauses the member's load, and takes it out of the group, which can then be consistent without it. */
void
load_set_aside(const Mirror *mirror, Member *member)
{
	Definition *def = definition_by_id(member->load_id);

	if (def == NULL || !same_text(def->load_group, mirror->name))
		return;
	member->paused |= def->active;
	member->ungrouped = true;
	update_load(def, list_make2("active = false", "load_group = NULL"), make_params(false));
}

/* Undoes load_set_aside(). A load that a user had paused stays so. */
void
load_bring_back(const Mirror *mirror, Member *member)
{
	Definition *def = definition_by_id(member->load_id);
	Params *params = make_params(false);
	List *assignments = member->paused ? list_make1("active = true") : NIL;

	if (member->ungrouped && def->load_group == NULL)
		assignments = lappend(assignments, psprintf("load_group = %s", param(params, mirror->name, TEXTOID)));
	update_load(def, assignments, params);
	member->paused = member->ungrouped = false;
}

/* Drops the member's load, if it has one. */
void
load_drop(const Member *member)
{
	Definition *def = definition_by_id(member->load_id);

	if (def)
		sql_run(catalog_statement("SELECT delta_load.drop_load($1)", TEXTS(def->name)));
}
