/* What all write modes share: taking rows, the order of the last steps, and the guards round them. */
#include "delta_load.h"

#include "commands/trigger.h"

#include "catalog/query.h"
#include "monitor/progress.h"
#include "neighbours/citus.h"
#include "neighbours/timescale.h"
#include "writers/cascade.h"
#include "writers/direct.h"
#include "writers/distributed.h"
#include "writers/fraction.h"
#include "writers/stream.h"
#include "writers/tracking.h"
#include "writers/write.h"

/* Does any row wait that is not a delete? An explanation assumes so. */
bool
has_live_rows(const Write *write)
{
	return write->rows->count > write->gone_rows || write->explanation;
}

/* Does any delete wait among the rows? An explanation assumes so if the reader could send one. */
bool
has_gone_rows(const Write *write)
{
	return write->gone_rows > 0 ||
		   (write->explanation && write->load->map.key && write->load->def->delta_column == NULL &&
			!write->outline->keys_from_delta);
}

static Write *
write_create(const Load *load, const Outline *outline, RunRecord *record)
{
	Write *write = palloc(sizeof(Write));

	*write = (Write){.load = load,
					 .writer = load->writer,
					 .deletes_rows = load->policy.deletes_rows,
					 .may_reject = load->def->max_rejects > 0,
					 .is_distributed = citus_manages(load->def->target),
					 .outline = outline,
					 .context = CurrentMemoryContext,
					 .record = record,
					 .rows = spool_create(delta_columns(load)),
					 .stamp = GetCurrentTimestamp(),
					 .rows_before = -1};
	return write;
}

/* Begins to change the target. The time that it writes to rows never falls, even if the clock does. */
Write *
write_begin(const Load *load, const Outline *outline, RunRecord *record, State *state)
{
	Write *write = write_create(load, outline, record);

	write->state = state;
	write->stamp = Max(write->stamp, state->last_stamp + 1);
	return write;
}

/* Begins to compare rows with the target as the snapshot shows it. */
Write *
write_begin_comparing(const Load *load, Snapshot snapshot)
{
	Write *write = write_create(load, palloc0(sizeof(Outline)), palloc0(sizeof(RunRecord)));

	write->snapshot = snapshot;
	if (write->is_distributed)
		citus_finish_commits();
	return write;
}

/* Notes the NULLs in the key of a row, since statements need a slower match for such columns. */
void
write_note_nulls(Write *write, Row row)
{
	for (int i = 0; i < list_length(write->load->map.key); i++)
		write->null_in_key[i] |= row.nulls[list_nth_int(write->load->map.key, i)];
}

/* Does the same for each of `rows`. */
void
write_note_all_nulls(Write *write, Spool *rows)
{
	Row row;

	for (spool_rewind(rows); spool_next(rows, &row);)
		write_note_nulls(write, row);
}

/* Takes a row of the delta. The writer deals with it at once, or it waits for write_finish(). */
void
write_row(Write *write, Row row)
{
	const Load *load = write->load;

	write_note_nulls(write, row);
	if (write->held)
	{
		spool_put(write->held, row);
		return;
	}
	direct_note_key(write, row);
	if (OidIsValid(load->def->tracking_table))
		tracking_note(write, row);

	bool gone = row_flag(row, extra_at(load, EXTRA_GONE));

	if ((gone && !write->deletes_rows && !load->policy.marks_deletes) ||
		(write->writer->take && write->writer->take(write, row)))
		return;
	write->gone_rows += gone;
	write->any_replayed |= row_flag(row, extra_at(load, EXTRA_REPLAYED));
	spool_put(write->rows, row);
}

/* Would the writer remove the keys of the target that the source lacks? */
bool
write_deletes_by_key(const Write *write)
{
	const Load *load = write->load;

	return (write->deletes_rows || load->policy.marks_deletes) && load->policy.can_compare_keys &&
		   !write->found_empty_target;
}

