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

/*
 * Returns the column to split by: partition_column, the key's first column or delta_column. Returns NULL if
 * there is none.
 */
static Column *
split_column(const Load *load)
{
	List *key = columns_read_by(columns_at(load->map.mapped, load->map.key));
	const char *name = load->def->partition_column;

	if (name == NULL)
		name = key ? linitial(key) : load->def->delta_column;
	return name ? value_column(source_column(load, name, "partition_column"), load->source.alias) : NULL;
}

/* Returns partition_bounds in the column's order, without duplicates. */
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

/* Returns a scan whose value is the column to split by. */
static SourceScan
split_scan(const Load *load, Source *source, const Column *column)
{
	SourceScan scan = scan_of(source);

	scan.values = batch_order(load, source, list_make1(column->plain));
	return scan;
}

/*
 * Says whether a local source reads a foreign table. Workers cannot share the snapshot that its wrapper
 * holds on the other server.
 */
static bool
reads_through_wrapper(const Source *source)
{
	ListCell *cell;

	if (source->remote)
		return false;
	foreach (cell, relations_behind(list_make1_oid(source->relid), false))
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
	each (Column, column, load->source.columns)
		if (source->remote && has_text(load->source.needed, column->name) &&
			DomainHasConstraints(column->type))
			return true;
	return max_parallel_hazard(mapping_query(load, source)) != PROPARALLEL_SAFE;
}

/*
 * Checks workers, partition_column and partition_bounds when a load is defined, and says where they will
 * have no effect.
 */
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
	{
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION, "Set workers to 2 or more.",
					"%s has no effect with one worker",
					def->partition_column ? "partition_column" : "partition_bounds");
		return;
	}
	each (Source, source, load->source.shards)
		if (reads_through_wrapper(source))
			option_error(load->name, "Remove workers, or name a postgres_fdw table itself as the source.",
						 "workers cannot share one snapshot of %s, which is read through a wrapper",
						 source->name);
	if (((Source *) linitial(load->source.shards))->is_distributed)
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION, "Remove workers.",
					"one process will read the source, for which Citus scans the shards in parallel");
	else if (calls_unsafe_function(load, linitial(load->source.shards)))
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					"Mark the functions that it calls PARALLEL SAFE if they are, or remove workers.",
					"one process will read the source, because an expression is not parallel safe");
	if (load->batch_size > 0)
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					"Call run for a first load that workers read.",
					"sync reads each batch of batch_size rows in one process");
}

/*
 * Returns the planner's histogram of the scan's column. Returns NIL if there is none, or if the scan orders
 * the column in another way.
 */
static List *
read_histogram(const Load *load, const SourceScan *scan)
{
	Column *column = linitial(scan->values);
	ColumnFacts *facts = source_facts(scan->source, column->plain);
	Params *params = source_params(scan->source);

	Assert(facts != NULL);
	if (!same_text(column->sql, sql_column(load->source.alias, column->plain)))
		return NIL;

	char *sql =
		psprintf("SELECT histogram_bounds::pg_catalog.text\n"
				 "FROM pg_catalog.pg_stats\n"
				 "WHERE pg_catalog.format('%%I.%%I', schemaname, tablename) OPERATOR(pg_catalog.=) %s\n"
				 "  AND attname OPERATOR(pg_catalog.=) %s\n"
				 "ORDER BY inherited DESC",
				 param(params, scan->source->name, TEXTOID), param(params, facts->real_name, NAMEOID));

	return literal_to_texts(
		first_value(source_rows(scan->source, (Statement){.sql = sql, .params = params})));
}

/*
 * Returns bounds that split the column into at most `ranges` parts of about equal size. They come from the
 * planner's histogram, or for want of one from the column itself.
 */
static List *
found_bounds(const Reading *reading, const SourceScan *scan, int ranges)
{
	Column *column = linitial(scan->values);
	List *histogram = read_histogram(reading->load, scan);
	List *fractions = NIL;
	List *bounds = NIL;

	for (int i = 1; i < ranges; i++)
	{
		fractions = lappend(fractions, psprintf("%f", (double) i / ranges));
		if (histogram)
			bounds = add_text_once(bounds, list_nth(histogram, i * list_length(histogram) / ranges));
	}

	/* percentile_disc() returns an array, so the type needs to have one. */
	if (histogram || !OidIsValid(get_array_type(column->type)))
		return bounds;

	Statement statement = {
		.snapshot = reading->scope->snapshot,
		.sql = psprintf(
			"SELECT pg_catalog.percentile_disc('{%s}'::float8[]) WITHIN GROUP (ORDER BY %s)\nFROM %s",
			join_texts(fractions, ","), column->sql, scan_from(reading->load, scan))};

	each (char, bound, literal_to_texts(first_value(source_rows(scan->source, statement))))
		bounds = add_text_once(bounds, bound);
	return bounds;
}

/*
 * Returns conditions that together cover every row once, or NIL if the scan is not to be split. It adds to
 * scan->params.
 */
List *
parallel_ranges(Reading *reading, const SourceScan *scan)
{
	Load *load = reading->load;
	List *ranges = NIL;

	/* Workers return rows in no order, and pay off only for a plain scan of the whole source. */
	if (load->workers == 1 || !reading->whole || scan->from || scan->limit > 0 || scan->ordered ||
		scan->keys_only || IsInParallelMode() || scan->source->is_distributed ||
		reads_through_wrapper(scan->source) || calls_unsafe_function(load, scan->source))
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
