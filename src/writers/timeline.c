/*
 * Putting dated rows in their places among the versions of their keys.
 *
 * The values received for a date hold until the key's next date, and equal neighbours make one version. So
 * the result does not depend on the order of arrival, except that a row replaces an earlier one of the same
 * date. A gap between two versions is a time for which the key was deleted, and it stays. But a key that has
 * a row exists, so its last version is left open.
 *
 * One pass goes through each key's rows and old versions in the order of time, and builds the new versions.
 * A new version keeps the target's row of an old one where it can, since facts may refer to that row.
 */
#include "delta_load.h"

#include "writers/dates.h"
#include "writers/statements.h"
#include "writers/timeline.h"
#include "writers/versions.h"

/* An open period ends at DT_NOEND. */
typedef struct Period
{
	TimestampTz start;
	TimestampTz end;
} Period;

/* The target's version that covers the time which the pass has reached. */
typedef struct OldVersion
{
	TupleTableSlot *item; /* empty if there is none */
	Period period;
	TimestampTz date;    /* its start, unless first_valid_from has moved that */
	TimestampTz resumes; /* the date from which its values have yet to be placed, or its end */
	bool is_kept;        /* a new version has taken its row */
} OldVersion;

/* The version that is being built, and whose end is not known yet. */
typedef struct NewVersion
{
	TupleTableSlot *item; /* has its values; empty if there is none */
	TimestampTz start;
	TimestampTz date;
	bool has_row;      /* it takes the row of an old version */
	Period former;     /* the period of that one */
	bool is_rewritten; /* and the row needs other values */
} NewVersion;

typedef struct Timeline
{
	const Load *load;
	const Edits *edits;
	Dates dates;
	List *compared;          /* indexes of the columns that tell versions apart */
	TimestampTz first_start; /* DT_NOEND if the load has no first_valid_from */
	bool keeps_known_dates;  /* a replayed row may be one that a later row of its date has replaced */
	Row edit;                /* room for one */

	/* These concern one key. */
	TupleTableSlot *previous; /* its last item so far */
	bool has_earlier;         /* the next new version is not its first */
	TimestampTz uncovered;    /* from when the new version covers time that no old one does */
	OldVersion old;
	NewVersion new;
} Timeline;

static Row
row_in(const TupleTableSlot *slot)
{
	return (Row){slot->tts_values, slot->tts_isnull};
}

static void
copy_item(TupleTableSlot *to, TupleTableSlot *from)
{
	slot_getallattrs(ExecCopySlot(to, from));
}

static Datum
digest_in(const Timeline *line, const TupleTableSlot *item)
{
	return item->tts_values[ITEM_DIGEST(line->load)];
}

static TimestampTz
time_of(const Timeline *line, const TupleTableSlot *item, Extra extra)
{
	int index = extra_at(line->load, extra);

	return item->tts_isnull[index] ? DT_NOEND : DatumGetTimestampTz(item->tts_values[index]);
}

static bool
same_values(const Timeline *line, const TupleTableSlot *a, const TupleTableSlot *b)
{
	return rows_agree(a->tts_tupleDescriptor, line->compared, row_in(a), row_in(b));
}

/* Adds an edit that gives the version at `former_start` this period, and the values of `item`. */
static void
add_edit(const Timeline *line, Spool *edits, const TupleTableSlot *item, TimestampTz former_start,
		 Period period)
{
	const Load *load = line->load;

	Assert(period.start < period.end);
	memcpy(line->edit.values, item->tts_values, edits->desc->natts * sizeof(Datum));
	memcpy(line->edit.nulls, item->tts_isnull, edits->desc->natts * sizeof(bool));
	row_set(line->edit, ITEM_FORMER_START(load), TimestampTzGetDatum(former_start));
	row_set(line->edit, extra_at(load, EXTRA_VALID_FROM), TimestampTzGetDatum(period.start));
	row_set(line->edit, extra_at(load, EXTRA_VALID_TO), TimestampTzGetDatum(period.end));
	line->edit.nulls[extra_at(load, EXTRA_VALID_TO)] = TIMESTAMP_IS_NOEND(period.end);
	spool_put(edits, line->edit);
}

