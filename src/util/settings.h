/* The extension's own settings, and changing the server's for a while. */
#ifndef DELTA_LOAD_UTIL_SETTINGS_H
#define DELTA_LOAD_UTIL_SETTINGS_H

extern bool setting_fast_paths;
extern bool setting_paused;
extern int setting_max_workers;
extern int setting_run_timeout;
extern int setting_keep_runs;
extern int setting_standby_margin;
extern int setting_notice_interval;

extern void settings_define(void);
extern void set_for_now(const char *setting, const char *value);
extern bool output_is_portable(void);
extern void use_portable_output(void);

#endif
