/*
 * Delta type trigger, where the source is a view. The view's tables are watched, and a run computes the view
 * for the values that their changes may have affected. If those cannot be told, or most rows have them, it
 * computes all of the view and has the keys compared.
 *
 * Either is a pass, which may take several batches. The horizons then move to the snapshot of the first, so
 * the target shows each key as it was at some time since the horizons. That is all that the next pass needs.
 * Everything runs as the load's owner.
 */
#include "delta_load.h"

#include "readers/captured.h"
#include "readers/gone.h"
#include "readers/lag.h"
#include "readers/view.h"
#include "readers/view_batches.h"
#include "readers/view_indexes.h"
#include "util/inheritance.h"

/* Looking rows up costs more for each than reading all, but is cheaper up to one in this many. */
#define SHARE_TO_LOOK_UP 3

/* So many rows are looked up however small the view is. */
#define FEW_ROWS 1000

/* For fewer changes than one in this many of the target's rows, it costs little to see what they affect. */
#define SHARE_TO_EXAMINE 10

typedef struct ViewPosition
{
	Position base;
	List *signature;     /* traces_signature() when the horizons were set; NIL at first */
	List *horizons;      /* for each watched table, the changes that have been delivered */
	bool swept;          /* false while a pass over the whole view is under way */
	List *next_horizons; /* where the pass over the affected rows that is under way ends, or NIL */
	List *mark;          /* the last key that the pass has delivered, or NIL */
} ViewPosition;

#define view_position(shard) ((ViewPosition *) (shard)->position)

static const Field view_fields[] = {
	POSITION_FIELDS,
	{"stamp", FIELD_LIST, offsetof(ViewPosition, signature)},
	FIELD(ViewPosition, LIST, horizons),
	FIELD(ViewPosition, BOOL, swept),
	FIELD(ViewPosition, LIST, next_horizons),
	FIELD(ViewPosition, LIST, mark),
	{NULL, 0, 0},
};

static const RecordType view_position_type = {"shard_position", sizeof(ViewPosition), view_fields};

/* Where a run gets its rows. */
typedef enum Route
{
	READ_NOTHING,
	READ_CARRIED, /* from the carry, where the first batch of the pass has left them */
	READ_AFFECTED,
	READ_ALL,
} Route;

/* What a run knows before it reads. The windows begin at the end of the pass that is under way, if any. */
typedef struct Inspection
{
	List *horizons; /* where the windows end; a table without changes keeps its horizon */
	List *changed;  /* Watched: the tables whose windows have changes */
	bool is_vast;   /* a window cannot be read, or has changed much of a large table */
	Route route;
	bool resumes; /* the run goes on with the pass that is under way, and does not begin another */
	Affected affected;
} Inspection;

static bool
has_follow(const Definition *def)
{
	return def->follow != NULL;
}

/* Refuses a load that could not be exact. */
static void
view_resolve(Load *load)
{
	if (!catalog_is_updated())
		load_error(load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				   "Run ALTER EXTENSION delta_load UPDATE.",
				   "delta_type trigger on a view needs version 0.2.0 of the extension");
	if (load->def->key_columns == NIL)
		option_error(load->name, "Set key_columns to the columns that tell the view's rows apart.",
					 "delta_type trigger on a view needs a key");
	if (!load->policy.finds_by_key)
		option_error(
			load->name, "Use write_mode merge or history. A second load can read the changes of that target.",
			"delta_type trigger on a view also delivers rows that have not changed, which write_mode %s cannot tell",
			load->def->write_mode);
}

static void
subscribe(const Load *load, bool positioned)
{
	(void) watch_subscribe(load->def->reader_id, load->name, traced_view(load)->tables, positioned);
	provide_target_indexes(load);
}

/* Starts to watch the view's tables. They keep nothing for the load until its first run. */
static void
view_define(Load *load)
{
	each (TraceWarning, warning, trace_warnings(load->def, traced_view(load)->tracing))
		load_report(WARNING, load->name, ERRCODE_WARNING, warning->hint, "%s", warning->message);
	subscribe(load, false);
}

static void
view_check_batches(const Load *load, const Source *source)
{
	if (traced_view(load)->order == NIL)
		load_report(NOTICE, load->name, ERRCODE_SUCCESSFUL_COMPLETION,
					"Compute the key in the view, or remove batch_size.",
					"batch_size has no effect, because the view cannot be sorted by the columns of the key");
}

