/* The settings that ALTER ROLE and ALTER DATABASE give to a load's owner in the current database. */
#ifndef DELTA_LOAD_WORKER_ROLE_SETTINGS_H
#define DELTA_LOAD_WORKER_ROLE_SETTINGS_H

extern List *settings_of_server(void);
extern void settings_forget_role(const List *server_settings);
extern void settings_apply_role(Oid role);
extern uint64 settings_version(Oid role);
extern bool settings_say_paused(Oid role);

#endif
