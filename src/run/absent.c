/*
 * Finding the keys of the target that the source lacks, so that they can be written as deletes. It reads both
 * under the run's snapshots, in which the target is as it was before the run. The caller acts as the owner.
 */
#include "delta_load.h"

#include "monitor/progress.h"
#include "run/absent.h"
#include "run/delta.h"
#include "run/key_sums.h"
#include "run/known_keys.h"
#include "run/surplus.h"
#include "scan/scan.h"
#include "writers/logged.h"

/* The keys of the source, on their way into a spool. */
typedef struct Present
{
	Write *write;
	Delta *delta;
	Spool *keys;
} Present;

static Spool *
key_spool(const Load *load)
{
	return spool_create(columns_at(delta_columns(load), load->map.key));
}

static void
keep_present_key(Row row, void *arg)
{
	Present *present = arg;
	const Load *load = present->write->load;
	Row key = make_row(list_length(load->map.key));

	if (row_flag(row, extra_at(load, EXTRA_OUTSIDE)))
		return;
	delta_cast(present->delta, row, true);
	write_note_nulls(present->write, row);
	take_key(load, row, key);
	spool_put(present->keys, key);
}

/* Returns the target's keys that meet `among`, which may be NULL, and are not present. */
static Spool *
absent_from_target(Write *comparing, Spool *present, const char *among)
{
	const Load *load = comparing->load;
	Change change = change_of(comparing, present);
	char *is_absent = sql_and(among, sql_absent(comparing, load->target.alias));

	/* A log still has the rows of the keys whose delete it has logged. */
	if (load->policy.logs_deletes)
		return logged_live_keys(&change, NULL, is_absent);

	Spool *absent = key_spool(load);
	char *rows = sql_target_as_delta(load, load->map.key, sql_and(sql_current(load), is_absent));

	change_select(&change, psprintf("SELECT DISTINCT %s FROM %s", sql_key_list(load, NULL), rows), spool_row,
				  absent);
	return absent;
}

/* Returns the absent keys among the suspects. Those of a command are forgotten if the position moves. */
static Spool *
find_absent_keys(Reading *reading, Write *comparing, Suspects suspects)
{
	const Load *load = reading->load;
	bool wants_order;
	Present present = {comparing, delta_begin(load, NULL, NULL, &wants_order), key_spool(load)};

	each (Source, source, load->source.shards)
	{
		SourceScan scan = scan_of(source);

		scan.keys_only = true;
		scan.unfiltered = reading->outline.compare_all;
		scan.where = suspects.in_source;
		scan_run(reading, &scan, keep_present_key, &present);
	}
	delta_finish(present.delta);

	Spool *absent = load->policy.remembers_keys
						? known_keys_absent(load, present.keys, reading->sink->moves_position)
						: absent_from_target(comparing, present.keys, suspects.in_target);

	spool_end(present.keys);
	return absent;
}

/* May write_absent_keys() be able to do without most of the source's keys? */
bool
absent_keys_can_be_summed(const Reading *reading)
{
	const Load *load = reading->load;

	/* A whole source moves anyway, and a tracking table or the rejects have keys of their own to compare. */
	return !reading->whole && reading->scope->sieve == NULL && load->policy.can_compare_keys &&
		   !OidIsValid(load->def->tracking_table) && !load->policy.keeps_periods && keys_can_be_summed(load);
}

/* Returns how many changes the run would find by comparing, where its reader has noticed that rows went. */
int64
count_pending_losses(Reading *reading)
{
	const Policy *policy = &reading->load->policy;

	if (reading->outline.compare_rows)
		return count_differing_rows(reading);
	if (!reading->outline.compare_keys || !policy->finds_absent_keys ||
		!(policy->can_compare_keys || policy->remembers_keys) ||
		!(policy->deletes_rows || policy->marks_deletes))
		return 0;

	Write *comparing = write_begin_comparing(reading->load, reading->scope->snapshot);
	Suspects suspects =
		absent_keys_can_be_summed(reading) ? suspect_keys(reading, comparing, NULL) : (Suspects){0};
	Spool *absent = find_absent_keys(reading, comparing, suspects);
	int64 count = absent->count;

	spool_end(absent);
	return count;
}

/* Passes a delete to the writer for each of the keys, and releases them. */
static void
write_deletes(Write *write, Spool *absent)
{
	const Load *load = write->load;
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load absent key", ALLOCSET_DEFAULT_SIZES);
	Row key;

	for (; spool_next(absent, &key); MemoryContextReset(row_context))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);
		Row row = make_row(extra_at(load, DELTA_EXTRAS));

		put_key(load, key, row);
		row_set(row, extra_at(load, EXTRA_GONE), BoolGetDatum(true));
		write_row(write, row);
		MemoryContextSwitchTo(caller);
	}
	MemoryContextDelete(row_context);
	spool_end(absent);
}

/* Passes a delete to the writer for each key that the target has now, and that is not among `keys`. */
void
write_keys_not_among(Write *write, Spool *keys)
{
	write_deletes(write, absent_from_target(write, keys, NULL));
}

/*
 * Passes a delete to the writer for each key that the source lacks. `arrived` has the keys of the delta's
 * rows. Returns false, having passed none, if that would move all the source's keys after all.
 */
bool
write_absent_keys(Reading *reading, Write *write, Spool *arrived)
{
	const Load *load = reading->load;
	Write *comparing =
		write_begin_comparing(load, scope_snapshot(reading->scope, linitial(load->source.shards)));

	progress_phase("comparing keys", -1);

	Suspects suspects = suspect_keys(reading, comparing, arrived);

	if (suspects.in_source == NULL)
		return false;
	if (!same_text(suspects.in_source, "false"))
		write_deletes(write, find_absent_keys(reading, comparing, suspects));
	return true;
}

/*
 * Does the same for a command, whose keys the load remembers. It reads all the source's keys if rows have
 * gone.
 */
void
write_forgotten_keys(Reading *reading, Write *write, Spool *arrived)
{
	bool rows_went = false;

	each (Shard, shard, reading->shards)
		rows_went |= shard->position->emptied;
	if (rows_went && reading->outline.compare_keys)
	{
		progress_phase("comparing keys", -1);
		write_deletes(write, find_absent_keys(reading,
											  write_begin_comparing(reading->load, reading->scope->snapshot),
											  (Suspects){0}));
	}
	known_keys_add(reading->load, arrived);
}
