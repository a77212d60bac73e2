/* A snapshot of another server, and the place in its log before which all commits of that snapshot lie. */
#ifndef DELTA_LOAD_LOGICAL_LOG_END_H
#define DELTA_LOAD_LOGICAL_LOG_END_H

#include "access/xlogdefs.h"

#include "source/source.h"

/* Ids have 64 bits here, and are those of top-level transactions. */
typedef struct SourceSnapshot
{
	char *text; /* as txid_current_snapshot() prints it */
	uint64 xmin;
	uint64 xmax;
	int count;
	uint64 *open; /* sorted */
} SourceSnapshot;

typedef struct LogEnd
{
	SourceSnapshot *snapshot;
	XLogRecPtr lsn; /* the end of a record; the log is flushed up to here */
} LogEnd;

extern SourceSnapshot *snapshot_from_text(const char *text);
extern bool snapshot_sees(const SourceSnapshot *snapshot, uint64 xid);
extern uint64 snapshot_widen(const SourceSnapshot *snapshot, TransactionId xid);
extern void log_end_ask_ahead(const Source *source);
extern LogEnd log_end_flushed(const Source *source);
extern XLogRecPtr log_end_now(const Source *source);

#endif
