/* A worker: runs the loads of one owner in one database, as the scheduler hands them over. */
#include "delta_load.h"

#include "executor/spi.h"
#include "mb/pg_wchar.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "utils/guc.h"
#include "utils/timeout.h"

#include "catalog/lock.h"
#include "mirror/follow.h"
#include "remote/kept.h"
#include "run/sync.h"
#include "worker/board.h"
#include "worker/handover.h"
#include "worker/process.h"
#include "worker/role_settings.h"
#include "worker/timing.h"

/* After this long, a load with more batches lets others go first. */
#define FAIR_TURN MILLISECONDS(250)
#define LOCKED_RETRY SECONDS(1)
/* A function can catch a cancel. This much later, run_timeout ends the process. */
#define TIMEOUT_GRACE_MS 2000
#define TIMEOUT_MESSAGE "the run took longer than delta_load.run_timeout"

PGDLLEXPORT void delta_load_worker_main(Datum argument);

static Seat mine; /* a copy of this worker's seat */
static Instant turn_started_at;
static int64 period;               /* of the load in hand; 0 until its definition has been read */
static uint64 connection_settings; /* settings_version() when the process connected */

static Oid unconfined_user; /* the role to go back to after confine(); else invalid */
static TimeoutId timer;     /* for delta_load.run_timeout */
static volatile sig_atomic_t timed_out;
static emit_log_hook_type next_log_hook;

/* Returns this worker's seat, or NULL if the scheduler has gone. The caller holds the board's lock. */
static Seat *
my_seat(Board *board)
{
	for (int i = 0; i < MAX_LOAD_WORKERS; i++)
		if (board->seats[i].ticket == mine.ticket && OidIsValid(board->seats[i].database))
			return &board->seats[i];
	return NULL;
}

/* Keeps the text of each logged error, in case it is the one that ends the process. */
static void
remember_last_words(ErrorData *error)
{
	const char *message = timed_out ? TIMEOUT_MESSAGE : error->message;

	if (error->elevel >= ERROR && message)
		strlcpy(mine.last_words, message,
				pg_mbcliplen(message, (int) strlen(message), MAX_LAST_WORDS - 1) + 1);
	if (next_log_hook)
		next_log_hook(error);
}

/* Leaves the last error on the seat as the process exits. */
static void
leave_seat(int code, Datum argument)
{
	LWLockReleaseAll();

	Seat *seat = my_seat(board_lock(LW_EXCLUSIVE));

	if (seat)
	{
		seat->pid = 0;
		seat->latch = NULL;
		strlcpy(seat->last_words, mine.last_words, MAX_LAST_WORDS);
	}
	board_unlock();
}

/* Finds the seat that has this worker's ticket. Returns false if the scheduler has given it up. */
static bool
take_seat(void)
{
	Seat *seat = my_seat(board_lock(LW_EXCLUSIVE));

	if (seat)
	{
		seat->pid = MyProcPid;
		seat->latch = MyLatch;
		mine = *seat;
	}
	board_unlock();
	before_shmem_exit(leave_seat, 0);
	next_log_hook = emit_log_hook;
	emit_log_hook = remember_last_words;
	return seat != NULL;
}

/*
 * For an owner who may not log in, the process connects as the bootstrap superuser and makes the owner its
 * session user, so that RESET ROLE and RESET SESSION AUTHORIZATION lead there. SET SESSION AUTHORIZATION
 * could still lead back, were it not for confine(). It also trades the superuser's settings for the owner's.
 */
static void
connect_as_owner(void)
{
	List *server_settings = OidIsValid(mine.login) ? NIL : settings_of_server();

	process_connect(mine.database, mine.login);
	StartTransactionCommand();
	connection_settings = settings_version(mine.owner);
	if (GetSessionUserId() != mine.owner)
	{
		Assert(!OidIsValid(mine.login));
		settings_forget_role(server_settings);
		SetConfigOption("session_authorization", GetUserNameFromId(mine.owner, false), PGC_SUSET,
						PGC_S_OVERRIDE);
		settings_apply_role(mine.owner);
	}
	CommitTransactionCommand();
}

