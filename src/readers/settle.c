/*
 * How far a watermark may move. A value is settled when no row can appear below it any more:
 *
 *     1. Read the highest value.
 *     2. List the open transactions of the database, since any of them may have taken a lower value that it
 *        has yet to write. Fewer will do where provenance.c can prove where the value comes from: those that
 *        use its sequence, or for an instant those that write to the source. A time also goes no further
 *        than the start of the oldest transaction.
 *     3. If none is in the way, the value is settled for a snapshot taken from here on. Otherwise it is kept
 *        as a candidate, for the first run that finds those transactions gone.
 *
 * Settling late costs only reading the tail again, so every doubt is resolved that way.
 */
#include "delta_load.h"

#include "pgstat.h"
#include "storage/latch.h"

#include "neighbours/citus.h"
#include "readers/activity.h"
#include "readers/margin.h"
#include "readers/members.h"
#include "readers/provenance.h"
#include "readers/settle.h"
#include "readers/sweep.h"
#include "remote/options.h"

/* The clocks of two time zones differ by no more than this. */
#define ZONE_SPREAD (26 * USECS_PER_HOUR)
#define CLOCK_HOLDS "the clock (rows in the future or under 2 s old)"
#define RANGES_HOLD "values that Citus workers have drawn from their own ranges of the sequence"
#define NOTABLE_TAIL 20000
#define POLLS 2
#define FIRST_POLL_MS 2

static const Field settled_fields[] = {
	SWEPT_FIELDS,
	FIELD(SettledPosition, LIST, highest),
	FIELD(SettledPosition, LIST, replay_until),
	FIELD(SettledPosition, LIST, candidate),
	FIELD(SettledPosition, BOOL, candidate_open),
	FIELD(SettledPosition, LIST, blockers),
	FIELD(SettledPosition, TIME, listed_at),
	{"stamp", FIELD_LIST, offsetof(SettledPosition, fingerprint)},
	{NULL, 0, 0},
};

const RecordType settled_position_type = {"shard_position", sizeof(SettledPosition), settled_fields};

/*
 * Finds the foreign tables that are read through their wrappers. Those of postgres_fdw are watched for open
 * transactions, and any other makes the load blind.
 */
static void
find_wrapped_tables(Load *load)
{
	ListCell *cell;

	/* A foreign table that is read directly has no local relations behind it. */
	if (!load->source.sharded && ((Source *) linitial(load->source.shards))->remote)
		return;
	foreach (cell, relations_behind(load->source.relations, false))
	{
		Oid relid = lfirst_oid(cell);
		bool read_directly = false;

		each (Source, source, load->source.shards)
			read_directly |= source->relid == relid && source->remote;
		if (read_directly || get_rel_relkind(relid) != RELKIND_FOREIGN_TABLE)
			continue;
		if (is_postgres_fdw_table(relid))
			mark_setup(load)->watched = lappend(mark_setup(load)->watched, load_describe(load, relid, true));
		else
			mark_setup(load)->blind = true;
	}
}

/* Does the part of resolving that all readers with a mark share. The reader has set the delta value. */
void
settle_resolve(Load *load)
{
	if (load->def->lookback)
		check_lookback(load);
	find_wrapped_tables(load);
	provenance_check_zones(load);

	/* Nothing enforces a foreign child's NOT NULL, yet the planner would skip it in a search for NULLs. */
	load->distrusts_constraints = mark_setup(load)->blind || mark_setup(load)->watched;
}

/*
 * Returns the query for settle_probe():
 *
 *     SELECT EXISTS (<NULL values>) AS has_nulls, top.*
 *     FROM (SELECT) AS one
 *     LEFT JOIN (SELECT <values>, true AS found FROM <source> ORDER BY <values> DESC LIMIT 1) AS top ON true
 *
 * Citus computes the subquery of EXISTS on its own, so that needs a column and a limit.
 */
