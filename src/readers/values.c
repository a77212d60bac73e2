/*
 * Delta types distinct and run_id: the rows whose value has not been loaded. known.c stores the values: once
 * for the whole source under queued_only, and otherwise for each shard. value_scans.c queries the source.
 *
 * The first batch of a sync finds all new values, and leaves those that it has no room for in the carry. The
 * last batch looks at all values again, so it finds what has come or been reset meanwhile.
 */
#include "delta_load.h"

#include "catalog/announcement.h"
#include "catalog/lock.h"
#include "catalog/query.h"
#include "load/values.h"
#include "neighbours/citus.h"
#include "readers/batching.h"
#include "readers/known.h"
#include "readers/value_scans.h"
#include "readers/values.h"
#include "remote/options.h"
#include "util/housekeeping.h"
#include "util/pause.h"

/* How often a run looks again at the commits that are under way in a Citus cluster, and its first pause. */
#define COMMIT_POLLS 8
#define FIRST_POLL_MS 2

/* The values that a run reads from a shard. A load that goes by announcements has one for all shards. */
typedef struct Choice
{
	Known known;
	Spool *whole;   /* of a Citus table: the values that it had before the snapshot; see find_whole() */
	Spool *chosen;  /* each value and whether it is replayed, in order */
	bool takes_all; /* every value of the source was chosen, and none is a replay */
	Carried *later; /* takes the values for later batches; NULL unless the run is a batch */
} Choice;

typedef struct ValuesPosition
{
	Position base;
	bool queue_copied; /* the announcements that came before the load have been copied to its waiting ids */
} ValuesPosition;

static const Field values_fields[] = {
	POSITION_FIELDS, FIELD(ValuesPosition, BOOL, queue_copied), {NULL, 0, 0}};
static const RecordType values_position_type = {"shard_position", sizeof(ValuesPosition), values_fields};

/*
 * Copies the announcements of transactions that could not yet see the load, and so did not add to its
 * waiting ids. Each run does so until the load is committed and no announcer is left from before.
 */
static void
catch_up_on_announcements(const Definition *def, ValuesPosition *position)
{
	if (position->queue_copied)
		return;
	position->queue_copied = !IsolationUsesXactSnapshot() &&
							 !TransactionIdIsCurrentTransactionId(def->stored.xmin) &&
							 catalog_lock_is_free(LOCK_ANNOUNCEMENT, def->source);
	copy_announcements(def);
}

/* Finds the delta column. Batch ids need an order, and distinct values only an equality. */
static void
values_resolve(Load *load)
{
	Column *column = required_delta_column(load);
	bool ordered = load->policy.has_batch_ids;

	if (ordered ? !type_is_sortable(column->type) : !type_has_equality(column->type))
		load_error(load->name, ERRCODE_DATATYPE_MISMATCH, "Choose another column, or another delta_type.",
				   "delta_column \"%s\" is of type %s, which has no %s", column->name,
				   format_type_be(column->type), ordered ? "order" : "equality");
	load->map.value = list_make1(value_column(column, load->source.alias));
}

/* A foreign table that is read through its wrapper, and what its server says about it. */
typedef struct Wrapped
{
	Oid relid;
	Connections *connections;
	Source *source;
} Wrapped;

static void
describe_wrapped(void *arg)
{
	Wrapped *wrapped = arg;

	wrapped->source = source_describe(wrapped->relid, wrapped->connections);
}

/*
 * Refuses a view that reads a Citus table through postgres_fdw, whose snapshots find_whole() cannot renew.
 * The view's owner may have a user mapping that the load's owner lacks, so a failure to ask is no error.
 */
static void
refuse_wrapped_citus(const Load *load, Connections *connections)
{
	if (get_rel_relkind(load->def->source) != RELKIND_VIEW || load->def->queued_only)
		return;
	foreach_oid (relid, relations_behind(load->source.relations, false))
	{
		Wrapped wrapped = {.relid = relid, .connections = connections};

		if (is_postgres_fdw_table(relid))
			(void) try_unless_cancelled(describe_wrapped, &wrapped);
		if (wrapped.source && wrapped.source->is_distributed)
			load_error(load->name, ERRCODE_FEATURE_NOT_SUPPORTED,
					   "Name the foreign table as the source, or define the view on its server.",
					   "the view may see a part of a commit in Citus table %s", relation_label(relid));
	}
}

static void
values_define(Load *load)
{
	refuse_wrapped_citus(load, load->source.connections);
}

/* Gives a new load the batches that were announced before it existed. */
static void
run_id_define(Load *load)
{
	values_define(load);
	copy_announcements(load->def);
}

