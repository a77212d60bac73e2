/*
 * What has to outlive shared memory when a process crashes and the postmaster starts over: which databases
 * are served, and which loads were running, so that one that brings the server down backs off like any that
 * fails.
 *
 * Tables will not do, since the scheduler has no database and an idle run writes no WAL. The files are never
 * synced, and count only for the postmaster under which they were written. Scheduling goes on without them.
 */
#include "delta_load.h"

#include <fcntl.h>
#include <unistd.h>

#include "pgstat.h"
#include "storage/fd.h"

#include "worker/crash.h"

#define SWITCHED_FILE PG_STAT_TMP_DIR "/delta_load.databases"
#define RUNS_FILE PG_STAT_TMP_DIR "/delta_load.runs"

/* The entry of one seat in RUNS_FILE. It is all zeros while the seat has no run. */
typedef struct NotedRun
{
	TimestampTz server_start;
	TimestampTz started_at;
	Oid database;
	int32 load_id;
} NotedRun;

static int runs_file = -1;

static void
report_unwritten(const char *path)
{
	ereport(LOG, errcode_for_file_access(), errmsg("could not write file \"%s\": %m", path));
}

/* Writes down which databases are switched. The caller holds the board's lock. */
void
crash_save_switched(const Switched *switched)
{
	int file = BasicOpenFile(SWITCHED_FILE, O_WRONLY | O_CREAT | PG_BINARY);

	if (file < 0 || write(file, switched, sizeof(Switched)) != sizeof(Switched))
		report_unwritten(SWITCHED_FILE);
	if (file >= 0)
		close(file);
}

/* Reads which databases were switched since the server started; none, if the file does not say. */
void
crash_restore_switched(Switched *switched)
{
	int file = BasicOpenFile(SWITCHED_FILE, O_RDONLY | PG_BINARY);

	if (file < 0 || read(file, switched, sizeof(Switched)) != sizeof(Switched) ||
		switched->server_start != PgStartTime || switched->count < 0 ||
		switched->count > MAX_SWITCHED_DATABASES)
		*switched = (Switched){.server_start = PgStartTime};
	if (file >= 0)
		close(file);
}

/* Returns a LostRun for each run that a crash has ended. A new scheduler calls this once. */
List *
crash_lost_runs(void)
{
	List *lost = NIL;
	NotedRun noted;

	ReserveExternalFD();
	runs_file = BasicOpenFile(RUNS_FILE, O_RDWR | O_CREAT | PG_BINARY);
	if (runs_file < 0)
		report_unwritten(RUNS_FILE);
	while (runs_file >= 0 && read(runs_file, &noted, sizeof(noted)) == sizeof(noted))
	{
		if (noted.server_start != PgStartTime)
			continue;
		lost = lappend(lost, palloc(sizeof(LostRun)));
		*(LostRun *) llast(lost) =
			(LostRun){noted.database, noted.load_id, noted.started_at, "a server process crashed"};
	}
	crash_forget_runs();
	return lost;
}

/* Writes down the run that a seat has begun. NULL says that its run has ended. */
void
crash_note_run(int seat, const LostRun *run)
{
	NotedRun noted =
		run ? (NotedRun){PgStartTime, run->started_at, run->database, run->load_id} : (NotedRun){0};

	if (runs_file < 0 ||
		pg_pwrite(runs_file, &noted, sizeof(noted), (off_t) (seat * sizeof(noted))) == sizeof(noted))
		return;
	report_unwritten(RUNS_FILE);
	crash_forget_runs();
	close(runs_file);
	runs_file = -1;
}

/* Empties the file, so that no run in it counts as lost. */
void
crash_forget_runs(void)
{
	if (runs_file >= 0 && ftruncate(runs_file, 0) != 0)
		report_unwritten(RUNS_FILE);
}