/* Ends the new version, if there is one, and adds the edits that bring it about. */
static void
end_new_version(Timeline *line, TimestampTz end)
{
	NewVersion *new = &line->new;
	const Edits *edits = line->edits;
	Period period = {new->start, end};
	Period common = {Max(period.start, new->former.start), Min(period.end, new->former.end)};

	if (TupIsNull(new->item))
		return;
	if (!new->has_row)
		add_edit(line, edits->added, new->item, period.start, period);
	else
	{
		if (common.start > new->former.start || common.end < new->former.end)
			add_edit(line, edits->shortened, new->item, new->former.start, common);
		if (new->is_rewritten || period.start < common.start || period.end > common.end)
			add_edit(line, new->is_rewritten ? edits->rewritten : edits->lengthened, new->item, common.start,
					 period);
	}
	ExecClearTuple(new->item);
}

static void
leave_old_version(Timeline *line)
{
	OldVersion *old = &line->old;

	if (!TupIsNull(old->item) && !old->is_kept)
		add_edit(line, line->edits->removed, old->item, old->period.start, old->period);
	ExecClearTuple(old->item);
}

/*
 * Lets the values of `item` hold from that date on. If they `correct` all of the old version, the new one may
 * take its row although it differs.
 */
static void
place(Timeline *line, TupleTableSlot *item, TimestampTz date, bool corrects)
{
	NewVersion *new = &line->new;
	OldVersion *old = &line->old;
	Datum digest = digest_in(line, item);

	if (!TupIsNull(new->item) && same_values(line, new->item, item))
		dates_remember(&line->dates, digest, (DateEntry){date, false});
	else
	{
		TimestampTz start = line->has_earlier ? date : Min(date, line->first_start);

		end_new_version(line, date);
		*new = (NewVersion){.item = new->item, .start = start, .date = date};
		copy_item(new->item, item);
		line->has_earlier = true;
		dates_forget(&line->dates, digest, start, start < date ? date : date + 1);
		if (start < date)
			dates_remember(&line->dates, digest, (DateEntry){date, true});
	}
	if (new->has_row || TupIsNull(old->item) || old->is_kept)
		return;

	bool differs = !same_values(line, old->item, item);

	if (differs && !corrects)
		return;
	new->has_row = old->is_kept = true;
	new->former = old->period;

	/* The columns of ignore_changes are those of a version's earliest row. */
	new->is_rewritten = differs || new->date < old->date;
}

/* Deals with all that lies before that time. DT_NOEND stands for the end of the key. */
static void
advance(Timeline *line, TimestampTz until)
{
	OldVersion *old = &line->old;

	if (!TupIsNull(old->item))
	{
		if (old->resumes < Min(until, old->period.end))
		{
			place(line, old->item, old->resumes, false);
			old->resumes = old->period.end;
		}
		if (old->period.end > until)
			return;
		if (old->period.end < until && !TIMESTAMP_IS_NOEND(until))
			end_new_version(line, old->period.end);
		line->uncovered = old->period.end;
		leave_old_version(line);
	}

	/* Dates that no version covered are left from before a delete, or from rows that someone has removed. */
	if (!TupIsNull(line->new.item))
		dates_forget(&line->dates, digest_in(line, line->new.item), line->uncovered, until);
}

static void
take_version(Timeline *line, TupleTableSlot *item, TimestampTz start)
{
	OldVersion *old = &line->old;

	if (TIMESTAMP_IS_NOEND(start) || (!TupIsNull(old->item) && old->period.start == start))
		load_error(line->load->name, ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION,
				   "Give each version of a key a " VALID_FROM " of its own.",
				   "target %s has a version without a start, or two with the same", line->load->target.name);
	advance(line, start);
	leave_old_version(line);

	/* A column of type date can round a short period to an empty one. */
	Period period = {start, Max(start + 1, time_of(line, item, EXTRA_VALID_TO))};
	DateEntry first = dates_first(&line->dates, digest_in(line, item), period.start, period.end);
	TimestampTz date = first.is_first ? first.date : start;

	*old = (OldVersion){.item = old->item, .period = period, .date = date, .resumes = date};
	copy_item(old->item, item);
}