/* Has write_finish() any use for all the keys of the source? */
bool
write_wants_keys(const Write *write)
{
	return write_deletes_by_key(write) || OidIsValid(write->load->def->tracking_table);
}

/*
 * Refuses a row outside the load's part of the target, which every run would write again and none would
 * delete.
 */
static void
check_target_filter(Write *write)
{
	const Load *load = write->load;
	Change change = change_of(write, NULL);

	if (load->target.filter == NULL || !has_live_rows(write) ||
		!has_all_texts(column_names(load->map.stored), load->target.filter->reads))
		return;

	char *rows = psprintf("(SELECT %s\n    FROM %s WHERE %s OFFSET 0) AS %s",
						  sql_delta_as_target(load, all_indexes(load)), delta_alias(load), sql_live(load),
						  load->target.alias);

	if (change_finds_row(&change, rows, psprintf("%s IS NOT TRUE", load->target.filter->sql)))
		load_error(load->name, ERRCODE_WITH_CHECK_OPTION_VIOLATION,
				   "Make filter, columns and target_filter agree.",
				   "a row that it would write does not satisfy target_filter");
}

/*
 * Returns the names of the target's deferred constraints if they have to be made immediate, else NULL. A
 * deferred trigger would fire with the caller's rights, so the server refuses to defer one for another
 * role's load. And at the commit it would be too late to reject a row.
 */
static char *
deferred_constraints(const Write *write)
{
	if (!(InSecurityRestrictedOperation() || write->may_reject) || !OidIsValid(write->load->def->target) ||
		!may_have_triggers(write->load->def->target))
		return NULL;
	return first_value(catalog_query(
		psprintf(
			"WITH %s SELECT string_agg(DISTINCT format('%%s.%%I', connamespace::regnamespace, conname), ', ') "
			"FROM behind, pg_trigger, pg_constraint c WHERE tgrelid = relid AND c.oid = tgconstraint AND tginitdeferred",
			relations_behind_sql),
		TEXTS(psprintf("{%u}", write->load->def->target))));
}

/*
 * A hint for the errors whose cause lies in how a load writes, or NULL. It is called while an error is being
 * handled, so it does not read the catalog.
 */
static char *
hint_for(const Write *write, const ErrorData *error)
{
	if (error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE &&
		same_text(error->funcname, "afterTriggerMarkEvents"))
		return "A deferred trigger or constraint would fire with your rights instead of the owner's. Run the load "
			   "as its owner (SET ROLE) or on a schedule, or make the constraint INITIALLY IMMEDIATE.";
	if (!write->writer->writes_target && error->sqlerrcode == ERRCODE_UNDEFINED_TABLE &&
		strstr(error->message, "\"delta\""))
		return "Only the command's own statements see the relation delta; a DO block or a function does not. Use "
			   "plain statements, or pass the rows to a function as arguments.";

	/* The nodes check at the end of each statement, and Citus does not always pass the error's code on. */
	if (write->is_distributed && write->writer->updates_in_place && write->state->started &&
		(error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ||
		 strstr(error->message, "violates unique constraint")))
		return "If the value has passed from one row to another, make the target's constraint DEFERRABLE INITIALLY "
			   "DEFERRED.";
	if (write->writer->updates_in_place && write->state->started &&
		(error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION || error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION))
		return psprintf("If the value has passed from one row to another, as in a swap, make the target's "
						"constraint DEFERRABLE%s.",
						write->outline->limited ? " and remove batch_size" : "");
	return timescale_hint(error);
}

/* Calls `action`, and adds the hint of hint_for() to an error that has none. */
static void
run_with_hints(Write *write, void (*action)(Write *, void *), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		action(write, arg);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);

		ErrorData *error = CopyErrorData();

		FlushErrorState();
		if (error->hint == NULL)
			error->hint = hint_for(write, error);
		ReThrowError(error);
	}
	PG_END_TRY();
}

static void
fire_own_triggers(Write *write, void *arg)
{
	fire_held_triggers(NULL);
}

