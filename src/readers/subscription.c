/*
 * A trigger load as a subscriber to a capture: subscribing, and reporting its position. All of this runs as
 * the load's owner. Another server is told a position only once that position is committed here.
 */
#include "delta_load.h"

#include "catalog/pg_inherits.h"
#include "commands/dbcommands.h"
#include "commands/trigger.h"
#include "utils/fmgroids.h"

#include "capture/roster.h"
#include "capture/subscribe.h"
#include "capture/track.h"
#include "readers/subscription.h"
#include "readers/sweep.h"

/* Checks that each shard can be captured, and notes the key that it is tracked by, if it is. */
void
trigger_resolve(Load *load)
{
	load->source.change_key = NIL;
	each (Source, source, load->source.shards)
	{
		if (source->remote == NULL && get_rel_relkind(source->relid) != RELKIND_RELATION &&
			get_rel_relkind(source->relid) != RELKIND_PARTITIONED_TABLE)
			load_error(load->name, ERRCODE_WRONG_OBJECT_TYPE,
					   "Use delta_type watermark or full, or load from the tables behind it.",
					   "delta_type trigger needs a table, here or behind postgres_fdw, which %s is not",
					   relation_label(source->relid));
		if (source->remote && source->is_view)
			load_error(
				load->name, ERRCODE_WRONG_OBJECT_TYPE,
				"If it reads tables on that server, mirror them first, and define the view here on their copies.",
				"delta_type trigger cannot read %s, which is a view on another server", source->name);
		source->tracked_key = tracked_key(source);
		if (source->remote && source->tracked_key == NIL)
			load_error(
				load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				psprintf(
					"On that server, which must be no standby, run: CREATE EXTENSION IF NOT EXISTS delta_load; SELECT delta_load.track(%s); "
					"GRANT USAGE ON SCHEMA delta_load TO the role of the user mapping.",
					quote_literal_cstr(source->name)),
				"remote table %s is not tracked by delta_load.track on its server", source->name);
		each (char, name, source->tracked_key)
			load->source.change_key = add_text_once(load->source.change_key, name);
	}
}

/* Returns the names of the source columns that the load's key is made from. */
List *
key_sources(const Load *load)
{
	return columns_read_by(columns_at(load->map.mapped, load->map.key));
}

/* Says whether a deleted row of which only the columns `key` are left tells the load all that it needs. */
bool
key_suffices(const Load *load, const List *key)
{
	return load->map.key == NIL || !load->policy.needs_deleted_keys || has_all_texts(key, key_sources(load));
}

/*
 * Returns the capture of a local source. A new one goes by the primary key if that will do, and otherwise by
 * the load's key.
 */
static Capture *
start_capture(const Load *load, const Source *source)
{
	bool own_key_will_do = source->primary_key && key_suffices(load, source->primary_key);

	if (capture_of(source->relid) == NULL && load->map.key == NIL && default_tracked_key(source) == NIL)
		load_error(load->name, ERRCODE_INVALID_TABLE_DEFINITION,
				   "Set key_columns, or use delta_type watermark or full.",
				   "delta_type trigger needs a key, and source %s has no primary key",
				   relation_label(source->relid));
	return capture_start(source->relid, own_key_will_do ? NIL : key_sources(load), false);
}

/* Refuses a load that could not tell from the tracked key which of its rows was deleted. */
void
check_tracked_key(const Load *load, const Source *source)
{
	if (key_suffices(load, source->tracked_key))
		return;

	const char *hint =
		"Change key_columns, track the source by a key that covers them, or set deletes to 'ignore'.";

	if (has_all_texts(key_sources(load), source->tracked_key))
	{
		List *real_names = NIL;

		each (char, name, key_sources(load))
			real_names = lappend(real_names,
								 source_facts(source, name) ? source_facts(source, name)->real_name : name);
		hint = psprintf(
			"On the source's server, call delta_load.track(%s, %s) first, or set deletes to 'ignore'.",
			quote_literal_cstr(source->name), quote_literal_cstr(texts_to_literal(real_names)));
	}
	load_error(load->name, ERRCODE_INVALID_TABLE_DEFINITION, hint,
			   "a deleted row of %s leaves only (%s), but key_columns needs (%s)", source->name,
			   sql_names(source->tracked_key, NULL), sql_names(key_sources(load), NULL));
}

/* Starts the captures of local shards. They keep nothing for the load until its first run. */
void
trigger_define(Load *load)
{
	each (Source, source, load->source.shards)
	{
		if (source->remote == NULL)
		{
			Capture *capture = start_capture(load, source);

			source->tracked_key = capture->key_columns;
			capture_register(capture, load->def->reader_id, load->name, false);
		}
		check_tracked_key(load, source);
	}
}

/*
 * Returns SQL that calls a capture function on the source's server. The source and the subscriber are the
 * first two arguments, and `texts` are the others.
 */
char *
capture_call(const Definition *def, const Source *source, Params *params, const char *function, int count,
			 const char **texts)
{
	List *arguments =
		list_make2(param(params, source->remote ? source->name : int_text(source->relid), REGCLASSOID),
				   param(params, def->reader_id, UUIDOID));

	for (int i = 0; i < count; i++)
		arguments = lappend(arguments, param(params, texts[i], TEXTOID));
	return psprintf("delta_load.capture_%s(%s)", function, join_texts(arguments, ", "));
}