/* Makes the list of waiting ids anew from the announcements when queued_only is switched on or off. */
static void
run_id_edited(const Definition *def, const Definition *before)
{
	if (before->queued_only == def->queued_only)
		return;
	catalog_query("DELETE FROM delta_load.known_value WHERE load_id = $1::int AND state = 'waiting'",
				  TEXTS(int_text(def->load_id)));
	each (ValuesPosition, position, positions_of(def->load_id, &values_position_type))
	{
		position->queue_copied = false;
		record_save(&values_position_type, position);
	}
	copy_announcements(def);
}

/*
 * Passes to `on_row`, in order, each of the `offered` values that `known` does not list as loaded, and
 * whether it is replayed. Grouping needs no more of the type than an equality.
 */
static void
find_new(const Column *value, Spool *offered, Spool *known, RowCallback on_row, void *arg)
{
	if (offered->count == 0)
		return;
	sql_run((Statement){
		.sql =
			psprintf("SELECT value, pg_catalog.bool_or(replayed)\n"
					 "FROM (SELECT value, false AS replayed, false AS loaded, true AS offered FROM offered\n"
					 "  UNION ALL SELECT value, replayed, loaded, false FROM known) AS v\n"
					 "GROUP BY value HAVING pg_catalog.bool_or(offered) AND NOT pg_catalog.bool_or(loaded)%s",
					 type_is_sortable(value->type) ? "\nORDER BY value NULLS FIRST" : ""),
		.inputs = {{"offered", offered}, {"known", known}},
		.on_row = on_row,
		.arg = arg});
}

/* Chooses a new value if the batch has room for it. */
static void
choose_row(Row row, void *arg)
{
	Choice *choice = arg;
	Reading *reading = choice->known.reading;
	bool replayed = row_flag(row, AT_REPLAYED);

	/* Where the versions of a key have to be replayed together, all replayed values go into one batch. */
	bool must_fit = replayed && reading->load->policy.replay_matters;

	if (reading->outline.limited && choice->chosen->count >= reading->budget && !must_fit)
	{
		reading->more = true;
		choice->takes_all = false;
		if (choice->later)
			carried_put(choice->later,
						list_make2(row.nulls[AT_VALUE]
									   ? NULL
									   : datum_to_text(row.values[AT_VALUE], choice->known.value->type),
								   replayed ? "t" : "f"));
		return;
	}
	choice->takes_all &= !replayed;
	spool_put(choice->chosen, row);
}

/* Fills choice->chosen with those of the `offered` values that `known` does not list as loaded. */
static void
choose(Choice *choice, Spool *offered, Spool *known)
{
	choice->chosen = value_spool(choice->known.value, 2);
	find_new(choice->known.value, offered, known, choose_row, choice);
}

/* Returns what the last batch has kept for a shard. */
static Carried *
carried_values(const Known *known, const Source *source)
{
	return carried_for(known->reading->request->carry, source->relid,
					   psprintf("%s %u", known->value->plain, known->value->type));
}

/* Says whether a shard has nothing left over while another fills the batch, so that it need not be asked. */
static bool
waits_for_others(const Known *known, const Source *source)
{
	if (!known->reading->outline.limited || known->reading->request->carry == NULL ||
		carried_values(known, source)->left > 0)
		return false;
	each (Shard, other, known->reading->shards)
		if (carried_values(known, other->source)->left > known->reading->budget)
			return true;
	return false;
}

/*
 * Fills choice->known.stored with the next values that an earlier batch has left, and returns true. If they
 * would be the last, it returns false instead, and has the coming choice start a new list.
 */
static bool
take_carried(Choice *choice, const Source *source)
{
	Known *known = &choice->known;
	Reading *reading = known->reading;

	if (!reading->outline.limited || reading->request->carry == NULL)
		return false;

	Carried *carried = carried_values(known, source);

	if (carried->left <= reading->budget)
	{
		carried_for(reading->request->carry, source->relid, NULL);
		choice->later = carried_values(known, source);
		carried_start_list(choice->later, 2);
		return false;
	}
	known->stored = value_spool(known->value, KNOWN_COLUMNS);
	known->partial = reading->more = true;
	for (int64 i = 0; i < reading->budget; i++)
	{
		List *texts = carried_take(carried);
		Row row = make_row(KNOWN_COLUMNS);

		if (linitial(texts))
			row_set(row, AT_VALUE, text_to_datum(linitial(texts), known->value->type));
		row_set(row, AT_REPLAYED, BoolGetDatum(is_true(lsecond(texts))));
		row_set(row, AT_LOADED, BoolGetDatum(false));
		spool_put(known->stored, row);
	}
	return true;
}

