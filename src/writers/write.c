/* What all write modes share: taking rows, the order of the last steps, and the guards round them. */
#include "delta_load.h"

#include "commands/trigger.h"
#include "executor/executor.h"

#include "catalog/query.h"
#include "load/load.h"
#include "load/row.h"
#include "load/writer.h"
#include "monitor/progress.h"
#include "run/run.h"
#include "source/source.h"
#include "util/column.h"
#include "util/execute.h"
#include "util/spool.h"
#include "util/sql.h"
#include "util/strings.h"
#include "writers/cascade.h"
#include "writers/direct.h"
#include "writers/statements.h"
#include "writers/tracking.h"
#include "writers/write.h"

/* To explain, every statement is assumed to have work. */
bool
has_live_rows(const Run *run)
{
	return run->write->rows->count > run->write->gone_rows || run->purpose == PURPOSE_EXPLAIN;
}

bool
has_gone_rows(const Run *run)
{
	return run->write->gone_rows > 0 || (run->purpose == PURPOSE_EXPLAIN && run->load->map.key &&
										 run->load->def->delta_column == NULL && !run->keys_from_delta);
}

/* Stamps never fall, even if the clock does. */
void
write_begin(Run *run, List *columns)
{
	run->write = palloc(sizeof(Write));
	*run->write = (Write){.rows = spool_create(columns),
						  .stamp = Max(GetCurrentTimestamp(), run->state->last_stamp + 1),
						  .rows_before = -1};
}

void
write_note_nulls(Run *run, Row row)
{
	for (int i = 0; i < list_length(run->load->map.key); i++)
		run->write->null_in_key[i] |= row.nulls[list_nth_int(run->load->map.key, i)];
}

void
write_row(Run *run, Row row)
{
	Load *load = run->load;
	Write *write = run->write;

	write_note_nulls(run, row);
	if (OidIsValid(load->def->tracking_table))
		tracking_note(run, row);

	bool gone = row_flag(row, extra_at(load, EXTRA_GONE));

	if ((gone && !load->policy.deletes_rows && !load->policy.marks_deletes) ||
		(load->writer->take && load->writer->take(run, row)))
		return;
	write->gone_rows += gone;
	write->any_replayed |= row_flag(row, extra_at(load, EXTRA_REPLAYED));
	spool_put(write->rows, row);
}

static bool
deletes_by_key(const Run *run)
{
	const Load *load = run->load;

	return (load->policy.deletes_rows || load->policy.marks_deletes) && load->policy.can_compare_keys &&
		   !direct_found_empty_target(run);
}

bool
write_wants_keys(const Run *run)
{
	return deletes_by_key(run) || OidIsValid(run->load->def->tracking_table);
}

/* Before the first delete; rows that this run has inserted do not count. */
void
count_rows_before(Run *run)
{
	Load *load = run->load;

	if (load->def->max_delete_fraction == NULL || run->write->rows_before >= 0 || is_dry(run))
		return;

	char *count = sql_value((Statement){.sql = psprintf("SELECT pg_catalog.count(*) FROM %s%s",
														target_item(load), sql_where(sql_current(load)))});

	run->write->rows_before = strtoi64(count, NULL, 10) - run->record.rows_inserted;
}

/* Rows that are put back into an emptied target are not lost. */
static void
check_delete_fraction(const Run *run)
{
	const Load *load = run->load;
	int64 before = run->write->rows_before;
	int64 lost = run->record.rows_deleted - (run->write->emptied ? run->record.rows_inserted : 0);

	if (before > 0 && (double) lost / (double) before > strtod(load->def->max_delete_fraction, NULL))
		load_error(load->name, ERRCODE_DATA_EXCEPTION,
				   "Check the source. If the deletes are right, raise max_delete_fraction for one run.",
				   "the run would delete %s of %s rows, which is more than max_delete_fraction %s allows",
				   int_text(lost), int_text(before), load->def->max_delete_fraction);
}

/* A row outside the load's part of the target would be written again by every run, and never deleted. */
static void
check_target_filter(Run *run)
{
	Load *load = run->load;
	Change change = change_of(run, NULL);
	List *items = NIL;

	if (load->target.filter == NULL || !has_live_rows(run) ||
		!has_all_texts(column_names(load->map.stored), load->target.filter->reads))
		return;
	each (Column, column, load->map.stored)
		items = lappend(items,
						psprintf("%s AS %s", delta_column(index_of(column)), quote_identifier(column->name)));
	if (sql_rows((Statement){.sql = psprintf("SELECT FROM (SELECT %s FROM " DELTA
											 " WHERE NOT %s OFFSET 0) AS %s WHERE %s IS NOT TRUE LIMIT 1",
											 join_texts(items, ", "), delta_extra(load, EXTRA_GONE),
											 load->target.alias, load->target.filter->sql),
							 .inputs = {DELTA_INPUT(change.delta)}}))
		load_error(load->name, ERRCODE_WITH_CHECK_OPTION_VIOLATION,
				   "Make filter, columns and target_filter agree.",
				   "a row that it would write does not satisfy target_filter");
}

