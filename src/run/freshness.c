/*
 * What a run proves about the freshness of its target: the time before which all commits have arrived. In
 * doubt it takes the earlier time, or none.
 */
#include "delta_load.h"

#include "monitor/freshness.h"
#include "run/freshness.h"

/* Returns the connections to the servers whose rows the run reads. */
static List *
remotes_read(const Run *run)
{
	const LoadSource *source = &run->load->source;
	List *remotes = NIL;

	each (Source, shard, source->shards)
		if (shard->remote)
			remotes = list_append_unique_ptr(remotes, shard->remote);

	/* A reader may watch the servers behind a view, whose rows come through the wrapper. */
	return remotes == NIL && source->has_remotes ? run->scope->connections->open : remotes;
}

/*
 * Returns a time whose commits all that the run is about to read will show, by this server's clock. That is
 * the start of the transaction, since REPEATABLE READ and foreign data wrappers keep the snapshots that
 * earlier statements took. A standby shows only what it has replayed.
 */
TimestampTz
sources_seen_as_of(const Run *run)
{
	TimestampTz as_of = GetCurrentTransactionStartTimestamp();

	each (Remote, remote, remotes_read(run))
		as_of = Min(as_of, remote_replayed_to(remote));
	return as_of;
}

/*
 * Sets run->fresh_as_of once the rows are written. A batch does not read again what earlier ones have, so the
 * last proves only as much as the first, whose time waits in the state.
 */
void
settle_freshness(Run *run)
{
	const Reading *reading = run->reading;
	State *state = run->state;
	TimestampTz as_of = reading->withholds ? NEVER_FRESH : run->seen_as_of;

	if (state->batches_as_of != 0 && !run->starts_over)
		as_of = Min(as_of, state->batches_as_of);
	else if (reading->outline.resumed || reading->resumes_pass)
		as_of = NEVER_FRESH;

	/* The catalog of 0.1.0 has no place for the time. */
	state->batches_as_of = reading->more && catalog_is_updated() ? as_of : 0;
	run->fresh_as_of = reading->more || state->need_reload ? NEVER_FRESH : as_of;
}
