/* Sleeping in a backend. */
#include "delta_load.h"

#include "storage/latch.h"
#include "utils/wait_event.h"

#include "util/pause.h"

/* Sleeps for that long, or until the process is woken up. It can be cancelled. */
void
pause_for(long milliseconds)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
					 PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}
