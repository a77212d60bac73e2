/* Delta values and keys as SQL, in the form in which the source's own server compares them. */
#include "delta_load.h"

#include "access/transam.h"

#include "load/mapping.h"
#include "load/values.h"

/*
 * Returns a column as a part of the delta value. That has the base type, because a mark or a bound need not
 * satisfy a domain's constraints.
 */
Column *
value_column(const Column *column, const char *alias)
{
	Column *value = copy_column(column);

	value->type = getBaseType(column->type);
	value->typmod = -1;
	if (column->plain)
		value->sql = sql_column(alias, column->plain);
	if (value->type != column->type)
		value->sql = psprintf("%s::%s", value->sql, sql_type(value->type, -1));
	return value;
}

/* Returns the source column that delta_column names, for a reader that needs one. */
Column *
required_delta_column(const Load *load)
{
	if (load->def->delta_column == NULL)
		option_error(load->name, "Set delta_column, or choose another delta_type.",
					 "delta_type %s needs a delta_column", load->def->delta_type);
	return source_column(load, load->def->delta_column, "delta_column");
}

/* Returns the parts of the delta value as the server that holds `source` computes them. */
List *
delta_values(const Load *load, const Source *source)
{
	List *values = NIL;

	each (Column, part, load->map.value)
	{
		Column *value = copy_column(part);

		if (source->remote && part->plain)
			value->sql = source_comparable(source, load->source.alias, part);
		values = lappend(values, value);
	}
	return values;
}

/*
 * Returns a condition that two values of a source column are equal, for the source's server. That server's
 * own operators are not on the connection's search_path, but arrays of their type know them.
 */
char *
source_match(const Source *source, const char *a, const char *b, const Column *column, bool nullable)
{
	if (source->remote == NULL)
		return sql_equal(a, b, column->type, nullable);
	if (nullable || source_facts(source, column->name)->base_type >= FirstGenbkiObjectId)
		return sql_equal(a, b, column->type, true);
	return psprintf("%s = %s", a, b);
}

/*
 * Returns the source columns `names` as values by which a scan can be ordered, or NIL if one of them has no
 * order.
 */
List *
batch_order(const Load *load, const Source *source, const List *names)
{
	List *values = NIL;

	each (char, name, names)
	{
		Column *value = value_column(find_column(load->source.columns, name), load->source.alias);

		if (!type_is_sortable(value->type))
			return NIL;
		if (source->remote)
			value->sql = source_comparable(source, load->source.alias, value);
		values = lappend(values, value);
	}
	return values;
}