/*
 * Makes the whole transaction like the body of a SECURITY DEFINER function of the owner, in which no change
 * of role is allowed. Unlike act_as_owner(), this lasts through the commit, where deferred triggers and held
 * cursors run.
 */
static void
confine(void)
{
	unconfined_user = GetUserId();
	SetUserIdAndSecContext(mine.owner, SECURITY_LOCAL_USERID_CHANGE);
}

/* Undoes begin_transaction(), since the next transaction has to begin with no restriction in force. */
static void
transaction_ends(XactEvent event, void *arg)
{
	if (!OidIsValid(unconfined_user) || (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT))
		return;
	SetUserIdAndSecContext(unconfined_user, 0);
	unconfined_user = InvalidOid;
	if (get_timeout_active(timer))
		disable_timeout(timer, false);
	if (timed_out)
		QueryCancelPending = false;
}

/*
 * Cancels the run, or ends the process if that has not helped. This runs in a signal handler, which also
 * sets the latch.
 */
static void
time_is_up(void)
{
	if (timed_out)
		ProcDiePending = true;
	timed_out = QueryCancelPending = InterruptPending = true;
}

/* Confines a batch's transaction to the owner's rights and to delta_load.run_timeout. */
static void
begin_transaction(void)
{
	confine();
	timed_out = false;
	if (setting_run_timeout > 0)
		enable_timeout_every(timer,
							 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), (int64) setting_run_timeout),
							 TIMEOUT_GRACE_MS);
}

