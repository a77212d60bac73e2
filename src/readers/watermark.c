/* Delta type watermark: the rows above a mark. settle.c says where the mark goes, sweep.c reads. */
#include "delta_load.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "commands/sequence.h"
#include "parser/parse_coerce.h"

#include "catalog/query.h"
#include "load/expression.h"
#include "load/mapping.h"
#include "load/values.h"
#include "readers/blocks.h"
#include "readers/members.h"
#include "readers/provenance.h"
#include "readers/settle.h"
#include "readers/sweep.h"
#include "readers/batching.h"
#include "readers/watermark.h"

/* The parts of position->fingerprint, apart from the last one that members.c keeps. */
enum
{
	FINGERPRINT_ORIGIN,
	FINGERPRINT_TABLE_FILE,
	FINGERPRINT_SEQUENCE_FILE,
	FINGERPRINT_SEQUENCE_OPTIONS,
	FINGERPRINT_LAST_VALUE,
	FINGERPRINT_NEXT_XID, /* of a remote primary; positions stored by 0.1.0 lack it */
	FINGERPRINT_HIDDEN,   /* see read_hidden_sequences(); they lack this too */
	FINGERPRINT_PARTS
};

/* What FINGERPRINT_HIDDEN holds for each sequence. */
enum
{
	SEQUENCE_ID,
	SEQUENCE_FILE,
	SEQUENCE_OPTIONS,
	SEQUENCE_LAST_VALUE,
	SEQUENCE_PARTS
};

/* Adds a part to the load's delta value. `option` names its origin in errors. */
static void
add_part(Load *load, const Column *column, const char *option)
{
	Column *value = value_column(column, load->source.alias);

	if (!type_is_sortable(value->type))
		load_error(load->name, ERRCODE_DATATYPE_MISMATCH,
				   "Choose a number, date, timestamp, text or uuid, or another delta_type.",
				   "%s%s is of type %s, which has no order", option,
				   column->plain ? psprintf(" \"%s\"", column->plain) : "", format_type_be(column->type));
	load->map.value = lappend(load->map.value, value);
}

/* Parses max_expression, and keeps it as a query that returns the type of the delta value. */
static void
resolve_maximum(Load *load)
{
	Oid wanted = ((Column *) linitial(load->map.value))->type;
	Oid given;
	char *sql = parse_single_value(load, "max_expression", load->def->max_expression, &given);

	if (!can_coerce_type(1, &given, &wanted, COERCION_ASSIGNMENT) && given != TEXTOID)
		load_error(load->name, ERRCODE_DATATYPE_MISMATCH, "Add a cast.",
				   "max_expression is of type %s, but the delta value is of type %s", format_type_be(given),
				   format_type_be(wanted));
	mark_setup(load)->max_query = psprintf("SELECT %s::%s", sql, sql_type(wanted, -1));
}

static bool
watermark_is_implied(const Definition *def)
{
	return def->delta_column || def->delta_expression;
}

/* Builds the delta value from the load's options. */
static void
watermark_resolve(Load *load)
{
	const Definition *def = load->def;

	load->reader_data = palloc0(sizeof(MarkSetup));

	Column *first = def->delta_expression ? parse_expression(load, "delta_expression", def->delta_expression,
															 def->source, &load->source.relations)
										  : required_delta_column(load);

	if (first->reads == NIL)
		option_error(load->name, "Compute it from the source's row.",
					 "delta_expression reads no source column");
	if (def->alternate_column &&
		same_text(source_column(load, def->alternate_column, "alternate_column")->name, first->plain))
		option_error(load->name, "Name another column, or remove alternate_column.",
					 "alternate_column is the delta_column");
	if (def->alternate_column)
		first =
			parse_expression(load, "alternate_column",
							 psprintf("COALESCE(%s, %s)", first->sql,
									  source_column(load, def->alternate_column, "alternate_column")->sql),
							 def->source, NULL);
	add_part(load, first, def->delta_expression ? "delta_expression" : "delta_column");
	if (def->aux_column)
	{
		Column *aux = source_column(load, def->aux_column, "aux_column");

		if (has_text(first->reads, aux->name))
			option_error(load->name, "Name another column, or remove aux_column.",
						 "aux_column \"%s\" is the first part of the watermark already", aux->name);
		add_part(load, aux, "aux_column");
	}
	if (def->max_expression)
		resolve_maximum(load);
	settle_resolve(load);
}