/*
 * Returns the new ones among the `present` values of which a row passes the filter, and ends that spool. Only
 * those may count as loaded under delta type distinct; a run_id batch counts in any case.
 */
static Spool *
sift(const Known *known, Source *source, Spool *present)
{
	Spool *unloaded = value_spool(known->value, 2);

	find_new(known->value, present, known->stored, spool_row, unloaded);

	Spool *passed = values_passing_filter(known, source, unloaded);

	spool_end(unloaded);
	spool_end(present);
	return passed;
}

/*
 * Finds the values that the source has, and chooses among them. A value that an earlier batch has found may
 * have gone since, and must not count as loaded then.
 */
static void
choose_present(Choice *choice, Source *source)
{
	Known *known = &choice->known;
	Reading *reading = known->reading;
	bool is_carried = take_carried(choice, source);
	Spool *present = choice->whole;

	choice->whole = NULL;
	if (is_carried)
	{
		spool_end(present);
		present = values_still_present(known, source, known->stored);
	}
	else if (present == NULL)
		present = values_present(known, source);
	if (!is_carried)
		known_read_for(known, present);
	if (reading->load->map.filter && !reading->load->policy.has_batch_ids && !reading->sink->explanation)
		present = sift(&choice->known, source, present);

	/* Without one snapshot, a plain scan could meet values that were not chosen. */
	choice->takes_all = choice->known.stored->count == 0 && !source->is_distributed;
	choose(choice, present, choice->known.stored);
	spool_end(present);
}

/* Says whether only announced batches are read. To verify, the others are pending like any row. */
static bool
goes_by_announcements(const Reading *reading)
{
	return reading->load->def->queued_only && !reading->sink->wants_all_pending;
}

/* Says whether the shard shares the choice of the first, as all do that go by announcements. */
static bool
shares_choice(const Reading *reading, const Shard *shard)
{
	return goes_by_announcements(reading) && shard != linitial(reading->shards);
}

/*
 * Waits briefly for the commits that are under way in the source's Citus cluster. Returns NULL once they have
 * ended, or else names one of them, or a node that cannot be asked.
 */
static char *
await_commits(const Source *source)
{
	List *awaited = NIL;

	for (int poll = 0;; poll++)
	{
		List *left = NIL;

		each (char *, row, source_catalog_query(source, citus_commits_sql, 0, NULL))
		{
			if (row[1])
				return row[1];
			if (poll == 0 || has_text(awaited, row[0]))
				left = lappend(left, row[0]);
		}
		if (left == NIL || poll == COMMIT_POLLS)
			return left ? linitial(left) : NULL;
		awaited = left;
		pause_for(FIRST_POLL_MS << poll);
	}
}

/*
 * Makes sure that the values which a run takes from a Citus table are whole. A transaction becomes visible
 * on one node after another. So the values are found first, then the commits that are under way have to end,
 * and only then are the snapshots for the rows taken. If a commit does not end, the run takes no value.
 */
static void
find_whole(Choice *choice, Source *source)
{
	Known *known = &choice->known;
	Reading *reading = known->reading;
	Spool *found = choice->chosen;

	if (source->remote == NULL && IsolationUsesXactSnapshot())
		load_error(reading->load->name, ERRCODE_FEATURE_NOT_SUPPORTED, "Run it under READ COMMITTED.",
				   "this transaction's snapshots of the Citus nodes may show a part of a commit");
	if (!goes_by_announcements(reading))
	{
		/* The values that an earlier batch has left were whole then. */
		if (reading->outline.limited && reading->request->carry &&
			carried_values(known, source)->left > reading->budget)
			return;
		found = choice->whole = values_present(known, source);
		scope_drop_snapshots(reading->scope);
	}

	char *holder = found->count > 0 ? await_commits(source) : NULL;

	if (holder == NULL)
		return;

	/* A first load or a reload without rows would count as done. */
	if (reading->whole)
		load_error(reading->load->name, ERRCODE_OBJECT_IN_USE,
				   "Try again. If it stays, start the node or call recover_prepared_transactions().",
				   "it has to wait for %s", holder);
	if (reading->request->carry)
		carry_clear(reading->request->carry);
	spool_clear(found);
	known->partial = true; /* so the values that wait go on waiting */
	reading->more = false;
	reading->withholds = true;
	reading->holders = add_text_once(reading->holders, holder);
}

/*
 * Chooses among the values that were announced. That comes before the snapshot, so that the snapshot holds
 * all the rows of an announced batch.
 */
