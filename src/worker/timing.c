/*
 * When a load is due.
 *
 * An idle run stores nothing, so the turns of a load are whole periods after the last run that did something.
 * That lets any connection tell the next one. Stored times only ever yield a wait, of at most one period or
 * one back-off, which the scheduler counts down on a monotonic clock: setting the server's clock cannot hold
 * a load up.
 */
#include "delta_load.h"

#include "port/pg_bitutils.h"
#include "portability/instr_time.h"

#include "worker/timing.h"

#define SHORTEST_FIRST_RETRY SECONDS(1)
#define LONGEST_FIRST_RETRY SECONDS(60)
#define LONGEST_RETRY SECONDS(300) /* or the period, if that is longer */
#define SLACK_DIVISOR 32
#define LONGEST_SLACK MILLISECONDS(300)

PG_FUNCTION_INFO_V1(delta_load_next_run);

/* Reads the monotonic clock. */
Instant
instant_now(void)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	return (Instant) INSTR_TIME_GET_MICROSEC(now);
}

/*
 * Returns when a wait ends: a little later if need be, to coincide with those of other loads. An idle run
 * costs far less right after another than after a sleep. Powers of two make loads with different periods
 * meet too.
 */
Instant
instant_after(int64 wait, int64 period)
{
	int64 grain = (int64) pg_prevpower2_64(Min(period / SLACK_DIVISOR, LONGEST_SLACK));

	return wait == 0 ? instant_now() : (instant_now() + wait + grain - 1) / grain * grain;
}

static int64
period_from(Datum schedule)
{
	return Max(interval_microseconds(DatumGetIntervalP(schedule)), MILLISECONDS(MIN_SCHEDULE_MS));
}

/* Returns the schedule of a load that has one, in microseconds. */
int64
period_of(const Definition *def)
{
	return period_from(text_to_datum(def->schedule, INTERVALOID));
}

/* Returns how long to wait after so many failures in a row. */
static int64
back_off(int64 period, int64 failures)
{
	int64 longest = Max(period, LONGEST_RETRY);
	int64 delay = Min(Max(period, SHORTEST_FIRST_RETRY), LONGEST_FIRST_RETRY);

	for (int64 i = 1; i < failures && delay < longest; i++)
		delay *= 2;
	return Min(delay, longest);
}

/* Returns the microseconds from `now` until the load's next turn or retry. */
static int64
wait_from(TimestampTz now, int64 period, const State *state)
{
	/* An edit of the load clears last_failure, since it may be the cure. */
	if (state->failures > 0 && state->last_failure == 0)
		return 0;
	if (state->failures > 0)
		return Max(back_off(period, state->failures) - Max(now - state->last_failure, 0), 0);

	int64 into_period = (now - state->last_run) % period;

	return into_period < 0 ? -into_period : period - into_period;
}

/* Returns the microseconds until the load's next turn or retry. */
int64
time_until_due(int64 period, const State *state)
{
	return wait_from(GetCurrentTimestamp(), period, state);
}

/*
 * Says whether the load may have missed a turn. Idle runs leave no trace, so this errs on the side of
 * running.
 */
bool
is_overdue(int64 period, const State *state)
{
	return state->failures == 0 &&
		   (state->last_run == 0 || state->unfinished || GetCurrentTimestamp() - state->last_run >= period);
}

/* Returns a time argument, with 0 for NULL and infinity. */
static TimestampTz
time_arg(FunctionCallInfo fcinfo, int number)
{
	return PG_ARGISNULL(number) || !IS_VALID_TIMESTAMP(PG_GETARG_TIMESTAMPTZ(number))
			   ? 0
			   : PG_GETARG_TIMESTAMPTZ(number);
}

/* Returns when a load is next due, from its schedule, last run, failures and last failure. */
Datum
delta_load_next_run(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();

	TimestampTz now = GetCurrentStatementStartTimestamp();
	State state = {.last_run = time_arg(fcinfo, 1),
				   .failures = PG_ARGISNULL(2) ? 0 : PG_GETARG_INT64(2),
				   .last_failure = time_arg(fcinfo, 3)};

	if (state.last_run == 0 && state.failures == 0)
		PG_RETURN_TIMESTAMPTZ(now);
	PG_RETURN_TIMESTAMPTZ(now + wait_from(now, period_from(PG_GETARG_DATUM(0)), &state));
}
