/* The option "columns": which columns the source offers a target. The caller acts as the load's owner. */
#include "delta_load.h"

#include "utils/jsonb.h"

#include "catalog/query.h"
#include "load/expression.h"
#include "load/offer.h"

/* As both key and value of an entry, this stands for all other columns. */
#define ALL_OTHERS "*"

/* Says whether the source's columns are loaded without being named, later ones too. */
bool
takes_unnamed_columns(const Definition *def)
{
	if (def->columns == NULL)
		return true;

	Jsonb *columns = DatumGetJsonbP(text_to_datum(def->columns, JSONBOID));
	JsonbValue *value = getKeyJsonValueFromContainer(&columns->root, ALL_OTHERS, strlen(ALL_OTHERS), NULL);

	return value && value->type == jbvString &&
		   same_text(trimmed(pnstrdup(value->val.string.val, value->val.string.len)), ALL_OTHERS);
}

/* Says whether an offered column comes from an entry of the option "columns". */
bool
is_named_column(const Load *load, const Column *column)
{
	return has_text(load->map.named, column->name);
}

/* Says whether a null in the option "columns" leaves out the source column of this name. */
bool
is_left_out(const Load *load, const char *name)
{
	List *columns = list_make1(make_column(name, TEXTOID));

	each (char, typed, load->map.left_out)
	{
		/* A loose match yields to the source column that has exactly that name. */
		if (same_text(typed, name) || (find_column(load->source.columns, typed) == NULL &&
									   match_column(columns, typed, load->name, "columns")))
			return true;
	}
	return false;
}

/* Parses one entry of the option "columns". */
static Column *
parse_entry(Load *load, const char *name, const char *text)
{
	Column *named = text ? match_column(load->source.columns, text, load->name, "columns") : NULL;

	if (named == NULL && text && same_text(trimmed(text), ALL_OTHERS))
		option_error(load->name, "For all other columns, write \"*\": \"*\".",
					 "columns entry \"%s\" cannot be \"*\"", name);

	Column *column = named ? copy_column(named)
						   : parse_expression(load, psprintf("columns entry \"%s\"", name),
											  text ? text : "NULL", load->def->source, NULL);

	column->name = trimmed(name);
	if (column->name == NULL || strlen(column->name) >= NAMEDATALEN)
		option_error(load->name, psprintf("A column name has 1 to %d bytes.", NAMEDATALEN - 1),
					 "\"%s\" in columns is not a column name", name);
	return column;
}

/*
 * Returns the columns that the option "columns" computes, and notes its names in load->map. Only beside "*"
 * does a null leave a column out. Otherwise it writes NULL, on which loads of 0.1.0 rely.
 */
static List *
parse_entries(Load *load, bool takes_others)
{
	List *columns = NIL;
	List *entries =
		catalog_query("SELECT key, value FROM jsonb_each_text($1::jsonb)", TEXTS(load->def->columns));

	if (list_length(entries) > MaxHeapAttributeNumber)
		load_error(load->name, ERRCODE_TOO_MANY_COLUMNS, "Use fewer.", "columns has more than %d entries",
				   MaxHeapAttributeNumber);
	load->map.left_out = NIL;
	each (char *, row, entries)
	{
		if (same_text(row[0], ALL_OTHERS) && takes_others)
			continue;
		if (same_text(row[0], ALL_OTHERS) && find_column(load->source.columns, ALL_OTHERS) == NULL &&
			!(OidIsValid(load->def->target) && get_attnum(load->def->target, ALL_OTHERS) > 0))
			option_error(load->name, "For all other columns, write \"*\": \"*\". For none, remove the entry.",
						 "columns entry \"*\" can only be \"*\"");
		if (row[1] == NULL && takes_others)
			load->map.left_out = lappend(load->map.left_out, row[0]);
		else
			columns = lappend(columns, parse_entry(load, row[0], row[1]));
	}
	load->map.named = column_names(columns);
	return columns;
}

/* Returns the source's columns. An entry takes the place of the column of its name, or else comes last. */
static List *
with_other_columns(const Load *load, List *entries)
{
	List *replaced = NIL;
	List *columns = NIL;

	each (Column, entry, entries)
		replaced = lappend(replaced, match_column(load->source.columns, entry->name, load->name, "columns"));
	each (Column, origin, load->source.columns)
	{
		each (Column, entry, entries)
			if (list_nth(replaced, index_of(entry)) == origin)
				columns = lappend(columns, entry);
		if (!list_member_ptr(replaced, origin) && !is_left_out(load, origin->name))
			columns = lappend(columns, origin);
	}
	return list_concat_unique_ptr(columns, entries);
}

/* jsonb forgets the order of its keys, so this sorts entries by the first source column that they read. */
static List *
in_source_order(const Load *load, List *entries)
{
	List *ordered = NIL;

	each (Column, origin, load->source.columns)
		each (Column, entry, entries)
			if (entry->reads && same_text(linitial(entry->reads), origin->name))
				ordered = lappend(ordered, entry);
	return list_concat_unique_ptr(ordered, entries);
}

/* Returns the columns that the source offers a target: those of the option "columns", or else its own. */
List *
offered_columns(Load *load)
{
	if (load->def->columns == NULL)
		return load->source.columns;

	bool takes_others = takes_unnamed_columns(load->def);
	List *entries = parse_entries(load, takes_others);

	return takes_others ? with_other_columns(load, entries) : in_source_order(load, entries);
}
