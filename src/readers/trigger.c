/*
 * Delta type trigger: the keys in a window of the source's shadow table, netted and joined to the source. The
 * same SQL serves this server and others.
 *
 * A first load or a window that takes several batches is swept by key. Its later batches read under later
 * snapshots, so they leave out the keys that have changed since: those come with the next window.
 */
#include "delta_load.h"

#include "capture/capture.h"
#include "catalog/query.h"
#include "readers/key_sweep.h"
#include "readers/pages.h"
#include "readers/trigger.h"
#include "readers/unsubscribe.h"
#include "source/copy.h"

static const Field capture_fields[] = {
	SWEPT_FIELDS,
	FIELD(CapturePosition, TEXT, capture_from),
	FIELD(CapturePosition, TEXT, capture_to),
	FIELD(CapturePosition, BOOL, capture_inexact),
	{NULL, 0, 0},
};

static const RecordType capture_position_type = {"shard_position", sizeof(CapturePosition), capture_fields};

/* What lies between a position and the run's snapshot. */
typedef struct Window
{
	char *read_to; /* the horizon of that snapshot; NULL if there is no shadow table */
	int64 changes; /* how many keys were written, repeats included */
	bool emptied;  /* rows went whose keys were not recorded */
	char *gap;     /* why some changes may be missing, or NULL */
} Window;

/* What the batches of a first load or of one window carry from each to the next. */
typedef struct Backlog
{
	Window seen;     /* from the position up to the last batch's snapshot; it has no gap */
	int64 in_window; /* how many of those changes come before capture_to, or -1 if that is not known */
	KeyPage page;
} Backlog;

/* What a run knows of a shard before it reads. */
typedef struct Inspection
{
	Window window;
	Carried *carried; /* its data is a Backlog; NULL unless the run is a batch with a horizon */
} Inspection;

/* Says whether every part of the source is tracked, which makes this the default delta type. */
static bool
all_shards_are_tracked(const Load *load)
{
	each (Source, source, load->source.shards)
		if (tracked_key(source) == NIL)
			return false;
	return true;
}

static void
trigger_ask_for_resolve(const Definition *def, const Source *source)
{
	tracked_key_ask_ahead(source);
}

static char *
window_sql(const Reading *reading, const Source *source, Params *params, const char *read_from)
{
	return psprintf("SELECT * FROM %s",
					capture_call(reading->load->def, source, params, "window", TEXTS(read_from)));
}

/* Asks the source what has changed between a horizon, which may be NULL, and the run's snapshot. */
static Window
window_after(Reading *reading, const Source *source, const char *read_from)
{
	Params *params = source_params(source);
	Snapshot snapshot = scope_snapshot(reading->scope, source);

	if (source->remote == NULL && capture_of(source->relid) == NULL)
		return (Window){.gap = "the source is no longer tracked"};

	char *sql = window_sql(reading, source, params, read_from);
	char **row = linitial(source_rows(
		source, (Statement){.sql = sql, .params = params, .snapshot = snapshot, .keep_plan = true}));

	return (Window){row[0], strtoi64(row[1], NULL, 10), is_true(row[2]), row[3]};
}

/*
 * Returns what the last batch has kept for the shard, or an empty Backlog if no sweep is under way. So the
 * start of each window is checked against what the source still has. Returns NULL unless the run is a batch
 * that has a horizon.
 */
static Carried *
carried_backlog(Reading *reading, Shard *shard)
{
	CapturePosition *position = capture_position(shard);

	if (!reading->outline.limited || reading->request->carry == NULL || position->capture_from == NULL)
		return NULL;

	Netting netting = netting_of(reading->load, shard->source);
	char *premise = changed_keys(&netting, make_params(true), position->capture_from, NULL, false);

	if (position->sweep.swept && position->capture_to == NULL)
		carried_for(reading->request->carry, shard->source->relid, NULL);

	Carried *carried = carried_for(reading->request->carry, shard->source->relid, premise);

	if (carried->data == NULL)
	{
		carried->data = MemoryContextAllocZero(carried->context, sizeof(Backlog));
		((Backlog *) carried->data)->in_window = -1;
	}
	return carried;
}

/* Returns the horizon up to which the shard's changes are summed up already. `carried` may be NULL. */
static char *
summed_up_to(const Shard *shard, const Carried *carried)
{
	char *seen = carried ? ((Backlog *) carried->data)->seen.read_to : NULL;

	return seen ? seen : capture_position(shard)->capture_from;
}