static Statement
probe_query(const Reading *reading, const Settling *settling, const char *symbol, const List *limit)
{
	SourceScan scan = settling->scan;
	char *from = scan_from(reading->load, &scan);
	char *condition = NULL;
	List *outputs = NIL;
	List *falling = NIL;
	bool nullable = false;

	scan.params = source_params(scan.source);
	each (Column, value, scan.values)
	{
		outputs = lappend(outputs, value->sql);
		falling = lappend(falling, psprintf("%d DESC", index_of(value) + 1));
		if (!source_may_be_null(scan.source, value->plain))
			continue;
		/* IS NOT NULL would look into the fields of a composite value. */
		condition = sql_and(condition, psprintf("%s IS %s NULL", value->sql,
												type_is_rowtype(value->type) ? "DISTINCT FROM" : "NOT"));
		nullable = true;
	}
	if (limit)
		condition = sql_and(condition, sql_compare(&scan, symbol, limit));

	char *sql = psprintf(
		"SELECT %s AS has_nulls, top.*\n"
		"FROM (SELECT) AS one\n"
		"LEFT JOIN (SELECT %s, true AS found FROM %s%s ORDER BY %s LIMIT 1) AS top ON true",
		nullable ? psprintf("EXISTS (SELECT 1 FROM %s WHERE %s LIMIT 1)", from, sql_any_null(scan.values))
				 : "false",
		join_texts(outputs, ", "), from, sql_where(condition), join_texts(falling, ", "));

	return (Statement){.sql = sql, .params = scan.params, .keep_plan = true};
}

/*
 * Returns the highest value, or NIL if there is none. With a `limit`, only the values that stand in relation
 * `symbol` to it count. It also sets settling->has_nulls.
 */
List *
settle_probe(Reading *reading, Settling *settling, const char *symbol, const List *limit, Snapshot snapshot)
{
	SourceScan scan = settling->scan;
	Statement query = probe_query(reading, settling, symbol, limit);
	List *top = NIL;

	query.snapshot = snapshot;

	char **row = linitial(source_rows(scan.source, query));

	settling->has_nulls = is_true(row[0]);
	if (row[list_length(scan.values) + 1] == NULL)
		return NIL;
	each (Column, value, scan.values)
	{
		char *text = row[index_of(value) + 1];

		/* Since PostgreSQL 17 the planner drops a test for NULL if the column is declared NOT NULL. */
		if (text == NULL)
			load_error(reading->load->name, ERRCODE_NOT_NULL_VIOLATION,
					   "Drop NOT NULL from the column of the foreign table.",
					   "the delta value is NULL in a column that is declared NOT NULL");

		/* Another server prints times in UTC. */
		top = lappend(top, scan.source->remote && value->type == TIMESTAMPTZOID
							   ? datum_to_text(text_to_datum(text, value->type), value->type)
							   : text);
	}
	return top;
}

/* Returns a time in the form of a delta value. Values without a zone count as being in the load's. */
static List *
as_delta_value(const Load *load, TimestampTz time)
{
	char *text = datum_to_text(TimestampTzGetDatum(time), TIMESTAMPTZOID);
	List *values = NIL;

	each (Column, value, load->map.value)
		if (index_of(value) == 0 ||
			(leading_type(load) == DATEOID && (value->type == TIMEOID || type_is_clock(value->type))))
			values = lappend(values, datum_to_text(text_to_datum(text, value->type), value->type));
	return values;
}

/*
 * Says whether the run's transaction can go on to write to the source. It cannot in sync, in a worker, or in
 * a SELECT on its own.
 */
static bool
may_write_later(const RunRequest *request)
{
	return !request->batched && (!request->commits_soon || request->in_routine);
}

/* Returns an Activity that watches every server on which rows can be written to the shard's source. */
static Activity
watch_writers(const Reading *reading, const Source *source, const Settling *settling)
{
	const Load *load = reading->load;
	bool from_sequence = settling->top_was_drawn && value_is_from_sequence(load, source);
	Activity activity = {.uses_clock = type_is_clock(leading_type(load)),
						 .all_block = !from_sequence && !value_is_an_instant(load, source),
						 .indirect = load->def->delta_expression || source->is_view,
						 .self_blocks = may_write_later(reading->request),
						 .own_start = GetCurrentTransactionStartTimestamp()};
	List *local = NIL;
	ListCell *cell;

	/* A procedure that commits keeps its statement_timestamp(). */
	if (reading->request->in_routine)
		activity.own_start = Min(activity.own_start, GetCurrentStatementStartTimestamp());
	foreach (cell, load->source.relations)
		local = lappend(local, int_text(lfirst_oid(cell)));

	/* The first relation is the source. A local shard need not wait for the writers of its siblings. */
	if (load->source.sharded && source->remote == NULL)
		local = lcons(int_text(source->relid), list_delete_first(local));

	/* Rows may reach a foreign shard through a local transaction that writes to its parent. */
	if (source->remote == NULL || load->source.sharded)
		activity_watch(&activity, NULL, local, source->remote != NULL);
	if (source->remote)
		activity_watch(&activity, source,
					   load->source.history ? list_make2(source->name, load->source.history->name)
											: list_make1(source->name),
					   false);
	each (Source, watched, mark_setup(load)->watched)
		activity_watch(&activity, watched, list_make1(watched->name), false);

	/* Other nodes do not show who uses the sequence. */
	activity.all_block |= from_sequence && activity_spans_nodes(&activity);
	return activity;
}

