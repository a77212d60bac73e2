/* The extension's own settings, and changing the server's for a while. */
#include "delta_load.h"

#include "utils/float.h"
#include "utils/guc.h"

bool setting_fast_paths = true;
bool setting_paused = false;
int setting_max_workers = 4;
int setting_run_timeout = 0;
int setting_keep_runs = 30 * SECS_PER_DAY;
int setting_standby_margin = SECS_PER_MINUTE;
int setting_notice_interval = 3000;

/* Defines the settings, when the library is loaded. */
void
settings_define(void)
{
	DefineCustomBoolVariable("delta_load.fast_paths",
							 "Writes to simple targets directly instead of through SQL.", NULL,
							 &setting_fast_paths, true, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("delta_load.paused", "Stops the scheduler from starting runs.", NULL,
							 &setting_paused, false, PGC_SUSET, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("delta_load.max_workers", "Most scheduled runs at one time, over all databases.",
							NULL, &setting_max_workers, 4, 1, MAX_LOAD_WORKERS, PGC_SIGHUP, 0, NULL, NULL,
							NULL);
	DefineCustomIntVariable("delta_load.run_timeout", "Cancels a scheduled run that takes longer.",
							"Each batch counts on its own. 0 sets no limit.", &setting_run_timeout, 0, 0,
							INT_MAX, PGC_SUSET, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("delta_load.keep_runs", "How long delta_load.runs keeps a run.",
							"0 keeps all runs.", &setting_keep_runs, 30 * SECS_PER_DAY, 0, INT_MAX, PGC_SUSET,
							GUC_UNIT_S, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"delta_load.standby_margin",
		"Time allowed for transactions that a standby, or the lack of a right, hides from a watermark.", NULL,
		&setting_standby_margin, SECS_PER_MINUTE, 0, INT_MAX, PGC_USERSET, GUC_UNIT_S, NULL, NULL, NULL);
	DefineCustomIntVariable("delta_load.notice_interval",
							"Time between the notices in which a long run reports its progress.",
							"0 turns them off.", &setting_notice_interval, 3000, 0, INT_MAX, PGC_USERSET,
							GUC_UNIT_MS, NULL, NULL, NULL);
	MarkGUCPrefixReserved(EXTENSION_NAME);
}

/* Changes a setting until the current GUC nest level ends. */
void
set_for_now(const char *setting, const char *value)
{
	if (!same_text(GetConfigOption(setting, false, false), value))
		set_config_option(setting, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

/* Says whether values now print in a form that reads back the same under any settings. */
bool
output_is_portable(void)
{
	return DateStyle == USE_ISO_DATES && IntervalStyle == INTSTYLE_POSTGRES && extra_float_digits > 0;
}

/* Makes values print in such a form, until the current GUC nest level ends. */
void
use_portable_output(void)
{
	if (output_is_portable())
		return;
	set_for_now("DateStyle", "ISO");
	set_for_now("IntervalStyle", "postgres");
	set_for_now("extra_float_digits", "1");
}
