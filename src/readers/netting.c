/*
 * The SQL that turns a capture's entries into changed keys and rows. It runs on the server that holds the
 * source, as the load's owner or the role of its user mapping.
 */
#include "delta_load.h"

#include "access/transam.h"
#include "mb/pg_wchar.h"

#include "catalog/query.h"
#include "load/mapping.h"
#include "load/values.h"
#include "readers/netting.h"

/* Leaves room in a name for a suffix, and for an encoding that needs more bytes on another server. */
#define MAX_STEM_BYTES 40

/* Returns `wanted`, with a suffix if it is among `taken`. */
static char *
name_outside(const char *wanted, const List *taken)
{
	char *stem = pnstrdup(wanted, pg_mbcliplen(wanted, (int) strlen(wanted), MAX_STEM_BYTES));
	char *name = stem;

	for (int number = 2; has_text(taken, name); number++)
		name = psprintf("%s_%d", stem, number);
	return name;
}

/* Chooses the key by which a source's entries are netted, and the names of the columns that netting adds. */
Netting
netting_of(const Load *load, const Source *source)
{
	List *own_key = key_sources(load);
	List *taken = column_names(load->source.columns);
	Netting netting = {.load = load,
					   .source = source,
					   .key = source->tracked_key,
					   .net = name_outside("net", taken),
					   .found = name_outside("found", taken)};

	/* A load that keeps one row for several of the source's has to see them all when one of them changes. */
	if (own_key && load->policy.finds_by_key && list_length(own_key) < list_length(source->tracked_key) &&
		has_all_texts(source->tracked_key, own_key) && !source_is_unique(source, own_key))
		netting.key = own_key;
	each (char, name, netting.key)
	{
		taken = lappend(taken, name_outside(psprintf("changed_%s", name), taken));
		netting.changed = lappend(netting.changed, llast(taken));
		taken = lappend(taken, name_outside(psprintf("text_%s", name), taken));
		netting.texts = lappend(netting.texts, llast(taken));
	}
	return netting;
}

/*
 * Returns the values by which a window is swept, or NIL if the key has no order. They are the changed key
 * itself, so that a mark applies before the join.
 */
List *
changed_order(const Netting *netting)
{
	const char *alias = netting->load->source.alias;
	List *values = batch_order(netting->load, netting->source, netting->key);

	each (Column, value, values)
		value->sql = psprintf("%s%s", sql_column(alias, list_nth(netting->changed, index_of(value))),
							  value->sql + strlen(sql_column(alias, value->plain)));
	return values;
}

/* Returns a key column's type on the source's server, with the collation that decides equality. */
static char *
key_type(const Load *load, const Source *source, const char *name)
{
	Column *column = copy_column(source_column(load, name, "the tracked key"));
	ColumnFacts *facts = source_facts(source, name);

	if (source->remote && facts->collation)
		return psprintf("%s COLLATE %s", facts->type_name, facts->collation);
	if (source->remote)
		return facts->type_name;
	column->type = getBaseType(column->type);
	column->typmod = -1;
	return sql_column_type(column);
}

/*
 * Returns SQL that turns `text` into a value of a key column's type. The regclass of a dropped relation comes
 * as an OID, which its input function accepts and a cast from text does not.
 */
char *
key_value(const Load *load, const Source *source, const char *name, const char *text)
{
	char *type = key_type(load, source, name);

	if (source_facts(source, name)->base_type == REGCLASSOID)
		return psprintf("pg_catalog.regclassin(%s::pg_catalog.cstring)", text);
	return psprintf("%s::%s", text, type);
}

/* Returns SQL for one column of an entry's key, as text. */
static char *
entry_item(const Source *source, const char *name)
{
	return psprintf("key[%d]", text_position_in(source->tracked_key, name) + 1);
}

/*
 * Returns the equality operator of a key column whose type is another server's own, or NULL if it is not
 * known. That of an enum is built in, and that of citext is in the schema of the type.
 */
static char *
own_equality(const Source *source, const char *name)
{
	ColumnFacts *facts = source_facts(source, name);

	if (source->remote == NULL || facts->base_type < FirstGenbkiObjectId)
		return NULL;
	if (facts->is_enum)
		return "=";

	char *last_dot = strrchr(facts->type_name, '.');

	if (!same_text(last_dot, ".citext"))
		return NULL;
	return psprintf("OPERATOR(%.*s.=)", (int) (last_dot - facts->type_name), facts->type_name);
}

