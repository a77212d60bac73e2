/*
 * A source's values can change with no write to any row: a view or a function is replaced, another table
 * takes its place, an enum label is renamed. A load stores these premises, and compares them in each run.
 * Only fixed statements about the catalogs run here, on this server or the source's. local_premises.c
 * gives the same results for ordinary sources, and has to follow any change to them.
 */
#include "delta_load.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "nodes/nodeFuncs.h"
#include "utils/cash.h"
#include "utils/syscache.h"

#include "catalog/query.h"
#include "neighbours/timescale.h"
#include "source/local_premises.h"
#include "source/premises.h"

/*
 * The CTE "functions": those that the objects in the CTE "calls" lead to. PostgreSQL does not record what a
 * body in quotes calls. An extension's functions are left out, since an update replaces them with equals.
 */
static const char *const functions_sql =
	"called(class, id) AS (TABLE calls UNION SELECT refclassid, refobjid FROM called, pg_depend "
	"    WHERE (classid, objid) = (class, id) AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)), "
	"  functions AS (SELECT p.oid, md5(concat(prosrc, tree)) AS parsed, CASE WHEN tree IS NULL THEN prosrc "
	"      ELSE substring(pg_get_functiondef(p.oid) FROM chr(10) || '(?:RETURN |BEGIN ATOMIC).*') END AS body "
	"    FROM pg_proc p, LATERAL (SELECT to_jsonb(p) ->> 'prosqlbody') AS b(tree) "
	"    WHERE p.oid = ANY (ARRAY(SELECT id FROM called WHERE class = 'pg_proc'::regclass)) AND NOT EXISTS ( "
	"      SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')) ";

/*
 * The CTEs that follow "behind". $2 holds the columns that the load reads and $3 those of its key. $4 says
 * whether this is another server, and $5 identifies the database.
 */
static const char *const surroundings_sql =
	"root AS (SELECT oid, relkind FROM pg_class WHERE oid = ($1::text::regclass[])[1]), "
	"  wanted AS (SELECT attname, atttypid FROM pg_attribute, root "
	"    WHERE attrelid = root.oid AND attname = ANY ((SELECT $2::text::name[])::name[])), "
	"  tables AS (SELECT oid, relkind, relfilenode, EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid OFFSET 0) AS is_child "
	"    FROM pg_class c WHERE oid = ANY (ARRAY(TABLE behind)) AND relkind IN ('r', 'p')), "
	"  views AS (SELECT r.oid, ev_class, ev_action FROM pg_rewrite r, pg_class c "
	"    WHERE ev_class = ANY (ARRAY(TABLE behind)) AND ev_type = '1' AND c.oid = ev_class AND relkind = 'v'), "
	"  mentions AS (SELECT refclassid, refobjid, refobjsubid FROM pg_depend "
	"    WHERE classid = 'pg_rewrite'::regclass AND objid = ANY (ARRAY(SELECT oid FROM views))), "
	"  calls AS (SELECT refclassid, refobjid FROM mentions WHERE refobjsubid = 0), ";

/*
 * The CTE "types": those that the wanted columns are made of, each with the names of those columns. "used"
 * also has those of the columns that views read, without a name. A reference to a whole row reads all
 * columns.
 */
static const char *const used_types_sql =
	"  inner_types(typid) AS (SELECT atttypid FROM pg_attribute WHERE attrelid = ANY (ARRAY(TABLE behind)) "
	"    AND EXISTS (TABLE views) AND attnum > 0 AND ((attrelid, attnum) IN (SELECT refobjid, refobjsubid FROM mentions) "
	"      OR EXISTS (SELECT FROM views WHERE strpos(ev_action::text, ':varattno 0 ') > 0))), "
	"  used(attname, typid) AS (TABLE wanted UNION SELECT NULL, typid FROM inner_types "
	"    UNION SELECT attname, next FROM used, LATERAL ( "
	"      SELECT unnest(ARRAY[typbasetype, typelem]) FROM pg_type WHERE oid = typid "
	"      UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = typid "
	"      UNION ALL SELECT refobjid FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = typid "
	"        AND refclassid = classid "
	"      UNION ALL SELECT atttypid FROM pg_type t, pg_attribute WHERE t.oid = typid AND attrelid = typrelid "
	"        AND attnum > 0) AS step(next) WHERE next <> 0), "
	"  types AS (SELECT typid, array_agg(attname) AS columns FROM used WHERE attname IS NOT NULL GROUP BY typid), ";

