/* What happens when the server loads the library. */
#include "delta_load.h"

#include "utils/guc.h"

#include "run/run.h"
#include "worker/control.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	settings_define();
	load_recovered_hook = scheduler_wake;
	if (process_shared_preload_libraries_in_progress && !IsBinaryUpgrade)
		scheduler_preload();
}
