/*
 * Delta type xmin: the rows that the run's snapshot shows and the last one did not, told by the id of the
 * transaction that wrote them. The position is a Sighting of that last snapshot.
 *
 * A run first counts the rows where they live. If that shows nothing new, it is idle. If all the rows of the
 * last sighting are still there, none was updated or deleted. Otherwise the run has the keys compared with
 * the target's, or the whole rows if there is no key.
 *
 * An xmin has 32 bits and outlasts freezing, so after a wraparound an old row can pass for a new one. Where a
 * repeat does harm, such rows are put in the ledger before the counter reaches them.
 */
#include "delta_load.h"

#include "readers/remainder.h"
#include "readers/xmin.h"

/* The counter's low 32 bits come round after so many transactions. */
#define XID_EPOCH (UINT64CONST(1) << 32)

/* age() compares ids within 2^31 of the counter, which also moves during a run. */
#define MAX_SIGHTING_AGE ((UINT64CONST(1) << 31) - (UINT64CONST(1) << 24))

/* How far ahead of the counter the ledger lists frozen rows, once one is that near. */
#define FROZEN_LOOKAHEAD (UINT64CONST(1) << 28)

/* What a run finds out about a shard before it reads. */
typedef struct Findings
{
	Sighting *then;       /* NULL if all rows count as new */
	Remainder *remainder; /* of `then`; NULL if it has been delivered */
	Sighting now;         /* only its census is set, unless the position moves there */
	bool is_counted;      /* the rows have been counted, which a batch of the remainder does without */
	bool moves;           /* the position moves to `now` */
	Recall recall;        /* what the stored ledger is good for */
	uint64 limit;         /* no new row of a known table has a lower xmin */
	List *joined;         /* the tables of which all rows are new */
	int64 new_rows;       /* whatever the filter says */
	Spool *ledger;        /* that of `now`; NULL if it is empty */
} Findings;

/* Would a row that comes again be written twice, with no comparison to take it out? */
static bool
must_not_repeat(const Load *load)
{
	return load->policy.doubles_repeats && !load->policy.matches_whole_rows;
}

/* Refuses a source whose rows do not show who wrote them. */
static void
xmin_resolve(Load *load)
{
	if (!catalog_is_updated())
		load_error(load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				   "Run ALTER EXTENSION delta_load UPDATE.",
				   "delta_type xmin needs version 0.2.0 of the extension");
	each (Source, source, load->source.shards)
	{
		if (source->shows_xids)
			continue;
		if (source->in_hypertable)
			load_error(
				load->name, ERRCODE_WRONG_OBJECT_TYPE, "Use delta_type trigger, watermark or full.",
				"delta_type xmin cannot read %s, because a hypertable's rows lose their xmin when they are compressed",
				relation_label(source->relid));

		bool is_wrapped = source->remote == NULL && get_rel_relkind(source->relid) == RELKIND_FOREIGN_TABLE;
		const char *cause = "its rows are not all in plain tables that the role may select in full";

		if (source->is_view)
			cause = source->remote ? "it stands for a view" : "it is a view";
		else if (is_wrapped)
			cause = "its wrapper is not postgres_fdw";
		load_error(
			load->name, ERRCODE_WRONG_OBJECT_TYPE,
			source->is_view || is_wrapped
				? "Load the tables behind it, or use delta_type watermark or full."
				: "Grant SELECT on the whole table, without row security, or use delta_type watermark or full. "
				  "Foreign children and other table access methods need one of those too.",
			"delta_type xmin cannot read %s, because %s", relation_label(source->relid), cause);
	}
}

/* Returns what a count has to watch for the rows that are new since a sighting, which may be NULL. */
static Watch
watch_after(const Sighting *then, const Shard *shard)
{
	if (then == NULL)
		return (Watch){0};
	return (Watch){then->census.floor, then->covered, swept_position(shard)->ledger_rows > 0};
}

static void
xmin_ask_for_inspect(Reading *reading, Shard *shard)
{
	XminPosition *position = xmin_position(shard);
	Watch watch = watch_after(sighting_of(position), shard);

	(void) scope_snapshot(reading->scope, shard->source);
	census_ask_ahead(shard->source, position->remainder && reading->outline.limited ? NULL : &watch);
}

#define GONE_BACK "the source has gone back to an earlier state"

/* Says why ids no longer tell which rows a sighting showed, or returns NULL if they do. */
static const char *
reason_for_break(const Load *load, const Source *source, const Sighting *then, const Census *now)
{
	if (!same_text(then->census.origin, now->origin))
		return "the source was restored or replaced";
	if (source->remote && now->ceiling < then->census.ceiling)
		return GONE_BACK;
	if (!same_text(then->census.recovery, now->recovery))
		return "the source's server has been through a recovery, and may have lost transactions";
	if (now->ceiling > then->expiry)
		return "too many transactions have passed since its last run to tell old rows from new ones";

	if (same_text(then->census.start, now->start))
		return NULL;

	/* A clean restart loses nothing, but looks like the start of an older cold copy. */
	if (!must_not_repeat(load))
		return "the source's server was restarted";

	/* The checkpoint of a shutdown, and any later one, is past all that was seen before it. */
	uint64 checkpoint = census_checkpoint_xid(source);

	return checkpoint > 0 && checkpoint < then->census.ceiling ? GONE_BACK : NULL;
}

