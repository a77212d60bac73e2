/*
 * Planning the statement in premises.c takes a new backend longer than moving a thousand rows. For ordinary
 * tables and views of this server, the same rows are put together here. They are stored, so both ways have to
 * agree in every byte. Users' functions and types, generated columns and foreign tables are left to the
 * statement.
 *
 * Like a statement, this reads the catalogs under one snapshot. A premise counts as changed only if two of
 * its parts differ, so a change that showed in one part before the other would go unnoticed.
 */
#include "delta_load.h"

#include "catalog/pg_attrdef.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"

#include "catalog/identity.h"
#include "neighbours/timescale.h"
#include "source/behind.h"
#include "source/local_premises.h"
#include "source/premises.h"
#include "source/system_rows.h"

/* What has been found out about a source so far. */
typedef struct Findings
{
	Oid source;
	bool is_view;
	const List *column_names;
	const List *key_names;
	List *tables;   /* Form_pg_class: the tables behind the source, in the order of their OIDs */
	List *mentions; /* Form_pg_depend: what the views behind it refer to */
	List *rows;     /* the result */
} Findings;

static List *
rows_about(Oid catalog, Oid index_id, Oid relid)
{
	return system_rows(catalog, index_id, relid, InvalidOid, GetActiveSnapshot());
}

static List *
dependencies_of(Oid catalog, Oid object)
{
	return system_rows(DependRelationId, DependDependerIndexId, catalog, object, GetActiveSnapshot());
}

static char *
md5_of(const char *string)
{
	return TextDatumGetCString(DirectFunctionCall1(md5_text, CStringGetTextDatum(string)));
}

static char *
name_of(Oid relid)
{
	return datum_to_text(ObjectIdGetDatum(relid), REGCLASSOID);
}

/* Adds a row, whose other texts are NULL until the caller sets them. */
static char **
add_row(Findings *findings, Effect effect, char *id, char *change)
{
	char **row = palloc0(PREMISE_ROW_WIDTH * sizeof(char *));

	row[AT_ID] = id;
	row[AT_EFFECT] = psprintf("%c", effect);
	row[AT_CHANGE] = change;
	findings->rows = lappend(findings->rows, row);
	return row;
}

/* The statement's texts have the collation of the catalogs, which decides what a letter is. */
static char *
portable_form(const char *definition)
{
	Datum empty = CStringGetTextDatum("");
	Datum unquoted =
		DirectFunctionCall3(translate, CStringGetTextDatum(definition), CStringGetTextDatum("\""), empty);

	return TextDatumGetCString(DirectFunctionCall4Coll(textregexreplace, C_COLLATION_OID, unquoted,
													   CStringGetTextDatum(UNPORTABLE_PATTERN), empty,
													   CStringGetTextDatum("g")));
}

/*
 * Adds the definition of a view, and notes what it mentions. The function that prints it uses our snapshot.
 */
static void
add_view(Findings *findings, Oid view)
{
	Relation rules = table_open(RewriteRelationId, AccessShareLock);

	each (HeapTupleData, tuple,
		  system_tuples(RewriteRelationId, RewriteRelRulenameIndexId, view, InvalidOid, GetActiveSnapshot()))
	{
		Form_pg_rewrite rule = (Form_pg_rewrite) GETSTRUCT(tuple);
		bool is_null;

		if (rule->ev_type != '1')
			continue;

		Datum action = heap_getattr(tuple, Anum_pg_rewrite_ev_action, RelationGetDescr(rules), &is_null);
		char *body = TextDatumGetCString(DirectFunctionCall1(pg_get_viewdef, ObjectIdGetDatum(view)));
		char **row = add_row(findings, CHANGES_VALUES, psprintf("view %u", view),
							 psprintf("view %s was replaced", name_of(view)));

		Assert(!is_null);
		row[AT_INNER] = md5_of(TextDatumGetCString(action));
		row[AT_OUTER] = md5_of(body);
		row[AT_NAME] = psprintf("view %s%d", name_of(view), PG_VERSION_NUM / 10000);
		row[AT_PORTABLE] = md5_of(portable_form(body));
		findings->mentions = list_concat(findings->mentions, dependencies_of(RewriteRelationId, rule->oid));
	}
	table_close(rules, AccessShareLock);
}

static bool
is_callable(const FormData_pg_depend *link)
{
	return link->refclassid == ProcedureRelationId || link->refclassid == OperatorRelationId;
}