/*
 * The views behind the source, the functions that they call, and generated columns. How these print depends
 * on the server's major version, so that is part of their names. Before PostgreSQL 12, attgenerated refers to
 * the outer query's.
 */
static const char *const definitions_sql =
	"SELECT 'v', 'view ' || ev_class, md5(ev_action::text), body, concat('view ', ev_class::regclass, major), body, "
	"    NULL::name[], format('view %s was replaced', ev_class::regclass) "
	"  FROM views, version, pg_get_viewdef(ev_class) AS body "
	"UNION ALL SELECT 'v', 'function ' || oid, parsed, body, concat(oid::regprocedure, major), body, NULL, "
	"    format('function %s, which the source calls, was replaced', oid::regproc) FROM functions, version "
	"UNION ALL SELECT g.* FROM root, version, (SELECT ''::\"char\" AS attgenerated) AS old, LATERAL ( "
	"  SELECT 'v'::text, concat_ws(' ', 'generated', adrelid, adnum), md5(adbin::text), body, "
	"      concat_ws(' ', 'generated', adrelid::regclass, attname, major), body, "
	"      CASE WHEN relkind <> 'v' THEN ARRAY[attname] END, "
	"      format('the expression of generated column \"%s\" was changed', attname) "
	"    FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum), pg_get_expr(adbin, adrelid) AS body "
	"    WHERE adrelid = ANY (ARRAY(TABLE behind)) AND attgenerated <> '' "
	"      AND (relkind = 'v' OR attname = ANY ($2::text::name[]))) AS g ";

/*
 * Which tables the rows come from. A view may be dropped and created again, so for one it is the tables
 * behind it that count. Of a foreign table that is read through its wrapper, only the options are known.
 */
static const char *const identity_sql =
	"SELECT 'T', 'table', oid::text, CASE relkind WHEN 'v' THEN oid::regclass::text ELSE oid::text END, "
	"    'table', oid::regclass::text, NULL, format('%s is not the table that was read before', oid::regclass) "
	"  FROM root WHERE $4::bool "
	"UNION ALL SELECT 'd', 'database', NULL, NULL, 'database', $5::text, NULL, "
	"    'the source is in another database now, where its rows have other values' WHERE $4::bool "
	"UNION ALL SELECT 'T', 'table ' || t.oid::regclass, t.oid::text, t.oid::text, NULL, NULL, NULL, "
	"    format('%s is not the table that was read before', t.oid::regclass) "
	"  FROM tables t, root WHERE root.relkind = 'v' AND NOT is_child "
	"UNION ALL SELECT 'T', 'foreign ' || ftrelid, place, place, 'foreign ' || ftrelid::regclass, place, NULL, "
	"    format('foreign table %s was pointed at another table', ftrelid::regclass) "
	"  FROM pg_foreign_table, LATERAL (SELECT concat(string_agg(o, ' ' ORDER BY o)) FROM unnest(ftoptions) AS o "
	"    WHERE o ~ '^(schema|table)_name=') AS p(place) WHERE ftrelid = ANY (ARRAY(TABLE behind)) ";

/*
 * A guess at rewritten columns, where no event trigger sees them: on another server, or behind a view, which
 * has to let go of a column while its type is altered. Such a command gives the table new files, and the
 * column a new default or at least a new version of its row in pg_attribute. A view's column is taken to come
 * from the columns of the same name and those that the view does not show.
 */
static const char *const rewrites_sql =
	"SELECT 'm', 'column ' || w.attname, versions, files, NULL, NULL, ARRAY[w.attname], "
	"    format('ALTER TABLE may have rewritten the values of source column \"%s\"', w.attname) "
	"  FROM root, wanted w, (SELECT md5(string_agg(relfilenode::text, ' ' ORDER BY oid)) FROM tables) AS f(files), "
	"    LATERAL (SELECT md5(string_agg(coalesce(d.oid::text, a.xmin::text), ' ' ORDER BY attrelid, attnum)) "
	"      FROM pg_attribute a LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum) "
	"      WHERE attrelid = ANY (CASE root.relkind WHEN 'v' THEN ARRAY(SELECT oid FROM tables) ELSE ARRAY[root.oid] END) "
	"        AND (attrelid = root.oid OR (attrelid, attnum) IN (SELECT refobjid, refobjsubid FROM mentions)) "
	"        AND (a.attname = w.attname OR (root.relkind = 'v' AND a.attname <> ALL ($2::text::name[])))) AS v(versions) "
	"  WHERE files IS NOT NULL AND ($4::bool OR root.relkind = 'v') ";

