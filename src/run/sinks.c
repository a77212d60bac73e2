/* The sinks of run(), pending(), explain() and verify(). */
#include "delta_load.h"

#include "load/values.h"
#include "monitor/progress.h"
#include "run/absent.h"
#include "run/cascades.h"
#include "run/delta.h"
#include "run/pieces.h"
#include "run/rejects.h"
#include "run/sinks.h"
#include "run/surplus.h"
#include "scan/scan.h"
#include "writers/cascade.h"
#include "writers/stream.h"

/* Passes rows through a Delta to a writer. */
typedef struct WriteSink
{
	Sink base;
	RunRecord *record;
	const Joint *joint; /* may be NULL */
	Reading *reading;
	Delta *delta;
	Write *write;
	Spool *keys;    /* the delta's keys so far, or then all the source's, if the write needs them */
	Row key;        /* room for one of them */
	int64 bad_rows; /* how many the sieve has passed on that are sure to wait */
} WriteSink;

/* Keeps the rows as a writer would get them. */
typedef struct SpoolSink
{
	Sink base;
	Reading *reading;
	Delta *delta;
	Spool *rows;
	bool live_only;
} SpoolSink;

/* Keeps no rows. */
typedef struct PlainSink
{
	Sink base;
	Reading *reading;
} PlainSink;

/* Does this run have to collect all the keys of the source? */
static bool
wants_keys(const WriteSink *sink)
{
	return sink->reading->load->map.key != NIL && sink->reading->outline.compare_keys &&
		   write_wants_keys(sink->write);
}

static void
start_keys(WriteSink *sink)
{
	const List *key = sink->reading->load->map.key;

	sink->keys = spool_create(columns_at(sink->write->rows->columns, key));
	sink->key = make_row(list_length(key));
}

/* Adds the key of a row, which has the target's types, to the source's keys. */
static void
keep_key(WriteSink *sink, Row row)
{
	take_key(sink->reading->load, row, sink->key);
	write_note_nulls(sink->write, row);
	spool_put(sink->keys, sink->key);
}

static void
pass_to_writer(Row row, void *write)
{
	write_row(write, row);
}

/* Begins the write. A target that refers to itself gets the whole delta in one batch. */
static void
begin_writing(Sink *base, Reading *reading)
{
	WriteSink *sink = (WriteSink *) base;

	if (reading->outline.limited && self_reference(reading->load))
		reading->outline.limited = false;
	sink->reading = reading;
	sink->write = write_begin(reading->load, &reading->outline, sink->record, reading->state);
	sink->write->joint = sink->joint;
	sink->write->insists = reading->request->insists;
	if (reading->scope->sieve)
		sink->write->held = spool_create(sink->write->rows->columns);
	sink->delta = delta_begin(reading->load, pass_to_writer, sink->write, &base->wants_order);
	if (reading->load->policy.remembers_keys ||
		(wants_keys(sink) && (reading->outline.keys_from_delta || absent_keys_can_be_summed(reading))))
		start_keys(sink);
}

/* Takes a row that the sieve has found bad. It ends the run early if too many are sure to wait. */
static void
put_bad_row(WriteSink *sink, Row row, const BadRow *bad)
{
	const Load *load = sink->reading->load;
	bool may_give_way = bad->has_key && !load->map.key_is_unique && !load->writer->keeps_log;

	if (!may_give_way && !row_flag(row, extra_at(load, EXTRA_GONE)) &&
		++sink->bad_rows > load->def->max_rejects)
		report_too_many_rejects(load, bad->error);
	delta_put_bad(sink->delta, row, bad->has_key);
}

static void
put_for_writing(Row row, void *arg)
{
	WriteSink *sink = arg;

	if (!delta_admits(sink->reading, row))
		return;
	sink->base.rows++;
	progress_count_row();

	const BadRow *bad = sink->write->held ? sieve_bad_row(sink->reading->scope->sieve, row) : NULL;

	if (bad)
		put_bad_row(sink, row, bad);
	else
		delta_put(sink->delta, row);
	if (sink->keys && (bad == NULL || bad->has_key))
		keep_key(sink, row);
}

