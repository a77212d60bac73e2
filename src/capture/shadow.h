/* Writing and scanning shadow tables. */
#ifndef DELTA_LOAD_CAPTURE_SHADOW_H
#define DELTA_LOAD_CAPTURE_SHADOW_H

#include "capture/horizon.h"

/* It returns false if it needs no entries of later transactions in that era. They may still come. */
typedef bool (*EntryCallback)(const Entry *entry, void *arg);

extern int64 shadow_last_seq(void);
extern void shadow_write(Oid shadow, Operation operation, Datum keys);
extern void shadow_write_note(Oid shadow, Operation operation, const char *reason, const char *reader_id);
extern char *entry_addressee(const Entry *entry);
extern bool entry_concerns(const Entry *entry, const char *reader_id);
extern int64 entry_changes(const Entry *entry);
extern Oid shadow_index(Relation shadow);
extern void shadow_scan_after(Oid shadow, const Horizon *horizon, Snapshot snapshot, EntryCallback callback,
							  void *arg);
extern Horizon *horizon_of_snapshot(const Capture *capture, Snapshot snapshot);

#endif
