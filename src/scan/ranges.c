/* Splitting a whole-source scan into ranges of partition_column, for workers to read. */
#include "delta_load.h"

#include "catalog/pg_proc.h"
#include "optimizer/clauses.h"
#include "utils/typcache.h"

#include "load/expression.h"
#include "load/mapping.h"
#include "load/values.h"
#include "scan/marks.h"
#include "scan/ranges.h"

/* With an index a range costs only its own rows, and more ranges than workers even out their work. */
#define RANGES_PER_WORKER 4

/* NULL if there is nothing to split by. */
static Column *
split_column(const Load *load)
{
	List *key = columns_read_by(columns_at(load->map.mapped, load->map.key));
	const char *name = load->def->partition_column;

	if (name == NULL)
		name = key ? linitial(key) : load->def->delta_column;
	return name ? value_column(source_column(load, name, "partition_column"), load->source.alias) : NULL;
}

/* In the column's order, each once. */
static List *
given_bounds(const Load *load, const SourceScan *scan)
{
	Column *column = linitial(scan->values);
	List *sorted = NIL;

	each (char, typed, load->def->partition_bounds)
	{
		char *bound = canonical_value(load->name, "partition_bounds", typed, column->type);
		int place = list_length(sorted);
		int order = 1;

		while (place > 0 && (order = compare_bounds(load, scan, list_make1(bound),
													list_make1(list_nth(sorted, place - 1)))) < 0)
			place--;
		if (order != 0)
			sorted = list_insert_nth(sorted, place, bound);
	}
	return sorted;
}

static SourceScan
split_scan(const Load *load, Source *source, const Column *column)
{
	SourceScan scan = scan_of(source);

	scan.values = batch_order(load, source, list_make1(column->plain));
	return scan;
}

/* Workers cannot share the snapshot that a wrapper holds on another server. */
static bool
reads_through_wrapper(const Source *source)
{
	ListCell *cell;

	foreach (cell, source->remote ? NIL : relations_behind(list_make1_oid(source->relid), false))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			return true;
	return false;
}

/*
 * Would a worker run a function that is not marked parallel safe? Such a one may rely on the state of the
 * caller's process, and silently give other results elsewhere. Workers also check the domains of remote
 * columns.
 */
static bool
calls_unsafe_function(const Load *load, const Source *source)
{
	List *expressions = NIL;

	each (Column, column, list_concat(list_concat_copy(load->map.mapped, load->map.order), load->map.value))
		if (column->sql)
			expressions = lappend(expressions, column->sql);
	if (load->map.filter)
		expressions = lappend(expressions, load->map.filter->sql);
	each (Column, column, load->source.columns)
		if (source->remote && has_text(load->source.needed, column->name) &&
			DomainHasConstraints(column->type))
			return true;

	List *queries = sql_analyze(
		(Statement){.sql = psprintf("SELECT %s FROM %s AS %s", join_texts(expressions, ", "),
									sql_relation(source->relid), quote_identifier(load->source.alias))});

	return max_parallel_hazard(linitial_node(Query, queries)) != PROPARALLEL_SAFE;
}

void
parallel_check(const Load *load)
{
	const Definition *def = load->def;
	Column *column =
		load->workers > 1 || def->partition_column || def->partition_bounds ? split_column(load) : NULL;

	if (column == NULL && (load->workers > 1 || def->partition_bounds))
		option_error(load->name, "Set partition_column.", "%s needs a key or a partition_column",
					 load->workers > 1 ? "workers" : "partition_bounds");
	if (column == NULL)
		return;
	if (!type_is_sortable(column->type))
		load_error(load->name, ERRCODE_DATATYPE_MISMATCH, "Choose another partition_column.",
				   "partition_column \"%s\" is of type %s, which has no order", column->name,
				   format_type_be(column->type));

	SourceScan scan = split_scan(load, linitial(load->source.shards), column);

	given_bounds(load, &scan);
	if (load->workers == 1)
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION, "Set workers to 2 or more.",
					"%s has no effect with one worker",
					def->partition_column ? "partition_column" : "partition_bounds");
	each (Source, source, load->workers > 1 ? load->source.shards : NIL)
		if (reads_through_wrapper(source))
			option_error(load->name, "Remove workers, or name a postgres_fdw table itself as the source.",
						 "workers cannot share one snapshot of %s, which is read through a wrapper",
						 source->name);
	if (load->workers > 1 && calls_unsafe_function(load, linitial(load->source.shards)))
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					"Mark the functions that it calls PARALLEL SAFE if they are, or remove workers.",
					"one process will read the source, because an expression is not parallel safe");
	if (load->workers > 1 && load->batch_size > 0)
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					"Call run for a first load that workers read.",
					"sync reads each batch of batch_size rows in one process");
}

