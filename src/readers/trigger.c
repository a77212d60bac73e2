/*
 * Delta type trigger: the keys in a window of the source's shadow table, netted and joined to the source. The
 * same SQL serves this server and others.
 *
 * A first load or a window that takes several batches is swept by key. Its later batches read under later
 * snapshots, so they leave out the keys that have changed since: those come with the next window.
 */
#include "delta_load.h"

#include "access/transam.h"

#include "capture/capture.h"
#include "catalog/query.h"
#include "load/mapping.h"
#include "load/values.h"
#include "readers/subscription.h"
#include "readers/sweep.h"
#include "readers/trigger.h"
#include "readers/unsubscribe.h"
#include "source/copy.h"

#define FOUND "\"delta_load found\""
#define NET "\"delta_load net\""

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
	char *read_to;
	int64 changes;
	bool emptied;
	char *gap;
} Window;

static bool
all_shards_are_tracked(const Load *load)
{
	each (Source, source, load->source.shards)
		if (tracked_key(source) == NIL)
			return false;
	return true;
}

static Window
window_after(Reading *reading, const Source *source, const char *read_from)
{
	Params *params = source_params(source);
	Snapshot snapshot = scope_snapshot(reading->scope, source);

	if (source->remote == NULL && capture_of(source->relid) == NULL)
		return (Window){.gap = "the source is no longer tracked"};

	char *sql = psprintf("SELECT * FROM %s",
						 capture_call(reading->load->def, source, params, "window", TEXTS(read_from)));
	char **row = linitial(source_rows(
		source, (Statement){.sql = sql, .params = params, .snapshot = snapshot, .keep_plan = true}));

	return (Window){row[0], strtoi64(row[1], NULL, 10), is_true(row[2]), row[3]};
}

/* Says whether the source's primary key has all of the tracked key and more, so that rows may share the
 * latter. */
static bool
key_is_outgrown(const Source *source)
{
	return has_all_texts(source->primary_key, source->tracked_key) &&
		   !has_all_texts(source->tracked_key, source->primary_key) &&
		   !source_is_unique(source, source->tracked_key);
}

static void
trigger_inspect(Reading *reading, Shard *shard)
{
	CapturePosition *position = capture_position(shard);
	Window *window = shard->plan = palloc(sizeof(Window));

	*window = window_after(reading, shard->source, position->capture_from);
	if (window->gap)
		state_doubt(reading->state, window->gap);

	/* A changed key brings all rows that have it, of which some were delivered before. */
	if (window->changes > 0 && reading->load->policy.doubles_repeats && key_is_outgrown(shard->source))
		state_doubt(reading->state,
					"the source's tracked key is not unique; give track the whole primary key");
	position->sweep.base.emptied |= window->emptied;
	check_tracked_key(reading->load, shard->source);
}

static char *
key_name(int index)
{
	return psprintf("\"delta_load key %d\"", index);
}

/* Returns a key column's type on the source's server, with the collation that decides which keys are equal.
 */
static char *
key_type(const Load *load, const Source *source, const char *name)
{
	Column *column = copy_column(source_column(load, name, "the tracked key"));
	ColumnFacts *facts = source_facts(source, name);

	if (source->remote && facts->collation)
		return psprintf("%s COLLATE %s", facts->type_name, facts->collation);
	if (source->remote)
		return facts->type_name;
	column->type = getBaseType(column->type);
	column->typmod = -1;
	return sql_column_type(column);
}

/* Returns a column of an entry's key as a value of its type. A dropped relation's regclass comes as its OID.
 */
static char *
key_value(const Load *load, const Source *source, const char *name)
{
	char *type = key_type(load, source, name);
	int number = text_position_in(source->tracked_key, name) + 1;

	if (source_facts(source, name)->base_type == REGCLASSOID)
		return psprintf("pg_catalog.regclassin(key[%d]::pg_catalog.cstring)", number);
	return psprintf("key[%d]::%s", number, type);
}

/* SELECT <key>, <inserts less deletes> FROM <entries> GROUP BY <key> */
static char *
changed_keys(const Load *load, const Source *source, Params *params, const char *from, const char *to)
{
	List *items = NIL;
	List *places = NIL;

	each (char, name, netting_key(load, source))
	{
		items = lappend(items, psprintf("%s AS %s", key_value(load, source, name), key_name(index_of(name))));
		places = lappend(places, key_name(index_of(name)));
	}

	/* Keys mostly come in order, so one sort does better than hashing them and sorting afterwards. */
	char *key = join_texts(places, ", ");

	return psprintf("(SELECT %s, pg_catalog.sum(step) AS " NET " FROM (SELECT %s, "
					"CASE WHEN operation OPERATOR(pg_catalog.=) 'I' THEN 1 "
					"WHEN operation OPERATOR(pg_catalog.=) 'D' THEN -1 ELSE 0 END AS step "
					"FROM %s WHERE key IS NOT NULL ORDER BY %s) AS entries GROUP BY %s ORDER BY %s)",
					key, join_texts(items, ", "),
					capture_call(load->def, source, params, "entries", TEXTS(from, to)), key, key, key);
}