/*
 * Says whether an index of the source can find a key. The rest of another server's own types are compared as
 * arrays, which no index serves; see source_match().
 */
static bool
key_is_indexed(const Source *source, const List *key)
{
	each (char, name, key)
		if (has_text(source->indexed, name) &&
			(source->remote == NULL || source_facts(source, name)->base_type < FirstGenbkiObjectId ||
			 own_equality(source, name)))
			return true;
	return false;
}

/*
 * Returns a query for the keys that changed between two horizons; `to` may be NULL for no end. Keys mostly
 * come in order, so one sort does better than hashing them and sorting afterwards.
 *
 *     SELECT changed_id, sum(step) AS net
 *     FROM (SELECT key[1]::int AS changed_id, <1 for an insert, -1 for a delete> AS step
 *           FROM capture_entries(...) WHERE key IS NOT NULL ORDER BY changed_id) AS entries
 *     GROUP BY changed_id ORDER BY changed_id
 *
 * A writer that finds rows by key has no use for the count, and a sort of one bare column is faster, so for
 * such a load it is 0. With `with_texts` the query also has each column as text, in a form that listed_keys()
 * can read back.
 */
char *
changed_keys(const Netting *netting, Params *params, const char *from, const char *to, bool with_texts)
{
	char *key = sql_names(netting->changed, NULL);
	bool counts = !netting->load->policy.finds_by_key;
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT %s, %s AS %s", key, counts ? "pg_catalog.sum(step)" : "0", netting->net);
	if (with_texts)
		each (char, name, netting->key)
			appendStringInfo(&sql, ", pg_catalog.min(%s COLLATE pg_catalog.\"C\") AS %s",
							 entry_item(netting->source, name),
							 quote_identifier(list_nth(netting->texts, index_of(name))));
	appendStringInfo(&sql, "\n    FROM (SELECT%s", with_texts ? " key," : "");
	each (char, name, netting->key)
		appendStringInfo(&sql, "%s %s AS %s", index_of(name) > 0 ? "," : "",
						 key_value(netting->load, netting->source, name, entry_item(netting->source, name)),
						 quote_identifier(list_nth(netting->changed, index_of(name))));
	if (counts)
		appendStringInfoString(
			&sql, ",\n        CASE WHEN operation OPERATOR(pg_catalog.=) 'I' THEN 1"
				  "\n          WHEN operation OPERATOR(pg_catalog.=) 'D' THEN -1 ELSE 0 END AS step");
	appendStringInfo(&sql, "\n      FROM %s",
					 capture_call(netting->load->def, netting->source, params, "entries", TEXTS(from, to)));
	appendStringInfo(&sql, "\n      WHERE key IS NOT NULL ORDER BY %s) AS entries", key);
	appendStringInfo(&sql, "\n    GROUP BY %s ORDER BY %s", key, key);
	return sql.data;
}

/*
 * Returns a query like changed_keys() for keys that are netted already. `arrays` has the literal of an array
 * for each column of the key, and then one for the net counts.
 *
 *     SELECT text_id::int AS changed_id, net::int8 AS net
 *     FROM ROWS FROM (unnest($1::text[]), unnest($2::text[])) AS page (text_id, net)
 */
char *
listed_keys(const Netting *netting, Params *params, const List *arrays)
{
	List *outputs = NIL;
	List *calls = NIL;

	each (char, name, netting->key)
	{
		const char *text = quote_identifier(list_nth(netting->texts, index_of(name)));

		outputs = lappend(outputs, psprintf("%s AS %s", key_value(netting->load, netting->source, name, text),
											quote_identifier(list_nth(netting->changed, index_of(name)))));
	}
	each (char, array, arrays)
		calls = lappend(
			calls, psprintf("pg_catalog.unnest(%s::pg_catalog.text[])", param(params, array, TEXTARRAYOID)));
	return psprintf("SELECT %s, %s::pg_catalog.int8\n    FROM ROWS FROM (%s) AS page (%s, %s)",
					join_texts(outputs, ", "), netting->net, join_texts(calls, ", "),
					sql_names(netting->texts, NULL), netting->net);
}

/*
 * Returns the condition that the columns `names` of `row` equal the changed key of `keys`. With `indexable`
 * it has a form that an index of the source can serve, and otherwise one that can be hashed.
 */