/*
 * What the text of the columns' values depends on. All labels of a type share one name. A view may turn a
 * label that it reads into text, and so into any of its values.
 */
static const char *const types_sql =
	"SELECT 't', 'label ' || e.oid, md5(enumlabel), enumlabel::text, 'label ' || typid::regtype, md5(enumlabel), columns, "
	"    format('a label of type %s was renamed', typid::regtype) FROM types JOIN pg_enum e ON enumtypid = typid "
	"UNION ALL SELECT 'v', 'inner label ' || e.oid, md5(enumlabel), enumlabel::text, 'inner label ' || typid::regtype, "
	"    md5(enumlabel), NULL, format('a label of type %s, which the view reads, was renamed', typid::regtype) "
	"  FROM used JOIN pg_enum e ON enumtypid = typid WHERE attname IS NULL "
	"UNION ALL SELECT 't', 'composite ' || typid, fields, fields, 'composite ' || typid::regtype, names, columns, "
	"    format('the fields of type %s were changed', typid::regtype) "
	"  FROM types, LATERAL (SELECT typrelid FROM pg_type WHERE oid = typid AND typtype = 'c' OFFSET 0) AS t, LATERAL ( "
	"    SELECT string_agg(attnum || ':' || atttypid, ' ' ORDER BY attnum) AS fields, "
	"      string_agg(atttypid::regtype::text, ',' ORDER BY attnum) AS names FROM pg_attribute "
	"    WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) AS f "
	"UNION ALL SELECT 'p', 'money', NULL, NULL, 'money', NULL, columns, 'lc_monetary was changed' "
	"  FROM types WHERE typid = 'money'::regtype "
	"UNION ALL SELECT 'p', 'name ' || typid, NULL, NULL, 'name ' || typid, NULL, columns, 'search_path was changed' "
	"  FROM types WHERE typid < 10000 AND (SELECT typname FROM pg_type WHERE oid = typid) LIKE 'reg%' ";

/*
 * Facts about the key. Of the unique indexes that have a column of the key, one has to need no other column,
 * in the source or in each table behind it. A table's indexes do not cover its inheritance children.
 */
static const char *const key_sql =
	"SELECT CASE WHEN covered THEN 'k' ELSE 'l' END, 'key ' || t.oid, NULL, NULL, NULL, NULL, NULL, "
	"    format('%s is unique by (%s) now, which key_columns does not cover', t.oid::regclass, example) "
	"  FROM root, tables t, LATERAL ( "
	"    SELECT bool_or(names <@ $3::text::name[] AND indexprs IS NULL), min(array_to_string(names, ', ')) "
	"    FROM pg_index, LATERAL (SELECT array_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = t.oid "
	"      AND attnum = ANY ((indkey::int2[])[0:cardinality(indclass::oid[]) - 1])) AS i(names) "
	"    WHERE indrelid = t.oid AND indisunique AND indpred IS NULL AND names && $3::text::name[]) AS u(covered, example) "
	"  WHERE CASE root.relkind WHEN 'v' THEN NOT is_child AND covered IS NOT NULL ELSE t.oid = root.oid AND NOT covered END "
	"UNION ALL SELECT 'l', 'children', NULL, NULL, NULL, NULL, NULL, "
	"    'the source has inheritance children now, whose rows can repeat a key' FROM root "
	"  WHERE relkind = 'r' AND $3::text::name[] <> '{}' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = root.oid OFFSET 0) "
	"    AND root.oid <> ALL " HYPERTABLES_SQL;

/* Turns the CTE "found" into the result. */
static const char *const result_sql =
	"SELECT id, parsed, md5(body), name, md5(regexp_replace(translate(portable, '\"', ''),"
	"    '" UNPORTABLE_PATTERN "',"
	"    '', 'g')), effect, columns, change "
	"FROM found AS f(effect, id, parsed, body, name, portable, columns, change) ORDER BY 1";

static const char *const version_sql =
	"version(major) AS (SELECT current_setting('server_version_num')::int / 10000)";

/* Makes a premise of a row of result_sql. `database` tells where its OIDs are valid. */
static Premise *
premise_from_row(char **row, const char *database, const char *label)
{
	Premise *premise = palloc(sizeof(Premise));

	*premise = (Premise){.effect = (Effect) row[AT_EFFECT][0],
						 .id = psprintf("%s %s %s", row[AT_ID], database, label),
						 .inner = row[AT_INNER],
						 .outer = row[AT_OUTER],
						 .name = row[AT_NAME] ? psprintf("%s %s", row[AT_NAME], label) : NULL,
						 .portable = row[AT_PORTABLE],
						 .change = row[AT_CHANGE]};
	return premise;
}