/*
 * Works out what the stored position is still good for. Returns why it is good for nothing, or NULL. A
 * rewrite moves rows, and may give them a new xmin.
 */
static const char *
check_position(Reading *reading, Shard *shard, Findings *found, Snapshot snapshot)
{
	const Sighting *then = found->then;
	const Census *now = &found->now.census;
	const char *reason = reason_for_break(reading->load, shard->source, then, now);
	List *rewritten = census_rewritten(&then->census, now);
	bool has_ledger = swept_position(shard)->ledger_rows > 0;

	if (reason)
		return reason;
	found->limit = Max(xid_limit(&then->census.view, &now->view), then->census.floor);
	if (has_ledger)
		found->recall = rewritten ? RECALL_WRITER : RECALL_PLACE;
	if (rewritten == NIL)
		return NULL;
	if (found->remainder || (has_ledger && then->is_mixed) ||
		(must_not_repeat(reading->load) && then->rows > 0 &&
		 census_may_be_renumbered(shard->source, snapshot, rewritten, found->limit, now->ceiling)))
		return "the source was rewritten, so its old rows cannot be told from new ones";
	return NULL;
}

/* Decides which rows the new sighting's ledger lists, and for how long the sighting will serve. */
static void
bound_sighting(const Load *load, const Source *source, Snapshot snapshot, Sighting *now)
{
	uint64 ceiling = now->census.ceiling;

	now->covered = ceiling;
	now->expiry = now->census.floor + MAX_SIGHTING_AGE;
	if (must_not_repeat(load) && now->expiry > XID_EPOCH)
	{
		uint64 lookahead = Min(ceiling + FROZEN_LOOKAHEAD, now->expiry);

		now->expiry = census_next_frozen(source, snapshot, ceiling, now->expiry);
		if (now->expiry < lookahead)
			now->covered = now->expiry = lookahead;
	}
	now->is_mixed = now->covered > XID_EPOCH;
}

/* Is the source just as the stored sighting showed it, and will that serve for a good while yet? */
static bool
is_unchanged(const Shard *shard, const Findings *found, Tally watched)
{
	const Sighting *then = found->then;
	const Census *now = &found->now.census;

	return then && then->rows == found->now.rows && watched.rows == swept_position(shard)->ledger_rows &&
		   watched.sum == then->sum && same_texts(then->census.tables, now->tables) &&
		   same_texts(then->census.files, now->files) && same_text(then->census.start, now->start) &&
		   now->ceiling <= then->census.ceiling + (then->expiry - then->census.ceiling) / 2;
}

/* Counts the source's rows and completes the new sighting. Returns how many rows of the old one are left. */
static int64
count_rows(Reading *reading, Shard *shard, Findings *found, Snapshot snapshot)
{
	Sighting *now = &found->now;
	Tally watched = {0};
	int64 left = 0;

	each (char, table, now->census.tables)
		if (found->then == NULL || !has_text(found->then->census.tables, table))
			found->joined = lappend(found->joined, table);
	each (TableCount, count,
		  census_count(shard->source, snapshot, &now->census, watch_after(found->then, shard)))
	{
		now->rows += count->rows;
		watched.rows += count->watched.rows;
		watched.sum += count->watched.sum;
		if (!has_text(found->joined, count->table))
			left += count->rows - count->watched.rows;
	}
	found->is_counted = true;
	found->moves = !is_unchanged(shard, found, watched);
	if (!found->moves)
		return now->rows;
	bound_sighting(reading->load, shard->source, snapshot, now);

	Survey survey = places_survey(reading, shard, found->then, found->recall, now);

	/* All members of a group get here before any reads, and even an empty sort takes some memory. */
	if (survey.ledger->count > 0)
		found->ledger = survey.ledger;
	else
		spool_end(survey.ledger);
	found->new_rows = now->rows - left - survey.known;
	return left + survey.known;
}

static bool
target_has_rows(const Load *load)
{
	return sql_rows((Statement){
			   .sql = psprintf("SELECT FROM %s AS %s%s LIMIT 1", load->target.name, load->target.alias,
							   sql_where(load->target.filter ? load->target.filter->sql : NULL))}) != NIL;
}

/* Has the run find out what the target has to lose, since rows that it was given may have gone. */
static void
expect_lost_rows(Reading *reading, Shard *shard)
{
	const Load *load = reading->load;

	if (load->policy.matches_whole_rows)
	{
		reading->outline.compare_rows = true;
		reading->outline.limited = false;
	}
	else if (load->policy.finds_absent_keys)
		shard->position->emptied = true;
}

