/* Comparing a scan's values with marks, and marks with each other. */
#include "delta_load.h"

#include "access/transam.h"

#include "scan/marks.h"

/*
 * Returns a row comparison written out part by part, from `index` on. The first parts decide by `>` or `<`,
 * and the last by `symbol`. ROW() takes one operator name, so it cannot serve operators of different
 * schemas.
 */
static char *
spelled_out(const SourceScan *scan, const char *symbol, const List *params, int index)
{
	Column *value = list_nth(scan->values, index);
	char *bound = list_nth(params, index);

	if (index == list_length(params) - 1)
		return psprintf("%s %s %s", value->sql, source_operator(scan->source, value->type, symbol), bound);
	return psprintf("%s %s %s AND (%s %s %s OR %s)", value->sql,
					source_operator(scan->source, value->type, psprintf("%c=", symbol[0])), bound, value->sql,
					source_operator(scan->source, value->type, psprintf("%c", symbol[0])), bound,
					spelled_out(scan, symbol, params, index + 1));
}

/*
 * Returns a condition such as ROW(a, b) > ROW($1, $2), over as many parts of the value as `bound` has. It
 * adds to the scan's parameters.
 */
char *
sql_compare(const SourceScan *scan, const char *symbol, const List *bound)
{
	List *sides = NIL;
	List *params = NIL;
	List *operators = NIL;

	Assert(bound != NIL && list_length(bound) <= list_length(scan->values));

	each (char, text, bound)
	{
		Column *value = list_nth(scan->values, index_of(text));

		sides = lappend(sides, value->sql);
		params = lappend(params, param(scan->params, text, value->type));
		operators = add_text_once(operators, source_operator(scan->source, value->type, symbol));
	}
	if (list_length(bound) == 1)
		return psprintf("%s %s %s", (char *) linitial(sides), (char *) linitial(operators),
						(char *) linitial(params));
	if (list_length(operators) > 1)
		return spelled_out(scan, symbol, params, 0);
	return psprintf("ROW(%s) %s ROW(%s)", join_texts(sides, ", "), (char *) linitial(operators),
					join_texts(params, ", "));
}

/*
 * Returns the condition that a row lies above the mark, or NULL if all do. Rows whose value is NULL are left
 * to the caller.
 */
char *
sql_in_tail(const SourceScan *scan, Mark mark)
{
	return mark.values ? sql_compare(scan, mark.open ? ">=" : ">", mark.values) : NULL;
}

/* Compares two texts as values of one part of the delta value, and returns a number as strcmp() does. */
static int
compare_part(const Load *load, const SourceScan *scan, const Column *value, const char *a, const char *b)
{
	if (same_text(a, b))
		return 0;

	/* Only the other server knows its collations and types. The empty subquery lends the literal both. */
	if (scan->source->remote && (OidIsValid(value->collation) || value->type >= FirstGenbkiObjectId))
	{
		char *sql = psprintf("SELECT (a > b)::int - (a < b)::int\n"
							 "FROM (SELECT coalesce(model, %s) AS a, coalesce(model, %s) AS b\n"
							 "      FROM (SELECT (SELECT %s FROM %s LIMIT 0) AS model) AS typed) AS pair",
							 quote_literal_cstr(a), quote_literal_cstr(b), value->sql, scan_from(load, scan));

		return pg_strtoint32(first_value(source_rows(scan->source, (Statement){.sql = sql})));
	}

	Datum datums[] = {text_to_datum(a, value->type), text_to_datum(b, value->type)};
	bool null = false;

	return compare_values(value, (Row){&datums[0], &null}, (Row){&datums[1], &null}, 0);
}

/* Compares two values by the parts that both have, in the source's order. */
int
compare_bounds(const Load *load, const SourceScan *scan, const List *a, const List *b)
{
	int order = 0;

	for (int i = 0; i < Min(list_length(a), list_length(b)) && order == 0; i++)
		order = compare_part(load, scan, list_nth(scan->values, i), list_nth(a, i), list_nth(b, i));
	return order;
}

/* Says whether mark `a` leaves fewer values in the tail than mark `b`. */
bool
mark_is_higher(const Load *load, const SourceScan *scan, Mark a, Mark b)
{
	if (a.values == NIL || b.values == NIL)
		return a.values != NIL;

	int order = compare_bounds(load, scan, a.values, b.values);

	if (order != 0)
		return order > 0;

	/* A shorter mark lies below all values that begin with it if it is open, and otherwise above them. */
	if (list_length(a.values) != list_length(b.values))
		return list_length(a.values) < list_length(b.values) ? !a.open : b.open;
	return b.open && !a.open;
}
