/* Writing and scanning shadow tables. */
#ifndef DELTA_LOAD_CAPTURE_SHADOW_H
#define DELTA_LOAD_CAPTURE_SHADOW_H

#include "capture/horizon.h"

/* It returns false if it needs no entries of later transactions in that era. They may still come. */
typedef bool (*EntryCallback)(const Entry *entry, void *arg);

/* What a scan does with an item of the index. */
typedef enum Visit
{
	VISIT_ENTRY,      /* it fetches the entry, and passes it on if it is visible */
	SKIP_TRANSACTION, /* it leaves out the rest of that transaction */
	SKIP_ERA,         /* it leaves out that transaction and the later ones of its era */
} Visit;

/* Is asked about each item of the index, also one whose entry is deleted or not committed. */
typedef Visit (*VisitCallback)(int64 era, uint64 xid, void *arg);

extern int64 shadow_last_seq(void);
extern void shadow_write(Oid shadow, Operation operation, Datum keys);
extern void shadow_write_note(Oid shadow, Operation operation, const char *reason, const char *reader_id);
extern char *entry_addressee(const Entry *entry);
extern bool entry_concerns(const Entry *entry, const char *reader_id);
extern int64 entry_changes(const Entry *entry);
extern Oid shadow_index(Relation shadow);
extern void shadow_scan_after(Oid shadow, const Horizon *horizon, Snapshot snapshot, EntryCallback callback,
							  void *arg);
extern void shadow_walk_after(Oid shadow, const Horizon *horizon, Snapshot snapshot, VisitCallback visit,
							  EntryCallback callback, void *arg);
extern void shadow_walk_from(Oid shadow, uint64 xid, Snapshot snapshot, VisitCallback visit,
							 EntryCallback callback, void *arg);
extern Horizon *horizon_of_snapshot(const Capture *capture, Snapshot snapshot);

#endif
