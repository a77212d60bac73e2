/*
 * Where a watermark's values come from. What can be proven here lets settle.c wait for fewer transactions.
 * What is known to deliver values out of order is reported.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "load/graph.h"
#include "neighbours/timescale.h"
#include "readers/provenance.h"
#include "readers/settle.h"

/* Returns the facts of the source column that is the whole delta value, or NULL if there is none. */
static ColumnFacts *
sole_column(const Load *load, const Source *source)
{
	Column *value = linitial(load->map.value);

	return list_length(load->map.value) == 1 && value->plain ? source_facts(source, value->plain) : NULL;
}

/*
 * Does the column store what a writer or its default gives it? So it does if the source and its children are
 * tables with no rule and no BEFORE row trigger. `test` is a further condition, an aggregate over those
 * tables, which can use the column's "fill": its default or its domain's, or '' if it has none.
 */
static bool
is_stored_as_given(const Source *source, const ColumnFacts *facts, const char *test)
{
	char *sql = psprintf(
		"WITH RECURSIVE tree(relid) AS (SELECT $1::regclass::oid"
		"    UNION SELECT inhrelid FROM tree, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = relid"
		"      AND (SELECT relhassubclass FROM pg_class WHERE oid = relid) OFFSET 0) AS children)"
		"SELECT %s AND bool_and(relkind IN ('r', 'p')"
		"    AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = relid)"
		"    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relid AND tgtype & 3 = 3))"
		"  FROM tree JOIN pg_class c ON c.oid = relid JOIN pg_attribute ON attrelid = relid AND attname = $2"
		"  JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum),"
		"  coalesce(pg_get_expr(adbin, adrelid), typdefault, '') AS fill",
		test);

	return is_true(source_catalog_fact(source, sql, TEXTS(source->name, facts->real_name)));
}

/*
 * Is the value drawn from the column's own sequence, and stored as drawn? Then whoever holds an unwritten
 * value also holds a lock on that sequence. The default has to be a bare nextval() or an identity, and the
 * same in all children. The caller has to check that the writers do use it.
 */
bool
value_is_from_sequence(const Load *load, const Source *source)
{
	ColumnFacts *facts = sole_column(load, source);

	return facts && facts->sequence &&
		   is_stored_as_given(source, facts,
							  "count(DISTINCT fill) = 1 AND bool_and(CASE WHEN relid = $1::regclass"
							  "  THEN attidentity <> '' OR fill ~ '^nextval[(][^()]*::regclass[)]$'"
							  "  ELSE attidentity = '' OR relispartition END)");
}

/*
 * Can the value be compared with the start of a transaction, whatever time zone that transaction is in? The
 * type alone does not prove it: now() AT TIME ZONE 'utc' in a default, a trigger or a view shifts the value
 * by the writer's offset. A system period is kept by a trigger whose purpose is to store the clock's time.
 */
bool
value_is_an_instant(const Load *load, const Source *source)
{
	Column *value = linitial(load->map.value);
	ColumnFacts *facts = load->source.history ? source_facts(source, value->name) : sole_column(load, source);

	if (value->type != TIMESTAMPTZOID || facts == NULL ||
		(facts->base_type != TIMESTAMPTZOID && facts->base_type != TSTZRANGEOID))
		return false;
	return load->source.history ||
		   is_stored_as_given(source, facts,
							  "bool_and(fill ~ '^((now|(transaction|statement|clock)_timestamp)[(][)]"
							  "|CURRENT_TIMESTAMP([(][0-6][)])?)?$')");
}

/*
 * Says why the sequence behind the delta value gives out values below earlier ones. Returns NULL if it does
 * not.
 */
char *
sequence_disorder(const Load *load, const Source *source)
{
	each (char, name, columns_read_by(load->map.value))
	{
		ColumnFacts *facts = source_facts(source, name);

		if (facts == NULL)
			continue;
		if (facts->sequence_falls && same_text(name, ((Column *) linitial(load->map.value))->plain))
			return psprintf("sequence %s descends or cycles, so its values do not keep rising",
							facts->sequence);
		if (facts->sequence_cached && load->def->lookback == NULL)
			return psprintf("sequence %s has CACHE above 1, so its values are not used in order",
							facts->sequence);
	}
	return NULL;
}

/* Reports a way in which rows may arrive below the mark, as a warning or a notice. */
static void
report_disorder(const Load *load, int level, const char *problem)
{
	load_report(level, load->name, level == WARNING ? ERRCODE_WARNING : ERRCODE_SUCCESSFUL_COMPLETION,
				"Rows that arrive below the mark are missed. Set lookback, or choose another delta_type.",
				"%s", problem);
}

/* Says whether the column's default calls a clock function. Printing a default is slow in a wide table. */
static bool
default_reads_clock(const Source *source, const ColumnFacts *facts)
{
	return is_true(source_catalog_fact(
		source,
		"SELECT pg_get_expr(adbin, adrelid) ~* 'now[(]|_timestamp|localtimestamp|current_date|uuidv7'"
		" FROM pg_attrdef WHERE adrelid = $1::regclass AND adnum = $2::int2",
		TEXTS(source->name, facts->number)));
}

