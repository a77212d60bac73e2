/*
 * A survey: the scheduler's errand into one database, to record lost runs and bring back the scheduled loads.
 * There is one at a time. It runs as the bootstrap superuser, and evaluates nothing that a user wrote.
 */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "commands/extension.h"
#include "mb/pg_wchar.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shm_mq.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "catalog/group.h"
#include "catalog/lock.h"
#include "mirror/mirror.h"
#include "worker/handover.h"
#include "worker/pool.h"
#include "worker/process.h"
#include "worker/survey.h"
#include "run/failure.h"

#define CHANNEL_BYTES 65536
/* Keeps a script that defines a thousand loads from causing a thousand surveys. */
#define SURVEY_GAP MILLISECONDS(200)
#define SURVEY_TIMEOUT SECONDS(30)
#define SURVEY_AGAIN_AFTER SECONDS(1)
#define MAX_DOUBLINGS 6

PGDLLEXPORT void delta_load_survey_main(Datum argument);

/* A survey's task. Its dynamic shared memory segment holds the channel for the report, and then this. */
typedef struct Errand
{
	Oid database;
	int count;
	LostRun lost_runs[FLEXIBLE_ARRAY_MEMBER];
} Errand;

#define errand_in(segment) ((Errand *) ((char *) dsm_segment_address(segment) + CHANNEL_BYTES))

/* The survey that is under way, from the scheduler's side. */
static struct
{
	Database *database; /* NULL if there is no survey */
	BackgroundWorkerHandle *handle;
	dsm_segment *segment;
	shm_mq_handle *channel; /* on which the report arrives */
	Instant started_at;
	int lost_runs; /* how many of the database's it has been given */
} current;

/* Records the failure of a run that ended with its process. */
static void
record_lost_run(const LostRun *run)
{
	/* A process that had not connected yet may have spoken in another encoding. */
	bool legible = run->reason[0] && pg_verifymbstr(run->reason, (int) strlen(run->reason), true);

	record_failure(run->load_id, run->started_at,
				   legible ? psprintf("the worker ended: %s", run->reason) : "the worker ended unexpectedly");
}

/* Returns the role that the owner's workers connect as: the owner, or InvalidOid if the owner may not. */
static Oid
login_for(Oid owner)
{
	HeapTuple role = SearchSysCacheCopy1(AUTHOID, ObjectIdGetDatum(owner));

	return role && ((Form_pg_authid) GETSTRUCT(role))->rolcanlogin && may_connect(MyDatabaseId, owner)
			   ? owner
			   : InvalidOid;
}

/*
 * Says whether an open or prepared transaction has written to the definitions. The wake-up of a prepared one
 * comes before its commit, and only its lock shows that there is more to come.
 */
static bool
loads_are_being_changed(void)
{
	LOCKTAG tag;
	int count;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, catalog_relid("definition"));
	GetLockConflicts(&tag, ShareLock, &count);
	return count > 0;
}

/* Returns the loads that are to have a job: those that are scheduled, but only one for each group. */
static List *
loads_to_queue(const List *definitions)
{
	List *groups = NIL;
	List *loads = NIL;

	each (Definition, def, definitions)
	{
		if (!is_scheduled(def))
			continue;
		if (def->load_group)
			groups = add_text_once(groups, def->load_group);
		else
			loads = lappend(loads, def);
	}
	each (char, group, groups)
	{
		Definition *pacer = pacer_of(group_members(group));

		if (pacer)
			loads = lappend(loads, pacer);
	}
	return loads;
}

/*
 * Returns the state by which a load's job is timed, or NULL if one is missing. A failing group is tried again
 * at once after an edit of any member, and it has batches left if any member has.
 */
static State *
state_for_timing(const Definition *def)
{
	State *state = record_find_one(&state_type, "state_pkey", Int32GetDatum(def->load_id));

	if (state == NULL || def->load_group == NULL)
		return state;
	each (Definition, member, group_members(def->load_group))
	{
		State *other = record_find_one(&state_type, "state_pkey", Int32GetDatum(member->load_id));

		if (other == NULL)
			return NULL;
		if (other->failures > 0 && other->last_failure == 0)
			state->last_failure = 0;
		if (member->active && other->unfinished)
			state->unfinished = other->unfinished;
	}
	return state;
}

/* Records the lost runs, and returns the report on the scheduled loads. */
static Report *
read_loads(const Errand *errand)
{
	if (!catalog_exists())
		return palloc0(sizeof(Report));
	for (int i = 0; i < errand->count; i++)
		record_lost_run(&errand->lost_runs[i]);

	bool incomplete = loads_are_being_changed();

	InvalidateCatalogSnapshot();

	List *definitions = loads_to_queue(all_definitions());

	/* This is asked after reading, so that a restore which begins in between is not missed. */
	if (restore_is_under_way())
	{
		definitions = NIL;
		incomplete = true;
	}

	List *mirrors = restore_is_under_way() ? NIL : all_mirrors();
	Report *report =
		palloc0(sizeof(Report) + (list_length(definitions) + list_length(mirrors)) * sizeof(Finding));

	*report = (Report){get_extension_oid(EXTENSION_NAME, false), get_namespace_oid(EXTENSION_NAME, false),
					   incomplete, 0};
	each (Definition, def, definitions)
	{
		State *state = state_for_timing(def);

		/* A restore fills the two tables one after the other. */
		report->incomplete |= state == NULL;
		if (state == NULL)
			continue;

		int64 period = period_of(def);

		report->loads[report->count++] = (Finding){def->load_id,
												   def->owner,
												   login_for(def->owner),
												   period,
												   time_until_due(period, state),
												   is_overdue(period, state)};
	}

	/* A mirror without loads has a job of its own, to look for tables. */
	each (Mirror, mirror, mirrors)
	{
		Definition *job = mirror_template(mirror);

		if (is_scheduled(job) && !mirror_has_loads(mirror))
			report->loads[report->count++] = (Finding){job->load_id,   job->owner,     login_for(job->owner),
													   period_of(job), period_of(job), true};
	}
	return report;
}