static void
view_release(const Definition *def, bool source_is_gone)
{
	if (catalog_is_updated())
		watch_unsubscribe(def->reader_id);
}

/* Says whether the position has a horizon for each table, under the traces that the load has now. */
static bool
has_horizons(const Load *load, const ViewPosition *position)
{
	return same_texts(position->signature, traces_signature(load)) &&
		   list_length(position->horizons) == list_length(traced_view(load)->tables) &&
		   !list_member_ptr(position->horizons, NULL);
}

/*
 * Starts the watches that a replaced view needs, and restores damaged ones if a reload may follow. Either
 * locks out writers, so it is committed before the rows are read.
 */
static bool
view_mend(const Load *load)
{
	ViewPosition *position = view_position((Shard *) linitial(shards_open(load, false)));

	if (!has_horizons(load, position))
		return watch_subscribe(load->def->reader_id, load->name, traced_view(load)->tables, false);
	return load->def->enable_reload && watch_mend(load->def->reader_id);
}

/* Drops a position that is of no use, so that the run starts again with the whole view. */
static void
view_prepare(Reading *reading, Shard *shard)
{
	ViewPosition *position = view_position(shard);

	if (!has_horizons(reading->load, position))
		*position = (ViewPosition){.base = position->base};
	if (traced_view(reading->load)->order == NIL || reading->request->carry == NULL)
		reading->outline.limited = false;

	/* The transaction's own snapshot may be older than the position that an earlier run in it has stored. */
	if (position->signature && TransactionIdIsCurrentTransactionId(position->base.stored.xmin))
		reading->scope->needs_latest = true;
}

/* Has the view's tables keep their changes from now on, unless they do already. */
static void
view_advance(Reading *reading, Shard *shard)
{
	if (view_position(shard)->signature)
		return;
	subscribe(reading->load, true);

	/* The transaction's own snapshot may be older than the capture triggers. */
	reading->scope->needs_latest = true;
}

/* Returns the planner's guess at the rows of a table. It follows the size even without ANALYZE. */
static double
rows_in(Reading *reading, Oid relid)
{
	Statement query = {.sql = psprintf("SELECT FROM %s", sql_relation(relid)),
					   .snapshot = view_snapshot(reading)};

	return sql_estimate(query).rows;
}

/* Says whether so many changes to a table make it cheaper to compute the whole view than to look at them. */
static bool
are_too_many(Reading *reading, const Watched *table, int64 changes)
{
	return reading->sink->moves_position && changes > FEW_ROWS &&
		   (double) changes > rows_in(reading, reading->load->def->target) / SHARE_TO_EXAMINE &&
		   (double) changes > rows_in(reading, table->relid) / SHARE_TO_LOOK_UP;
}

/* Sums up what has happened in each table since `horizons`, which may be NIL. A gap asks for a reload. */
static void
inspect_windows(Reading *reading, const List *horizons, Inspection *inspection)
{
	const Load *load = reading->load;

	each (Watched, table, traced_view(load)->tables)
	{
		char *from = horizons ? list_nth(horizons, index_of(table)) : NULL;
		WatchWindow window = watch_window(load->def->reader_id, table, from, view_snapshot(reading));
		bool moves = window.read_to && (from == NULL || window.changes > 0);

		if (window.gap)
			state_doubt(reading->state, window.gap);
		inspection->horizons = lappend(inspection->horizons, moves ? window.read_to : from);
		if (window.changes == 0)
			continue;
		inspection->changed = lappend(inspection->changed, table);
		inspection->is_vast |= window.gap || window.emptied || are_too_many(reading, table, window.changes);
	}
}

/* Returns the tables that have changed since the position's horizons. */
static List *
changed_tables(const Load *load, const ViewPosition *position, const Inspection *inspection)
{
	List *changed = NIL;

	each (Watched, table, traced_view(load)->tables)
		if (!same_text(list_nth(position->horizons, index_of(table)),
					   list_nth(inspection->horizons, index_of(table))))
			changed = lappend(changed, table);
	return changed;
}

