/* The layout of the rows that pass from a reader to a writer. */
#include "delta_load.h"

#include "load/row.h"

List *
delta_columns(const Load *load)
{
	static const Oid extra_types[DELTA_EXTRAS] = {BOOLOID,        BOOLOID, TIMESTAMPTZOID,
												  TIMESTAMPTZOID, INT8OID, BOOLOID};
	List *columns = NIL;

	each (Column, column, list_concat_copy(load->map.stored, load->map.order))
	{
		columns = lappend(columns, copy_column(column));
		((Column *) llast(columns))->name = private_name(index_of(column));
	}
	for (int i = 0; i < DELTA_EXTRAS; i++)
		columns = lappend(columns, make_column(private_name(list_length(columns)), extra_types[i]));
	return columns;
}
