/*
 * Completing and checking a new or edited definition, and creating its tables. It runs as the load's owner.
 */
#include "delta_load.h"

#include "optimizer/optimizer.h"

#include "api/defaults.h"
#include "api/vetting.h"
#include "load/expression.h"
#include "load/graph.h"
#include "load/mapping.h"
#include "neighbours/citus.h"
#include "scan/ranges.h"
#include "trace/trace.h"
#include "writers/target.h"
#include "api/options.h"
#include "api/validate.h"
#include "run/registry.h"

/* Adds the columns that the writer fills itself to a target that lacks them. */
static void
provide_managed_columns(Load *load)
{
	List *present = columns_of_relation(load->def->target);

	each (Column, column, managed_columns(load))
		if (find_column(present, column->name) == NULL)
			target_add_column(load, column);
}

/* Creates the target and the tracking table if they are missing, and checks both. */
static void
provide_tables(Load *load, const Request *request)
{
	Definition *def = load->def;
	bool creates_target = !OidIsValid(def->target) && request->target;

	if (!load->writer->writes_target ? creates_target : !OidIsValid(def->target) && !creates_target)
		load_error(def->name, ERRCODE_UNDEFINED_TABLE,
				   creates_target
					   ? "Only you know the shape of a command's target. Create it first, or pass NULL."
					   : "Name the table to write to. Only a command can do without one.",
				   "target %s", creates_target ? psprintf("%s does not exist", request->target) : "is NULL");
	if (def->on_schema_change == NULL)
		def->on_schema_change = creates_target ? "add" : "ignore";
	if (creates_target)
	{
		/* Matched against no target, the load has the source's own types. */
		load_match_target(load);
		target_create(load, request->target);
		def->made_target = catalog_is_updated();
	}
	else if (OidIsValid(def->target) && same_text(def->on_schema_change, "add"))
		provide_managed_columns(load);
	load_match_target(load);
	target_check(load);

	if (!OidIsValid(def->tracking_table) && request->tracking_table == NULL)
		return;
	if (load->map.key == NIL)
		option_error(def->name, "Set key_columns.", "tracking_table needs a key");
	if (!OidIsValid(def->tracking_table))
		def->tracking_table = target_lookup(def->name, "tracking_table", request->tracking_table);
	if (OidIsValid(def->tracking_table) && def->tracking_table == def->target)
		option_error(def->name, "Choose another tracking_table.", "tracking_table is the target");
	tracking_table_create(load, OidIsValid(def->tracking_table) ? NULL : request->tracking_table);
	policy_complete(load);
}

/* Stores names as the tables spell them, so that a column added later cannot make them ambiguous. */
static void
store_exact_names(Load *load)
{
	Definition *def = load->def;
	char **options[] = {&def->delta_column, &def->aux_column, &def->alternate_column, &def->partition_column};
	const char *names[] = {"delta_column", "aux_column", "alternate_column", "partition_column"};
	List *ignored = NIL;

	for (size_t i = 0; i < lengthof(options); i++)
		if (*options[i])
			*options[i] = source_column(load, *options[i], names[i])->name;
	each (char, name, def->ignore_changes)
		ignored =
			add_text_once(ignored, match_column(load->map.stored, name, def->name, "ignore_changes")->name);
	def->ignore_changes = ignored;
	def->key_columns = column_names(columns_at(load->map.stored, load->map.key));
}

/*
 * Checks the rights that the expressions among `columns` need. For a remote source that would open a second
 * connection, so it is left to the first run.
 */
static void
start_expressions(const Load *load, const char *option, const List *columns)
{
	List *expressions = NIL;

	each (Column, column, columns)
		if (column && column->sql && !column->plain)
			expressions = lappend(expressions, column->sql);
	if (expressions && !load->source.has_remotes)
		check_query_rights(
			load, option,
			psprintf("SELECT %s FROM %s", join_texts(expressions, ", "), sql_relation(load->def->source)));
}

/*
 * Starts the executor on the users' expressions without reading a row, which checks the rights that they
 * need.
 */
static void
check_expression_rights(const Load *load)
{
	start_expressions(load, "columns", load->map.mapped);
	start_expressions(load, "valid_from", list_make1(load->map.date));
	start_expressions(load, "order_by", load->map.order);
	start_expressions(load, "filter", list_make1(load->map.filter));
	start_expressions(load, "delta_expression", load->def->delta_expression ? load->map.value : NIL);
}

/* Warns if Citus workers will compute the load's expressions in another time zone than the load's. */
static void
warn_of_node_zones(const Load *load)
{
	Source *source = linitial(load->source.shards);

	if (!source->is_distributed || source->remote ||
		!contain_mutable_functions((Node *) mapping_query(load, source)))
		return;

	char *zone = citus_other_zone(load->def->time_zone);

	if (zone)
		load_report(WARNING, load->name, ERRCODE_WARNING,
					"Name the zone with AT TIME ZONE where it matters, or set time_zone to theirs.",
					"Citus workers compute its expressions in time zone %s, and not in %s", zone,
					load->def->time_zone);
}

/*
 * Completes `def`, creates what it needs and returns it resolved. The caller acts as the owner, and closes
 * the load's connections.
 */
Load *
validate_load(Definition *def, const Request *request)
{
	if (request->target)
		def->target = target_lookup(def->name, "target", request->target);
	if (def->run_id_column)
	{
		Column *column = match_column(OidIsValid(def->target) ? columns_of_relation(def->target) : NIL,
									  def->run_id_column, def->name, "run_id_column");

		def->run_id_column = column ? column->name : def->run_id_column;
		if (strlen(def->run_id_column) >= NAMEDATALEN)
			load_error(def->name, ERRCODE_NAME_TOO_LONG, "Choose a shorter name.",
					   "run_id_column is longer than %d bytes", NAMEDATALEN - 1);
	}

	Load *load = load_open_source(def, connections_create());

	defaults_fill(load, request->key_is_settled);
	options_check(def);
	if (def->follow)
		def->follow = follow_canonical(def->name, def->source, def->follow);
	load_map(load, reader_of(def), writer_named(def->write_mode));
	provide_tables(load, request);
	load_check_source_rights(load);
	store_exact_names(load);
	check_expression_rights(load);
	parallel_check(load);
	warn_of_node_zones(load);
	if (load->writer->check)
		load->writer->check(load);
	refuse_cycles(load);
	if (load->reader->define)
		load->reader->define(load);
	batches_check(load);
	return load;
}
