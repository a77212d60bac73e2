/*
 * Reading the rows whose keys a logical load finds in its queue, as the run's snapshot shows them.
 *
 * The first batch of a window nets all of it, moves the horizon, and puts the keys that it has no room for
 * back into the queue. Later batches take those under later snapshots. Where a row must not come twice, they
 * leave out the keys that have changed again, which come with the next window.
 */
#include "delta_load.h"

#include "readers/key_sweep.h"
#include "readers/logical_keys.h"
#include "readers/logical_window.h"
#include "source/copy.h"

/* How many changes one statement of changes() turns into jsonb. */
#define LISTED_AT_ONCE 10000

static void
count_change(const KeyChange *change, void *arg)
{
	LogWindow *window = arg;

	window->changes++;
	window->truncated |= change->kind == CHANGE_TRUNCATE;
	window->lacks_keys |= change->kind == CHANGE_GAP;
}

/* Finds out what the window holds. */
void
window_sum_up(LogWindow *window)
{
	queue_read(window->queue, window->from, window->to, count_change, window);
}

/* The argument of queue_row(). */
typedef struct TableKeys
{
	LogWindow *window;
	QueueWriter *writer;
	int width;
} TableKeys;

static void
queue_row(Row row, void *arg)
{
	TableKeys *table = arg;
	KeyChange change = {.xid = NO_TRANSACTION, .kind = CHANGE_UPDATE, .width = table->width};

	for (int i = 0; i < table->width; i++)
	{
		change.values[i] = row.nulls[i] ? NULL : TextDatumGetCString(row.values[i]);
		change.lengths[i] = row.nulls[i] ? 0 : (int) strlen(change.values[i]);
	}
	queue_add(table->writer, &change);
	if (queue_entry_is_full(table->writer))
		queue_flush(table->writer);
	table->window->changes++;
}

/*
 * Adds all keys of a new partition or child to the window. Its first changes may have been decoded under a
 * snapshot that did not show yet whose it is. Keys that the log has too are netted with those.
 */
void
window_add_table(LogWindow *window, const Source *source, Oid relid)
{
	TableKeys table = {window, queue_writer(window->queue, false), list_length(source->tracked_key)};
	List *columns = NIL;

	each (char, name, source->tracked_key)
		columns = lappend(columns, make_column(name, TEXTOID));
	remote_copy(source,
				psprintf("SELECT %s FROM %s AS source WHERE tableoid = %u",
						 sql_names(source->tracked_key, NULL),
						 source_relation_with(source, list_make1("tableoid")), relid),
				columns, queue_row, &table);
	queue_flush(table.writer);
}

/* Makes the run's snapshot the horizon. */
static void
move_horizon(const Reading *reading, Shard *shard)
{
	LogWindow *window = log_window(shard);

	capture_position(shard)->capture_from = window->to->text;
	if (reading->sink->moves_position)
		queue_trim(window->queue, window->to);
}

/* Reads the whole source, or its next batch. The first window starts at the snapshot of the first batch. */
static void
read_all_rows(Reading *reading, Shard *shard, const Netting *netting)
{
	LogWindow *window = log_window(shard);
	Sweep sweep = {.scan = scan_of(shard->source)};

	if (window->to && window->from == NULL)
		move_horizon(reading, shard);
	if (window->changes > 0 && must_leave_out_changed(reading))
	{
		KeyList *keys = keys_begin(netting, false);

		queue_read(window->queue, window->from, window->to, keys_add, keys);
		leave_out_keys(netting, &sweep, keys_in_one_page(keys, sweep.scan.params));
		keys_end(keys);
	}
	sweep_all_rows(reading, shard, netting, &sweep, window->changes > 0);
}

