/* Recording that a run has failed. This happens in a later transaction, since that of the run is undone. */
#include "delta_load.h"

#include "catalog/group.h"
#include "catalog/lock.h"
#include "catalog/run_log.h"
#include "catalog/state.h"
#include "logical/feed.h"
#include "monitor/freshness.h"
#include "monitor/progress.h"
#include "run/failure.h"

/*
 * Counts a failure in the load's state. If `logs`, it also logs it and tells the listeners. If someone else
 * is running the load by now, it only tells the listeners, since that run's outcome is the later one.
 */
void
count_failure(int32 load_id, TimestampTz started_at, const char *message, bool logs)
{
	bool locked = catalog_lock(LOCK_LOAD, load_id, ExclusiveLock, false);
	Definition *def = definition_by_id(load_id);

	if (def && logs)
		notify_failure(def->name);
	if (def == NULL || !locked)
		return;

	State *state = state_of(def);
	bool reloading = same_text(state->unfinished, "reload") || (state->need_reload && def->enable_reload);
	RunRecord record = {.load_id = load_id,
						.kind = reloading ? "reload"
										  : (!state->started || state->unfinished ? "initial" : "delta"),
						.status = "failed",
						.mark_from = state->mark,
						.started_at = started_at,
						.duration = elapsed_since(started_at),
						.error = pstrdup(message)};

	if (logs)
		log_run(&record);
	state->failures++;
	state->last_failure = GetCurrentTimestamp();
	state->last_error = record.error;
	record_save(&state_type, state);
	if (def->load_group == NULL)
		(void) feeds_measure(def);
}

/*
 * Counts a failure for all active members of a group. It is logged for the culprit, or for all if that is 0.
 */
void
count_group_failure(const char *group, int32 culprit, TimestampTz started_at, const char *message)
{
	List *members = group_members(group);

	/* A mirror can fail before it has any load. */
	if (members == NIL)
		notify_failure(group);
	each (Definition, def, members)
		if (def->active)
			count_failure(def->load_id, started_at, message, culprit == 0 || culprit == def->load_id);
	each (Definition, def, members)
		if (!feeds_measure(def))
			break;
}

/* Records the failure of a scheduled run, which was that of a whole group if the load is in one. */
void
record_failure(int32 load_id, TimestampTz started_at, const char *message)
{
	Definition *def = catalog_exists() ? definition_by_id(load_id) : NULL;

	if (def && def->load_group)
		count_group_failure(def->load_group, load_id, started_at, message);
	else if (def)
		count_failure(load_id, started_at, message, true);
}
