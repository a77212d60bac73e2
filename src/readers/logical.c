/*
 * Delta type logical: the keys that another server's write-ahead log shows as changed, netted and joined to
 * the source. This file has a run's steps up to the reading, which is in logical_window.c. All of it runs as
 * the load's owner.
 */
#include "delta_load.h"

#include "logical/decoding.h"
#include "readers/key_sweep.h"
#include "readers/logical.h"
#include "readers/logical_window.h"
#include "logical/continuity.h"

static const Field log_fields[] = {
	SWEPT_FIELDS,
	FIELD(CapturePosition, TEXT, capture_from),
	FIELD(CapturePosition, BOOL, capture_inexact),
	FIELD(LogPosition, LIST, published),
	{NULL, 0, 0},
};

static const RecordType log_position_type = {"shard_position", sizeof(LogPosition), log_fields};

static bool
names_publication(const Definition *def)
{
	return def->publication != NULL;
}

/* Returns what the publication said about a shard when the load was resolved. */
static const Published *
resolved_publication(const Load *load, const Source *source)
{
	each (Source, shard, load->source.shards)
		if (shard == source)
			return list_nth(load->reader_data, index_of(shard));
	elog(ERROR, "%s is not a shard of the load", source->name);
}

/* Returns the local names of the columns that the log has for each change, or NIL if one has none. */
static List *
logged_key(const Source *source, const Published *publication)
{
	List *names = NIL;

	each (char, real_name, publication->key)
		names = lappend(names, source_local_name(source, real_name));
	return list_member_ptr(names, NULL) ? NIL : names;
}

static List *
logical_default_key(const Load *load)
{
	Source *source = linitial(load->source.shards);

	return load->def->publication ? logged_key(source, publication_describe(source, load->def->publication))
								  : NIL;
}

/* The names in key_columns are spelled as the target has them, or as they were typed. */
static Published *
describe_publication(const Load *load, const Source *source)
{
	OwnKey own = {.is_needed = load->policy.needs_deleted_keys};

	each (char, name, load->def->key_columns)
	{
		Column *column = match_column(load->source.columns, name, load->name, "key_columns");

		own.columns = add_text_once(own.columns, column ? column->name : name);
	}
	return publication_describe_for(source, load->def->publication, own);
}

static void
logical_ask_for_resolve(const Definition *def, const Source *source)
{
	publication_ask_ahead(source, def->publication);
}

/* Notes the key that the log has for each shard. A run reports what is wrong with a publication as a gap. */
static void
logical_resolve(Load *load)
{
	List *publications = NIL;

	if (load->def->publication == NULL)
		option_error(load->name, "Set publication to the name of one on the source's server.",
					 "delta_type logical needs a publication");
	load->source.change_key = NIL;
	each (Source, source, load->source.shards)
	{
		Published *publication = describe_publication(load, source);

		if (source->remote == NULL)
			publication_require(publication, load->name);
		publications = lappend(publications, publication);
		source->tracked_key = logged_key(source, publication);
		each (char, name, source->tracked_key)
			load->source.change_key = add_text_once(load->source.change_key, name);
	}
	load->reader_data = publications;
}

/* Refuses a load that could not tell from the log which of its rows was deleted. */
static void
check_logged_key(const Load *load, const Source *source)
{
	if (!key_suffices(load, source->tracked_key))
		load_error(
			load->name, ERRCODE_INVALID_TABLE_DEFINITION,
			"Change key_columns, give the table a replica identity that covers them, or set deletes to 'ignore'.",
			"a deleted row of %s leaves only (%s) in the log, but key_columns needs (%s)", source->name,
			sql_names(source->tracked_key, NULL), sql_names(key_sources(load), NULL));
}

static void
logical_define(Load *load)
{
	each (Source, source, load->source.shards)
	{
		publication_require(resolved_publication(load, source), load->name);
		check_logged_key(load, source);
	}
	feeds_define(load->def, load->source.shards);
	interests_forget_unused(load->def->load_id);
}

static void
logical_release(const Definition *def, bool source_is_gone)
{
	feeds_leave(def, InvalidOid);
	interests_forget_unused(def->load_id);
}

