/*
 * What the readers that learn of changed keys share. A first load in batches is swept by key. Its later
 * batches read under later snapshots, and are overtaken if the source has changed since the first.
 */
#include "delta_load.h"

#include "load/values.h"
#include "readers/batching.h"
#include "readers/key_sweep.h"

/* Points out a key by which batches cannot be found without reading the whole source. */
void
check_key_batches(const Load *load, const Source *source)
{
	notice_slow_key_batches(load, source, netting_of(load, source).key);
	if (load->policy.doubles_repeats)
		notice_slow_overtaken_batches(load);
}

/*
 * Says whether an overtaken batch has to leave the keys that have changed to the next window. Most write
 * modes can take a row again in a later batch, though not twice within one delta.
 */
bool
must_leave_out_changed(const Reading *reading)
{
	return reading->load->policy.doubles_repeats || !reading->outline.limited;
}

/* Keeps the rows of `keys`, a query for changed keys, out of the sweep. */
void
leave_out_keys(const Netting *netting, Sweep *sweep, const char *keys)
{
	sweep->scan.where = not_among_keys(netting, &sweep->scan, keys);
	sweep->partial_view = true;
}

/* Reads the next batch of the sweep's scan in the order of the key. Returns whether that was the last. */
bool
sweep_by_key(Reading *reading, Shard *shard, const Netting *netting, Sweep *sweep)
{
	sweep->once = true;
	sweep->scan.values =
		sweep->scan.from ? changed_order(netting) : batch_order(reading->load, shard->source, netting->key);
	each (Column, value, sweep->scan.values)
		sweep->scan.has_nulls |= source_may_be_null(shard->source, value->plain);

	/* Keys with a NULL have come before any mark, and the end of a page has dropped their digests. */
	if (sweep->scan.from && sweep->scan.has_nulls && swept_position(shard)->mark)
	{
		sweep->scan.where =
			sql_and(sweep->scan.where, psprintf("NOT (%s)", sql_any_null(sweep->scan.values)));
		sweep->scan.has_nulls = false;
	}
	return sweep_read(reading, shard, sweep);
}

/* Says whether an earlier batch has stopped in the middle of a sweep. */
bool
is_mid_sweep(const CapturePosition *position)
{
	return position->sweep.mark || position->sweep.ledger_rows > 0;
}

/* Reads the whole source, or its next batch. */
void
sweep_all_rows(Reading *reading, Shard *shard, const Netting *netting, Sweep *sweep, bool overtaken)
{
	CapturePosition *position = capture_position(shard);

	position->capture_inexact |= overtaken;
	position->sweep.swept = true;
	if (reading->outline.limited || is_mid_sweep(position))
		position->sweep.swept = sweep_by_key(reading, shard, netting, sweep);
	else if (!reading->skipping)
		scan_all_to_sink(reading, &sweep->scan);
	reading->more |= overtaken && reading->outline.limited;
}

/* Makes the scan read the rows of `keys`, a query for changed keys, and a delete for each that has none. */
void
scan_changed_rows(SourceScan *scan, const Netting *netting, const CapturePosition *position, const char *keys)
{
	const char *alias = netting->load->source.alias;
	char *found = sql_column(alias, netting->found);

	scan->from = netted_rows(netting, position, keys);
	scan->extras[EXTRA_GONE] = psprintf("%s IS NULL", found);

	/* A key did not exist before the window if its inserts and deletes alone explain whether it does now. */
	if (!netting->load->policy.finds_by_key)
		scan->extras[EXTRA_UNBORN] = psprintf("(%s IS NOT NULL)::int OPERATOR(pg_catalog.=) %s", found,
											  sql_column(alias, netting->net));
}

/*
 * Says whether the net counts tell which keys the target has. They do only if the target showed the source
 * exactly as it was at the window's start.
 */
bool
nets_exactly(const Reading *reading, const CapturePosition *position, bool overtaken)
{
	return !position->capture_inexact && !position->sweep.base.emptied && !reading->state->need_reload &&
		   !overtaken && !reading->load->policy.finds_by_key && !reading->sink->wants_all_pending;
}