/* Can the source's tuples go into the target without being taken apart? */
static bool
takes_tuples(Sink *base, const Source *source)
{
	WriteSink *sink = (WriteSink *) base;

	if (!delta_changes_nothing(sink->delta) || sink->write->held)
		return false;

	/* The snapshot comes first, because a direct write may begin by emptying the target. */
	(void) scope_snapshot(sink->reading->scope, source);

	/* Keys are no longer wanted if the direct write has found the target empty. */
	if (!stream_takes_tuples(sink->write) || (sink->keys && wants_keys(sink)))
		return false;
	spool_end(sink->keys);
	sink->keys = NULL;
	return true;
}

static void
put_tuple(TupleTableSlot *slot, void *arg)
{
	WriteSink *sink = arg;

	sink->base.rows++;
	progress_count_row();
	stream_insert_tuple(sink->write, slot);
}

/* A RowCallback that keeps the key of a row within the filter. */
static void
keep_live_key(Row row, void *arg)
{
	WriteSink *sink = arg;

	if (row_flag(row, extra_at(sink->reading->load, EXTRA_OUTSIDE)))
		return;
	delta_cast(sink->delta, row, true);
	keep_key(sink, row);
}

/* Reads every key that the source has, under the run's snapshots. */
static void
read_keys(WriteSink *sink)
{
	Reading *reading = sink->reading;

	progress_phase("comparing keys", -1);
	start_keys(sink);
	each (Source, source, reading->load->source.shards)
	{
		SourceScan scan = scan_of(source);

		scan.keys_only = true;
		scan.unfiltered = reading->outline.compare_all;
		scan_run(reading, &scan, keep_live_key, sink);
	}
}

/*
 * Passes on the deletes that sums of the keys reveal, or else reads all keys, if the write has use for that.
 */
static void
compare_keys(WriteSink *sink)
{
	Spool *arrived = sink->keys;

	sink->keys = NULL;
	if (sink->reading->load->policy.remembers_keys)
		write_forgotten_keys(sink->reading, sink->write, arrived);
	if (wants_keys(sink) && !(arrived && absent_keys_can_be_summed(sink->reading) &&
							  write_absent_keys(sink->reading, sink->write, arrived)))
		read_keys(sink);
	spool_end(arrived);
}

/*
 * Writes the rows that were held back, after reading the keys of the source if the delta did not hold them
 * all.
 */
static void
finish_writing(Sink *base)
{
	WriteSink *sink = (WriteSink *) base;

	delta_finish(sink->delta);
	if (sink->reading->outline.compare_rows)
		write_differing_rows(sink->reading, sink->write);
	if (sink->keys == NULL || !sink->reading->outline.keys_from_delta)
		compare_keys(sink);
	if (sink->write->held)
		rejects_finish_write(sink->reading, sink->write, sink->keys);
	else
		write_finish(sink->write, sink->keys);
	if (sink->joint == NULL)
		report_cascades(sink->write);
	spool_end(sink->keys);
}

/*
 * Returns the sink of a real run. The counts of the rows that it writes go to `record`. `joint` may be NULL.
 */
Sink *
write_sink(RunRecord *record, const Joint *joint)
{
	WriteSink *sink = palloc(sizeof(WriteSink));

	*sink = (WriteSink){.base = {.moves_position = true,
								 .begin = begin_writing,
								 .put = put_for_writing,
								 .takes_tuples = takes_tuples,
								 .put_tuple = put_tuple,
								 .finish = finish_writing},
						.record = record,
						.joint = joint};
	return &sink->base;
}

/* Returns the write of a sink from write_sink() that has begun. */
Write *
write_of_sink(const Sink *sink)
{
	return ((const WriteSink *) sink)->write;
}