/*
 * Warns of a uuid or text as the delta value. Most have no relation to the order of writing, unless their
 * default reads the clock.
 */
static void
warn_of_unordered_type(const Load *load)
{
	Column *value = linitial(load->map.value);
	ColumnFacts *facts = value->plain ? source_facts(linitial(load->source.shards), value->plain) : NULL;
	char category;
	bool preferred;

	get_type_category_preferred(value->type, &category, &preferred);
	if ((category == TYPCATEGORY_STRING || value->type == UUIDOID) &&
		!(facts && default_reads_clock(linitial(load->source.shards), facts)))
		load_report(
			WARNING, load->name, ERRCODE_WARNING,
			"Rows that arrive below the mark are missed. Unless each new value sorts after all earlier ones, "
			"choose another delta_type.",
			"values of type %s may not grow with time", format_type_be(value->type));
}

/* Says whether the source is a materialized view or a continuous aggregate, or reads one. */
static bool
is_materialized(const Load *load)
{
	ListCell *cell;

	foreach (cell, relations_behind(load->source.relations, false))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_MATVIEW || is_continuous_aggregate(lfirst_oid(cell)))
			return true;
	return false;
}

/* Says whether logical replication fills the source, or a table behind it. */
static bool
is_subscribed(const Source *source)
{
	char *sql = psprintf("WITH %s SELECT 1 FROM behind JOIN pg_subscription_rel ON srrelid = relid LIMIT 1",
						 relations_behind_sql);

	return source_catalog_query(source, sql, TEXTS(texts_to_literal(list_make1(source->name)))) != NIL;
}

/* Tells whoever defines the load what may put rows below its mark. */
void
provenance_warn(const Load *load)
{
	warn_of_unordered_type(load);
	each (Source, source, load->source.shards)
	{
		char *disorder = sequence_disorder(load, source);

		if (disorder)
			report_disorder(load, WARNING, disorder);
	}
	if (load->def->lookback)
		return;
	if (mark_setup(load)->blind)
		report_disorder(
			load, WARNING,
			"the source's wrapper cannot show open transactions, so only lookback protects against late commits");
	if (is_materialized(load))
		report_disorder(load, NOTICE,
						"the source is a materialized view, which gets late commits out of order");
	each (Source, source, load->source.shards)
		if (is_subscribed(source))
			report_disorder(
				load, NOTICE,
				"the source is filled by a subscription, which delivers late commits out of order");

	/* Run ids do rise in commit order, and the loads of other roles are not the caller's to know of. */
	each (Definition, upstream, upstream_of(load->def, all_definitions()))
		if (may_administer(upstream) && !upstream->command &&
			!same_text(upstream->run_id_column, load->def->delta_column))
		{
			report_disorder(
				load, NOTICE,
				psprintf("the source is filled by load \"%s\", which delivers late commits out of order",
						 upstream->name));
			break;
		}
}

/* Refuses a column of a foreign table that has a time zone here and none on its server. */
static void
check_zone_of(const Load *load, const Source *source, const ColumnFacts *facts)
{
	if (source->remote == NULL || facts == NULL || facts->name == NULL)
		return;

	Oid declared = get_atttype(source->relid, get_attnum(source->relid, facts->name));
	Oid type = OidIsValid(declared) ? getBaseType(declared) : InvalidOid;

	if ((type == TIMESTAMPTZOID || type == TSTZRANGEOID) && facts->base_type != type)
		load_error(
			load->name, ERRCODE_DATATYPE_MISMATCH,
			"Give the foreign table's column the type that it has on the other server, or set time_zone to UTC.",
			"column \"%s\" of %s is of type %s here, but of type %s on its server", facts->name,
			relation_label(source->relid), format_type_be(type), facts->type_name);
}

/*
 * Refuses a delta value that has a time zone in the foreign table and none on the other server. Its values
 * would be read in the load's zone here, but compared with the mark in UTC there. The reverse is in UTC on
 * both sides.
 */
void
provenance_check_zones(const Load *load)
{
	List *names = columns_read_by(load->source.history ? load->source.period : load->map.value);
	long offset;

	if (pg_get_timezone_offset(session_timezone, &offset) && offset == 0)
		return;
	each (char, name, names)
	{
		each (Source, source, load->source.shards)
			check_zone_of(load, source, source_facts(source, name));
		if (load->source.history)
			check_zone_of(load, load->source.history, source_facts(load->source.history, name));
		each (Source, source, mark_setup(load)->watched)
		{
			ColumnFacts *facts = source_facts(source, name);

			/* If a view has renamed a time, it may be any of the table's columns. */
			if (facts)
				check_zone_of(load, source, facts);
			else if (type_is_clock(((Column *) linitial(load->map.value))->type))
			{
				each (ColumnFacts, other, source->facts)
					check_zone_of(load, source, other);
			}
		}
	}
}