/* Returns the window after the position, but asks the source only for what the last batch has not seen. */
static Window
window_continued(Reading *reading, Shard *shard, Carried *carried)
{
	Window *seen = &((Backlog *) carried->data)->seen;
	Window window = window_after(reading, shard->source, summed_up_to(shard, carried));

	window.changes += seen->changes;
	window.emptied |= seen->emptied;
	if (window.gap || window.read_to == NULL)
		return window;
	if (seen->read_to)
		pfree(seen->read_to);
	*seen = window;
	seen->read_to = MemoryContextStrdup(carried->context, window.read_to);
	return window;
}

/* Says whether the primary key has gained columns over the tracked key, which rows may then share. */
static bool
key_is_outgrown(const Source *source)
{
	return has_all_texts(source->primary_key, source->tracked_key) &&
		   !has_all_texts(source->tracked_key, source->primary_key) &&
		   !source_is_unique(source, source->tracked_key);
}

static void
trigger_ask_for_inspect(Reading *reading, Shard *shard)
{
	Source *source = shard->source;
	char *from = summed_up_to(shard, carried_backlog(reading, shard));

	(void) scope_snapshot(reading->scope, source);
	source_ask_ahead(source, window_sql(reading, source, source_params(source), from), 0, NULL);
}

/* Keeps the shard's window for the read, and asks for a reload if the window cannot be trusted. */
static void
trigger_inspect(Reading *reading, Shard *shard)
{
	CapturePosition *position = capture_position(shard);
	Inspection *inspection = shard->plan = palloc0(sizeof(Inspection));
	Window *window = &inspection->window;

	inspection->carried = carried_backlog(reading, shard);
	*window = inspection->carried ? window_continued(reading, shard, inspection->carried)
								  : window_after(reading, shard->source, position->capture_from);
	if (window->gap)
		state_doubt(reading->state, window->gap);

	/* A changed key brings all rows that have it, of which some were delivered before. */
	if (window->changes > 0 && reading->load->policy.doubles_repeats && key_is_outgrown(shard->source))
		state_doubt(reading->state,
					"the source's tracked key is not unique; give track the whole primary key");
	position->sweep.base.emptied |= window->emptied;
	check_tracked_key(reading->load, shard->source);
}

/* Keeps the keys that have changed since a horizon out of the sweep. They come with the next window. */
static void
leave_out_changed(Reading *reading, const Netting *netting, Sweep *sweep, const char *since)
{
	if (must_leave_out_changed(reading))
		leave_out_keys(netting, sweep, changed_keys(netting, sweep->scan.params, since, NULL, false));
}

/*
 * Reads the whole source, or its next batch. The first window starts at the snapshot of the first batch, and
 * a later batch is overtaken if the source has changed since.
 */
static void
read_all_rows(Reading *reading, Shard *shard, const Window *window)
{
	CapturePosition *position = capture_position(shard);
	Netting netting = netting_of(reading->load, shard->source);
	Sweep sweep = {.scan = scan_of(shard->source)};
	bool overtaken = position->capture_from && window->changes > 0;

	if (position->capture_from == NULL)
		position->capture_from = window->read_to;
	if (overtaken)
		leave_out_changed(reading, &netting, &sweep, position->capture_from);
	sweep_all_rows(reading, shard, &netting, &sweep, overtaken);
}

/* Says whether the source has changed since the end of the window that is under way. */
static bool
is_overtaken(Reading *reading, Shard *shard, const Window *window, Backlog *backlog)
{
	char *to = capture_position(shard)->capture_to;

	if (backlog && backlog->in_window >= 0)
		return window->changes > backlog->in_window;

	int64 later = to ? window_after(reading, shard->source, to).changes : 0;

	if (backlog && window->gap == NULL)
		backlog->in_window = window->changes - later;
	return later > 0;
}

/*
 * Is called when a sweep has delivered all of a page. Returns whether that has finished the window, and
 * otherwise sets the mark after the page.
 */
static bool
finish_page(Reading *reading, CapturePosition *position, const Carried *carried, KeyPage *page)
{
	page->arrays = NIL;
	if (carried->left == 0)
		return true;
	position->sweep.mark = copy_texts(page->last);
	position->sweep.mark_open = false;
	reading->more = true;
	return false;
}

/*
 * Reads up to the end of the window that is under way, or else up to the run's snapshot. The former is
 * overtaken if the source has changed since its end.
 */
