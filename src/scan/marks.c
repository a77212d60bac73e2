/* Comparing a scan's values with marks, and marks with each other. */
#include "delta_load.h"

#include "access/transam.h"

#include "scan/marks.h"

/* The first parts decide by `>` or `<`, the last by `symbol`. For operators that live in different schemas.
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

/* ROW(a, b) > ROW($1, $2), over as many values as `bound` has. */
char *
sql_compare(const SourceScan *scan, const char *symbol, const List *bound)
{
	List *sides = NIL;
	List *params = NIL;
	List *operators = NIL;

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

/* NULL if everything is. Says nothing of rows with a NULL value. */
char *
sql_in_tail(const SourceScan *scan, Mark mark)
{
	return mark.values ? sql_compare(scan, mark.open ? ">=" : ">", mark.values) : NULL;
}

static int
compare_part(const Load *load, const SourceScan *scan, const Column *value, const char *a, const char *b)
{
	if (same_text(a, b))
		return 0;

	/* Only the other server knows its collations and types. The empty subquery lends the literal both. */
	if (scan->source->remote && (OidIsValid(value->collation) || value->type >= FirstGenbkiObjectId))
		return pg_strtoint32(first_value(source_rows(
			scan->source,
			(Statement){
				.sql = psprintf(
					"SELECT (a > b)::int - (a < b)::int FROM (SELECT coalesce(v, %s), coalesce(v, %s) FROM (SELECT (SELECT %s FROM %s LIMIT 0)) AS t(v)) AS t(a, b)",
					quote_literal_cstr(a), quote_literal_cstr(b), value->sql, scan_from(load, scan))})));

	Datum datums[] = {text_to_datum(a, value->type), text_to_datum(b, value->type)};
	bool null = false;

	return compare_values(value, (Row){&datums[0], &null}, (Row){&datums[1], &null}, 0);
}

/* By the parts that both have, in the source's order. */
int
compare_bounds(const Load *load, const SourceScan *scan, const List *a, const List *b)
{
	int order = 0;

	for (int i = 0; i < Min(list_length(a), list_length(b)) && order == 0; i++)
		order = compare_part(load, scan, list_nth(scan->values, i), list_nth(a, i), list_nth(b, i));
	return order;
}

bool
mark_is_higher(const Load *load, const SourceScan *scan, Mark a, Mark b)
{
	if (a.values == NIL || b.values == NIL)
		return a.values != NIL;

	int order = compare_bounds(load, scan, a.values, b.values);

	if (order != 0)
		return order > 0;
	if (list_length(a.values) != list_length(b.values))
		return list_length(a.values) < list_length(b.values) ? !a.open : b.open;
	return b.open && !a.open;
}