static void
logical_follow_shard(const Definition *def, Oid relid, bool leaves)
{
	if (!leaves)
		return;
	feeds_leave(def, relid);
	interests_forget_unused(def->load_id);
}

/* Decodes a step of a large backlog, which is then committed apart from the rows. */
static bool
logical_mend(const Load *load)
{
	bool has_stepped = false;

	each (Source, source, load->source.shards)
	{
		feed_mend(load->def, source);
		has_stepped |= decoding_step(feed_open(load->def, source, true), source);
	}
	return has_stepped;
}

/* Gives the shard its window, which is still empty. A run that only looks needs no feed for a first load. */
static void
open_window(const Load *load, Shard *shard, bool moves, bool reads_log)
{
	LogWindow *window = shard->plan = palloc0(sizeof(LogWindow));
	char *from = capture_position(shard)->capture_from;

	window->queue = (KeyQueue){load->def->load_id, shard->source->relid, moves ? NULL : queue_spool()};
	window->from = from ? snapshot_from_text(from) : NULL;
	if (moves || (reads_log && from))
		window->feed = feed_open(load->def, shard->source, moves);
}

static void
logical_prepare(Reading *reading, Shard *shard)
{
	if (capture_position(shard)->capture_from == NULL)
		publication_require(resolved_publication(reading->load, shard->source), reading->load->name);
	sweep_check_ledger(reading, shard);
	open_window(reading->load, shard, reading->sink->moves_position, reading->sink->explanation == NULL);
}

/* Has the feed queue the load's changes from now on, or tells it the present names of the key's columns. */
static void
logical_advance(Reading *reading, Shard *shard)
{
	const Definition *def = reading->load->def;
	const Published *publication = resolved_publication(reading->load, shard->source);
	LogWindow *window = log_window(shard);

	if (window->from == NULL)
	{
		decoding_join(window->feed, def, shard->source, publication);
		return;
	}

	Interest *stored = interest_stored(def->load_id, shard->source->relid);
	Interest *wanted = interest_wanted(window->feed, def, shard->source, publication);

	if (interest_goes_on(stored, wanted))
		interest_save(wanted, stored);
}

static void
logical_ask_for_inspect(Reading *reading, Shard *shard)
{
	LogWindow *window = log_window(shard);

	if (window->feed == NULL)
		return;
	(void) scope_snapshot(reading->scope, shard->source);
	publication_ask_ahead(shard->source, reading->load->def->publication);
	decoding_ask_ahead(window->feed, shard->source);
}

/* Says why the queue cannot serve the load until it is reloaded, or returns NULL. */
static const char *
lasting_gap(const Load *load, const Shard *shard, const Published *publication)
{
	const Source *source = shard->source;
	Feed *feed = log_window(shard)->feed;
	const char *gap = feed_gap(feed, load->def, source);

	if (gap)
		return gap;
	if (publication->problem)
		return psprintf("%s. %s", publication->problem, publication->remedy);

	Interest *stored = interest_stored(load->def->load_id, source->relid);
	Interest *wanted = interest_wanted(feed, load->def, source, publication);

	if (interest_goes_on(stored, wanted) && source->tracked_key)
		return NULL;
	if (stored && !same_text(stored->origin, wanted->origin))
		return psprintf(GAP_OTHER_TABLE, source->name);
	if (stored && !same_text(stored->stamp, wanted->stamp))
		return psprintf(GAP_OTHER_PUBLICATION, publication->name);
	if (stored && !same_texts(stored->key_numbers, wanted->key_numbers))
		return psprintf(GAP_OTHER_IDENTITY, source->name);
	return "the slot was not decoded for it all the time";
}

/* Has the log decoded up to the scope's snapshot, and sums up the window. */
static void
fill_window(LogWindow *window, const Source *source)
{
	if (window->queue.unstored)
		spool_clear(window->queue.unstored);
	window->to = decode_to_snapshot(window->feed, source, window->queue.unstored ? &window->queue : NULL);
	if (window->from)
		window_sum_up(window);
}

