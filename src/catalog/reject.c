/* The rows that a load could not compute or write. Only the holder of the load's lock changes them. */
#include "delta_load.h"

#include "access/genam.h"
#include "utils/fmgroids.h"

#include "catalog/reject.h"

static const Field reject_fields[] = {
	FIELD(Reject, INT4, load_id),     FIELD(Reject, INT8, run_id),
	FIELD(Reject, INT8, place),       FIELD(Reject, TEXT, key),
	FIELD(Reject, TEXT, data),        FIELD(Reject, TEXT, error),
	FIELD(Reject, TIME, rejected_at), FIELD(Reject, BOOL, is_delete),
	FIELD(Reject, BOOL, is_computed), FIELD(Reject, BOOL, is_unfiltered),
	FIELD(Reject, LIST, names),       FIELD(Reject, LIST, texts),
	FIELD(Reject, LIST, ranks),       {NULL, 0, 0},
};

const RecordType reject_type = {"reject", sizeof(Reject), reject_fields};

/* Does any row of the load wait? Every run asks, so this reads one at most. */
bool
has_rejects(int32 load_id)
{
	if (!catalog_is_updated())
		return false;

	Relation table = catalog_open(reject_type.table, AccessShareLock);
	ScanKeyData key;

	ScanKeyInit(&key, get_attnum(RelationGetRelid(table), "load_id"), BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(load_id));

	SysScanDesc scan = systable_beginscan(table, catalog_relid("reject_load_id"), true, NULL, 1, &key);
	bool found = systable_getnext(scan) != NULL;

	systable_endscan(scan);
	table_close(table, NoLock);
	return found;
}

static int
compare_arrivals(const ListCell *a, const ListCell *b)
{
	const Reject *first = lfirst(a);
	const Reject *second = lfirst(b);

	if (first->run_id != second->run_id)
		return first->run_id < second->run_id ? -1 : 1;
	return (first->place > second->place) - (first->place < second->place);
}

/* Returns the load's waiting rows, in the order in which they would have been written. */
List *
rejects_of(int32 load_id)
{
	List *rejects =
		catalog_is_updated() ? record_find(&reject_type, "reject_load_id", Int32GetDatum(load_id)) : NIL;

	list_sort(rejects, compare_arrivals);
	return rejects;
}

/* Deletes the load's waiting rows, or only those that no later version could take the place of. */
void
rejects_forget(int32 load_id, bool keyless_only)
{
	each (Reject, reject, rejects_of(load_id))
		if (!keyless_only || reject->key == NULL)
			record_delete(&reject_type, reject);
}