/* Runs a survey. The argument is the handle of its segment. */
void
delta_load_survey_main(Datum argument)
{
	handover_check_parent();

	dsm_segment *segment = dsm_attach(DatumGetUInt32(argument));

	if (segment == NULL)
		proc_exit(0);

	shm_mq *channel = dsm_segment_address(segment);

	shm_mq_set_sender(channel, MyProc);

	shm_mq_handle *sender = shm_mq_attach(channel, segment, NULL);

	process_connect(errand_in(segment)->database, InvalidOid);
	SetConfigOption("default_transaction_read_only", "off", PGC_USERSET, PGC_S_OVERRIDE);
	/* The surveys of other databases are waiting. */
	SetConfigOption("lock_timeout", "1s", PGC_USERSET, PGC_S_OVERRIDE);
	SetConfigOption("synchronous_commit", "local", PGC_USERSET, PGC_S_OVERRIDE);

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(TopMemoryContext);

	Report *report = read_loads(errand_in(segment));

	PopActiveSnapshot();
	CommitTransactionCommand();
	(void) shm_mq_send(sender, sizeof(Report) + report->count * sizeof(Finding), report, false, true);
	proc_exit(0);
}

/* Starts a survey of the database. Returns false if max_worker_processes is used up. */
static bool
launch(Database *database)
{
	Assert(current.database == NULL);

	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	int count = list_length(database->lost_runs);
	dsm_segment *segment = dsm_create(CHANNEL_BYTES + sizeof(Errand) + count * sizeof(LostRun), 0);
	shm_mq *channel = shm_mq_create(dsm_segment_address(segment), CHANNEL_BYTES);
	BackgroundWorker process =
		process_describe("survey", "delta_load_survey_main", UInt32GetDatum(dsm_segment_handle(segment)));

	*errand_in(segment) = (Errand){database->oid, count};
	each (LostRun, run, database->lost_runs)
		errand_in(segment)->lost_runs[index_of(run)] = *run;
	shm_mq_set_receiver(channel, MyProc);
	current.started_at = instant_now();
	current.handle = process_start(&process);
	if (current.handle)
	{
		current.database = database;
		current.segment = segment;
		current.channel = shm_mq_attach(channel, segment, current.handle);
		current.lost_runs = count;
		database->survey_at = NEVER;
	}
	else
		dsm_detach(segment);
	MemoryContextSwitchTo(caller);
	return current.handle != NULL;
}

/* Starts the survey that is due, and returns when to come back. */
Instant
survey_start(Shortage *shortage)
{
	Instant now = instant_now();
	Instant due = NEVER;
	Database *database = current.database ? NULL : database_to_survey(&due);

	if (database == NULL || due > now)
		return due;
	if (!database_is_usable(database))
		return now;
	if (launch(database))
		return NEVER;
	if (!pool_make_room(true) && now - due >= SURVEY_AGAIN_AFTER)
		*shortage = SHORT_OF_PROCESSES;
	return now + SURVEY_GAP;
}

/* Lets go of the current survey. Its database gets no other for `gap` microseconds. */
static void
finish(int64 gap)
{
	current.database->no_survey_before = instant_now() + gap;
	current.database = NULL;
	shm_mq_detach(current.channel);
	dsm_detach(current.segment);
	pfree(current.handle);
}

/* Takes in a survey's report, and forgets the lost runs that it has recorded. */
static void
accept_report(Database *database, const Report *report)
{
	for (int i = 0; i < current.lost_runs; i++)
	{
		pfree(linitial(database->lost_runs));
		database->lost_runs = list_delete_first(database->lost_runs);
	}
	database->extension = report->extension;
	database->schema = report->schema;
	database->failed_surveys = 0;
	jobs_update(database, report, current.started_at);
	if (report->incomplete)
		database_wants_survey(database, SURVEY_AGAIN_AFTER);
}

/*
 * Takes in the current survey's report if it has arrived. After a failure, the next try comes ever later.
 */
void
survey_collect(void)
{
	Database *database = current.database;
	Size size;
	void *report;

	if (database == NULL)
		return;

	shm_mq_result result = shm_mq_receive(current.channel, &size, &report, true);

	if (result == SHM_MQ_SUCCESS)
	{
		accept_report(database, report);
		finish(SURVEY_GAP);
	}
	else if (result == SHM_MQ_DETACHED || instant_now() - current.started_at > SURVEY_TIMEOUT)
	{
		/* The process has logged why. */
		TerminateBackgroundWorker(current.handle);
		database_wants_survey(database, 0);
		finish(SURVEY_AGAIN_AFTER << Min(database->failed_surveys, MAX_DOUBLINGS));
		database->failed_surveys++;
	}
}

/*
 * Ends the survey of a database, if there is one. An invalid database means any, and is for a scheduler that
 * exits, which leaves the segment alone.
 */
void
survey_cancel(Oid database)
{
	if (current.database == NULL || (OidIsValid(database) && current.database->oid != database))
		return;
	TerminateBackgroundWorker(current.handle);
	if (!OidIsValid(database))
		return;
	database_wants_survey(current.database, 0);
	finish(0);
}
