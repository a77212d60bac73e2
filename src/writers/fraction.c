/*
 * The option max_delete_fraction. Counting the whole target in every batch would be quadratic. So a snapshot
 * is taken before the first delete, and afterwards only as many rows are counted as justify the deletes.
 */
#include "delta_load.h"

#include "neighbours/citus.h"
#include "writers/fraction.h"
#include "writers/statements.h"

/* Counts the load's current rows, up to `limit` unless that is negative. The snapshot may be NULL. */
static int64
count_rows(const Load *load, Snapshot snapshot, int64 limit)
{
	char *sql =
		psprintf("SELECT pg_catalog.count(*) FROM (SELECT 1 FROM %s%s LIMIT %s) AS counted",
				 target_item(load), sql_where(sql_current(load)), limit < 0 ? "ALL" : int_text(limit));

	return strtoi64(sql_value((Statement){.sql = sql, .snapshot = snapshot}), NULL, 10);
}

/* Would a snapshot show the target as it was? It does not reach other servers, or the functions of a view. */
static bool
snapshot_covers(Oid target)
{
	foreach_oid (relid, tables_of(target))
		if ((get_rel_relkind(relid) != RELKIND_RELATION &&
			 get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE) ||
			citus_manages(relid))
			return false;
	return true;
}

/*
 * Makes sure that the rows which the target had before this write can be counted. Call it before any delete.
 */
void
count_rows_before(Write *write)
{
	const Load *load = write->load;

	if (load->def->max_delete_fraction == NULL || write->rows_before >= 0 || write->uncounted)
		return;
	write->rows_before = -write->record->rows_inserted;
	if (snapshot_covers(load->def->target))
	{
		CommandCounterIncrement();
		write->uncounted = RegisterSnapshot(GetTransactionSnapshot());
	}
	else
		write->rows_before += count_rows(load, NULL, -1);
}

/* Enforces max_delete_fraction. Rows put back into an emptied target, or one without a key, are not lost. */
void
check_delete_fraction(Write *write)
{
	const Load *load = write->load;

	if (load->def->max_delete_fraction == NULL)
		return;

	double allowed = strtod(load->def->max_delete_fraction, NULL);
	int64 lost = write->record->rows_deleted -
				 (write->emptied || load->policy.matches_whole_rows ? write->record->rows_inserted : 0);
	int64 before = write->rows_before;

	if (write->uncounted)
	{
		double enough = allowed > 0 ? (double) lost / allowed + 2 - (double) before : -1;

		if (lost > 0)
			before += count_rows(load, write->uncounted, enough < PG_INT32_MAX ? (int64) enough : -1);
		UnregisterSnapshot(write->uncounted);
		write->uncounted = NULL;
	}
	if (before > 0 && (double) lost / (double) before > allowed)
		load_error(load->name, ERRCODE_DATA_EXCEPTION,
				   "Check the source. If the deletes are right, raise max_delete_fraction for one run.",
				   "the run would delete %s of %s rows, which is more than max_delete_fraction %s allows",
				   int_text(lost), int_text(before), load->def->max_delete_fraction);
}