/* Has the run find the deletes by comparing all keys, after the last batch. */
static void
leave_deletes_to_run(Reading *reading, ViewPosition *position)
{
	position->base.emptied = reading->outline.compare_keys = true;
	reading->outline.compare_all = !reading->load->policy.general;
}

/* Finds the affected rows, and the keys that have gone. Returns false if all rows are to be read instead. */
static bool
narrow_down(Reading *reading, ViewPosition *position, Inspection *inspection)
{
	const Load *load = reading->load;
	Affected *affected = &inspection->affected;

	if (inspection->is_vast || !captured_to_values(reading, changed_tables(load, position, inspection),
												   position->horizons, affected))
		return false;

	/* Those who count or compare want to know which rows are affected, whatever that costs. */
	int64 limit = reading->sink->moves_position
					  ? (int64) Max(FEW_ROWS, rows_in(reading, load->def->target) / SHARE_TO_LOOK_UP)
					  : 0;

	if (!affected_find_held(reading, affected, limit) || !affected_find_rows(reading, affected, limit))
		return false;
	affected->may_lag = target_may_lag(load);
	if (affected->may_lag && !lag_add_keys(load, affected->held))
	{
		leave_deletes_to_run(reading, position);
		return true;
	}

	/* Where a key may be in the view twice, the whole view brings both rows together, which is an error. */
	return find_gone_keys(reading, affected);
}

/* Decides on a new pass over the whole view. */
static void
choose_whole_pass(Reading *reading, ViewPosition *position, Inspection *inspection)
{
	/* The run knows best what a first load or a reload has to delete. */
	if (position->signature || !reading->whole)
		leave_deletes_to_run(reading, position);
	affected_end(&inspection->affected);
	inspection->route = READ_ALL;
	inspection->resumes = false;
}

static void
view_end(Reading *reading, Shard *shard)
{
	if (shard->plan)
		affected_end(&((Inspection *) shard->plan)->affected);
}

/* Decides where the run gets its rows. In a group it may be called again, under a later snapshot. */
static void
view_inspect(Reading *reading, Shard *shard)
{
	view_end(reading, shard);

	ViewPosition *position = view_position(shard);
	Inspection *inspection = shard->plan = palloc0(sizeof(Inspection));
	bool in_whole_pass = position->signature && !position->swept;

	if (position->signature || reading->sink->moves_position)
		inspect_windows(reading, position->next_horizons ? position->next_horizons : position->horizons,
						inspection);
	inspection->resumes = reading->outline.limited && (in_whole_pass || position->next_horizons);
	if (inspection->resumes && batches_are_carried(reading))
		inspection->route = READ_CARRIED;
	else if (in_whole_pass &&
			 (inspection->resumes || !(reading->outline.compare_keys || position->base.emptied)))
	{
		/* Unless the keys are compared, only the windows reveal what has gone since the earlier batches. */
		inspection->route = READ_ALL;
		inspection->resumes = true;
	}
	else if (position->swept &&
			 (reading->sink->explanation || (inspection->changed == NIL && position->next_horizons == NIL)))
		inspection->route = READ_NOTHING;
	else if (position->swept && narrow_down(reading, position, inspection))
		inspection->route = READ_AFFECTED;
	else
		choose_whole_pass(reading, position, inspection);

	/* One scan of the whole view delivers every key, apart from those outside the filter. */
	reading->outline.keys_from_delta = inspection->route == READ_ALL && !reading->outline.limited &&
									   !reading->skipping &&
									   (reading->load->policy.general || reading->load->map.filter == NULL);
}

/* Delivers what has been worked out, or its first batch. Returns whether that was all. */
static bool
deliver(Reading *reading, ViewPosition *position, Affected *affected)
{
	int64 count = affected->rows->count + (affected->gone ? affected->gone->count : 0);

	if (reading->outline.limited && (count > reading->budget || position->mark))
	{
		batches_begin(reading, affected, position->mark);
		return batches_deliver(reading, &position->mark);
	}
	deliver_deletes(reading, affected->gone);
	deliver_rows(reading, affected->rows);
	return true;
}