/* With `indexable`, in a form that an index of the source can serve; else in one that can be hashed. */
static char *
same_key(const Load *load, const Source *source, const char *row, const char *keys, bool indexable)
{
	char *condition = NULL;

	each (char, name, netting_key(load, source))
	{
		bool nullable = source_may_be_null(source, name);
		char *a = row ? sql_column(row, name)
					  : psprintf("%s.%s", quote_identifier(load->source.alias), key_name(index_of(name)));
		char *b = psprintf("%s.%s", keys, key_name(index_of(name)));
		char *equal =
			source_match(source, a, b, find_column(load->source.columns, name), nullable && !indexable);

		condition = sql_and(condition, nullable && indexable
										   ? psprintf("%s OR (%s IS NULL AND %s IS NULL)", equal, a, b)
										   : equal);
	}
	return condition;
}

static bool
key_is_indexed(const Source *source, const List *key)
{
	each (char, name, key)
		if (has_text(source->indexed, name) &&
			(source->remote == NULL || source_facts(source, name)->base_type < FirstGenbkiObjectId))
			return true;
	return false;
}

/*
 * (SELECT <columns>, <key>, found, net FROM <changed keys> k LEFT JOIN <source> s ON <same key>) AS alias
 *
 * With an index, the join is forced to probe it key by key, since the planner cannot know how many there are.
 */
static char *
changed_rows(const Load *load, const Shard *shard, Params *params, const char *to)
{
	const Source *source = shard->source;
	List *key = netting_key(load, source);
	List *names = list_copy(load->source.needed);
	List *inner = list_make1("true AS " FOUND);
	List *outer = list_make1("k.*, s." FOUND);
	char *keys = changed_keys(load, source, params, capture_position(shard)->capture_from, to);

	each (char, name, list_concat_copy(key, capture_position(shard)->sweep.ledger_columns))
		names = add_text_once(names, name);
	each (char, name, names)
	{
		int index = text_position_in(key, name);
		char *value = sql_column("s", name);

		inner = lappend(inner, sql_column("t", name));
		outer = lappend(outer, index < 0 ? value
										 : psprintf("COALESCE(%s, k.%s) AS %s", value, key_name(index),
													quote_identifier(name)));
	}

	char *rows = psprintf("SELECT %s FROM %s AS t", join_texts(inner, ", "), source_relation(source));
	char *join = key_is_indexed(source, key)
					 ? psprintf("LATERAL (%s WHERE %s OFFSET 0) AS s ON true", rows,
								same_key(load, source, "t", "k", true))
					 : psprintf("(%s) AS s ON %s", rows, same_key(load, source, "s", "k", false));

	return psprintf("(SELECT %s FROM %s AS k LEFT JOIN %s) AS %s", join_texts(outer, ", "), keys, join,
					quote_identifier(load->source.alias));
}

/* `row` names the source's rows in the scan; NULL if they come from changed_rows(). */
static void
leave_out_changed(Reading *reading, Shard *shard, Sweep *sweep, const char *row, const char *since)
{
	Load *load = reading->load;

	/* Harmless to repeat in a later batch, but not within one delta. */
	if (!load->policy.doubles_repeats && reading->outline.limited)
		return;
	sweep->scan.where = psprintf("NOT EXISTS (SELECT FROM %s AS \"delta_load later\" WHERE %s)",
								 changed_keys(load, shard->source, sweep->scan.params, since, NULL),
								 same_key(load, shard->source, row, "\"delta_load later\"", false));
	sweep->partial_view = true;
}

static bool
sweep_by_key(Reading *reading, Shard *shard, Sweep *sweep, bool in_window)
{
	Load *load = reading->load;
	Source *source = shard->source;

	sweep->once = true;
	sweep->scan.values = batch_order(load, source, netting_key(load, source));
	each (Column, value, sweep->scan.values)
	{
		sweep->scan.has_nulls |= source_may_be_null(source, value->plain);

		/* With the same cast, but on the changed key itself, so that a bound applies before the join. */
		if (in_window)
			value->sql = psprintf("%s%s", key_name(index_of(value)),
								  value->sql + strlen(sql_column(load->source.alias, value->plain)));
	}
	return sweep_read(reading, shard, sweep);
}