/* Keeps a row. A bad one cannot be compared with the target, so it is set aside. */
static void
keep_row(Row row, void *arg)
{
	SpoolSink *sink = arg;
	Sieve *sieve = sink->reading->scope->sieve;

	spool_put(sieve_bad_row(sieve, row) ? sieve->set_aside : sink->rows, row);
}

static void
begin_spooling(Sink *base, Reading *reading)
{
	SpoolSink *sink = (SpoolSink *) base;

	sink->reading = reading;
	sink->delta = delta_begin(reading->load, keep_row, sink, &base->wants_order);
}

static void
put_for_spooling(Row row, void *arg)
{
	SpoolSink *sink = arg;

	if ((sink->live_only && row_flag(row, extra_at(sink->reading->load, EXTRA_OUTSIDE))) ||
		!delta_admits(sink->reading, row))
		return;
	sink->base.rows++;
	progress_count_row();

	const BadRow *bad = sieve_bad_row(sink->reading->scope->sieve, row);

	if (bad)
		delta_put_bad(sink->delta, row, bad->has_key);
	else
		delta_put(sink->delta, row);
}

static void
finish_spooling(Sink *base)
{
	delta_finish(((SpoolSink *) base)->delta);
}

/* Returns a sink that puts all that is pending into `rows`, or with `live_only` all but the deletes. */
Sink *
spool_sink(Spool *rows, bool live_only)
{
	SpoolSink *sink = palloc(sizeof(SpoolSink));

	*sink = (SpoolSink){.base = {.wants_all_pending = true,
								 .begin = begin_spooling,
								 .put = put_for_spooling,
								 .finish = finish_spooling},
						.rows = rows,
						.live_only = live_only};
	return &sink->base;
}

static void
begin_plain(Sink *base, Reading *reading)
{
	((PlainSink *) base)->reading = reading;
}

static void
count_row(Row row, void *arg)
{
	PlainSink *sink = arg;

	if (delta_admits(sink->reading, row))
		sink->base.rows++;
}

static void
finish_plain(Sink *base)
{
	Reading *reading = ((PlainSink *) base)->reading;

	if (base->explanation)
		write_explain(reading->load, &reading->outline, base->explanation);
	else
		base->rows += count_pending_losses(reading);
}

/* Returns a sink that only counts the rows of the delta. */
Sink *
count_sink(void)
{
	PlainSink *sink = palloc(sizeof(PlainSink));

	*sink = (PlainSink){.base = {.begin = begin_plain, .put = count_row, .finish = finish_plain}};
	return &sink->base;
}

/* Returns a sink that gets no rows, but the statements that would read and write them. */
Sink *
explain_sink(Explanation *explanation)
{
	Sink *sink = count_sink();

	sink->explanation = explanation;
	return sink;
}

/* Returns the rows of some SourceScans, as a writer would get them. */
Spool *
read_scans(Load *load, ReadScope *scope, const List *scans)
{
	Spool *rows = spool_create(delta_columns(load));
	Sink *sink = spool_sink(rows, true);
	Reading *reading = reading_create(load, scope, sink);

	sink->begin(sink, reading);
	each (SourceScan, scan, scans)
	{
		scan->values = delta_values(load, scan->source);
		if (load->policy.keeps_periods)
			scan->extras[EXTRA_VALID_FROM] = ((Column *) linitial(scan->values))->sql;
		scan_to_sink(reading, scan);
	}
	sink->finish(sink);
	return rows;
}

/* Does the same for every row of the source that meets `condition`. NULL stands for all. */
Spool *
read_whole_source(Load *load, ReadScope *scope, const char *condition)
{
	List *scans = NIL;

	each (Source, source, load->source.shards)
	{
		SourceScan *scan = palloc(sizeof(SourceScan));

		*scan = scan_of(source);
		scan->where = condition ? pstrdup(condition) : NULL;
		scans = lappend(scans, scan);
	}
	return read_scans(load, scope, scans);
}
