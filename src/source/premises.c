/*
 * A source's values can change with no write to any row: a view or a generation expression is replaced, ALTER
 * TABLE computes a column anew, an enum label is renamed. A load stores these premises, and compares them in
 * each run. Only fixed statements about the catalogs run here, on this server or the source's.
 */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "utils/cash.h"

#include "catalog/query.h"
#include "source/premises.h"

/* The columns of premises_sql, and the first three are the parts of a stored premise. */
enum
{
	AT_ID,
	AT_INNER,
	AT_OUTER,
	AT_KIND,
	AT_MAY_COUNT,
	AT_COLUMNS,
	AT_CHANGE
};

/*
 * Follows the CTE "behind". $2 holds the columns that the load reads. A column was rewritten if one
 * transaction changed both its row in pg_attribute and the files of a table or index. That says nothing if a
 * type has changed too, since the rows of other columns are then touched as well. Before PostgreSQL 12,
 * attgenerated refers to the outer query's.
 */
static const char *const premises_sql =
	", root AS (SELECT oid, relkind FROM pg_class WHERE oid = ($1::text::regclass[])[1]),"
	"  wanted AS (SELECT attname, attnum, atttypid, a.xmin::text AS version FROM pg_attribute a, root"
	"    WHERE attrelid = root.oid AND attname = ANY ($2::text::name[])),"
	"  files AS (SELECT md5(string_agg(relfilenode::text, ' ' ORDER BY oid)) AS files, array_agg(c.xmin::text) AS versions"
	"    FROM pg_class c, root r (root, kind) WHERE kind IN ('r', 'p') AND relkind IN ('r', 'i') AND oid = ANY ("
	"      ARRAY(TABLE behind UNION ALL SELECT indexrelid FROM behind, pg_index WHERE indrelid = relid))),"
	"  used(attname, typid) AS (SELECT attname, atttypid FROM wanted"
	"    UNION SELECT attname, next FROM used, LATERAL ("
	"      SELECT unnest(ARRAY[typbasetype, typelem]) FROM pg_type WHERE oid = typid"
	"      UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = typid"
	"      UNION ALL SELECT refobjid FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = typid"
	"        AND refclassid = classid"
	"      UNION ALL SELECT atttypid FROM pg_type t, pg_attribute WHERE t.oid = typid AND attrelid = typrelid"
	"        AND attnum > 0) AS step(next) WHERE next <> 0),"
	"  types AS (SELECT typid, array_agg(attname) AS columns FROM used GROUP BY typid),"
	"  views AS (SELECT r.oid, ev_class, ev_action FROM pg_rewrite r, pg_class c"
	"    WHERE ev_class = ANY (ARRAY(TABLE behind)) AND ev_type = '1' AND c.oid = ev_class AND relkind = 'v') "
	"SELECT 'view ' || ev_class, md5(ev_action::text), md5(pg_get_viewdef(ev_class)), 'values', true, NULL::name[],"
	"    format('view %s was replaced', ev_class::regclass) FROM views "
	"UNION ALL SELECT 'function ' || p.oid, body, body, 'values', true, NULL,"
	"    format('function %s, which the source calls, was replaced', p.oid::regproc)"
	"  FROM pg_proc p, md5(concat(prosrc, to_jsonb(p) -> 'prosqlbody')) AS body WHERE p.oid = ANY (ARRAY("
	"    SELECT refobjid FROM views, pg_depend WHERE classid = 'pg_rewrite'::regclass AND objid = views.oid"
	"      AND refclassid = 'pg_proc'::regclass)) "
	"UNION ALL SELECT g.* FROM root, (SELECT ''::\"char\" AS attgenerated) AS old, LATERAL ("
	"  SELECT concat_ws(' ', 'generated', adrelid, adnum), md5(adbin::text), md5(pg_get_expr(adbin, adrelid)),"
	"      'values'::text, true, CASE WHEN relkind <> 'v' THEN ARRAY[attname] END,"
	"      format('the expression of generated column \"%s\" was changed', attname)"
	"    FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)"
	"    WHERE adrelid = ANY (ARRAY(TABLE behind)) AND attgenerated <> ''"
	"      AND (relkind = 'v' OR attname = ANY ($2::text::name[]))) AS g "
	"UNION ALL SELECT concat_ws(' ', 'column', lpad(attnum::text, 4), layout), version, files, 'values',"
	"    version = ANY (versions), ARRAY[attname],"
	"    format('ALTER TABLE rewrote the values of source column \"%s\"', attname)"
	"  FROM wanted, files, (SELECT md5(string_agg(atttypid || ':' || atttypmod, ' ' ORDER BY attnum)) AS layout"
	"    FROM pg_attribute, root WHERE attrelid = root.oid) AS l WHERE files IS NOT NULL "
	"UNION ALL SELECT 'label ' || e.oid, md5(enumlabel), md5(enumlabel), 'type', true, columns,"
	"    format('a label of type %s was renamed', typid::regtype) FROM types JOIN pg_enum e ON enumtypid = typid "
	"UNION ALL SELECT 'composite ' || typid, fields, fields, 'type', true, columns,"
	"    format('the fields of type %s were changed', typid::regtype)"
	"  FROM types JOIN pg_type t ON t.oid = typid AND typtype = 'c', LATERAL ("
	"    SELECT string_agg(attnum || ':' || atttypid, ' ' ORDER BY attnum) AS fields FROM pg_attribute"
	"    WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) AS f "
	"UNION ALL SELECT 'money', NULL, NULL, 'printing', true, columns, 'lc_monetary was changed'"
	"  FROM types WHERE typid = 'money'::regtype "
	"UNION ALL SELECT 'name ' || typid, NULL, NULL, 'printing', true, columns, 'search_path was changed'"
	"  FROM types JOIN pg_type t ON t.oid = typid AND typid < 10000 AND typname LIKE 'reg%' "
	"ORDER BY 1";

