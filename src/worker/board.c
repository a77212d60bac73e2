/* The board: the shared memory in which the scheduler, its workers and ordinary connections meet. */
#include "delta_load.h"

#include "common/hashfn.h"
#include "storage/shmem.h"

#include "monitor/freshness.h"
#include "monitor/progress.h"
#include "monitor/segment.h"
#include "worker/board.h"
#include "worker/crash.h"
#include "worker/handover.h"

bool preloaded;

static Board *segment;
static bool segment_is_private;
static shmem_request_hook_type next_request_hook;

static void
request_space(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(sizeof(Board) + progress_shared_size() + freshness_shared_size());
}

/* Asks for shared memory, while the library is being preloaded. */
void
board_reserve(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_space;
}

/*
 * Returns the name of this release's segment. The sizes of the shared structs are part of it, so that most
 * changes count even if LAYOUT_NAME is forgotten.
 */
const char *
board_layout(void)
{
	static const uint32 sizes[] = {sizeof(Board), sizeof(Seat), sizeof(LostRun), sizeof(Finding),
								   sizeof(Report)};
	static char name[SHMEM_INDEX_KEYSIZE];

	if (name[0] == '\0')
		snprintf(name, sizeof(name), "%s %08x", LAYOUT_NAME,
				 hash_bytes((const unsigned char *) sizes, sizeof(sizes)));
	return name;
}

/*
 * Finds or makes this release's board. The process that makes it dismisses any other release's scheduler.
 * Without room in shared memory the process gets a board of its own, on which nothing is scheduled.
 */
void
board_attach(void)
{
	bool found;

	if (segment)
		return;
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	segment = segment_find_or_allocate(board_layout(), sizeof(Board), &found);
	segment_is_private = segment == NULL;
	if (segment_is_private)
		segment = MemoryContextAllocZero(TopMemoryContext, sizeof(Board));
	if (segment_is_private || !found)
	{
		LWLockInitialize(&segment->lock,
						 segment_is_private ? LWTRANCHE_FIRST_USER_DEFINED : LWLockNewTrancheId());
		crash_restore_switched(&segment->switched);
		segment->inherited = !segment_is_private && handover_dismiss_schedulers();
	}
	LWLockRelease(AddinShmemInitLock);
	if (!segment_is_private)
		LWLockRegisterTranche(segment->lock.tranche, EXTENSION_NAME);
}

/* Says whether shared memory had no room for the board. Nothing can then be scheduled until a restart. */
bool
board_is_private(void)
{
	board_attach();
	return segment_is_private;
}

/* Locks the board and returns it. The caller keeps it only briefly, until board_unlock(). */
Board *
board_lock(LWLockMode mode)
{
	board_attach();
	LWLockAcquire(&segment->lock, mode);
	return segment;
}

void
board_unlock(void)
{
	LWLockRelease(&segment->lock);
}

static int
position_among(const Oid *databases, int count, Oid database)
{
	for (int i = 0; i < count; i++)
		if (databases[i] == database)
			return i;
	return -1;
}

/*
 * Says whether the database's loads are scheduled: by default all are if the library is preloaded, and
 * otherwise none. The board is locked, or a copy.
 */
bool
board_serves(const Board *board, Oid database)
{
	return preloaded != (position_among(board->switched.databases, board->switched.count, database) >= 0);
}

/* Reverses what board_serves() says of the database. The caller holds the lock exclusively. */
void
board_switch(Board *board, Oid database)
{
	Assert(LWLockHeldByMeInMode(&board->lock, LW_EXCLUSIVE));

	Switched *switched = &board->switched;
	int position = position_among(switched->databases, switched->count, database);

	if (position >= 0)
		switched->databases[position] = switched->databases[--switched->count];
	else if (switched->count < MAX_SWITCHED_DATABASES)
		switched->databases[switched->count++] = database;
	else
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("start_worker() and stop_worker() can switch at most %d databases",
				   MAX_SWITCHED_DATABASES),
			errhint(
				"Add delta_load to shared_preload_libraries, and set delta_load.paused for single databases."));
	crash_save_switched(switched);
	board_note_change(board, database);
}

/* Has the scheduler survey the database again. The caller holds the lock exclusively. */
void
board_note_change(Board *board, Oid database)
{
	if (board->changes <= MAX_CHANGED_DATABASES &&
		position_among(board->changed, board->changes, database) < 0)
	{
		if (board->changes < MAX_CHANGED_DATABASES)
			board->changed[board->changes] = database;
		board->changes++;
	}
	if (board->scheduler)
		SetLatch(board->scheduler);
}
