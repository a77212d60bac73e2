/* Reading a few rows of this server's system catalogs through an index. No rights are checked. */
#include "delta_load.h"

#include "access/genam.h"
#include "utils/fmgroids.h"

#include "source/system_rows.h"

/*
 * Returns copies of a catalog's tuples that have `first`, and `second` if valid, in an index, and in its
 * order. A NULL snapshot stands for the one that the server's own lookups use.
 */
List *
system_tuples(Oid catalog, Oid index_id, Oid first, Oid second, Snapshot snapshot)
{
	Relation table = table_open(catalog, AccessShareLock);
	Relation index = index_open(index_id, AccessShareLock);
	int key_count = OidIsValid(second) ? 2 : 1;
	ScanKeyData keys[2];
	HeapTuple tuple;
	List *tuples = NIL;

	for (int i = 0; i < key_count; i++)
		ScanKeyInit(&keys[i], index->rd_index->indkey.values[i], BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(i == 0 ? first : second));

	SysScanDesc scan = systable_beginscan_ordered(table, index, snapshot, key_count, keys);

	while ((tuple = systable_getnext_ordered(scan, ForwardScanDirection)) != NULL)
		tuples = lappend(tuples, heap_copytuple(tuple));
	systable_endscan_ordered(scan);
	index_close(index, AccessShareLock);
	table_close(table, AccessShareLock);
	return tuples;
}

/* Returns the fixed parts of those tuples. */
List *
system_rows(Oid catalog, Oid index_id, Oid first, Oid second, Snapshot snapshot)
{
	List *rows = NIL;

	each (HeapTupleData, tuple, system_tuples(catalog, index_id, first, second, snapshot))
		rows = lappend(rows, GETSTRUCT(tuple));
	return rows;
}
