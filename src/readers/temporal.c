/*
 * Delta type temporal: a watermark over the starts of the current rows and the ends of the rows in the
 * history table. Write mode history gets every version. The others get the current rows, and a delete for
 * each key that has only history left.
 */
#include "delta_load.h"

#include "utils/regproc.h"

#include "catalog/query.h"
#include "load/mapping.h"
#include "load/values.h"
#include "readers/blocks.h"
#include "readers/members.h"
#include "readers/provenance.h"
#include "readers/settle.h"
#include "readers/sweep.h"
#include "readers/temporal.h"
#include "source/xids.h"

/* The columns that the scans add to the source's. Their names need no quotes. */
#define CHANGED_AT(load) added_column(load, "changed_at")
#define BEGAN(load) added_column(load, "began")
#define ENDED(load) added_column(load, "ended")

/* Returns a name like `wanted` that no column of the source has. */
static char *
added_column(const Load *load, const char *wanted)
{
	return scan_free_name(wanted, lappend(column_names(load->source.columns), load->source.alias), NULL);
}

/*
 * Returns the history table, the start column and the end column, if the periods extension keeps the
 * source's history. Returns NULL otherwise.
 */
static char **
versioning_of(const Source *source)
{
	if (!source->has_periods)
		return NULL;

	List *rows = source_catalog_query(
		source,
		"SELECT history_table_name::regclass::text, start_column_name::text, end_column_name::text"
		" FROM periods.system_versioning JOIN periods.periods USING (table_name, period_name)"
		" WHERE table_name = $1::regclass",
		TEXTS(source->name));

	return rows ? linitial(rows) : NULL;
}

static bool
temporal_is_implied(const Definition *def)
{
	return OidIsValid(def->history_table) || def->period_columns;
}

static bool
is_versioned(const Load *load)
{
	return !load->source.sharded && versioning_of(linitial(load->source.shards));
}

/* Says whether the period is one range column, and not a start and an end column. */
static bool
is_range(const Load *load)
{
	return list_length(load->source.period) == 1;
}

/* Returns the SQL for the start or the end of the period, in the row that is called `alias`. */
static char *
period_bound(const Load *load, const char *alias, bool end)
{
	Column *column = end ? llast(load->source.period) : linitial(load->source.period);
	char *reference = sql_column(alias, column->name);

	return is_range(load) ? psprintf("pg_catalog.%s(%s)", end ? "upper" : "lower", reference) : reference;
}

/* Finds the source's period columns, and makes the period's start the delta value. */
static void
resolve_period(Load *load, char **versioning)
{
	Source *source = linitial(load->source.shards);
	List *names = load->def->period_columns;

	if (names == NIL && versioning)
		names =
			list_make2(source_local_name(source, versioning[1]), source_local_name(source, versioning[2]));
	if (names == NIL)
	{
		each (Column, column, load->source.columns)
			if (column->type == TSTZRANGEOID)
				load->source.period = lappend(load->source.period, column);
	}

	/* A name is NULL if the foreign table lacks a column that the other server's period has. */
	if (names ? list_length(names) > 2 || has_text(names, NULL) : list_length(load->source.period) != 1)
		option_error(load->name,
					 "Set period_columns to the source's start and end columns, or to its range column.",
					 "delta_type temporal needs one or two period_columns");
	each (char, name, names)
		load->source.period = lappend(load->source.period, source_column(load, name, "period_columns"));

	Column *start = linitial(load->source.period);
	Oid type = getBaseType(start->type);
	Column *value = make_column(start->name, is_range(load) ? get_range_subtype(type) : type);

	if (!type_is_clock(value->type) || getBaseType(((Column *) llast(load->source.period))->type) != type ||
		(!is_range(load) && same_text(start->name, ((Column *) llast(load->source.period))->name)))
		load_error(load->name, ERRCODE_DATATYPE_MISMATCH, "Name the start and the end of the system period.",
				   "period_columns must be two timestamps of one type, or one range of timestamps");
	value->sql = period_bound(load, load->source.alias, false);
	value->plain = is_range(load) ? NULL : start->name;
	value->reads = start->reads;
	load->map.value = list_make1(value);
}

