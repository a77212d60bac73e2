/* Comparing a slot with what its feed has stored of it, to learn whether the log goes on from there. */
#include "delta_load.h"

#include "logical/slot_gap.h"

/*
 * Says whether the source may have been started from an older copy of its files. Its log can have grown past
 * the stored position again, so what counts is where the log ended at that start.
 */
static bool
may_be_restored(const FeedRow *row, const SlotView *view)
{
	XLogRecPtr decoded_to = lsn_from_text(row->decoded_to);

	/* Unlike the confirmed position, restart_lsn is flushed whenever it changes, so no crash sets it back. */
	if (view->flushed_to < decoded_to || view->restart_lsn < lsn_from_text(row->restart_lsn))
		return true;
	if (same_text(view->started_at, row->source_start))
		return false;
	if (view->recovered_to != InvalidXLogRecPtr)
		return view->recovered_to < decoded_to;

	/*
	 * A clean shutdown saves the slot and ends the log with a checkpoint. A slot that is further back may
	 * also be due to a crash before that shutdown, but nothing is left to prove it.
	 */
	return view->checkpoint < decoded_to || view->confirmed_to < lsn_from_text(row->confirmed_to);
}

/* Takes over what may_be_restored() compares, from a view that shows no gap. */
void
slot_remember(FeedRow *row, const SlotView *view)
{
	row->restart_lsn = lsn_to_text(view->restart_lsn);
	row->confirmed_to = lsn_to_text(view->confirmed_to);
	row->source_start = view->started_at ? pstrdup(view->started_at) : NULL;
}

/* Returns why the slot cannot continue from the stored position, or NULL if it can. */
const char *
slot_gap(const FeedRow *row, const SlotView *view)
{
	XLogRecPtr decoded_to = lsn_from_text(row->decoded_to);

	if (!same_text(view->system, row->source_system))
		return "its foreign server leads to another cluster or database than before";
	if (!same_text(view->timeline, row->timeline))
		return "its source has had a failover or a recovery to an earlier point";
	if (!view->exists)
		return psprintf("its replication slot \"%s\" is gone", row->slot_name);
	if (view->is_invalidated)
		return psprintf("its replication slot \"%s\" was invalidated, as by max_slot_wal_keep_size",
						row->slot_name);
	if (may_be_restored(row, view))
		return "its source seems to have been restored to an earlier point";
	if (view->confirmed_to > decoded_to)
		return psprintf("its replication slot \"%s\" was advanced or made anew by someone else",
						row->slot_name);
	return NULL;
}
