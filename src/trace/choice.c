/*
 * Choosing the columns of a view by which a run finds the rows that a table affects. Any of those that were
 * traced would be right. A good choice selects few rows, has indexes, and needs few columns captured. It
 * rests on keys and joins, and not on statistics or other indexes, because a new choice needs a new capture.
 */
#include "delta_load.h"

#include "access/sysattr.h"
#include "catalog/pg_constraint.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"

#include "trace/choice.h"
#include "trace/equality.h"
#include "trace/walk.h"

/* How many columns are taken where nothing says which are selective. */
#define MAX_GUESSED_COLUMNS 4

/* Returns a Pairing for each of the named columns of the view whose value an impact tells. */
List *
pairings_of(const Impact *impact, const List *view_columns, const List *names)
{
	List *pairings = NIL;

	each (Fact, fact, impact->facts)
	{
		const Column *column = list_nth(view_columns, castNode(Var, fact->expression)->varattno - 1);
		Node *value = cast_to(fact->value, getBaseType(column->type), COERCION_EXPLICIT);

		if (!has_text(names, column->name) || value == NULL || !type_has_equality(column->type) ||
			type_is_rowtype(column->type) ||
			(OidIsValid(fact->collation) && fact->collation != column->collation))
			continue;

		Pairing *pairing = palloc(sizeof(Pairing));

		/* A NOT NULL constraint proves nothing here, since it may be newer than a captured row. */
		*pairing = (Pairing){column, value, NULL, !list_member(impact->not_null, fact->value)};
		pairings = lappend(pairings, pairing);
	}
	return pairings;
}

/* Returns the pairings whose value is no constant. */
List *
pairings_on_row(const List *pairings)
{
	List *found = NIL;

	each (Pairing, pairing, pairings)
		if (contain_var_clause(pairing->value))
			found = lappend(found, pairing);
	return found;
}

static List *
pairings_named(const List *pairings, const List *names)
{
	List *found = NIL;

	each (Pairing, pairing, pairings)
		if (has_text(names, pairing->column->name))
			found = lappend(found, pairing);
	return found;
}

/* Says whether there are names, and a pairing for each. */
bool
pairings_cover(const List *pairings, const List *names)
{
	return names && list_length(pairings_named(pairings, names)) == list_length(names);
}

/* Returns the number of the table's column that a pairing shows as it is, or 0. */
static int
shown_column(const Pairing *pairing)
{
	Node *value = without_widening(pairing->value);

	return IsA(value, Var) ? ((Var *) value)->varattno : 0;
}

/* Adds a pairing, unless the list has one with the same value. */
static List *
add_pairing(List *chosen, Pairing *pairing)
{
	each (Pairing, other, chosen)
		if (equal(without_widening(other->value), without_widening(pairing->value)))
			return chosen;
	return lappend(chosen, pairing);
}

/* Returns pairings that show the table's whole primary key, or NIL. */
static List *
showing_primary_key(const List *pairings, Oid table)
{
	Oid constraint;
	Bitmapset *key = get_primary_key_attnos(table, true, &constraint);
	List *chosen = NIL;

	each (Pairing, pairing, pairings)
		if (bms_is_member(shown_column(pairing) - FirstLowInvalidHeapAttributeNumber, key))
			chosen = add_pairing(chosen, pairing);
	return list_length(chosen) == bms_num_members(key) ? chosen : NIL;
}

/*
 * Says whether the pairings are about the rows that a full join makes up, which need no trace of their own.
 */
static bool
has_null_constant(const List *pairings)
{
	each (Pairing, pairing, pairings)
		if (IsA(pairing->value, Const) && ((Const *) pairing->value)->constisnull)
			return true;
	return false;
}

/* Returns the pairings to use, of which at least one has to depend on the table's row. */
List *
choose_pairings(const List *pairings, Oid table, const List *key)
{
	List *in_key = pairings_named(pairings, key);
	List *on_row = list_concat_unique_ptr(pairings_on_row(in_key), pairings_on_row(pairings));
	List *chosen = showing_primary_key(on_row, table);

	Assert(on_row != NIL);
	if (pairings_cover(pairings, key) && pairings_on_row(in_key) && !has_null_constant(in_key))
		return in_key;
	if (chosen)
		return chosen;

	/* Next best are a part of the load's key, and the columns that the table is joined on. */
	each (Pairing, pairing, on_row)
		if (list_member_ptr(in_key, pairing) || !pairing->null_matters)
			chosen = add_pairing(chosen, pairing);
	if (chosen)
		return chosen;
	each (Pairing, pairing, on_row)
		if (shown_column(pairing) > 0)
			chosen = add_pairing(chosen, pairing);
	return list_truncate(chosen ? chosen : on_row, MAX_GUESSED_COLUMNS);
}