/* Finds and describes the history table, which has to be on the source's server. */
static void
resolve_history(Load *load, char **versioning)
{
	Source *source = linitial(load->source.shards);
	Oid relid = load->def->history_table;

	if (!OidIsValid(relid) && versioning == NULL)
		option_error(
			load->name,
			"Set history_table and period_columns, or version the source with the periods extension.",
			"delta_type temporal needs a history_table");
	if (!OidIsValid(relid) && source->remote == NULL)
		relid = DatumGetObjectId(text_to_datum(versioning[0], REGCLASSOID));
	if (relid == load->def->source)
		option_error(load->name, "Name the table that gets the source's old versions.",
					 "history_table is the source itself");
	if (OidIsValid(relid))
		load->source.relations = lappend_oid(list_copy(load->source.relations), relid);
	load->source.history = OidIsValid(relid) ? load_describe(load, relid, source->remote != NULL)
											 : source_describe_beside(source, versioning[0]);
	if (load->source.history->remote != source->remote)
		option_error(load->name, "Name a foreign table of the source's server.",
					 "history_table and source are on different servers");
	each (Column, column, load->source.period)
		if (source_facts(load->source.history, column->name) == NULL)
			load_error(load->name, ERRCODE_UNDEFINED_COLUMN, "Correct history_table or period_columns.",
					   "history_table %s has no column \"%s\"", load->source.history->name, column->name);
}

static void
temporal_resolve(Load *load)
{
	if (load->source.sharded)
		load_error(load->name, ERRCODE_FEATURE_NOT_SUPPORTED,
				   "Define a load for each partition, with a target_filter.",
				   "delta_type temporal cannot read a source with foreign partitions");

	char **versioning = OidIsValid(load->def->history_table) && load->def->period_columns
							? NULL
							: versioning_of(linitial(load->source.shards));

	load->reader_data = palloc0(sizeof(MarkSetup));
	resolve_period(load, versioning);
	resolve_history(load, versioning);
	settle_resolve(load);
}

/* Returns the names of the source columns that the load's key reads. */
static List *
key_names(const Load *load)
{
	return columns_read_by(columns_at(load->map.mapped, load->map.key));
}

/* Checks the history table, and stores in the definition what was found without being named. */
static void
temporal_define(Load *load)
{
	each (char, name, key_names(load))
		if (source_facts(load->source.history, name) == NULL)
			load_error(load->name, ERRCODE_UNDEFINED_COLUMN, "Correct history_table or key_columns.",
					   "history_table %s lacks key column \"%s\"", load->source.history->name, name);
	if (load->source.history->remote == NULL)
		load->def->history_table = load->source.history->relid;
	load->def->period_columns = column_names(load->source.period);
	load_check_source_rights(load);
	provenance_warn(load);
}

/*
 * Returns a scan of the union of two queries, whose delta value is their CHANGED_AT column. `history` may be
 * NULL.
 */
static SourceScan
scan_over(const Load *load, Source *source, const char *current, const char *history)
{
	SourceScan scan = scan_of(source);
	Column *value = make_column(CHANGED_AT(load), ((Column *) linitial(load->map.value))->type);

	value->sql = value->name;
	scan.values = list_make1(value);
	scan.from = psprintf("(%s%s%s) AS %s", current, history ? "\n      UNION ALL\n      " : "",
						 history ? history : "", quote_identifier(load->source.alias));
	return scan;
}

/* Says whether the source still has a current row that began at or below the mark. */
static bool
has_rows_below_mark(const Load *load, const Shard *shard)
{
	SourceScan scan = scan_of(shard->source);

	scan.values = load->map.value;
	return settled_position(shard)->sweep.mark &&
		   source_rows(
			   shard->source,
			   (Statement){.sql = psprintf("SELECT 1 FROM %s WHERE %s LIMIT 1", scan_from(load, &scan),
										   sql_compare(&scan, "<=", settled_position(shard)->sweep.mark)),
						   .params = scan.params}) != NIL;
}

/* Returns a row with the file number of each table behind the source. */
static List *
files_behind(const Source *source, Asker ask)
{
	char *sql = psprintf("WITH %s SELECT pg_relation_filenode(relid) FROM behind JOIN pg_class ON oid = relid"
						 " WHERE relkind = 'r' ORDER BY 1",
						 relations_behind_sql);

	return ask(source, sql, TEXTS(texts_to_literal(list_make1(source->name))));
}

/*
 * Sets position->emptied if the source may have been truncated. TRUNCATE leaves no history, but it does give
 * the table a new file. So do VACUUM FULL and a restore. A false alarm is harmless where keys can be
 * compared; elsewhere another origin or a surviving row clears the suspicion.
 */
static void
notice_truncation(Reading *reading, Shard *shard)
{
	Load *load = reading->load;
	Source *source = shard->source;
	List *before = settled_position(shard)->fingerprint;
	List *fingerprint = list_make1(source->origin);

	each (char *, file, files_behind(source, source_catalog_query))
		fingerprint = lappend(fingerprint, file[0]);
	settled_position(shard)->fingerprint = fingerprint;
	if (has_all_texts(fingerprint, before))
		return;

	/* If the source had several files, a surviving row says nothing about the one that is gone. */
	shard->position->emptied |=
		load->policy.can_compare_keys || (same_text(linitial(before), source->origin) &&
										  (list_length(before) > 2 || !has_rows_below_mark(load, shard)));
}