/* Makes the checks that are due only when the load is defined or changed. */
static void
watermark_define(Load *load)
{
	if (mark_setup(load)->max_query)
		check_query_rights(load, "max_expression", mark_setup(load)->max_query);
	provenance_warn(load);
}

/*
 * Returns the last value that a local sequence gave out. pg_sequence_last_value() would lock the sequence as
 * a writer does, and so hold back the marks of other loads.
 */
static char *
last_value_of(Oid relid)
{
	Relation sequence = table_open(relid, AccessShareLock);
	TableScanDesc scan = table_beginscan(sequence, SnapshotSelf, 0, NULL);
	HeapTuple tuple = heap_getnext(scan, ForwardScanDirection);
	Form_pg_sequence_data data = tuple ? (Form_pg_sequence_data) GETSTRUCT(tuple) : NULL;
	char *value =
		data ? int_text(data->last_value - (!data->is_called && data->last_value > PG_INT64_MIN)) : NULL;

	table_endscan(scan);
	table_close(sequence, AccessShareLock);
	return value;
}

/*
 * Returns the SQL for a sequence's last value. On this server it gives the OID instead, for last_value_of().
 */
static const char *
last_value_sql(const Source *source)
{
	if (source->remote == NULL)
		return "seqrelid";
	return "CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE')"
		   " THEN coalesce(pg_sequence_last_value(seqrelid), seqmin) END";
}

/*
 * Returns the sequences that may feed the value through a view or an expression, as an array literal with
 * SEQUENCE_PARTS items for each, or NULL if there are none. They are those of the columns that have the names
 * which the value reads. If no table has such a column, a view has renamed it, and all sequences count.
 */
static char *
read_hidden_sequences(const Load *load, Source *source, Asker ask)
{
	List *items = NIL;

	each (Source, holder, lcons(source, list_copy(mark_setup(load)->watched)))
	{
		char *sql = psprintf(
			"WITH %s, named AS (SELECT attrelid, attnum FROM behind JOIN pg_class c ON c.oid = relid"
			"    JOIN pg_attribute ON attrelid = relid WHERE relkind IN ('r', 'p') AND attname = ANY ($2::text::name[]))"
			"SELECT seqrelid, pg_relation_filenode(seqrelid), s::text, %s"
			"  FROM behind JOIN pg_sequence s ON seqrelid = relid"
			"  WHERE seqincrement > 0 AND (NOT EXISTS (TABLE named) OR seqrelid IN ("
			"    SELECT refobjid FROM named JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)"
			"      JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid"
			"    UNION ALL SELECT objid FROM named JOIN pg_depend ON refclassid = 'pg_class'::regclass"
			"      AND (refobjid, refobjsubid) = (attrelid, attnum) AND classid = refclassid)) ORDER BY 1",
			relations_behind_sql, last_value_sql(holder));
		List *names = NIL;

		each (char, name, ((Column *) linitial(load->map.value))->reads)
			names = lappend(names, source_facts(holder, name) ? source_facts(holder, name)->real_name : name);
		each (char *, row,
			  ask(holder, sql, TEXTS(texts_to_literal(list_make1(holder->name)), texts_to_literal(names))))
			items = list_concat(items, list_make4(psprintf("%s %s", holder->origin, row[0]), row[1], row[2],
												  holder->remote ? row[3] : last_value_of(atooid(row[3]))));
	}
	return items ? texts_to_literal(items) : NULL;
}