/*
 * Waits briefly for the blockers to end, and returns those that are left. Most transactions are short, and a
 * few milliseconds here save reading the delta a second time.
 */
static List *
poll_blockers(Activity *activity, List *blockers)
{
	for (int poll = 0; poll < POLLS && activity_worth_polling(activity, blockers); poll++)
	{
		(void) WaitLatch(MyLatch, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, FIRST_POLL_MS << (2 * poll),
						 PG_WAIT_EXTENSION);
		CHECK_FOR_INTERRUPTS();
		activity_look(activity);
		blockers = activity_remaining(activity, blockers);
	}
	return blockers;
}

/* Stores the mark that is due once the blockers have ended. An empty mark clears the candidate. */
static void
set_candidate(SettledPosition *position, Mark mark, List *blockers)
{
	Assert(mark.values != NIL || blockers == NIL);
	position->candidate = mark.values;
	position->candidate_open = mark.open;
	position->blockers = blockers;
	position->listed_at = mark.values ? GetCurrentTimestamp() : 0;
}

/*
 * Promotes the candidate to *settled if its blockers have ended, and otherwise notes those that are left.
 *
 * An old snapshot may lack the rows of a transaction that has ended by now. Under one, the candidate waits
 * for a run whose transaction began after the blockers were seen gone.
 */
static void
advance_candidate(SettledPosition *position, const Activity *activity, bool old_snapshot, Mark *settled)
{
	Mark candidate = {position->candidate, position->candidate_open};
	List *remaining = activity_remaining(activity, position->blockers);
	bool began_after_blockers =
		position->blockers == NIL && GetCurrentTransactionStartTimestamp() > position->listed_at;

	if (remaining == NIL && (!old_snapshot || began_after_blockers))
	{
		*settled = candidate;
		set_candidate(position, (Mark){0}, NIL);
	}
	else if (!same_texts(remaining, position->blockers))
		set_candidate(position, candidate, remaining);
}

/*
 * Returns the highest value other than NaN and Infinity, which would put the mark above every number to
 * come.
 */
static List *
finite_top(Reading *reading, Settling *settling)
{
	List *top = settling->top;

	while (top && type_is_number(leading_type(reading->load)) &&
		   (same_text(linitial(top), "NaN") || same_text(linitial(top), "Infinity")))
		top = settle_probe(reading, settling, "<", list_make1(linitial(top)), NULL);
	return top;
}

/*
 * Settles the times that lie before every open transaction in any time zone, since they need not wait for
 * those transactions. That keeps the bulk of a first load out of the open tail.
 */
static void
settle_distant_past(Reading *reading, Shard *shard, Settling *settling, const Activity *activity)
{
	Load *load = reading->load;
	SettledPosition *position = settled_position(shard);
	List *limit = list_truncate(as_delta_value(load, activity->earliest_start - ZONE_SPREAD), 1);

	if (!mark_is_higher(load, &settling->scan, (Mark){limit, true}, settling->settled))
		return;

	/* A new probe must not find a value above the one whose blockers were listed. */
	List *past = compare_bounds(load, &settling->scan, settling->top, limit) < 0
					 ? settling->top
					 : settle_probe(reading, settling, "<", limit, NULL);
	Mark mark = mark_for(load, shard->source, past);

	if (!mark_is_higher(load, &settling->scan, mark, settling->settled))
		return;
	settling->settled = mark;
	if (!mark_is_higher(load, &settling->scan, (Mark){position->candidate, position->candidate_open}, mark))
		set_candidate(position, (Mark){0}, NIL);
}

/*
 * Says whether the highest value may come from a Citus worker's range of a sequence. Such values have no
 * order among the nodes, and those of the coordinator go on below them.
 */
static bool
top_is_from_worker(const Load *load, const Settling *settling, const Activity *activity)
{
	return settling->has_sequence && settling->top &&
		   (leading_type(load) == INT8OID || leading_type(load) == NUMERICOID) &&
		   activity_spans_nodes(activity) &&
		   compare_bounds(load, &settling->scan, settling->top, list_make1(CITUS_WORKER_VALUES)) >= 0;
}

