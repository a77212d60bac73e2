/* Typed columns, lists of them, and rows of values. */
#include "delta_load.h"

#include "access/relation.h"
#include "utils/datum.h"
#include "utils/typcache.h"
#include "utils/varlena.h"

/* Makes a column with the type's own collation and no modifier. */
Column *
make_column(const char *name, Oid type)
{
	Column *column = palloc0(sizeof(Column));

	column->name = pstrdup(name);
	column->type = type;
	column->typmod = -1;
	column->collation = get_typcollation(type);
	return column;
}

/* Makes a copy that shares the column's strings and lists. */
Column *
copy_column(const Column *column)
{
	return memcpy(palloc(sizeof(Column)), column, sizeof(Column));
}

/* Returns the position of the column with exactly that name, or -1. */
int
column_index(const List *columns, const char *name)
{
	each (Column, column, columns)
		if (same_text(column->name, name))
			return index_of(column);
	return -1;
}

/* Returns the column with exactly that name, or NULL. */
Column *
find_column(const List *columns, const char *name)
{
	int index = column_index(columns, name);

	return index < 0 ? NULL : list_nth(columns, index);
}

/* Returns the names of the columns, in their order. */
List *
column_names(const List *columns)
{
	List *names = NIL;

	each (Column, column, columns)
		names = lappend(names, column->name);
	return names;
}

/* Returns a Column for each attribute that has not been dropped. */
List *
columns_of_desc(TupleDesc desc)
{
	List *columns = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (attribute->attisdropped)
			continue;

		Column *column = make_column(NameStr(attribute->attname), attribute->atttypid);

		column->typmod = attribute->atttypmod;
		column->collation = attribute->attcollation;
		column->not_null = attribute->attnotnull;
		column->sql = pstrdup(quote_identifier(column->name));
		column->plain = column->name;
		column->reads = list_make1(column->name);
		columns = lappend(columns, column);
	}
	return columns;
}

/* Makes the descriptor of a row that has these columns. */
TupleDesc
desc_of_columns(const List *columns)
{
	if (list_length(columns) > MaxTupleAttributeNumber)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("a row of the load would have more than %d columns", MaxTupleAttributeNumber));

	TupleDesc desc = CreateTemplateTupleDesc(list_length(columns));

	each (Column, column, columns)
	{
		AttrNumber number = (AttrNumber) (index_of(column) + 1);

		TupleDescInitEntry(desc, number, column->name, column->type, column->typmod, 0);
		TupleDescInitEntryCollation(desc, number, column->collation);
	}
	return desc;
}

/* Returns a relation's columns, and keeps it locked until the transaction ends. */
List *
columns_of_relation(Oid relid)
{
	Relation relation = relation_open(relid, AccessShareLock);
	List *columns = columns_of_desc(RelationGetDescr(relation));

	relation_close(relation, NoLock);
	return columns;
}

/* Returns the columns at the positions in an integer list. */
List *
columns_at(const List *columns, const List *indexes)
{
	List *chosen = NIL;
	ListCell *cell;

	foreach (cell, indexes)
		chosen = lappend(chosen, list_nth(columns, lfirst_int(cell)));
	return chosen;
}

/* Returns the names of the source columns that any of these refer to, each once. */
List *
columns_read_by(const List *columns)
{
	List *names = NIL;

	each (Column, column, columns)
		each (char, name, column->reads)
			names = add_text_once(names, name);
	return names;
}

/*
 * Returns the column that a user means in an option, or NULL. It tries the exact name, then the name without
 * outer spaces or SQL's quotes, and then the only one that differs in case.
 */
Column *
match_column(const List *columns, const char *name, const char *load_name, const char *option)
{
	Column *found = find_column(columns, name);
	char *bare = found ? NULL : trimmed(name);
	List *unquoted;

	if (bare == NULL)
		return found;
	if (bare[0] == '"' && SplitIdentifierString(pstrdup(bare), ',', &unquoted) && list_length(unquoted) == 1)
		bare = linitial(unquoted);
	if ((found = find_column(columns, bare)) != NULL)
		return found;
	each (Column, column, columns)
	{
		if (pg_strcasecmp(column->name, bare) != 0)
			continue;
		if (found)
			load_error(load_name, ERRCODE_AMBIGUOUS_COLUMN, "Spell the name exactly.",
					   "\"%s\" in %s could mean column \"%s\" or column \"%s\"", name, option, found->name,
					   column->name);
		found = column;
	}
	return found;
}

/* Makes a row in which all values are NULL. */
Row
make_row(int width)
{
	Row row = {palloc0(width * sizeof(Datum)), palloc(width * sizeof(bool))};

	memset(row.nulls, true, width * sizeof(bool));
	return row;
}

/* Puts a value that is not NULL into the row, without copying it. */
void
row_set(Row row, int index, Datum value)
{
	row.values[index] = value;
	row.nulls[index] = false;
}

/* Says whether two values are stored alike, as sql_same_image() does in a statement. */
bool
same_image(Form_pg_attribute attribute, Row a, int a_index, Row b, int b_index)
{
	if (a.nulls[a_index] || b.nulls[b_index])
		return a.nulls[a_index] == b.nulls[b_index];
	return datum_image_eq(a.values[a_index], b.values[b_index], attribute->attbyval, attribute->attlen);
}

/* Compares two rows in one column, by its type's sort order. NULL agrees with NULL, and sorts last. */
int
compare_values(const Column *column, Row a, Row b, int index)
{
	if (a.nulls[index] || b.nulls[index])
		return (int) a.nulls[index] - (int) b.nulls[index];
	return DatumGetInt32(
		FunctionCall2Coll(&lookup_type_cache(column->type, TYPECACHE_CMP_PROC_FINFO)->cmp_proc_finfo,
						  column->collation, a.values[index], b.values[index]));
}