/* Returns the source's fingerprint, or NIL if the value is not a number that a sequence may have given. */
static List *
read_fingerprint(const Load *load, Source *source, Asker ask)
{
	Column *value = linitial(load->map.value);
	bool is_whole = type_is_integer(value->type);
	ColumnFacts *facts = value->plain && is_whole ? source_facts(source, value->plain) : NULL;
	char *hidden = NULL;

	/* The facts name the sequence only for a table's own column. */
	if ((is_whole || value->type == NUMERICOID) && (facts == NULL || source->is_view))
		hidden = read_hidden_sequences(load, source, ask);
	if (facts == NULL)
		return hidden
				   ? list_concat(list_make5(source->origin, NULL, NULL, NULL, NULL), list_make2(NULL, hidden))
				   : NIL;

	/* Looking a name up takes a right on its schema, which the role of a user mapping may lack. */
	char *sql =
		psprintf("SELECT pg_relation_filenode($1::regclass), pg_relation_filenode(seqrelid), s::text, %s, "
				 "CASE WHEN NOT pg_is_in_recovery() THEN txid_snapshot_xmax(txid_current_snapshot()) END "
				 "FROM (SELECT) AS one LEFT JOIN pg_sequence s ON seqincrement > 0 AND %s",
				 last_value_sql(source),
				 source->remote ? "seqrelid::regclass::text = $2" : "seqrelid = to_regclass($2)");
	List *rows = ask(source, sql, TEXTS(source->name, facts->sequence));

	/* It was only asked ahead. */
	if (rows == NIL)
		return NIL;

	char **row = linitial(rows);
	char *last_value = row[3] && !source->remote ? last_value_of(atooid(row[3])) : row[3];

	return list_concat(list_make5(source->origin, row[0], row[1], row[2], last_value),
					   list_make2(source->remote ? row[4] : NULL, hidden));
}

/* Returns a part of a fingerprint, or NULL if that is too old or too short to have it. */
static char *
fingerprint_part(const List *fingerprint, int part)
{
	return part < list_length(fingerprint) ? list_nth(fingerprint, part) : NULL;
}

/* Compares two whole numbers that are given as text. It is false if either is unknown. */
static bool
is_lower(const char *a, const char *b)
{
	return a && b && strtoi64(a, NULL, 10) < strtoi64(b, NULL, 10);
}

/*
 * Says whether the column's numbering has started again since the position's fingerprint was taken. RESTART
 * gives a sequence a new file, as does a change of its options; setval() only lowers its value.
 */
static bool
numbering_restarted(const SettledPosition *position, const List *now, const List *top)
{
	const List *then = position->fingerprint;
	char *last_value = list_nth(now, FINGERPRINT_LAST_VALUE);
	bool same[FINGERPRINT_PARTS];

	for (int i = 0; i < FINGERPRINT_PARTS; i++)
		same[i] = same_text(fingerprint_part(then, i), fingerprint_part(now, i));

	/* The sequence has fallen into the range of values that were loaded. */
	if (is_lower(last_value, list_nth(then, FINGERPRINT_LAST_VALUE)) &&
		is_lower(last_value, linitial(position->highest)))
		return true;
	if (same[FINGERPRINT_ORIGIN] && !same[FINGERPRINT_SEQUENCE_FILE] && same[FINGERPRINT_SEQUENCE_OPTIONS])
		return true;

	/* With no sequence to read, a new file that holds only lower values is the sign of a refill. */
	return last_value == NULL && same[FINGERPRINT_ORIGIN] && !same[FINGERPRINT_TABLE_FILE] && top &&
		   is_lower(linitial(top), linitial(position->highest));
}

/* Applies the tests of numbering_restarted() to each sequence behind a view or an expression. */
static bool
hidden_sequence_restarted(const SettledPosition *position, const List *fingerprint)
{
	List *then = literal_to_texts(fingerprint_part(position->fingerprint, FINGERPRINT_HIDDEN));
	List *now = literal_to_texts(fingerprint_part(fingerprint, FINGERPRINT_HIDDEN));

	for (int i = 0; i < list_length(now); i += SEQUENCE_PARTS)
	{
		int old = text_position_in(then, list_nth(now, i + SEQUENCE_ID));
		char *last_value = list_nth(now, i + SEQUENCE_LAST_VALUE);

		if (old < 0)
			continue;
		if (is_lower(last_value, list_nth(then, old + SEQUENCE_LAST_VALUE)) &&
			is_lower(last_value, linitial(position->highest)))
			return true;
		if (!same_text(list_nth(now, i + SEQUENCE_FILE), list_nth(then, old + SEQUENCE_FILE)) &&
			same_text(list_nth(now, i + SEQUENCE_OPTIONS), list_nth(then, old + SEQUENCE_OPTIONS)))
			return true;
	}
	return false;
}