/* Asks a remote source ahead what settle_find_top() will ask. */
void
settle_ask_top(const Reading *reading, const Settling *settling)
{
	source_ask_ahead(settling->scan.source, probe_query(reading, settling, "<=", settling->ceiling).sql, 0,
					 NULL);
}

/*
 * Begins the settling of a shard, by reading the highest value that may be loaded into settling->top. This
 * has to precede the run's snapshot, so that the snapshot shows all that the value was read from.
 */
void
settle_find_top(Reading *reading, Shard *shard, Settling *settling)
{
	SettledPosition *position = settled_position(shard);

	settling->members = members_take(position);
	settling->settled = mark_of(&position->sweep);
	settling->top = settle_probe(reading, settling, "<=", settling->ceiling, NULL);
}

/*
 * Decides how far the mark may rise, and keeps the position's candidate up to date. The answer goes into the
 * Settling that is the shard's plan. This has to precede the run's snapshot.
 */
void
settle(Reading *reading, Shard *shard)
{
	Settling *settling = shard->plan;
	Load *load = reading->load;
	SettledPosition *position = settled_position(shard);
	const SourceScan *scan = &settling->scan;
	char *holder = NULL;
	Mark wanted = mark_for(load, shard->source, finite_top(reading, settling));

	if (position->candidate == NIL && !mark_is_higher(load, scan, wanted, settling->settled))
		return;

	Activity activity = watch_writers(reading, shard->source, settling);

	/* postgres_fdw keeps its first snapshot for the whole transaction, as REPEATABLE READ does. */
	bool old_snapshot =
		mark_setup(load)->watched || (shard->source->remote == NULL && IsolationUsesXactSnapshot());

	if (top_is_from_worker(load, settling, &activity))
	{
		wanted = mark_for(load, shard->source,
						  settle_probe(reading, settling, "<", list_make1(CITUS_WORKER_VALUES), NULL));
		holder = RANGES_HOLD;
	}
	activity_look(&activity);
	if (activity.unseen)
	{
		reading->holders = add_text_once(reading->holders, activity.unseen);
		return;
	}

	/* An open transaction may still write any time since its start. */
	List *latest_safe =
		activity.uses_clock ? as_delta_value(load, activity.earliest_start - CLOCK_MARGIN) : NIL;

	if (latest_safe && settling->top && compare_bounds(load, scan, settling->top, latest_safe) > 0)
	{
		wanted = mark_for(load, shard->source, settle_probe(reading, settling, "<=", latest_safe, NULL));
		holder = activity.oldest ? activity.oldest : CLOCK_HOLDS;
	}

	bool rises = mark_is_higher(load, scan, wanted, settling->settled);
	List *blockers = rises ? activity_blockers(&activity) : NIL;

	/* Blockers that outlasted the last run will not end in a moment. */
	if (!old_snapshot && activity_remaining(&activity, position->blockers) == NIL)
		blockers = poll_blockers(&activity, blockers);
	if (position->candidate)
		advance_candidate(position, &activity, old_snapshot, &settling->settled);
	if (blockers && activity.starts_suffice && !old_snapshot)
		settle_distant_past(reading, shard, settling, &activity);

	/* An earlier candidate is not replaced, or a steady stream of writers would hold the mark for ever. */
	if (rises && mark_is_higher(load, scan, wanted, settling->settled))
	{
		if (blockers == NIL && !old_snapshot)
		{
			settling->settled = wanted;
			set_candidate(position, (Mark){0}, NIL);
		}
		else if (position->candidate == NIL)
			set_candidate(position, wanted, blockers);
	}
	if (position->blockers)
		holder = activity_describe(&activity, position->blockers);
	if (holder)
		reading->holders = add_text_once(reading->holders, holder);
}

/* Says for status why the tail is long and what that costs, or returns NULL if it is not worth a word. */
static char *
describe_tail(const Reading *reading, const SweptPosition *position, const Settling *settling)
{
	List *causes = NIL;

	if (position->ledger_rows < NOTABLE_TAIL)
		return NULL;
	if (reading->holders)
		causes = lappend(causes, "the mark is held back (see held_by)");
	if (reading->load->def->lookback)
		causes = lappend(causes, "lookback keeps rows in it");
	else if (position->mark_open)
		causes = lappend(causes, "rows that equal the mark stay in it");
	if (settling->has_nulls)
		causes = lappend(causes, "rows whose delta value is NULL stay in it");
	return psprintf("%s%s", causes ? join_texts(causes, " and ") : "the mark has yet to catch up",
					position->ledger_basis || reading->more
						? ""
						: ", and each run fetches all of it, since xmin cannot tell which rows are new");
}