/* Says whether the views lead to any function. PostgreSQL records no dependencies on its own. */
static bool
calls_functions(const Findings *findings)
{
	each (FormData_pg_depend, mention, findings->mentions)
	{
		if (is_callable(mention))
			return true;
		if (mention->refobjsubid == 0)
			each (FormData_pg_depend, link, dependencies_of(mention->refclassid, mention->refobjid))
				if (is_callable(link))
					return true;
	}
	return false;
}

static bool
has_generated_column(Oid relid)
{
	if (rows_about(AttrDefaultRelationId, AttrDefaultIndexId, relid) != NIL)
		each (FormData_pg_attribute, column, rows_about(AttributeRelationId, AttributeRelidNumIndexId, relid))
			if (column->attgenerated)
				return true;
	return false;
}

static bool
has_users_type(Oid relid)
{
	each (FormData_pg_attribute, column, rows_about(AttributeRelationId, AttributeRelidNumIndexId, relid))
		if (column->atttypid >= FirstNormalObjectId)
			return true;
	return false;
}

/* Returns the names of an index's key columns, in the order of the table's. */
static List *
indexed_names(const FormData_pg_index *index)
{
	List *names = NIL;

	each (FormData_pg_attribute, column,
		  rows_about(AttributeRelationId, AttributeRelidNumIndexId, index->indrelid))
		for (int i = 0; i < index->indnkeyatts; i++)
			if (index->indkey.values[i] == column->attnum)
				names = add_text_once(names, NameStr(column->attname));
	return names;
}

/* Adds what the unique indexes of a table say about the key, as key_sql does. */
static void
add_key(Findings *findings, Oid table)
{
	char *example = NULL;
	bool is_covered = false;

	each (HeapTupleData, tuple,
		  system_tuples(IndexRelationId, IndexIndrelidIndexId, table, InvalidOid, GetActiveSnapshot()))
	{
		Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);

		if (!index->indisunique || !heap_attisnull(tuple, Anum_pg_index_indpred, NULL))
			continue;

		List *names = indexed_names(index);
		char *listed = join_texts(names, ", ");
		bool overlaps = false;

		each (char, name, names)
			overlaps |= has_text(findings->key_names, name);
		if (!overlaps)
			continue;
		is_covered |=
			has_all_texts(findings->key_names, names) && heap_attisnull(tuple, Anum_pg_index_indexprs, NULL);
		if (example == NULL || strcmp(listed, example) < 0)
			example = listed;
	}
	if (example && (findings->is_view || !is_covered))
		(void) add_row(
			findings, is_covered ? KEEPS_KEY : LOOSENS_KEY, psprintf("key %u", table),
			psprintf("%s is unique by (%s) now, which key_columns does not cover", name_of(table), example));
}

/* Adds the identity and the key of a table behind a view, unless it is only a part of another. */
static void
add_table_of_view(Findings *findings, Oid table)
{
	if (rows_about(InheritsRelationId, InheritsRelidSeqnoIndexId, table) != NIL)
		return;

	char **row = add_row(findings, CHANGES_TABLE, psprintf("table %s", name_of(table)),
						 psprintf("%s is not the table that was read before", name_of(table)));

	row[AT_INNER] = int_text(table);
	row[AT_OUTER] = md5_of(row[AT_INNER]);
	add_key(findings, table);
}

/* Returns the OID of a column's default, or else the version of its row in pg_attribute. */
static char *
version_of_column(HeapTuple tuple)
{
	Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);

	each (FormData_pg_attrdef, fill, rows_about(AttrDefaultRelationId, AttrDefaultIndexId, column->attrelid))
		if (fill->adnum == column->attnum)
			return int_text(fill->oid);
	return int_text(HeapTupleHeaderGetRawXmin(tuple->t_data));
}

/* Returns the tuples in pg_attribute of those columns of a table that the views mention. */
static List *
mentioned_columns(const Findings *findings, Oid table)
{
	List *numbers = NIL;
	List *tuples = NIL;

	each (FormData_pg_depend, mention, findings->mentions)
		if (mention->refobjid == table)
			numbers = lappend_int(numbers, mention->refobjsubid);
	if (numbers != NIL)
		each (HeapTupleData, tuple,
			  system_tuples(AttributeRelationId, AttributeRelidNumIndexId, table, InvalidOid,
							GetActiveSnapshot()))
			if (list_member_int(numbers, ((Form_pg_attribute) GETSTRUCT(tuple))->attnum))
				tuples = lappend(tuples, tuple);
	return tuples;
}