/* Delivers the rows of up to `budget` keys of the list, and returns what is left of that. */
static int64
deliver_keys(Reading *reading, Shard *shard, const Netting *netting, KeyList *keys, int64 budget)
{
	MemoryContext page_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load page", ALLOCSET_DEFAULT_SIZES);

	for (; budget > 0 && keys_are_left(keys); MemoryContextReset(page_context))
	{
		MemoryContext caller = MemoryContextSwitchTo(page_context);
		SourceScan scan = scan_of(shard->source);

		scan_changed_rows(&scan, netting, capture_position(shard),
						  keys_next_page(keys, scan.params, &budget));
		scan_to_sink(reading, &scan);
		MemoryContextSwitchTo(caller);
	}
	MemoryContextDelete(page_context);
	return budget;
}

/* Reads the next batch of the keys that an earlier one has put back. */
static void
read_netted(Reading *reading, Shard *shard, const Netting *netting)
{
	LogWindow *window = log_window(shard);
	CapturePosition *position = capture_position(shard);
	bool overtaken = window->changes > 0;
	KeyList *keys = keys_begin(netting, true);
	int64 taken = queue_take_netted(window->queue, reading->budget, keys_add, keys);

	if (overtaken && must_leave_out_changed(reading))
		queue_read(window->queue, window->from, window->to, keys_leave_out, keys);
	reading->outline.nets_exactly = nets_exactly(reading, position, overtaken);
	(void) deliver_keys(reading, shard, netting, keys, PG_INT64_MAX);
	keys_end(keys);
	reading->budget -= Min(taken, reading->budget);
	reading->more |= overtaken || queue_has_netted(window->queue);
	position->capture_inexact |= overtaken;
	position->sweep.base.touched = true;
}

/* Reads the window or its first batch, together with any keys that an earlier batch has put back. */
static void
read_window(Reading *reading, Shard *shard, const Netting *netting)
{
	LogWindow *window = log_window(shard);
	CapturePosition *position = capture_position(shard);
	bool needs_batches =
		reading->outline.limited && window->changes > reading->budget && !reading->load->policy.ranks_rows;
	KeyList *keys =
		keys_begin(netting, needs_batches || window->changes > PAGE_KEYS || queue_has_netted(window->queue));

	(void) queue_take_netted(window->queue, PG_INT64_MAX, keys_add, keys);
	queue_read(window->queue, window->from, window->to, keys_add, keys);
	reading->outline.nets_exactly = nets_exactly(reading, position, false);
	(void) deliver_keys(reading, shard, netting, keys, needs_batches ? reading->budget : PG_INT64_MAX);
	if (reading->outline.limited)
		reading->budget -= Min(window->changes, reading->budget);
	move_horizon(reading, shard);

	/* The flag lasts until a whole window has been read under the snapshot that ends it. */
	position->capture_inexact &= keys_are_left(keys);
	position->sweep.base.touched = true;
	if (keys_are_left(keys))
	{
		reading->more = true;
		if (reading->sink->moves_position)
			keys_put_back(keys, window->queue, reading->load->batch_size);
	}
	keys_end(keys);
}

/* Describes the statement for a page, without any keys. */
static void
explain_window(Reading *reading, Shard *shard, const Netting *netting)
{
	KeyList *keys = keys_begin(netting, false);
	SourceScan scan = scan_of(shard->source);

	explain_line(
		reading->sink->explanation,
		psprintf(
			"The changed keys come from the write-ahead log, and fill the arrays below, up to %d at a time.",
			PAGE_KEYS));
	scan_changed_rows(&scan, netting, capture_position(shard), keys_in_one_page(keys, scan.params));
	scan_to_sink(reading, &scan);
	keys_end(keys);
}

/*
 * Reads the first load or a window. A run that is not limited to a batch finishes an interrupted first load,
 * and then reads the window that has built up meanwhile.
 */
