/* A replication slot on another server. Callers act as the load's owner, whose name is `load`. */
#ifndef DELTA_LOAD_LOGICAL_SLOT_H
#define DELTA_LOAD_LOGICAL_SLOT_H

#include "access/xlogdefs.h"

#include "remote/connection.h"
#include "remote/errand.h"

/* What a server shows of itself and of one slot. */
typedef struct SlotView
{
	char *system; /* its system identifier and the database's OID */
	char *timeline;
	XLogRecPtr flushed_to;
	int64 keep_limit;        /* max_slot_wal_keep_size in bytes; negative if there is none */
	char *started_at;        /* NULL if the server does not tell how it started */
	XLogRecPtr recovered_to; /* the end of the log at its last crash recovery; invalid after a clean start */
	XLogRecPtr checkpoint;

	bool exists;
	bool is_invalidated;
	char *user_pid; /* of the process that is using the slot; NULL if there is none */
	XLogRecPtr confirmed_to;
	XLogRecPtr restart_lsn;
} SlotView;

extern XLogRecPtr lsn_from_text(const char *text);
extern char *lsn_to_text(XLogRecPtr lsn);
extern char *slot_name_here(const char *token);
extern char *slot_drop_hint(const char *slot);
extern SlotView slot_view(Remote *remote, const char *slot, const char *load);
extern SlotView slot_view_when_free(Remote *remote, const char *slot, const char *load);
extern void slot_check_server(Remote *remote, bool needs_room, const char *load);
extern void slot_create(Remote *remote, Oid server_id, const char *slot, const char *load);
extern void slot_advance(Remote *remote, const char *slot, XLogRecPtr lsn);
extern void slot_drop(Remote *remote, const char *slot);
extern Errand slot_drop_errand(const Login *login, const char *server, const char *slot, const char *system);

#endif