/* Adds the guess at rewritten columns behind a view, as rewrites_sql does. */
static void
add_rewrites(Findings *findings)
{
	List *files = NIL;
	List *names = NIL;
	List *versions = NIL;

	each (FormData_pg_class, table, findings->tables)
	{
		files = lappend(files, int_text(table->relfilenode));
		each (HeapTupleData, tuple, mentioned_columns(findings, table->oid))
		{
			names = lappend(names, NameStr(((Form_pg_attribute) GETSTRUCT(tuple))->attname));
			versions = lappend(versions, version_of_column(tuple));
		}
	}

	char *storage = md5_of(md5_of(join_texts(files, " ")));

	each (char, wanted, findings->column_names)
	{
		char **row =
			add_row(findings, MAY_CHANGE_VALUES, psprintf("column %s", wanted),
					psprintf("ALTER TABLE may have rewritten the values of source column \"%s\"", wanted));
		List *relevant = NIL;

		CHECK_FOR_INTERRUPTS();
		each (char, name, names)
			if (same_text(name, wanted) || !has_text(findings->column_names, name))
				relevant = lappend(relevant, list_nth(versions, index_of(name)));
		row[AT_INNER] = relevant ? md5_of(join_texts(relevant, " ")) : NULL;
		row[AT_OUTER] = storage;
		row[AT_COLUMNS] = texts_to_literal(list_make1(wanted));
	}
}

/* Adds the facts about the key of a source that is a table. */
static void
add_source_table(Findings *findings, const FormData_pg_class *table)
{
	add_key(findings, table->oid);
	if (table->relkind == RELKIND_RELATION && findings->key_names != NIL &&
		rows_about(InheritsRelationId, InheritsParentIndexId, table->oid) != NIL &&
		!is_hypertable(table->oid))
		(void) add_row(findings, LOOSENS_KEY, pstrdup("children"),
					   pstrdup("the source has inheritance children now, whose rows can repeat a key"));
}

/* Finds all premises, or returns false if the statement is needed for some. */
static bool
find_all(Findings *findings, const List *behind)
{
	foreach_oid (relid, behind)
		each (FormData_pg_class, relation, rows_about(RelationRelationId, ClassOidIndexId, relid))
		{
			CHECK_FOR_INTERRUPTS();
			if (relation->relkind == RELKIND_FOREIGN_TABLE || has_generated_column(relid) ||
				(findings->is_view && has_users_type(relid)))
				return false;
			if (relation->relkind == RELKIND_VIEW)
				add_view(findings, relid);
			if (relation->relkind == RELKIND_RELATION || relation->relkind == RELKIND_PARTITIONED_TABLE)
				findings->tables = lappend(findings->tables, relation);
		}
	if (calls_functions(findings))
		return false;
	each (FormData_pg_class, table, findings->tables)
	{
		CHECK_FOR_INTERRUPTS();
		if (findings->is_view)
			add_table_of_view(findings, table->oid);
		else if (table->oid == findings->source)
			add_source_table(findings, table);
	}
	if (findings->is_view && findings->tables != NIL)
		add_rewrites(findings);
	return true;
}

static int
compare_ids(const ListCell *a, const ListCell *b)
{
	return strcmp(((char **) lfirst(a))[AT_ID], ((char **) lfirst(b))[AT_ID]);
}

/*
 * Sets *rows to what the statement without the types would return, or returns false. It acts as the owner of
 * the private tables, under the same settings, so that names and definitions print alike.
 */
bool
local_premise_rows(Oid relid, const List *column_names, const List *key_names, List **rows)
{
	/* The relations behind the source are those of now, which an older snapshot might not agree with. */
	if (!setting_fast_paths || IsolationUsesXactSnapshot())
		return false;

	Findings findings = {.source = relid,
						 .is_view = get_rel_relkind(relid) == RELKIND_VIEW,
						 .column_names = column_names,
						 .key_names = key_names};
	Acting caller = act_as_catalog_owner();

	CommandCounterIncrement();

	List *behind = relations_behind(list_make1_oid(relid), false);

	PushActiveSnapshot(GetTransactionSnapshot());

	bool is_complete = find_all(&findings, behind);

	PopActiveSnapshot();
	act_end(caller);
	list_sort(findings.rows, compare_ids);
	*rows = findings.rows;
	return is_complete;
}