/* Finds out what has happened to the shard since its position, without fetching a row. */
static void
xmin_inspect(Reading *reading, Shard *shard)
{
	const Load *load = reading->load;
	Snapshot snapshot = scope_snapshot(reading->scope, shard->source);
	Findings *found = shard->plan = palloc0(sizeof(Findings));

	found->then = sighting_of(xmin_position(shard));
	found->remainder = remainder_of(xmin_position(shard));
	found->now.census = *census_take(shard->source, snapshot);

	const char *reason = found->then ? check_position(reading, shard, found, snapshot) : NULL;

	if (reason && must_not_repeat(load))
	{
		load_lose_position(load, reading->state, reason);
		return;
	}
	if (reason)
		*found = (Findings){.now = found->now};
	if (found->remainder && reading->outline.limited)
		return;

	int64 left = count_rows(reading, shard, found, snapshot);

	/* Old rows can only get fewer, unless a copy of the server has used their ids again. */
	if (found->then && left > found->then->rows && must_not_repeat(load) &&
		!same_text(found->then->census.start, found->now.census.start))
	{
		load_lose_position(load, reading->state, GONE_BACK);
		return;
	}

	/* Rows without a key would be doubled by a first load into a target that has them, as after a reset. */
	if (reason || (found->then && left != found->then->rows) ||
		(found->then == NULL && load->policy.matches_whole_rows && !reading->outline.reloading &&
		 target_has_rows(load)))
		expect_lost_rows(reading, shard);

	/* Which of a key's rows comes last can change with any of them, so all are read, in one batch. */
	if (load->policy.ranks_rows && found->moves)
	{
		*found = (Findings){.now = found->now,
							.is_counted = true,
							.moves = true,
							.joined = found->now.census.tables,
							.new_rows = found->now.rows,
							.ledger = found->ledger};
		reading->outline.limited = false;
	}
}

/* Returns the scan for the rows that may be new. The stored ledger knows those among them that are not. */
static SourceScan
scan_of_new_rows(const Load *load, const Shard *shard, const Findings *found)
{
	const char *alias = load->source.alias;
	SourceScan scan = scan_with_places(load, shard->source, found->now.census.tables);

	if (found->then == NULL)
		return scan;

	char *is_new = sql_written_between(alias, found->limit, found->now.census.ceiling);

	if (found->joined)
		is_new = psprintf("%s OR %s", is_new, sql_in_tables(alias, found->joined));

	/* Most rows are old, and CASE spares them the test of their table. */
	scan.where = psprintf("CASE WHEN %s THEN %s ELSE false END", is_new, scan.where);
	return scan;
}

/*
 * Delivers the new rows, or a first batch of them. Returns what remains then, or NULL. The rows that only a
 * ledger can tell apart all go into the first batch, since the position has room for one ledger.
 */
static Remainder *
read_new_rows(Reading *reading, Shard *shard, const Findings *found)
{
	SourceScan scan = scan_of_new_rows(reading->load, shard, found);
	const Sighting *now = &found->now;

	if (!reading->outline.limited || found->new_rows <= reading->budget)
	{
		places_deliver(reading, shard, scan, found->recall);
		return NULL;
	}

	Remainder *remainder = palloc(sizeof(Remainder));

	*remainder = (Remainder){.from = found->recall == RECALL_NOTHING ? found->limit : found->then->covered,
							 .tables = found->joined};
	if (found->recall != RECALL_NOTHING || found->ledger)
	{
		char *remains = sql_in_remainder(reading->load->source.alias, remainder, now, now->census.ceiling);

		scan.where = sql_and(scan.where, psprintf("NOT (%s)", remains));
		places_deliver(reading, shard, scan, found->recall);
	}
	if (reading->budget == reading->load->batch_size &&
		remainder_read(reading, shard, remainder, now, now->census.ceiling))
		return NULL;
	return remainder;
}

static void
xmin_read(Reading *reading, Shard *shard)
{
	Findings *found = shard->plan;
	XminPosition *position = xmin_position(shard);
	Remainder *remainder = found->remainder;
	bool delivers = !reading->skipping && !reading->outline.compare_rows;

	if (remainder)
	{
		if (!delivers || remainder_read(reading, shard, remainder, found->then, found->now.census.ceiling))
			remainder = NULL;

		/* What has changed during the batches has not been looked at. */
		reading->more |= !found->is_counted;
	}
	if (found->moves)
		sighting_keep(position, &found->now);
	if (delivers && (found->new_rows > 0 || reading->sink->explanation))
		remainder = read_new_rows(reading, shard, found);
	reading->more |= remainder != NULL;
	remainder_keep(position, remainder);
	if (found->moves && reading->sink->moves_position && (found->ledger || position->sweep.ledger_rows > 0))
	{
		if (found->ledger == NULL)
			found->ledger = ledger_spool(LEDGER_CHUNK);
		ledger_write(&position->sweep, WHOLE_LEDGER, found->ledger);
	}
}

static void
xmin_end(Reading *reading, Shard *shard)
{
	if (shard->plan)
		spool_end(((Findings *) shard->plan)->ledger);
}

const Reader xmin_reader = {
	.name = "xmin",
	.sees_deletes = true,
	.only_counts_deletes = true,
	.rereads_keys = true,
	.resolve = xmin_resolve,
	.ask_for_inspect = xmin_ask_for_inspect,
	.inspect = xmin_inspect,
	.read = xmin_read,
	.end = xmin_end,
	.position_type = &xmin_position_type,
};