/* Reads the whole view, or the next batch of it. Returns whether that was all. */
static bool
read_all(Reading *reading, Shard *shard, Affected *affected)
{
	SourceScan scan = scan_of(shard->source);

	if (reading->outline.limited && !reading->sink->explanation)
	{
		affected_take_all_rows(reading, affected);
		return deliver(reading, view_position(shard), affected);
	}
	if (!reading->skipping)
		scan_all_to_sink(reading, &scan);
	return true;
}

/* Notes where a new pass ends. One over the whole view has no more use for the changes before that. */
static void
begin_pass(const Load *load, ViewPosition *position, const Inspection *inspection)
{
	if (inspection->route == READ_AFFECTED)
		position->next_horizons = inspection->horizons;
	else
		*position = (ViewPosition){
			.base = position->base, .signature = traces_signature(load), .horizons = inspection->horizons};
}

/*
 * Deals with a table that was attached after the snapshot. Queries read it as the snapshot shows it, and
 * nothing has captured what happened to it between the two. So the next run starts again with the whole view.
 * A transaction's own snapshot can be much older than the run, and then it is better to fail.
 */
static void
check_attached_tables(Reading *reading, ViewPosition *position)
{
	each (Watched, table, traced_view(reading->load)->tables)
	{
		if (!has_gained_descendants(table->relid, view_snapshot(reading)))
			continue;
		if (IsolationUsesXactSnapshot())
			load_error(reading->load->name, ERRCODE_T_R_SERIALIZATION_FAILURE, "Retry in a new transaction.",
					   "a table was attached to %s after this transaction took its snapshot",
					   relation_label(table->relid));
		position->signature = list_make1("void");
		reading->more |= reading->outline.limited;
		reading->withholds = true;
	}
}

/* Delivers the rows of a pass or of its next batch, and moves the position. */
static void
view_read(Reading *reading, Shard *shard)
{
	ViewPosition *position = view_position(shard);
	Inspection *inspection = shard->plan;
	Affected *affected = &inspection->affected;
	bool finished;

	if (reading->sink->explanation)
		explain_searches(reading);
	if (inspection->route == READ_NOTHING)
		return;
	if (!inspection->resumes)
		begin_pass(reading->load, position, inspection);
	reading->whole |= !position->swept;
	if (inspection->route == READ_CARRIED)
		finished = batches_deliver(reading, &position->mark);
	else if (inspection->route == READ_AFFECTED)
		finished = deliver(reading, position, affected);
	else
		finished = read_all(reading, shard, affected);
	affected_end(affected);
	if (inspection->route != READ_CARRIED)
		check_attached_tables(reading, position);

	/* A pass that began under an earlier snapshot leaves the changes since then to the next. */
	bool is_overtaken = inspection->resumes && inspection->changed != NIL;

	reading->more |= !finished || (is_overtaken && reading->outline.limited);
	reading->withholds |= is_overtaken && !reading->outline.limited;
	if (!finished)
		return;
	if (position->next_horizons)
		position->horizons = position->next_horizons;
	position->next_horizons = position->mark = NIL;
	position->swept = true;
}

/* Tells the captures the new position. */
static void
view_store(Reading *reading, Shard *shard, RunRecord *record)
{
	each (Watched, table, traced_view(reading->load)->tables)
		watch_acknowledge(reading->load->def->reader_id, table->relid,
						  list_nth(view_position(shard)->horizons, index_of(table)));
}

static void
view_list_changes(const Load *load, ReadScope *scope, RowCallback on_row, void *arg)
{
	Shard *shard = linitial(shards_open(load, false));

	if (has_horizons(load, view_position(shard)))
		captured_list(load, view_position(shard)->horizons, scope_snapshot(scope, shard->source), on_row,
					  arg);
}

const Reader view_reader = {
	.name = "trigger",
	.options = FOR_VIEWS,
	.sees_deletes = true,
	.rereads_keys = true,
	.deletes_target_rows = true,
	.waits_for_commits = true,
	.releases_in_define = true,
	.position_type = &view_position_type,
	.is_implied = has_follow,
	.resolve = view_resolve,
	.resolve_mapped = facets_resolve,
	.define = view_define,
	.check_batches = view_check_batches,
	.release = view_release,
	.mend = view_mend,
	.prepare = view_prepare,
	.advance = view_advance,
	.inspect = view_inspect,
	.read = view_read,
	.store = view_store,
	.end = view_end,
	.list_changes = view_list_changes,
};