static bool
is_mid_sweep(const CapturePosition *position)
{
	return position->sweep.mark || position->sweep.ledger_rows > 0;
}

/* The first window starts at the snapshot of the first batch. */
static void
read_all_rows(Reading *reading, Shard *shard, const Window *window)
{
	CapturePosition *position = capture_position(shard);
	Sweep sweep = {.scan = scan_of(shard->source)};
	bool overtaken = position->capture_from && window->changes > 0;

	if (position->capture_from == NULL)
		position->capture_from = window->read_to;
	if (overtaken)
		leave_out_changed(reading, shard, &sweep, reading->load->source.alias, position->capture_from);
	position->capture_inexact |= overtaken;
	position->sweep.swept = true;
	if (reading->outline.limited || is_mid_sweep(position))
		position->sweep.swept = sweep_by_key(reading, shard, &sweep, false);
	else if (!reading->skipping)
		scan_all_to_sink(reading, &sweep.scan);
	reading->more |= overtaken && reading->outline.limited;
}

/* Reads up to the end of the window that is under way, or else up to the run's snapshot. */
static void
read_window(Reading *reading, Shard *shard, const Window *window)
{
	CapturePosition *position = capture_position(shard);
	Sweep sweep = {.scan = scan_of(shard->source)};
	bool overtaken =
		position->capture_to && window_after(reading, shard->source, position->capture_to).changes > 0;
	char *to = position->capture_to ? position->capture_to : window->read_to;
	bool finished = true;

	sweep.scan.from = changed_rows(reading->load, shard, sweep.scan.params, to);
	sweep.scan.extras[EXTRA_GONE] = FOUND " IS NULL";
	sweep.scan.extras[EXTRA_UNBORN] = "(" FOUND " IS NOT NULL)::int OPERATOR(pg_catalog.=) " NET;
	reading->outline.nets_exactly = !position->capture_inexact && !position->sweep.base.emptied &&
									!reading->state->need_reload && !overtaken &&
									!reading->load->policy.finds_by_key && !reading->sink->wants_all_pending;
	if (overtaken)
		leave_out_changed(reading, shard, &sweep, NULL, to);
	if ((reading->outline.limited && window->changes > reading->budget &&
		 !reading->load->policy.ranks_rows) ||
		is_mid_sweep(position))
		finished = sweep_by_key(reading, shard, &sweep, true);
	else
	{
		scan_to_sink(reading, &sweep.scan);
		reading->budget -= reading->outline.limited ? Min(window->changes, reading->budget) : 0;
	}
	position->capture_inexact =
		overtaken || (position->capture_inexact && (!finished || position->capture_to));
	position->capture_to = finished ? NULL : to;
	if (finished)
		position->capture_from = to;
	reading->more |= overtaken && reading->outline.limited;
}

/* Without batches, what an interrupted sweep has left is followed by the next window. */
static void
trigger_read(Reading *reading, Shard *shard)
{
	CapturePosition *position = capture_position(shard);
	Window window = *(Window *) shard->plan;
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

static void
list_changes(const Load *load, ReadScope *scope, RowCallback on_row, void *arg)
{
	each (Shard, shard, shards_open(load, false))
	{
		Source *source = shard->source;
		Params *params = source_params(source);
		Snapshot snapshot = scope_snapshot(scope, source);
		List *items = NIL;

		each (char, name, source->tracked_key)
			items =
				lappend(items, psprintf("%s AS %s", key_value(load, source, name), quote_identifier(name)));

		char *sql = psprintf(
			"SELECT CASE WHEN key IS NOT NULL THEN (SELECT pg_catalog.to_jsonb(\"delta_load key\") FROM (SELECT %s) AS \"delta_load key\") END AS \"%s\", "
			"(ARRAY['insert', 'update', 'delete', 'truncate', 'gap'])[pg_catalog.strpos('IUDTG', operation::pg_catalog.text)] AS \"%s\" FROM %s",
			join_texts(items, ", "), private_name(0), private_name(1),
			capture_call(load->def, source, params, "entries",
						 TEXTS(capture_position(shard)->capture_from, NULL)));

		if (source->remote)
			remote_copy(
				source, sql,
				list_make2(make_column(private_name(0), JSONBOID), make_column(private_name(1), TEXTOID)),
				on_row, arg);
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
	.resolve = trigger_resolve,
	.define = trigger_define,
	.mend = trigger_mend,
	.prepare = trigger_prepare,
	.advance = trigger_advance,
	.inspect = trigger_inspect,
	.read = trigger_read,
	.store = trigger_store,
	.after_commit = trigger_after_commit,
	.position_type = &capture_position_type,
	.list_changes = list_changes,
};