/* Returns the text that identifies this database, in the form with which a source's origin begins. */
static char *
this_database(void)
{
	return psprintf(UINT64_FORMAT ":%u", GetSystemIdentifier(), MyDatabaseId);
}

/* Returns the names that these columns have on the server that holds the rows. */
static List *
real_names(const Source *source, const List *local_names)
{
	List *names = NIL;

	each (ColumnFacts, facts, source->facts)
		if (facts->name && has_text(local_names, facts->name))
			names = lappend(names, facts->real_name);
	return names;
}

/* Says whether types_sql has nothing to say about a type: a built-in base type, or an array of one. */
static bool
type_prints_steadily(Oid type)
{
	if (!OidIsValid(type) || type >= FirstGenbkiObjectId || type == MONEYOID)
		return false;

	HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);

	Form_pg_type form = (Form_pg_type) GETSTRUCT(tuple);
	bool is_plain =
		form->typtype == TYPTYPE_BASE && strncmp(NameStr(form->typname), "reg", strlen("reg")) != 0;
	Oid element = form->typelem;

	ReleaseSysCache(tuple);
	return is_plain && (!OidIsValid(element) || type_prints_steadily(element));
}

/* Says whether any of the columns of a local source may have a type that types_sql is needed for. */
static bool
types_matter(const Source *source, const List *column_names)
{
	each (char, name, column_names)
	{
		ColumnFacts *facts = source_facts(source, name);

		if (facts == NULL || !type_prints_steadily(facts->base_type))
			return true;
	}
	return false;
}

/*
 * Returns the query for a source's premises, which is put together once for the process. Planning it is much
 * of a backend's first run, so there is a shorter one without the types.
 */
static const char *
premises_sql(bool with_types)
{
	static const char *sql[2];

	if (sql[with_types] == NULL)
		sql[with_types] = MemoryContextStrdup(
			TopMemoryContext,
			psprintf("WITH %s, %s, %s %s %s, found AS (%s UNION ALL %s UNION ALL %s UNION ALL %s%s) %s",
					 relations_behind_sql, version_sql, surroundings_sql, with_types ? used_types_sql : "",
					 functions_sql, definitions_sql, identity_sql, rewrites_sql, key_sql,
					 with_types ? psprintf("UNION ALL %s", types_sql) : "", result_sql));
	return sql[with_types];
}

/* Returns the premises of those columns of the source. `label` tells the sources of one load apart. */
List *
premises_of(const Source *source, const char *label, const List *column_names, const List *key_names,
			Asker ask)
{
	/* An origin is the cluster, the database and the table, with colons between them. */
	char *database = pnstrdup(source->origin, strrchr(source->origin, ':') - source->origin);

	/* The questions for another server share a statement only if they have the same text. */
	bool with_types = source->remote || types_matter(source, column_names);
	List *columns = real_names(source, column_names);
	List *key = real_names(source, key_names);
	List *rows;
	List *premises = NIL;

	if (with_types || !local_premise_rows(source->relid, columns, key, &rows))
		rows = ask(source, premises_sql(with_types || source->is_view),
				   TEXTS(texts_to_literal(list_make1(source->name)), texts_to_literal(columns),
						 texts_to_literal(key), source->remote ? "t" : "f", database));
	each (char *, row, rows)
	{
		Premise *premise = premise_from_row(row, database, label);

		if (row[AT_COLUMNS] == NULL)
			premise->columns = copy_texts(column_names);
		each (char, real_name, literal_to_texts(row[AT_COLUMNS]))
			premise->columns = lappend(premise->columns, source_local_name(source, real_name));
		premises = lappend(premises, premise);
	}
	return premises;
}

/* Adds a function to the list of texts at `found`, unless it is built in. */
static bool
collect_function(Oid function, void *found)
{
	if (function >= FirstNormalObjectId)
		*(List **) found = add_text_once(*(List **) found, int_text(function));
	return false;
}

/* Adds the OIDs of the users' functions that a tree calls to the list of texts at `found`. */
static bool
collect_functions(Node *node, void *found)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, collect_functions, found, 0);
	check_functions_in_node(node, collect_function, found);
	return expression_tree_walker(node, collect_functions, found);
}

/*
 * Returns one premise for all functions that an expression of the load calls, or NIL if it calls none. That
 * also shows when a name comes to mean another function. The caller acts as the load's owner.
 */