/* Returns the premises of those columns of the source, which go by their local names. */
List *
premises_of(const Source *source, const List *column_names)
{
	List *real_names = NIL;
	List *premises = NIL;

	each (ColumnFacts, facts, source->facts)
		if (facts->name && has_text(column_names, facts->name))
			real_names = lappend(real_names, facts->real_name);

	List *rows =
		source_catalog_query(source, psprintf("WITH %s%s", relations_behind_sql, premises_sql),
							 TEXTS(texts_to_literal(list_make1(source->name)), texts_to_literal(real_names)));

	each (char *, row, rows)
	{
		Premise *premise = palloc0(sizeof(Premise));

		if (same_text(row[AT_KIND], "values"))
			premise->effect = CHANGES_VALUES;
		else
			premise->effect = same_text(row[AT_KIND], "type") ? CHANGES_TYPE : CHANGES_PRINTING;
		premise->id = psprintf("%s %s", row[AT_ID], source->origin);
		premise->inner = row[AT_INNER];
		premise->outer = row[AT_OUTER];
		premise->may_count = is_true(row[AT_MAY_COUNT]);
		premise->change = row[AT_CHANGE];
		if (row[AT_COLUMNS] == NULL)
			premise->columns = copy_texts(column_names);
		each (char, real_name, literal_to_texts(row[AT_COLUMNS]))
			premise->columns = lappend(premise->columns, source_local_name(source, real_name));
		premises = lappend(premises, premise);
	}
	return premises;
}

/* A premise that is a setting of this session is looked up each time, since a load is cached across changes.
 */
static List *
parts_of(const Premise *premise)
{
	if (premise->effect != CHANGES_PRINTING)
		return list_make3(premise->id, premise->inner, premise->outer);

	bool is_money = strncmp(premise->id, "money", strlen("money")) == 0;
	char *sample =
		is_money ? datum_to_text(CashGetDatum(-123456789), MONEYOID) : pstrdup(namespace_search_path);

	return list_make3(premise->id, sample, sample);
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

/* Returns the premises that differ from their stored form. One that has no stored form is new, not changed.
 */
List *
premises_changed(const List *premises, const List *stored_texts)
{
	List *changed = NIL;

	each (char, text, stored_texts)
	{
		List *before = literal_to_texts(text);

		CHECK_FOR_INTERRUPTS();
		each (Premise, premise, premises)
		{
			if (!premise->may_count || !same_text(premise->id, list_nth(before, AT_ID)))
				continue;

			List *now = parts_of(premise);

			if (!same_text(list_nth(now, AT_INNER), list_nth(before, AT_INNER)) &&
				!same_text(list_nth(now, AT_OUTER), list_nth(before, AT_OUTER)))
				changed = lappend(changed, premise);
		}
	}
	return changed;
}