/*
 * Has another server lost rows that were loaded, so that it may use their values again? Transaction ids never
 * fall while the origin stays the same, and a restored table should still reach the highest value.
 */
static bool
went_back(const SettledPosition *position, const List *now, const List *top)
{
	if (same_text(fingerprint_part(now, FINGERPRINT_ORIGIN),
				  fingerprint_part(position->fingerprint, FINGERPRINT_ORIGIN)))
		return is_lower(fingerprint_part(now, FINGERPRINT_NEXT_XID),
						fingerprint_part(position->fingerprint, FINGERPRINT_NEXT_XID));
	return fingerprint_part(now, FINGERPRINT_NEXT_XID) &&
		   fingerprint_part(now, FINGERPRINT_LAST_VALUE) == NULL && top &&
		   is_lower(linitial(top), linitial(position->highest));
}

/* Is the sequence in use below the mark? That happens after a row was given a value far above it. */
static bool
sequence_trails_mark(const SettledPosition *position, const List *now)
{
	char *last_value = fingerprint_part(now, FINGERPRINT_LAST_VALUE);

	return position->sweep.mark &&
		   is_lower(fingerprint_part(position->fingerprint, FINGERPRINT_LAST_VALUE), last_value) &&
		   is_lower(last_value, linitial(position->sweep.mark)) &&
		   is_lower(last_value, linitial(position->highest));
}

/*
 * Says why rows may have appeared below the mark since the position's fingerprint was taken. Returns NULL if
 * nothing suggests that.
 */
static char *
reason_for_doubt(const Load *load, const Shard *shard, const List *now, const List *top)
{
	const SettledPosition *position = settled_position(shard);
	char *column = ((Column *) linitial(load->map.value))->plain;

	if (now == NIL || position->fingerprint == NIL || position->highest == NIL)
		return NULL;
	if (went_back(position, now, top))
		return "the source has gone back to an earlier state";
	if (hidden_sequence_restarted(position, now))
		return "a sequence behind the delta value was restarted";
	if (column && numbering_restarted(position, now, top))
		return psprintf(
			"the sequence of column \"%s\" was restarted, or the source was refilled with lower values",
			column);
	if (sequence_trails_mark(position, now))
		return psprintf("the sequence of column \"%s\" gives out values below the mark", column);

	/* A sequence that was out of order from the start was reported when the load was defined. */
	if (same_text(fingerprint_part(now, FINGERPRINT_ORIGIN),
				  fingerprint_part(position->fingerprint, FINGERPRINT_ORIGIN)) &&
		!same_text(fingerprint_part(now, FINGERPRINT_SEQUENCE_OPTIONS),
				   fingerprint_part(position->fingerprint, FINGERPRINT_SEQUENCE_OPTIONS)))
		return sequence_disorder(load, shard->source);
	return NULL;
}

/*
 * Is there evidence that the column's own sequence gave out the highest value? Writers may take theirs from
 * another sequence, and then this one stands still: either below that value, or somewhere above it.
 */
static bool
sequence_gave(const SettledPosition *position, const List *now, const char *top)
{
	char *last_value = fingerprint_part(now, FINGERPRINT_LAST_VALUE);
	char *earlier = fingerprint_part(position->fingerprint, FINGERPRINT_LAST_VALUE);

	return same_text(top, last_value) || (is_lower(top, last_value) && is_lower(earlier, last_value));
}

/*
 * Compares the source's fingerprint with the stored one, and asks for a reload if values may be used again.
 * An idle run writes nothing, so a usable fingerprint is renewed only when the position changes anyway.
 */