/*
 * Calls `action`, which changes the target. The statements that it runs with change_run() fire their AFTER
 * triggers together, as if they were one. So a foreign key sees a row that is deleted and inserted again, or
 * a parent that is written after its child.
 *
 * If the write is part of a Joint, whoever made that holds and fires the triggers, between calls of
 * write_before_triggers() and write_after_triggers().
 */
void
write_as_one_statement(Write *write, void (*action)(Write *, void *), void *arg)
{
	distributed_begin(write);
	write->deferred = deferred_constraints(write);
	if (write->deferred)
		sql_run((Statement){.sql = psprintf("SET CONSTRAINTS %s IMMEDIATE", write->deferred)});
	if (write->joint)
	{
		cascade_before_joined(write);
		run_with_hints(write, action, arg);
		cascade_after_joined(write);
		return;
	}
	AfterTriggerBeginQuery();
	run_with_hints(write, action, arg);
	write_before_triggers(write);
	run_with_hints(write, fire_own_triggers, NULL);
	write_after_triggers(write);
}

/* Makes the last changes, and checks what the triggers would do. In a Joint, children come before parents. */
void
write_before_triggers(Write *write)
{
	distributed_finish(write);
	cascade_before_triggers(write);
}

/* Finds out what the triggers have changed, and undoes what was set for them. */
void
write_after_triggers(Write *write)
{
	cascade_after_triggers(write);
	if (write->deferred)
		sql_run((Statement){.sql = psprintf("SET CONSTRAINTS %s DEFERRED", write->deferred)});
}

static void
finish_writer(Write *write, void *keys)
{
	write->writer->finish(write, keys);
}

static void
finish_tracking(Write *write, void *keys)
{
	distributed_begin(write);
	tracking_finish(write, keys);
}

/* Writes the rows that have waited, and ends the write. `keys`, if given, are all that the source has. */
void
write_finish(Write *write, Spool *keys)
{
	Spool *target_keys = write_deletes_by_key(write) ? keys : NULL;

	stream_end(write);
	if (write->rows->count > 0 || write->own || target_keys || write->outline->batch_ids ||
		write->outline->reloading || write->writer->empties_target)
	{
		progress_phase("writing", write->rows->count);
		check_target_filter(write);
		write_as_one_statement(write, finish_writer, target_keys);
	}
	check_delete_fraction(write);
	if (OidIsValid(write->load->def->tracking_table))
		run_with_hints(write, finish_tracking, keys);
	spool_end(write->rows);
	spool_end(write->own);
	CommandCounterIncrement();
}

/* If the write is only explained, says why the next steps are statements although the target is ordinary. */
void
write_explain_sql(const Write *write, const char *reason)
{
	if (write->explanation && write->way->obstacle == NULL)
		explain_line(write->explanation, psprintf("Through SQL: %s", reason));
}

/* Describes how such a delta would be written in that way, and so checks the rights that this needs. */
static void
explain_way(const Load *load, const Outline *outline, const Way *way, Explanation *explanation)
{
	Write *write = write_create(load, outline, palloc0(sizeof(RunRecord)));
	Spool *keys = NULL;

	write->way = way;
	write->explanation = explanation;
	write->rows_before = 0;
	if (outline->compare_keys && load->map.key && write_deletes_by_key(write))
		keys = spool_create(columns_at(write->rows->columns, load->map.key));
	write->writer->finish(write, keys);
}

/* Describes how such a delta would be written, and raises the errors that any run would meet. */
void
write_explain(const Load *load, const Outline *outline, Explanation *explanation)
{
	const Way *way = load->writer->writes_target ? find_way(load) : NULL;

	if (way && way->obstacle)
		explain_line(explanation, psprintf("Through SQL: %s", way->obstacle));

	/* Planning the statements checks more, such as the replica identity of each partition. */
	if (way && way->obstacle == NULL)
		explain_way(load, outline, &(Way){.obstacle = "the statements are to be checked"}, &(Explanation){0});
	explain_way(load, outline, way, explanation);
}
