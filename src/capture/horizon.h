/* Readers' positions. */
#ifndef DELTA_LOAD_CAPTURE_HORIZON_H
#define DELTA_LOAD_CAPTURE_HORIZON_H

#include "capture/capture.h"
#include "capture/entry.h"

#define MAX_POSITION_BYTES 262144

/* Writers read all stored positions when they trim, so only this much of each is kept. */
#define MAX_KEPT_OPEN 1000

#define MAX_KEPT_ERAS 100

#define MAX_KEPT_BYTES ((MAX_KEPT_OPEN + MAX_KEPT_ERAS + 5) * (MAXINT8LEN + 1))

/* A set of transaction ids or eras, in ascending order. */
typedef struct NumberSet
{
	uint64 *numbers;
	int count;
	int room;
} NumberSet;

/*
 * Which entries a reader has had. Transaction ids mean something only within an era: one shadow table in one
 * database of one cluster. Entries of other eras came with a restore, and are read all at once.
 */
typedef struct Horizon
{
	int64 era;
	uint64 xmax;
	NumberSet open; /* the transactions below xmax that had not ended */
	uint64 own_xid; /* the reading transaction itself, up to own_seq */
	int64 own_seq;
	NumberSet done_eras;
} Horizon;

extern int64 era_of(Oid shadow);
extern void number_set_add(NumberSet *set, uint64 number);
extern Horizon *horizon_of_ended(const Capture *capture, Snapshot snapshot);
extern Horizon *horizon_of_snapshot(const Capture *capture, Snapshot snapshot);
extern char *horizon_text(const Horizon *horizon);
extern Horizon *horizon_parse(const char *text);
extern void horizon_shorten(Horizon *horizon);
extern bool horizon_has(const Horizon *horizon, const Entry *entry);
extern void horizon_leave_out(Horizon *horizon, const Entry *entry);
extern void horizon_end_before(Horizon *horizon, const Entry *entry);
extern bool horizon_covers(const Horizon *later, const Horizon *earlier, int64 current_era);

#endif