void
logical_read(Reading *reading, Shard *shard)
{
	LogWindow *window = log_window(shard);
	CapturePosition *position = capture_position(shard);
	bool is_first = position->capture_from == NULL;

	if (shard->source->tracked_key == NIL || (!is_first && window->to == NULL && !reading->sink->explanation))
		return;

	Netting netting = netting_of(reading->load, shard->source);

	if (!position->sweep.swept)
	{
		read_all_rows(reading, shard, &netting);
		if (is_first || reading->outline.limited || window->to == NULL)
			return;
	}
	if (reading->sink->explanation)
	{
		explain_window(reading, shard, &netting);
		return;
	}

	bool has_netted = queue_has_netted(window->queue);

	if (has_netted && reading->outline.limited)
		read_netted(reading, shard, &netting);
	else if (has_netted || window->changes > 0)
		read_window(reading, shard, &netting);
}

/* The changes that wait to be passed to the caller of changes(). */
typedef struct Listing
{
	const Load *load;
	const Source *source;
	RowCallback on_row;
	void *arg;
	MemoryContext context; /* holds `rows` */
	List *rows;            /* for each change, the literal of an array of its operation and its values */
} Listing;

/*
 * Has the source turn the waiting changes into rows of changes(), since only it knows the key's types.
 *
 *     SELECT <the key as jsonb> AS key, item[1] AS operation FROM <the changes, each as the array "item">
 */
static void
pass_listed(Listing *listing)
{
	const Source *source = listing->source;
	List *items = NIL;

	if (listing->rows == NIL)
		return;
	each (char, name, source->tracked_key)
		items = lappend(
			items, psprintf("%s AS %s",
							key_value(listing->load, source, name, psprintf("item[%d]", index_of(name) + 2)),
							quote_identifier(name)));
	remote_copy(
		source,
		psprintf(
			"SELECT CASE WHEN cardinality(item) > 1 THEN (SELECT to_jsonb(k.*) FROM (SELECT %s) AS k) END AS key,\n"
			"  item[1] AS operation\nFROM (SELECT unnest(%s::text[])::text[] OFFSET 0) AS changes (item)",
			join_texts(items, ", "), quote_literal_cstr(texts_to_literal(listing->rows))),
		list_make2(make_column("key", JSONBOID), make_column("operation", TEXTOID)), listing->on_row,
		listing->arg);
	listing->rows = NIL;
	MemoryContextReset(listing->context);
}

static char *
operation_of(const KeyChange *change)
{
	if (change->kind == CHANGE_TRUNCATE)
		return "truncate";
	if (change->kind == CHANGE_GAP)
		return "gap";
	if (change->net == 0)
		return "update";
	return change->net > 0 ? "insert" : "delete";
}

static void
list_change(const KeyChange *change, void *arg)
{
	Listing *listing = arg;
	MemoryContext caller = MemoryContextSwitchTo(listing->context);
	List *texts = list_make1(operation_of(change));

	for (int i = 0; i < change->width; i++)
		texts = lappend(texts, change->values[i] ? pnstrdup(change->values[i], change->lengths[i]) : NULL);
	listing->rows = lappend(listing->rows, texts_to_literal(texts));
	MemoryContextSwitchTo(caller);
	if (list_length(listing->rows) >= LISTED_AT_ONCE)
		pass_listed(listing);
}

/* Passes the key and operation of each change that the load has yet to read to `on_row`. */
void
window_list_changes(const LogWindow *window, const Load *load, const Source *source, RowCallback on_row,
					void *arg)
{
	Listing listing = {
		load,
		source,
		on_row,
		arg,
		AllocSetContextCreate(CurrentMemoryContext, "delta_load changes", ALLOCSET_DEFAULT_SIZES),
		NIL};

	Assert(window->queue.unstored != NULL);
	if (window->to == NULL)
		list_change(&(KeyChange){.kind = CHANGE_GAP}, &listing);
	else
	{
		(void) queue_take_netted(window->queue, PG_INT64_MAX, list_change, &listing);
		queue_read(window->queue, window->from, window->to, list_change, &listing);
	}
	pass_listed(&listing);
	MemoryContextDelete(listing.context);
}