/* From the planner's histogram; for want of one, from the column itself. */
static List *
found_bounds(const Reading *reading, const SourceScan *scan, int ranges)
{
	Source *source = scan->source;
	Column *column = linitial(scan->values);
	ColumnFacts *facts = source_facts(source, column->plain);
	Params *params = source_params(source);
	List *fractions = NIL;
	List *bounds = NIL;
	List *histogram = NIL;

	Assert(facts != NULL);
	if (same_text(column->sql, sql_column(reading->load->source.alias, column->plain)))
		histogram = literal_to_texts(first_value(source_rows(
			source,
			(Statement){
				.params = params,
				.sql = psprintf(
					"SELECT histogram_bounds::pg_catalog.text FROM pg_catalog.pg_stats WHERE pg_catalog.format('%%I.%%I', schemaname, tablename) OPERATOR(pg_catalog.=) %s "
					"AND attname OPERATOR(pg_catalog.=) %s ORDER BY inherited DESC",
					param(params, source->name, TEXTOID), param(params, facts->real_name, NAMEOID))})));
	for (int i = 1; i < ranges; i++)
	{
		fractions = lappend(fractions, psprintf("%f", (double) i / ranges));
		if (histogram)
			bounds = add_text_once(bounds, list_nth(histogram, i * list_length(histogram) / ranges));
	}
	if (histogram || !OidIsValid(get_array_type(column->type)))
		return bounds;
	each (
		char, bound,
		literal_to_texts(first_value(source_rows(
			source,
			(Statement){
				.snapshot = reading->scope->snapshot,
				.sql = psprintf(
					"SELECT pg_catalog.percentile_disc('{%s}'::float8[]) WITHIN GROUP (ORDER BY %s) FROM %s",
					join_texts(fractions, ","), column->sql, scan_from(reading->load, scan))}))))
		bounds = add_text_once(bounds, bound);
	return bounds;
}

/* Conditions that together cover every row once; NIL if the scan is not to be split. Adds to scan->params. */
List *
parallel_ranges(Reading *reading, const SourceScan *scan)
{
	Load *load = reading->load;

	List *ranges = NIL;

	if (load->workers == 1 || !reading->whole || scan->from || scan->limit > 0 || scan->ordered ||
		scan->keys_only || IsInParallelMode() || reads_through_wrapper(scan->source) ||
		calls_unsafe_function(load, scan->source))
		return NIL;

	Column *column = split_column(load);
	SourceScan split = split_scan(load, scan->source, column);
	int wanted = load->workers * (has_text(scan->source->indexed, column->plain) ? RANGES_PER_WORKER : 1);
	List *bounds =
		load->def->partition_bounds ? given_bounds(load, &split) : found_bounds(reading, &split, wanted);
	char *is_null = psprintf("%s IS NOT DISTINCT FROM NULL", ((Column *) linitial(split.values))->sql);

	split.params = scan->params;
	for (int i = 0; bounds && i <= list_length(bounds); i++)
		ranges = lappend(
			ranges,
			sql_and(i > 0 ? sql_compare(&split, ">=", list_make1(list_nth(bounds, i - 1))) : NULL,
					i < list_length(bounds) ? sql_compare(&split, "<", list_make1(list_nth(bounds, i)))
											: NULL));
	if (ranges && source_may_be_null(scan->source, column->plain))
		linitial(ranges) = psprintf("%s OR %s", (char *) linitial(ranges), is_null);
	return ranges;
}