/* Asks a remote source ahead what look_under_snapshot() will ask. */
void
settle_ask_for_inspect(Reading *reading, Shard *shard)
{
	if (!reading->request->in_group)
		return;
	(void) scope_snapshot(reading->scope, shard->source);
	settle_ask_top(reading, shard->plan);
}

/*
 * Returns the settling with the highest value that the run's snapshot shows. A load on its own may leave the
 * rows that came just before the snapshot to its next run. A member of a group may not, since the others will
 * deliver what the same transactions wrote to their sources.
 */
static Settling
look_under_snapshot(Reading *reading, const Shard *shard, const Settling *settling)
{
	Settling now = *settling;

	if (reading->request->in_group)
		now.top =
			settle_probe(reading, &now, "<=", now.ceiling, scope_snapshot(reading->scope, shard->source));
	return now;
}

/*
 * Passes the new rows of the tail to the sink, and moves the mark. `scan` has the values that were settled,
 * and `tables` is as in a Sweep.
 */
void
settle_read(Reading *reading, Shard *shard, const Settling *settling, SourceScan scan, List *tables)
{
	Load *load = reading->load;
	SettledPosition *position = settled_position(shard);
	Mark top = {settling->top, false};
	Settling now = look_under_snapshot(reading, shard, settling);
	bool exhaustive = reading->sink->explanation || reading->sink->wants_all_pending;
	Sweep sweep = {.scan = scan,
				   .settled = settling->settled,
				   .ceiling = settling->ceiling,
				   .tables = tables,
				   .guards_late_rows = load->policy.late_rows_overwrite && !load->policy.sees_deletes};

	if (mark_is_higher(load, &settling->scan, top, (Mark){position->highest, false}))
		position->highest = settling->top;

	/* There is nothing to read if the tail was empty, is still empty, and the mark stays. */
	if (!exhaustive && !now.has_nulls && position->sweep.ledger_rows == 0 &&
		!mark_is_higher(load, &settling->scan, (Mark){now.top, false}, mark_of(&position->sweep)) &&
		!mark_is_higher(load, &settling->scan, settling->settled, mark_of(&position->sweep)))
		return;
	sweep.scan.has_nulls = now.has_nulls || reading->sink->wants_all_pending;
	if (settling->ceiling)
	{
		char *allowed = sql_compare(&scan, "<=", settling->ceiling);

		sweep.scan.where =
			sweep.scan.has_nulls ? psprintf("%s OR %s", allowed, sql_any_null(scan.values)) : allowed;
		sweep.partial_view = !same_texts(position->highest, settling->top);
	}
	if (position->replay_until && load->policy.replay_matters)
		sweep.scan.extras[EXTRA_REPLAYED] = sql_compare(&scan, "<=", position->replay_until);
	if (sweep_read(reading, shard, &sweep) && !sweep.partial_view)
		position->replay_until = NIL;
	if (catalog_is_updated())
		position->sweep.long_tail = describe_tail(reading, &position->sweep, settling);
}

/* Returns the mark as text for status, or NULL if there is none. */
char *
settle_describe(const Position *position)
{
	List *mark = ((const SweptPosition *) position)->mark;

	return mark ? join_texts(mark, ", ") : NULL;
}

/* Remembers how far the load had come, so that a writer can tell a replayed row from a change. */
void
settle_rewind(const Position *old, Position *blank)
{
	const SettledPosition *position = (const SettledPosition *) old;

	((SettledPosition *) blank)->replay_until =
		position->highest ? position->highest : position->replay_until;
}

/* Makes the rows up to and including `mark` count as delivered, and those above it as new. */
void
settle_set_mark(Shard *shard, List *mark)
{
	SettledPosition *position = settled_position(shard);

	shard->position->started = true;
	position->sweep.mark = mark;
	position->sweep.mark_open = false;
	position->fingerprint = NIL;
	set_candidate(position, (Mark){0}, NIL);
	if (position->highest)
		position->replay_until = position->highest;
	ledger_keep_null_valued(&position->sweep);
}