static void
read_window(Reading *reading, Shard *shard, const Window *window)
{
	CapturePosition *position = capture_position(shard);
	Netting netting = netting_of(reading->load, shard->source);
	Sweep sweep = {.scan = scan_of(shard->source)};
	Carried *carried = reading->outline.limited ? ((Inspection *) shard->plan)->carried : NULL;
	Backlog *backlog = carried ? carried->data : NULL;
	bool overtaken = is_overtaken(reading, shard, window, backlog);
	char *to = position->capture_to ? position->capture_to : window->read_to;
	bool needs_batches =
		reading->outline.limited && window->changes > reading->budget && !reading->load->policy.ranks_rows;
	bool sweeps = needs_batches || is_mid_sweep(position);
	bool paged = sweeps && backlog && page_prepare(&backlog->page, carried, reading, &netting, position, to);
	bool finished = true;

	scan_changed_rows(&sweep.scan, &netting, position,
					  paged ? listed_keys(&netting, sweep.scan.params, backlog->page.arrays)
							: changed_keys(&netting, sweep.scan.params, position->capture_from, to, false));
	reading->outline.nets_exactly = nets_exactly(reading, position, overtaken);
	if (overtaken)
		leave_out_changed(reading, &netting, &sweep, to);

	/* An entry may have a NULL in a column that has become NOT NULL since. A page never has one. */
	sweep.scan.has_nulls = sweeps && !paged;
	if (sweeps)
		finished = sweep_by_key(reading, shard, &netting, &sweep);
	else
	{
		scan_to_sink(reading, &sweep.scan);
		reading->budget -= reading->outline.limited ? Min(window->changes, reading->budget) : 0;
	}
	if (paged && finished)
		finished = finish_page(reading, position, carried, &backlog->page);

	/* The flag lasts until a whole window has been read under the snapshot that ends it. */
	position->capture_inexact =
		overtaken || (position->capture_inexact && (!finished || position->capture_to));
	position->capture_to = finished ? NULL : to;
	if (finished)
		position->capture_from = to;
	reading->more |= overtaken && reading->outline.limited;
}

/*
 * Reads the first load or a window. A run that is not limited to a batch finishes an interrupted sweep, and
 * then reads the window that has built up meanwhile.
 */
static void
trigger_read(Reading *reading, Shard *shard)
{
	CapturePosition *position = capture_position(shard);
	Window window = ((Inspection *) shard->plan)->window;
	bool interrupted = position->capture_from && (!position->sweep.swept || position->capture_to);

	if (!position->sweep.swept)
		read_all_rows(reading, shard, &window);
	else if (window.read_to && (window.changes > 0 || position->capture_to || reading->sink->explanation))
		read_window(reading, shard, &window);
	if (!interrupted || reading->outline.limited || window.read_to == NULL)
		return;
	window = window_after(reading, shard->source, position->capture_from);
	if (window.changes > 0)
		read_window(reading, shard, &window);
}

/* Passes the key and operation of each change that the load has yet to read to `on_row`. */
static void
list_changes(const Load *load, ReadScope *scope, RowCallback on_row, void *arg)
{
	each (Shard, shard, shards_open(load, false))
	{
		Source *source = shard->source;
		Params *params = source_params(source);
		Snapshot snapshot = scope_snapshot(scope, source);
		char *sql = listed_changes(load, source, params, capture_position(shard)->capture_from);

		if (source->remote)
			remote_copy(source, sql,
						list_make2(make_column("key", JSONBOID), make_column("operation", TEXTOID)), on_row,
						arg);
		else
			sql_run((Statement){
				.sql = sql, .params = params, .snapshot = snapshot, .on_row = on_row, .arg = arg});
	}
}

const Reader trigger_reader = {
	.name = "trigger",
	.rereads_keys = true,
	.uses_capture = true,
	.suits = all_shards_are_tracked,
	.release = trigger_release,
	.follow_shard = trigger_follow_shard,
	.sees_deletes = true,
	.ask_for_resolve = trigger_ask_for_resolve,
	.resolve = trigger_resolve,
	.define = trigger_define,
	.check_batches = check_key_batches,
	.mend = trigger_mend,
	.plan = trigger_plan,
	.prepare = trigger_prepare,
	.advance = trigger_advance,
	.ask_for_inspect = trigger_ask_for_inspect,
	.inspect = trigger_inspect,
	.read = trigger_read,
	.store = trigger_store,
	.after_commit = trigger_after_commit,
	.position_type = &capture_position_type,
	.list_changes = list_changes,
};
