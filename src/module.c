/* What happens when the server loads the library. */
#include "delta_load.h"

#include "api/define.h"
#include "neighbours/split.h"
#include "run/rebind.h"
#include "run/run.h"
#include "run/store.h"
#include "worker/board.h"
#include "worker/control.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

/*
 * Defines the settings, and registers the scheduler if the library is preloaded. Otherwise the library may be
 * newer than a running scheduler's, and attaching to the board is what replaces that one.
 */
void
_PG_init(void)
{
	settings_define();
	statement_hook = run_if_distributed;
	redefine_hook = redefine_for_tables;
	load_recovered_hook = scheduler_wake;
	if (IsBinaryUpgrade)
		return;
	if (process_shared_preload_libraries_in_progress)
		scheduler_preload();
	else if (IsUnderPostmaster)
		board_attach();
}