/* A deferred trigger would fire with the caller's rights, so the server refuses to defer one for another
 * role's load. */
static char *
deferred_constraints(const Run *run)
{
	if (!InSecurityRestrictedOperation() || !OidIsValid(run->load->def->target) || is_dry(run))
		return NULL;
	return first_value(catalog_query(
		psprintf(
			"WITH %s SELECT string_agg(DISTINCT format('%%s.%%I', connamespace::regnamespace, conname), ', ') "
			"FROM behind, pg_trigger, pg_constraint c WHERE tgrelid = relid AND c.oid = tgconstraint AND tginitdeferred",
			relations_behind_sql),
		TEXTS(psprintf("{%u}", run->load->def->target))));
}

/*
 * A hint for the errors whose cause lies in how a load writes, or NULL. It is called while an error is being
 * handled, so it does not read the catalog.
 */
static char *
hint_for(const Run *run, const ErrorData *error)
{
	const Load *load = run->load;

	if (error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE &&
		same_text(error->funcname, "afterTriggerMarkEvents"))
		return "A deferred trigger or constraint would fire with your rights instead of the owner's. Run the load "
			   "as its owner (SET ROLE) or on a schedule, or make the constraint INITIALLY IMMEDIATE.";
	if (!load->writer->writes_target && error->sqlerrcode == ERRCODE_UNDEFINED_TABLE &&
		strstr(error->message, "\"delta\""))
		return "Only the command's own statements see the relation delta; a DO block or a function does not. Use "
			   "plain statements, or pass the rows to a function as arguments.";
	if (load->writer->updates_in_place && run->state->started &&
		(error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION || error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION))
		return psprintf("If the value has passed from one row to another, as in a swap, make the target's "
						"constraint DEFERRABLE%s.",
						run->limited ? " and remove batch_size" : "");
	return NULL;
}

static void
run_with_hints(Run *run, void (*action)(Run *, void *), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		action(run, arg);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);

		ErrorData *error = CopyErrorData();

		FlushErrorState();
		if (error->hint == NULL)
			error->hint = hint_for(run, error);
		ReThrowError(error);
	}
	PG_END_TRY();
}

static void
fire_after_triggers(Run *run, void *arg)
{
	EState *executor = CreateExecutorState();

	PushActiveSnapshot(GetTransactionSnapshot());
	AfterTriggerEndQuery(executor);
	PopActiveSnapshot();
	ExecResetTupleTable(executor->es_tupleTable, false);
	ExecCloseResultRelations(executor);
	FreeExecutorState(executor);
}

/*
 * Calls `action`, which changes the target. The statements that it runs with change_run() fire their AFTER
 * triggers together, as if they were one. So a foreign key sees a row that is deleted and inserted again, or
 * a parent that is written after its child.
 */
void
write_as_one_statement(Run *run, void (*action)(Run *, void *), void *arg)
{
	char *deferred = deferred_constraints(run);

	if (deferred)
		sql_run((Statement){.sql = psprintf("SET CONSTRAINTS %s IMMEDIATE", deferred)});
	AfterTriggerBeginQuery();
	run_with_hints(run, action, arg);
	cascade_check(run);
	run_with_hints(run, fire_after_triggers, NULL);
	if (deferred)
		sql_run((Statement){.sql = psprintf("SET CONSTRAINTS %s DEFERRED", deferred)});
}

static void
finish_writer(Run *run, void *keys)
{
	run->load->writer->finish(run, keys);
}

static void
finish_tracking(Run *run, void *keys)
{
	tracking_finish(run, keys);
}

void
write_finish(Run *run, Spool *keys)
{
	Write *write = run->write;
	Spool *target_keys = deletes_by_key(run) ? keys : NULL;

	direct_end(run);
	if (write->rows->count > 0 || write->own || target_keys || run->batch_ids || run->reloading ||
		run->load->writer->empties_target)
	{
		progress_phase("writing", write->rows->count);
		check_target_filter(run);
		write_as_one_statement(run, finish_writer, target_keys);
	}
	check_delete_fraction(run);
	if (OidIsValid(run->load->def->tracking_table))
		run_with_hints(run, finish_tracking, keys);
	spool_end(write->rows);
	spool_end(write->own);
	CommandCounterIncrement();
}

void
write_explain(Run *run, List *columns)
{
	write_begin(run, columns);
	run->load->writer->finish(run, run->compare_keys && run->load->map.key && deletes_by_key(run)
									   ? spool_create(columns_at(columns, run->load->map.key))
									   : NULL);
}
