/* Horizons: the positions of subscribers. */
#ifndef DELTA_LOAD_CAPTURE_HORIZON_H
#define DELTA_LOAD_CAPTURE_HORIZON_H

#include "capture/capture.h"
#include "capture/entry.h"
#include "neighbours/timescale.h"

/* The longest horizon that is accepted as an argument. */
#define MAX_POSITION_BYTES 262144

/* Writers read all stored horizons when they trim, so only this much of each is kept. */
#define MAX_KEPT_OPEN 1000
#define MAX_KEPT_ERAS 100
#define MAX_KEPT_BYTES ((MAX_KEPT_OPEN + MAX_KEPT_ERAS + 5) * (MAXINT8LEN + 1))

/* A set of transaction ids or eras, in ascending order. */
typedef struct NumberSet
{
	uint64 *numbers;
	int count;
	int room; /* how many numbers are allocated */
} NumberSet;

/*
 * Which entries a subscriber has had. Transaction ids mean something only within an era: one shadow table in
 * one database of one cluster. Entries of other eras came with a restore, and are read all at once.
 */
typedef struct Horizon
{
	int64 era;           /* the era of the transaction ids below */
	uint64 xmax;         /* no transaction from this one on was had */
	NumberSet open;      /* the transactions below xmax that had not ended */
	uint64 own_xid;      /* the reading transaction itself, or 0 */
	int64 own_seq;       /* the last entry of that one that was had */
	NumberSet done_eras; /* other eras, all of whose entries were had */
	ChunkTally chunks;   /* of a hypertable, since no entry tells of a chunk that is dropped */
} Horizon;

extern int64 era_of(Oid shadow);
extern bool number_set_has(const NumberSet *set, uint64 number);
extern void number_set_add(NumberSet *set, uint64 number);
extern Horizon *horizon_of_ended(const Capture *capture, Snapshot snapshot);
extern char *horizon_text(const Horizon *horizon);
extern Horizon *horizon_parse(const char *text);
extern void horizon_shorten(Horizon *horizon);
extern bool horizon_has(const Horizon *horizon, const Entry *entry);
extern void horizon_leave_out(Horizon *horizon, const Entry *entry);
extern void horizon_end_before(Horizon *horizon, const Entry *entry);
extern bool horizon_covers(const Horizon *later, const Horizon *earlier, int64 current_era);

#endif