/* Fills the shard's window, and asks for a reload if that may lack a change. */
static void
logical_inspect(Reading *reading, Shard *shard)
{
	Load *load = reading->load;
	Source *source = shard->source;
	LogPosition *position = (LogPosition *) shard->position;
	LogWindow *window = log_window(shard);

	/* A gap in another member of the group gives all of them a second snapshot. */
	*window = (LogWindow){.feed = window->feed, .queue = window->queue, .from = window->from};
	if (window->feed == NULL)
		return;

	Published *publication = describe_publication(load, source);
	const char *gap = lasting_gap(load, shard, publication);

	if (gap && window->from == NULL)
		load_error(load->name, ERRCODE_T_R_SERIALIZATION_FAILURE, "Run it again.",
				   "it could not start, because %s", gap);
	if (gap)
	{
		state_doubt(reading->state, gap);

		/* A slot that still works is read for the other members, and so that it holds no WAL. */
		if (reading->sink->moves_position && window->feed->decoded_to != InvalidXLogRecPtr)
			(void) decode_to_snapshot(window->feed, source, NULL);
		return;
	}
	check_logged_key(load, source);
	fill_window(window, source);

	Past past = {window->from ? position->published : NIL, window->from ? window->from->xmin : 0,
				 window->truncated, !load->policy.doubles_repeats};
	Continuity continuity = publication_continuity(publication, source, past);

	if (continuity.gap)
		state_doubt(reading->state, continuity.gap);
	if (window->lacks_keys)
		state_doubt(
			reading->state,
			psprintf(
				"the log lacks the key of a change to %s, whose replica identity or publication was changed",
				source->name));
	each (PublishedTable, table, continuity.joined)
		window_add_table(window, source, table->relid);
	position->published = continuity.fingerprint;
	shard->position->emptied |= window->truncated || continuity.emptied;
}

/* Arranges to tell the slot after the commit, also if the run has only moved past the WAL of others. */
static void
logical_store(Reading *reading, Shard *shard, RunRecord *record)
{
	if (log_window(shard)->feed->has_moved)
		reading->acts_after_commit = reading->acts_when_idle = true;
}

static void
logical_end(Reading *reading, Shard *shard)
{
	LogWindow *window = log_window(shard);

	if (window)
		spool_end(window->queue.unstored);
	if (window && window->feed)
		feed_close(window->feed);
	shard->plan = NULL;
}

/* Lets the source release the WAL at once, instead of at the next run. */
static void
logical_after_commit(const Load *load, const List *shards, Asker ask)
{
	if (ask == source_catalog_query)
		each (Shard, shard, shards)
			feed_confirm(load->def, shard->source);
}

static void
logical_list_changes(const Load *load, ReadScope *scope, RowCallback on_row, void *arg)
{
	List *shards = shards_open(load, false);

	each (Shard, shard, shards)
		open_window(load, shard, false, true);
	each (Shard, shard, shards)
	{
		LogWindow *window = log_window(shard);

		if (window->feed)
		{
			(void) scope_snapshot(scope, shard->source);
			if (lasting_gap(load, shard, resolved_publication(load, shard->source)) == NULL)
				fill_window(window, shard->source);
			window_list_changes(window, load, shard->source, on_row, arg);
		}
	}
	each (Shard, shard, shards)
		logical_end(NULL, shard);
}

const Reader logical_reader = {
	.name = "logical",
	.options = FOR_PUBLICATIONS,
	.sees_deletes = true,
	.rereads_keys = true,
	.releases_in_define = true,
	.position_type = &log_position_type,
	.is_implied = names_publication,
	.default_key = logical_default_key,
	.ask_for_resolve = logical_ask_for_resolve,
	.resolve = logical_resolve,
	.define = logical_define,
	.check_batches = check_key_batches,
	.release = logical_release,
	.follow_shard = logical_follow_shard,
	.mend = logical_mend,
	.prepare = logical_prepare,
	.advance = logical_advance,
	.ask_for_inspect = logical_ask_for_inspect,
	.inspect = logical_inspect,
	.read = logical_read,
	.store = logical_store,
	.end = logical_end,
	.after_commit = logical_after_commit,
	.list_changes = logical_list_changes,
};