static void
notice_restart(Reading *reading, Shard *shard, Settling *settling)
{
	SettledPosition *position = settled_position(shard);
	List *fingerprint = read_fingerprint(reading->load, shard->source, source_catalog_query);
	char *reason =
		reason_for_doubt(reading->load, shard, fingerprint, settling->ceiling ? NIL : settling->top);
	bool lacks_sequences = fingerprint_part(fingerprint, FINGERPRINT_HIDDEN) &&
						   !fingerprint_part(position->fingerprint, FINGERPRINT_HIDDEN);

	settling->has_sequence = fingerprint_part(fingerprint, FINGERPRINT_SEQUENCE_FILE) ||
							 fingerprint_part(fingerprint, FINGERPRINT_HIDDEN);
	settling->top_was_drawn = settling->top && sequence_gave(position, fingerprint, linitial(settling->top));
	if (reason)
		state_doubt(reading->state, reason);
	if (reason || position->fingerprint == NIL || lacks_sequences ||
		mark_is_higher(reading->load, &settling->scan, (Mark){settling->top, false},
					   (Mark){position->highest, false}))
		position->fingerprint = fingerprint;
}

/* Finds the highest value that may be loaded, and asks a remote source ahead all that an idle run needs. */
static void
watermark_plan(Reading *reading, Shard *shard)
{
	Load *load = reading->load;
	Settling *settling = shard->plan = palloc0(sizeof(Settling));

	settling->scan = scan_of(shard->source);
	settling->scan.values = delta_values(load, shard->source);

	/* To verify, rows above the maximum are pending like any others. */
	if (mark_setup(load)->max_query && !reading->sink->wants_all_pending)
		settling->ceiling = list_make1(sql_value((Statement){.sql = mark_setup(load)->max_query}));
	if (shard->source->remote == NULL)
		return;
	settle_ask_top(reading, settling);
	if (settling->ceiling)
		settle_ask_top(reading, &(Settling){.scan = settling->scan});
	(void) read_fingerprint(load, shard->source, source_ask_ahead);
	members_ask_ahead(load, shard->source);
}

/* Says whether max_expression keeps any row from being loaded. */
static bool
has_rows_above_ceiling(Reading *reading, const Settling *settling)
{
	List *highest = settle_probe(reading, &(Settling){.scan = settling->scan}, "<=", NIL, NULL);

	if (highest == NIL || linitial(settling->ceiling) == NULL)
		return highest != NIL;
	return compare_bounds(reading->load, &settling->scan, highest, settling->ceiling) > 0;
}

/* Finds the shard's highest value, and checks that its numbering has not started again. */
static void
watermark_prepare(Reading *reading, Shard *shard)
{
	Load *load = reading->load;
	Settling *settling = shard->plan;

	sweep_check_ledger(reading, shard);
	settle_find_top(reading, shard, settling);
	if (settling->ceiling)
		reading->withholds |= has_rows_above_ceiling(reading, settling);
	notice_restart(reading, shard, settling);
	if (settled_position(shard)->replay_until && load->policy.replay_matters)
		reading->outline.limited = false;
}

static void
watermark_read(Reading *reading, Shard *shard)
{
	Settling *settling = shard->plan;
	SourceScan scan = settling->scan;
	List *tables = blocks_can_serve(reading, list_make1(shard->source));

	scan.with_xids = tables != NIL;
	settle_read(reading, shard, settling, scan, tables);
}

const Reader watermark_reader = {
	.name = "watermark",
	.options = FOR_DELTA_COLUMN | FOR_SECOND_COLUMN | FOR_COMPUTED_VALUE | FOR_MARK,
	.reads_distributed = true,
	.is_implied = watermark_is_implied,
	.resolve = watermark_resolve,
	.define = watermark_define,
	.check_batches = notice_slow_tied_batches,
	.plan = watermark_plan,
	.prepare = watermark_prepare,
	.advance = settle,
	.ask_for_inspect = settle_ask_for_inspect,
	.inspect = members_inspect,
	.read = watermark_read,
	.position_type = &settled_position_type,
	.describe_position = settle_describe,
	.rewind = settle_rewind,
	.set_mark = settle_set_mark,
};