/* Builds the scan of the times of change, and asks a remote source ahead all that an idle run needs. */
static void
temporal_plan(Reading *reading, Shard *shard)
{
	Load *load = reading->load;
	Settling *settling = shard->plan = palloc0(sizeof(Settling));

	settling->scan = scan_over(load, shard->source,
							   psprintf("SELECT %s AS %s FROM %s AS c", period_bound(load, "c", false),
										CHANGED_AT(load), source_relation(shard->source)),
							   psprintf("SELECT %s FROM %s AS h", period_bound(load, "h", true),
										source_relation(load->source.history)));
	if (shard->source->remote == NULL)
		return;
	settle_ask_top(reading, settling);
	(void) files_behind(shard->source, source_ask_ahead);
	members_ask_ahead(load, shard->source);
}

/* Finds the latest start or end of a version, and checks for a truncation. */
static void
temporal_prepare(Reading *reading, Shard *shard)
{
	sweep_check_ledger(reading, shard);
	settle_find_top(reading, shard, shard->plan);
	notice_truncation(reading, shard);
	reading->outline.nets_exactly = true;
}

/*
 * Returns a select list of the needed columns of `table`, in the source's types. Those that are not among
 * `names` are NULL.
 */
static char *
select_needed(const Load *load, const List *needed, const Source *table, const List *names)
{
	List *items = NIL;

	each (char, name, needed)
	{
		ColumnFacts *wanted = source_facts(linitial(load->source.shards), name);
		ColumnFacts *given = has_text(names, name) ? source_facts(table, name) : NULL;
		char *value = given ? sql_column(table == load->source.history ? "h" : "c", name) : "NULL";

		if (given && wanted && given->base_type != wanted->base_type)
			value = psprintf("%s::%s", value, wanted->type_name);
		items = lappend(items, psprintf("%s AS %s", value, quote_identifier(name)));
	}
	return join_texts(items, ", ");
}

/*
 * Returns the end of a select list and the FROM clause, for a table that is called `alias`. With `with_xids`
 * the list ends in ctid and xmin.
 */
static char *
from_table(const Source *table, const char *alias, bool with_xids)
{
	if (!with_xids)
		return psprintf("\n      FROM %s AS %s", source_relation(table), alias);
	return psprintf(", %s.ctid, %s.xmin\n      FROM %s AS %s", alias, alias, source_relation_with_xids(table),
					alias);
}

/*
 * Returns a query for the versions in the history table. One that ends before it begins is included, because
 * it may have been delivered while it was current.
 */
static char *
ended_versions(const Load *load, const List *needed, bool with_xids)
{
	char *start = period_bound(load, "h", false);
	char *end = period_bound(load, "h", true);
	List *present = NIL;

	each (ColumnFacts, facts, load->source.history->facts)
		present = lappend(present, facts->name);
	return psprintf("SELECT %s, %s, %s, %s%s WHERE %s OPERATOR(pg_catalog.<>) %s",
					select_needed(load, needed, load->source.history, present), end, start, end,
					from_table(load->source.history, "h", with_xids), start, end);
}

/*
 * Returns a query with a row for each key that has no current version, which says when its last version
 * ended and its first began. `recent` limits the ends. Returns NULL if the load has no key.
 */
static char *
deleted_keys(const Load *load, const Source *source, const List *needed, const char *recent, bool with_xids)
{
	char *end = period_bound(load, "h", true);
	char *same_key = NULL;

	each (char, name, key_names(load))
		same_key = sql_and(same_key, source_match(source, sql_column("c", name), sql_column("h", name),
												  find_column(load->source.columns, name),
												  source_may_be_null(source, name)));
	if (same_key == NULL)
		return NULL;
	return psprintf(
		"SELECT %s, pg_catalog.max(%s), pg_catalog.min(%s), pg_catalog.max(%s)%s\n      FROM %s AS h "
		"WHERE %s %s AND NOT EXISTS (SELECT FROM %s AS c WHERE %s)\n      GROUP BY %s",
		select_needed(load, needed, load->source.history, key_names(load)), end,
		period_bound(load, "h", false), end, with_xids ? ", " NO_BLOCK_SQL : "",
		source_relation(load->source.history), end, recent, source_relation(source), same_key,
		sql_names(key_names(load), "h"));
}

