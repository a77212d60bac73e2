/* What captures do when the columns of their tables, or the types of those, are altered. */
#ifndef DELTA_LOAD_CAPTURE_ALTER_H
#define DELTA_LOAD_CAPTURE_ALTER_H

extern void captures_follow_rename(Oid relid, const char *old_name, const char *new_name);
extern void captures_follow_rewrite(Oid relid, const List *columns);
extern void watches_follow_new_values(Oid relid, const List *columns);
extern void watch_follow_dropped_column(Oid relid, const char *column);
extern void watches_follow_renamed_label(void);
extern void captures_renew_triggers(void);

#endif