List *
premises_of_expression(Oid source, const Column *expression, char *target_column)
{
	List *called = NIL;

	if (expression == NULL || expression->plain)
		return NIL;
	collect_functions((Node *) sql_analyze((Statement){
						  .sql = psprintf("SELECT %s FROM %s", expression->sql, sql_relation(source))}),
					  &called);
	if (called == NIL)
		return NIL;

	char *sql = psprintf(
		"WITH RECURSIVE %s, calls AS (SELECT 'pg_proc'::regclass::oid, unnest($1::oid[])), %s, "
		"found AS (SELECT 'e', 'calls ' || md5($2), parsed, body, concat('calls ', md5($2), major), body, NULL, NULL"
		"  FROM version, (SELECT md5(string_agg(oid || parsed, ' ' ORDER BY oid)) AS parsed,"
		"    string_agg(body, ' ' ORDER BY md5(body)) AS body FROM functions) AS f) %s",
		version_sql, functions_sql, result_sql);
	Premise *premise =
		premise_from_row(linitial(catalog_query(sql, TEXTS(texts_to_literal(called), expression->sql))),
						 this_database(), target_column ? target_column : "");

	premise->target_column = target_column;
	premise->change = target_column
						  ? psprintf("a function that computes column \"%s\" was replaced", target_column)
						  : "a function in filter was replaced";
	return list_make1(premise);
}

/* Returns the premise that the target's column of that name is still the one that the load has filled. */
Premise *
premise_of_target_column(Oid target, char *name)
{
	Premise *premise = palloc(sizeof(Premise));
	char *number = int_text(get_attnum(target, name));

	*premise =
		(Premise){.effect = EMPTIES_COLUMN,
				  .id = psprintf("target %s:%u %s", this_database(), target, name),
				  .inner = number,
				  .outer = number,
				  .target_column = name,
				  .change = psprintf("target column \"%s\" was replaced by another of that name", name)};
	return premise;
}

/* Says whether the stored premises have one for a target column of this name. */
bool
premises_have_target_column(const List *stored_texts, const char *name)
{
	each (char, text, stored_texts)
	{
		const char *id = list_nth(literal_to_texts(text), AT_ID);
		const char *table = strncmp(id, "target ", strlen("target ")) == 0 ? id + strlen("target ") : NULL;
		const char *space = table ? strchr(table, ' ') : NULL;

		if (space && same_text(space + 1, name))
			return true;
	}
	return false;
}

/* Returns the stored parts. A setting is looked up each time, since a load stays cached when one changes. */
static List *
parts_of(const Premise *premise)
{
	if (premise->effect != CHANGES_PRINTING)
		return list_make5(premise->id, premise->inner, premise->outer, premise->name, premise->portable);

	bool is_money = strncmp(premise->id, "money", strlen("money")) == 0;
	char *sample =
		is_money ? datum_to_text(CashGetDatum(-123456789), MONEYOID) : pstrdup(namespace_search_path);

	return list_make5(premise->id, sample, sample, premise->name, sample);
}

/* Returns the stored form: an array literal for each premise. */
List *
premises_as_texts(const List *premises)
{
	List *texts = NIL;

	each (Premise, premise, premises)
		texts = lappend(texts, texts_to_literal(parts_of(premise)));
	return texts;
}

static bool
differ_at(const List *a, const List *b, int part)
{
	return !same_text(list_nth(a, part), list_nth(b, part));
}

/*
 * Returns the premise that contradicts a stored one, or NULL. If the id is gone, as after a restore, some
 * premise of the same name has to have the same portable definition.
 */
static Premise *
contradiction_of(const List *before, const List *premises)
{
	Premise *namesake = NULL;
	bool confirmed = false;

	each (Premise, premise, premises)
	{
		if (same_text(premise->id, list_nth(before, AT_ID)))
		{
			List *now = parts_of(premise);

			return differ_at(now, before, AT_INNER) && differ_at(now, before, AT_OUTER) ? premise : NULL;
		}
		if (premise->name && same_text(premise->name, list_nth(before, AT_NAME)))
		{
			namesake = premise;
			confirmed |= !differ_at(parts_of(premise), before, AT_PORTABLE);
		}
	}
	return confirmed ? NULL : namesake;
}

/* Returns the premises that differ from their stored form. One without a stored form is new, not changed. */
List *
premises_changed(const List *premises, const List *stored_texts)
{
	List *changed = NIL;

	each (char, text, stored_texts)
	{
		Premise *premise = contradiction_of(literal_to_texts(text), premises);

		CHECK_FOR_INTERRUPTS();
		if (premise)
			changed = list_append_unique_ptr(changed, premise);
	}
	return changed;
}