/* Calls a capture function that returns nothing on another server, where it commits at once. */
static void
tell_remote(const Definition *def, const Source *source, const char *function, const char *argument,
			Asker ask)
{
	char *call = capture_call(def, source, source_params(source), function, 1, &argument);

	(void) ask(source, psprintf("SELECT %s", call), 0, NULL);
}

/*
 * Restores damaged local captures if a reload may follow, and returns whether there were any. That locks out
 * the source's writers until the commit, so it is done apart from the reload.
 */
bool
trigger_mend(const Load *load)
{
	bool mended = false;

	if (!load->def->enable_reload)
		return false;
	each (Source, source, load->source.shards)
	{
		Capture *capture = source->remote ? NULL : capture_of(source->relid);

		mended |= capture && capture_restore(capture);
	}
	return mended;
}

/*
 * Refuses to subscribe from inside a write to the source. Rows whose capture trigger has yet to fire would
 * come with the first load, and again as changes.
 */
static void
refuse_amid_write(const Load *load, const Source *source)
{
	bool in_trigger = DatumGetInt32(OidFunctionCall0(F_PG_TRIGGER_DEPTH)) > 0;

	if (!in_trigger || !load->policy.doubles_repeats)
		return;
	foreach_oid (member, find_all_inheritors(source->relid, NoLock, NULL))
		if (AfterTriggerPendingOnRel(member))
			load_error(load->name, ERRCODE_OBJECT_IN_USE, "Run it once outside the trigger.",
					   "its first load or reload cannot run amid a write to its source");
}

/* Has the source keep its changes for the load from now on. */
static void
subscribe(Reading *reading, Source *source)
{
	Load *load = reading->load;

	if (source->remote)
	{
		tell_remote(load->def, source, "subscribe",
					psprintf("%s in database %s", load->name, get_database_name(MyDatabaseId)),
					source_catalog_query);
		return;
	}

	refuse_amid_write(load, source);

	Capture *capture = capture_of(source->relid);

	if (capture == NULL || subscription_of(capture, load->def->reader_id) == NULL)
		capture = start_capture(load, source);
	capture_restore(capture);
	capture_register(capture, load->def->reader_id, load->name, true);
	if (same_texts(source->tracked_key, capture->key_columns))
		return;

	/* The capture was started anew with another key. The load is cached beyond this run. */
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(source));

	source->tracked_key = copy_texts(capture->key_columns);
	MemoryContextSwitchTo(caller);
}

/* Says whether the position has a horizon, and an earlier transaction stored it. */
static bool
is_committed(const CapturePosition *position)
{
	return position->capture_from && !TransactionIdIsCurrentTransactionId(position->sweep.base.stored.xmin);
}

/* Checks the ledger, and makes sure that the run's snapshot is no older than the position. */
void
trigger_prepare(Reading *reading, Shard *shard)
{
	CapturePosition *position = capture_position(shard);

	sweep_check_ledger(reading, shard);

	/* The transaction's own snapshot may be older than the position that an earlier run in it has stored. */
	if (position->capture_from && !is_committed(position))
		reading->scope->needs_latest = true;
}

/* Tells another server the position, if that has been committed here. */
static void
acknowledge_remote(const Load *load, const Shard *shard, Asker ask)
{
	if (shard->source->remote && is_committed(capture_position(shard)))
		tell_remote(load->def, shard->source, "acknowledge", capture_position(shard)->capture_from, ask);
}

/*
 * Queues the acknowledgement of trigger_advance(). A committed position may be told at any time, and twice.
 */
void
trigger_plan(Reading *reading, Shard *shard)
{
	if (reading->sink->moves_position)
		acknowledge_remote(reading->load, shard, source_ask_ahead);
}

/* Has the source keep its changes from now on, or lets it trim those that the last run has delivered. */
void
trigger_advance(Reading *reading, Shard *shard)
{
	if (capture_position(shard)->capture_from)
	{
		acknowledge_remote(reading->load, shard, source_catalog_query);
		return;
	}
	subscribe(reading, shard->source);

	/* The transaction's own snapshot may be older than the capture trigger. */
	reading->scope->needs_latest = true;
}

/* Tells a local capture the new position, or arranges to tell another server after the commit. */
void
trigger_store(Reading *reading, Shard *shard, RunRecord *record)
{
	CapturePosition *position = capture_position(shard);

	if (position->capture_from == NULL)
		return;
	if (shard->source->remote)
	{
		reading->acts_after_commit = true;

		/* The source will be told of this position, so a crash must not take it back. */
		if (!same_text(position->capture_from, ((CapturePosition *) shard->before)->capture_from))
			ForceSyncCommit();
		return;
	}

	Capture *capture = capture_of(shard->source->relid);

	if (capture)
		capture_acknowledge(capture, reading->load->def->reader_id, position->capture_from);
}

/* Lets other servers trim at once, instead of at the next run. */
void
trigger_after_commit(const Load *load, const List *shards, Asker ask)
{
	each (Shard, shard, shards)
		acknowledge_remote(load, shard, ask);
}