static void
start_choice(Reading *reading, Shard *shard)
{
	Load *load = reading->load;
	Choice *choice = shard->plan = palloc0(sizeof(Choice));
	ValuesPosition *position = (ValuesPosition *) shard->position;
	bool announced = goes_by_announcements(reading);

	choice->known = (Known){.reading = reading,
							.shard = load->def->queued_only ? load->def->source : shard->source->relid,
							.value = linitial(load->map.value)};
	if (load->def->queued_only && shard == linitial(reading->shards) && reading->sink->moves_position)
		catch_up_on_announcements(load->def, position);
	if (announced && take_carried(choice, shard->source))
		choose(choice, choice->known.stored, choice->known.stored);
	else if (announced)
	{
		known_read(&choice->known, true, !reading->sink->moves_position && !position->queue_copied);

		Spool *looked_up = known_look_up(&choice->known);

		choose(choice, choice->known.stored, looked_up);
		spool_end(looked_up);
	}
	reading->outline.partial_replay = !reading->outline.reloading && reading->state->started;
}

static void
values_prepare(Reading *reading, Shard *shard)
{
	/* A table can be distributed at any time. */
	if (reading->sink->moves_position)
		refuse_wrapped_citus(reading->load, reading->scope->connections);
	if (shares_choice(reading, shard))
		shard->plan = ((Shard *) linitial(reading->shards))->plan;
	else
		start_choice(reading, shard);
	if (shard->source->is_distributed && reading->sink->moves_position)
		find_whole(shard->plan, shard->source);
}

/* Tells the writer which batches the delta holds, since some may have no rows. */
static void
note_batch_ids(Reading *reading, const Choice *choice)
{
	Row row;

	if (reading->outline.batch_ids == NULL)
		reading->outline.batch_ids = value_spool(choice->known.value, 1);
	for (spool_rewind(choice->chosen); spool_next(choice->chosen, &row);)
		spool_put(reading->outline.batch_ids, row);
}

/* Passes the rows of the chosen values to the sink. If all were chosen, one plain scan does it. */
static void
values_read(Reading *reading, Shard *shard)
{
	Choice *choice = shard->plan;

	scope_snapshot(reading->scope, shard->source);
	if (!goes_by_announcements(reading))
	{
		if (waits_for_others(&choice->known, shard->source))
		{
			reading->more = true;
			return;
		}
		choose_present(choice, shard->source);
		reading->budget -= reading->outline.limited ? Min(choice->chosen->count, reading->budget) : 0;
	}
	if (reading->skipping)
		return;
	if (reading->load->policy.has_batch_ids && !shares_choice(reading, shard))
		note_batch_ids(reading, choice);
	if (choice->takes_all && choice->chosen->count > 0)
		deliver_all_values(&choice->known, shard->source);
	else
		deliver_values(&choice->known, shard->source, choice->chosen);
}

/* Stores the chosen values as loaded. A choice that shards share is stored by the first. */
static void
values_store(Reading *reading, Shard *shard, RunRecord *record)
{
	Choice *choice = shard->plan;

	if (choice->chosen && !shares_choice(reading, shard))
		known_store(&choice->known, choice->chosen, record);
}

/* Frees the spools of a choice, unless another shard that shares it has done so. */
static void
values_end(Reading *reading, Shard *shard)
{
	Choice *choice = shard->plan;

	if (choice == NULL)
		return;
	spool_end(choice->whole);
	choice->whole = NULL;
	if (choice->known.stored == NULL)
		return;

	spool_end(choice->known.stored);
	spool_end(choice->chosen);
	spool_end(reading->outline.batch_ids);
	choice->known.stored = reading->outline.batch_ids = NULL;
}

const Reader distinct_reader = {
	.name = "distinct",
	.options = FOR_DELTA_COLUMN,
	.reads_distributed = true,
	.resolve = values_resolve,
	.define = values_define,
	.check_batches = notice_slow_value_batches,
	.prepare = values_prepare,
	.read = values_read,
	.store = values_store,
	.end = values_end,
	.position_type = &values_position_type,
	.forget_value = known_forget,
};

const Reader run_id_reader = {
	.name = "run_id",
	.options = FOR_DELTA_COLUMN | FOR_ANNOUNCEMENTS,
	.has_batch_ids = true,
	.reads_distributed = true,
	.edited = run_id_edited,
	.resolve = values_resolve,
	.define = run_id_define,
	.check_batches = notice_slow_value_batches,
	.prepare = values_prepare,
	.read = values_read,
	.store = values_store,
	.end = values_end,
	.position_type = &values_position_type,
	.forget_value = known_forget,
};