static void
take_row(Timeline *line, TupleTableSlot *item, TimestampTz date)
{
	OldVersion *old = &line->old;

	if (TIMESTAMP_IS_NOEND(date))
		load_error(line->load->name, ERRCODE_NULL_VALUE_NOT_ALLOWED,
				   "Give such rows a date with coalesce() in valid_from, or leave them out with filter.",
				   "valid_from is NULL or infinity for a row of the source");
	advance(line, date);
	if (TupIsNull(old->item))
	{
		place(line, item, date, false);
		line->uncovered = date + 1;
		return;
	}

	Datum digest = digest_in(line, old->item);

	if (line->keeps_known_dates && row_flag(row_in(item), extra_at(line->load, EXTRA_REPLAYED)) &&
		(date == old->date || dates_first(&line->dates, digest, date, date + 1).date == date))
		return;
	old->resumes = Min(dates_first(&line->dates, digest, date + 1, old->period.end).date, old->period.end);
	place(line, item, date, date == old->date && old->resumes == old->period.end);
}

static void
end_key(Timeline *line)
{
	advance(line, DT_NOEND);
	end_new_version(line, DT_NOEND);
	ExecClearTuple(line->previous);
	line->has_earlier = false;
}

static void
take_item(Timeline *line, TupleTableSlot *item)
{
	const Load *load = line->load;
	int sequence = extra_at(load, EXTRA_SEQUENCE);
	TimestampTz time = time_of(line, item, EXTRA_VALID_FROM);

	if (!TupIsNull(line->previous) && !rows_share_key(load, row_in(line->previous), row_in(item)))
		end_key(line);

	/* Of the rows with one date, the one that counts comes first. */
	bool is_replaced = !TupIsNull(line->previous) && !line->previous->tts_isnull[sequence] &&
					   time_of(line, line->previous, EXTRA_VALID_FROM) == time;

	if (row_flag(row_in(item), extra_at(load, EXTRA_GONE)))
		line->has_earlier = true;
	else if (item->tts_isnull[sequence])
		take_version(line, item, time);
	else if (!is_replaced)
		take_row(line, item, time);
	copy_item(line->previous, item);
}

/* Returns an empty spool that puts items in the order which timeline_plan() needs. */
Spool *
timeline_items(const Load *load)
{
	List *columns = list_concat(delta_columns(load),
								list_make2(make_column(free_column(load, "digest"), UUIDOID),
										   make_column(free_column(load, "former_start"), TIMESTAMPTZOID)));
	int gone = extra_at(load, EXTRA_GONE);
	int sequence = extra_at(load, EXTRA_SEQUENCE);

	((Column *) list_nth(columns, gone))->descending = true;
	((Column *) list_nth(columns, sequence))->descending = true;
	((Column *) list_nth(columns, sequence))->nulls_first = true;
	return spool_create_sorted(
		columns,
		list_concat_copy(load->map.key, list_make3_int(gone, extra_at(load, EXTRA_VALID_FROM), sequence)));
}

/*
 * Fills in the edits, and stores the dates that the target will not show. For each key, `items` has to hold
 * all versions that do not end before its earliest row.
 */
void
timeline_plan(Write *write, Spool *items, TimestampTz first_start, const Edits *edits)
{
	const Load *load = write->load;
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load dated row", ALLOCSET_DEFAULT_SIZES);
	Timeline line = {.load = load,
					 .edits = edits,
					 .dates = dates_open(load->def->load_id),
					 .compared = repeatable_indexes(load, load->map.compared),
					 .first_start = first_start,
					 .keeps_known_dates = write->outline->partial_replay,
					 .edit = make_row(items->desc->natts),
					 .previous = MakeSingleTupleTableSlot(items->desc, &TTSOpsMinimalTuple),
					 .old.item = MakeSingleTupleTableSlot(items->desc, &TTSOpsMinimalTuple),
					 .new.item = MakeSingleTupleTableSlot(items->desc, &TTSOpsMinimalTuple)};
	Row row;

	while (spool_next(items, &row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		take_item(&line, items->out);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	end_key(&line);
	dates_close(&line.dates);
	MemoryContextDelete(row_context);
}