/* Names the timeout as the cause of the cancel that it has raised. */
static void
explain_error(ErrorData *error)
{
	if (timed_out && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		error->message = pstrdup(TIMEOUT_MESSAGE);
}

/* Says whether this load has had a fair turn while others wait for a worker. */
static bool
others_are_waiting(void)
{
	bool crowded = board_lock(LW_SHARED)->crowded;

	board_unlock();
	return crowded && instant_now() - turn_started_at >= FAIR_TURN;
}

/* Ends the turn with this report to the scheduler. Returns NULL, for lock_for_batch() to pass on. */
static Definition *
stop_with(Phase phase, int64 wait)
{
	mine.phase = phase;
	mine.wait = wait;
	return NULL;
}

/*
 * Locks the load and returns its definition, or NULL if the turn is over. What the scheduler knows of the
 * load may be out of date; under the load's lock, what is read here is not.
 */
static Definition *
lock_for_batch(bool first)
{
	if (settings_version(mine.owner) != connection_settings)
		return stop_with(PHASE_SETTINGS_CHANGED, 0);
	if (setting_paused)
		return stop_with(PHASE_PAUSED, 0);
	if (!first && (ConfigReloadPending || others_are_waiting()))
		return stop_with(PHASE_DONE, 0);
	if (!catalog_exists())
		return stop_with(PHASE_LOAD_CHANGED, 0);

	bool locked = catalog_lock(LOCK_LOAD, mine.load_id, ExclusiveLock, false);
	Definition *def = definition_by_id(mine.load_id);

	if (!is_scheduled(def) || def->owner != mine.owner)
		return stop_with(PHASE_LOAD_CHANGED, 0);
	period = period_of(def);
	if (!locked)
		return stop_with(PHASE_DONE, Min(period, LOCKED_RETRY));
	pgstat_report_activity(STATE_RUNNING,
						   psprintf("CALL delta_load.sync(%s)",
									quote_literal_cstr(def->load_group ? def->load_group : def->name)));
	return def;
}

static void
found_at_rest(void)
{
	mine.at_rest = true;
}

static void
found_busy(void)
{
	stop_with(PHASE_DONE, Min(period, LOCKED_RETRY));
}

static const Supervisor supervisor = {begin_transaction, lock_for_batch, found_at_rest, found_busy,
									  explain_error};

/* Works out from the stored state when the load is due again. */
static void
plan_next_turn(bool failed)
{
	State *state = period > 0 && catalog_exists()
					   ? record_find_one(&state_type, "state_pkey", Int32GetDatum(mine.load_id))
					   : NULL;

	if (state == NULL)
		stop_with(PHASE_LOAD_CHANGED, 0);
	else if (failed && state->failures == 0)
	{
		/* The failure is not on record, because someone else had taken the load's lock. */
		stop_with(PHASE_DONE, Min(period, LOCKED_RETRY));
	}
	else
		stop_with(PHASE_DONE, time_until_due(period, state));
}

/*
 * If the job is a mirror's, lets that follow its schema. A mirror without loads has a job under its own id,
 * whose turn ends here. Whatever else stands against the turn is left to lock_for_batch().
 */
static ErrorData *
follow_mirror(void)
{
	Definition *def = catalog_exists() ? definition_by_id(mine.load_id) : NULL;
	Mirror *mirror = def ? mirror_named(def->load_group) : mirror_by_id(mine.load_id);

	if (mirror == NULL || mirror->owner != mine.owner || setting_paused ||
		settings_version(mine.owner) != connection_settings)
		return NULL;

	Definition *job = def ? def : mirror_template(mirror);

	if (!is_scheduled(job))
		return NULL;
	period = period_of(job);

	ErrorData *error;
	bool goes_on = mirror_follow_and_commit(mirror, &supervisor, false, &error);

	if (def == NULL && !mirror_has_loads(mirror))
		stop_with(PHASE_DONE, period);
	else if (!goes_on && error == NULL)
		found_busy();
	return error;
}

/* Runs batches of the assigned load, and leaves the report for the scheduler in `mine`. */
static void
take_turn(void)
{
	turn_started_at = instant_now();
	period = 0;
	mine.at_rest = false;
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	SPI_connect_ext(SPI_OPT_NONATOMIC);

	ErrorData *error = follow_mirror();

	if (error == NULL && mine.phase == PHASE_RUNNING)
		error = sync_batches(mine.load_id, &supervisor, false);
	timed_out = false;
	if (error)
	{
		mine.at_rest = false;
		error->elevel = LOG;
		ThrowErrorData(error);
	}
	if (mine.phase == PHASE_RUNNING)
		plan_next_turn(error != NULL);
	SPI_finish();
	CommitTransactionCommand();
	pgstat_report_activity(STATE_IDLE, NULL);
}

/* Takes the scheduler's order from the seat. Returns PHASE_RUNNING if there is a load to run. */
static Phase
look_for_work(void)
{
	Seat *seat = my_seat(board_lock(LW_EXCLUSIVE));

	if (seat && seat->phase == PHASE_ASSIGNED)
	{
		seat->phase = PHASE_RUNNING;
		mine.load_id = seat->load_id;
	}
	mine.phase = seat ? seat->phase : PHASE_DISMISSED;
	board_unlock();
	return mine.phase;
}

/* Tells the scheduler how the turn has ended. */
static void
report_back(void)
{
	Board *board = board_lock(LW_EXCLUSIVE);
	Seat *seat = my_seat(board);
	Latch *scheduler = board->scheduler;

	if (seat)
	{
		seat->phase = mine.phase;
		seat->wait = mine.wait;
		seat->at_rest = mine.at_rest;
	}
	board_unlock();
	if (scheduler)
		SetLatch(scheduler);
}

/*
 * Runs a worker. The argument is its ticket. An error that sync_batches() does not catch ends the process,
 * and the scheduler has it recorded.
 */
void
delta_load_worker_main(Datum argument)
{
	handover_check_parent();
	mine.ticket = DatumGetUInt32(argument);
	if (!take_seat())
		proc_exit(0);
	connect_as_owner();
	timer = RegisterTimeout(USER_TIMEOUT, time_is_up);
	RegisterXactCallback(transaction_ends, NULL);

	/* The first load was assigned before there was a latch to set. */
	long nap = 0;

	for (;;)
	{
		process_sleep(nap);

		Phase phase = look_for_work();

		if (phase == PHASE_DISMISSED)
			proc_exit(0);
		if (phase == PHASE_RUNNING)
		{
			take_turn();
			report_back();
		}

		/* Autovacuum learns of the rows written only from these statistics. */
		long flush_in = pgstat_report_stat(false);

		nap = kept_close_unused();
		if (flush_in > 0 && (nap < 0 || flush_in < nap))
			nap = flush_in;
	}
}
