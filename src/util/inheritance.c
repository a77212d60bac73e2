/* The parents and children of a table, without locking them. */
#include "delta_load.h"

#include "access/genam.h"
#include "catalog/pg_inherits.h"
#include "utils/fmgroids.h"

#include "util/inheritance.h"

/* Follows pg_inherits from `relid`, up or down, without locking any table. A NULL snapshot is the latest. */
static List *
with_relatives(Oid relid, bool upwards, Snapshot snapshot)
{
	Relation inherits = table_open(InheritsRelationId, AccessShareLock);
	List *found = list_make1_oid(relid);

	for (int i = 0; i < list_length(found); i++)
	{
		ScanKeyData key;
		HeapTuple tuple;

		CHECK_FOR_INTERRUPTS();
		ScanKeyInit(&key, upwards ? Anum_pg_inherits_inhrelid : Anum_pg_inherits_inhparent,
					BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(list_nth_oid(found, i)));

		SysScanDesc scan = systable_beginscan(
			inherits, upwards ? InheritsRelidSeqnoIndexId : InheritsParentIndexId, true, snapshot, 1, &key);

		while ((tuple = systable_getnext(scan)) != NULL)
		{
			Form_pg_inherits link = (Form_pg_inherits) GETSTRUCT(tuple);

			found = list_append_unique_oid(found, upwards ? link->inhparent : link->inhrelid);
		}
		systable_endscan(scan);
	}
	table_close(inherits, AccessShareLock);
	return found;
}

/* Returns the relation, and all that it is a partition or child of. */
List *
with_ancestors(Oid relid)
{
	return with_relatives(relid, true, NULL);
}

/*
 * Returns the relation and all its partitions and children. Unless the caller has locks, some may be gone.
 */
List *
with_descendants(Oid relid)
{
	return with_relatives(relid, false, NULL);
}

/* Says whether the relation has a partition or child, at any depth, that it did not have for the snapshot. */
bool
has_gained_descendants(Oid relid, Snapshot snapshot)
{
	return has_subclass(relid) &&
		   list_difference_oid(with_descendants(relid), with_relatives(relid, false, snapshot)) != NIL;
}