static char *
same_key(const Netting *netting, const char *row, const List *names, const char *keys, bool indexable)
{
	char *condition = NULL;

	each (char, name, netting->key)
	{
		bool nullable = source_may_be_null(netting->source, name);
		char *a = sql_column(row, list_nth(names, index_of(name)));
		char *b = sql_column(keys, list_nth(netting->changed, index_of(name)));
		char *equal = source_match(netting->source, a, b, find_column(netting->load->source.columns, name),
								   nullable && !indexable);

		if (indexable && own_equality(netting->source, name))
			equal = psprintf("%s %s %s", a, own_equality(netting->source, name), b);
		if (nullable && indexable)
			equal = psprintf("%s OR (%s IS NULL AND %s IS NULL)", equal, a, b);
		condition = sql_and(condition, equal);
	}
	return condition;
}

/*
 * Returns a FROM item with the present rows of `keys`, a query for changed keys. A key that is gone has one
 * row, whose other columns are NULL.
 *
 *     (SELECT k.*, s.found, COALESCE(s.id, k.changed_id) AS id, s.v
 *      FROM (<changed keys>) AS k
 *      LEFT JOIN LATERAL (SELECT true AS found, t.id, t.v FROM source AS t
 *                         WHERE t.id = k.changed_id OFFSET 0) AS s ON true) AS source
 *
 * OFFSET 0 makes the join probe an index key by key, since the planner cannot know how many keys there are.
 * If no index serves the key, it is a plain join.
 */
char *
netted_rows(const Netting *netting, const CapturePosition *position, const char *keys)
{
	List *names = list_copy(netting->load->source.needed);
	bool probes = key_is_indexed(netting->source, netting->key);
	StringInfoData sql;

	each (char, name, list_concat_copy(netting->key, position->sweep.ledger_columns))
		names = add_text_once(names, name);
	initStringInfo(&sql);
	appendStringInfo(&sql, "(\n  SELECT k.*, s.%s", netting->found);
	each (char, name, names)
	{
		int index = text_position_in(netting->key, name);

		if (index < 0)
			appendStringInfo(&sql, ", %s", sql_column("s", name));
		else
			appendStringInfo(&sql, ", COALESCE(%s, %s) AS %s", sql_column("s", name),
							 sql_column("k", list_nth(netting->changed, index)), quote_identifier(name));
	}
	appendStringInfo(&sql, "\n  FROM (\n    %s) AS k", keys);
	appendStringInfo(&sql, "\n  LEFT JOIN %s(\n    SELECT true AS %s, %s\n    FROM %s AS t",
					 probes ? "LATERAL " : "", netting->found, sql_names(names, "t"),
					 source_relation(netting->source));
	if (probes)
		appendStringInfo(&sql, "\n    WHERE %s OFFSET 0) AS s ON true",
						 same_key(netting, "t", netting->key, "k", true));
	else
		appendStringInfo(&sql, ") AS s ON %s", same_key(netting, "s", netting->key, "k", false));
	appendStringInfo(&sql, "\n) AS %s", quote_identifier(netting->load->source.alias));
	return sql.data;
}

/*
 * Returns the condition that the key of a scan's row is not among `keys`, a query for changed keys. The scan
 * reads the source itself, or netted_rows().
 *
 *     NOT EXISTS (SELECT FROM (<changed keys>) AS later WHERE source.id = later.changed_id)
 */
char *
not_among_keys(const Netting *netting, const SourceScan *scan, const char *keys)
{
	char *alias = netting->load->source.alias;
	char *later = name_outside("later", list_make1(alias));

	return psprintf("NOT EXISTS (\n  SELECT FROM (\n    %s) AS %s\n  WHERE %s)", keys, later,
					same_key(netting, alias, scan->from ? netting->changed : netting->key, later, false));
}

/*
 * Returns the query behind changes(), with a row for each change since a horizon.
 *
 *     SELECT <the key as jsonb> AS key, <the operation as a word> AS operation FROM capture_entries(...)
 */
char *
listed_changes(const Load *load, const Source *source, Params *params, const char *since)
{
	List *items = NIL;

	each (char, name, source->tracked_key)
		items = lappend(items, psprintf("%s AS %s", key_value(load, source, name, entry_item(source, name)),
										quote_identifier(name)));
	return psprintf(
		"SELECT CASE WHEN key IS NOT NULL THEN (SELECT pg_catalog.to_jsonb(k.*) FROM (SELECT %s) AS k) END AS key,\n"
		"  (ARRAY['insert', 'update', 'delete', 'truncate', 'gap'])"
		"[pg_catalog.strpos('IUDTG', operation::pg_catalog.text)] AS operation\nFROM %s",
		join_texts(items, ", "), capture_call(load->def, source, params, "entries", TEXTS(since, NULL)));
}
