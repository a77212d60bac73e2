/*
 * Shared memory that needs no preloading. The segments are small enough for the slack that the server leaves
 * to libraries which are loaded late.
 */
#include "delta_load.h"

#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "monitor/segment.h"

/*
 * Returns the segment of that name, which is zeroed if *found is false. The caller holds AddinShmemInitLock.
 *
 * Returns NULL if the slack is used up, as it may be by the segments of earlier releases. ShmemInitStruct()
 * has released its lock and removed its entry when it raises that error, so no abort is needed.
 */
void *
segment_find_or_allocate(const char *name, size_t size, bool *found)
{
	MemoryContext caller = CurrentMemoryContext;
	uint32 holdoffs = InterruptHoldoffCount;
	void *volatile result = NULL;

	Assert(LWLockHeldByMeInMode(AddinShmemInitLock, LW_EXCLUSIVE));
	PG_TRY();
	{
		result = ShmemInitStruct(name, size, found);
		if (!*found)
			memset(result, 0, size);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (geterrcode() != ERRCODE_OUT_OF_MEMORY)
			PG_RE_THROW();
		FlushErrorState();
		/* Raising an error resets the count, but the caller still holds its lock. */
		InterruptHoldoffCount = holdoffs;
	}
	PG_END_TRY();
	return result;
}
