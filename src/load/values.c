/* The table of readers, and what several of them need. */
#include "delta_load.h"

#include "access/transam.h"

#include "load/mapping.h"
#include "load/values.h"

/* Marks and bounds are values of the base type: they need not satisfy a domain's constraints. */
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

Column *
required_delta_column(const Load *load)
{
	if (load->def->delta_column == NULL)
		option_error(load->name, "Set delta_column, or choose another delta_type.",
					 "delta_type %s needs a delta_column", load->def->delta_type);
	return source_column(load, load->def->delta_column, "delta_column");
}

/* The parts of the delta value as the server that holds `source` computes them. */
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
 * Equality of two values of a source column, on the source's server. Another server's own operators are not
 * on the connection's search_path, but its arrays know them.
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

/* The source columns `names` as the values of a sweep; NIL if one has no order. */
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