/*
 * Returns the condition that a row is the delete of a key that was never delivered, or NULL if no row can
 * be. That is so if the key began after all that runs have seen or set_watermark() has passed over, or if it
 * ended before the first load. For the later batches of that load, replay_until keeps the value that was
 * settled for the first.
 */
static char *
unborn(const Reading *reading, SettledPosition *position, const Settling *settling, Params *params)
{
	Oid type = ((Column *) linitial(reading->load->map.value))->type;
	bool passed_over = mark_is_higher(reading->load, &settling->scan, (Mark){position->sweep.mark, false},
									  (Mark){position->highest, false});
	List *known = passed_over ? position->sweep.mark : position->highest;

	if (!position->sweep.base.started)
	{
		position->replay_until = settling->settled.values;
		return "true";
	}
	if (known == NIL)
		return NULL;

	char *condition =
		psprintf("%s OPERATOR(pg_catalog.>) %s", BEGAN(reading->load), param(params, linitial(known), type));

	if (reading->outline.resumed && position->replay_until && type != DATEOID)
		condition = psprintf("%s OR %s OPERATOR(pg_catalog.<=) %s", condition, ENDED(reading->load),
							 param(params, linitial(position->replay_until), type));
	return sql_and(psprintf("%s IS NOT NULL", ENDED(reading->load)), condition);
}

/*
 * Returns the SQL that follows a version's end to test whether it lies in the tail. A first load has no
 * deletes to deliver, but it reads those above the settled value so that they enter the ledger.
 */
static char *
recent_end(const SettledPosition *position, const Settling *settling, Params *params, Oid type)
{
	bool started = position->sweep.base.started;
	List *since = started ? position->sweep.mark : settling->settled.values;

	if (since == NIL)
		return "IS NOT NULL";
	return psprintf("OPERATOR(pg_catalog.%s) %s",
					started && !position->sweep.mark_open ? ">" : ">=", param(params, linitial(since), type));
}

/* Reads the tail of the current rows, together with either the ended versions or the deleted keys. */
static void
temporal_read(Reading *reading, Shard *shard)
{
	Load *load = reading->load;
	SettledPosition *position = settled_position(shard);
	Settling *settling = shard->plan;
	Oid type = ((Column *) linitial(load->map.value))->type;
	Params *params = source_params(shard->source);
	List *needed = list_copy(load->source.needed);
	char *start = period_bound(load, "c", false);
	List *tables = blocks_can_serve(reading, list_make2(shard->source, load->source.history));

	each (char, name, position->sweep.ledger_columns)
		needed = add_text_once(needed, name);

	char *current =
		psprintf("SELECT %s, %s AS %s, %s AS %s, NULL::%s AS %s%s",
				 select_needed(load, needed, shard->source, needed), start, CHANGED_AT(load), start,
				 BEGAN(load), sql_type(type, -1), ENDED(load), from_table(shard->source, "c", tables != NIL));
	char *history = load->policy.keeps_periods
						? ended_versions(load, needed, tables != NIL)
						: deleted_keys(load, shard->source, needed,
									   recent_end(position, settling, params, type), tables != NIL);
	SourceScan scan = scan_over(load, shard->source, current, history);

	scan.params = params;
	if (load->policy.keeps_periods)
	{
		scan.extras[EXTRA_VALID_FROM] = BEGAN(load);
		scan.extras[EXTRA_VALID_TO] = ENDED(load);
	}
	else
	{
		scan.extras[EXTRA_GONE] = psprintf("%s IS NOT NULL", ENDED(load));
		scan.extras[EXTRA_UNBORN] = unborn(reading, position, settling, params);
	}
	settle_read(reading, shard, settling, scan, tables);

	/* unborn() takes a key that began above `highest` for undelivered, so that must cover this snapshot. */
	if (reading->scope->snapshot && reading->sink->moves_position && !load->policy.keeps_periods)
	{
		List *top = settle_probe(reading, settling, NULL, NIL, reading->scope->snapshot);

		if (mark_is_higher(load, &settling->scan, (Mark){top, false}, (Mark){position->highest, false}))
			position->highest = top;
	}
}

const Reader temporal_reader = {
	.name = "temporal",
	.options = FOR_MARK | FOR_PERIODS,
	.has_periods = true,
	.is_implied = temporal_is_implied,
	.suits = is_versioned,
	.sees_deletes = true,
	.resolve = temporal_resolve,
	.define = temporal_define,
	.plan = temporal_plan,
	.prepare = temporal_prepare,
	.advance = settle,
	.ask_for_inspect = settle_ask_for_inspect,
	.inspect = members_inspect,
	.read = temporal_read,
	.position_type = &settled_position_type,
	.describe_position = settle_describe,
	.rewind = settle_rewind,
	.set_mark = settle_set_mark,
};
