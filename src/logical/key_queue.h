/* The changed keys that have been decoded for a load and not yet delivered. */
#ifndef DELTA_LOAD_LOGICAL_KEY_QUEUE_H
#define DELTA_LOAD_LOGICAL_KEY_QUEUE_H

#include "catalog/record.h"
#include "logical/log_end.h"

typedef enum ChangeKind
{
	CHANGE_INSERT = 'I',
	CHANGE_UPDATE = 'U',
	CHANGE_DELETE = 'D',
	CHANGE_TRUNCATE = 'T',
	CHANGE_GAP = 'G',    /* the log had a change without its key */
	CHANGE_NETTED = 'N', /* all changes of a key within one window */
} ChangeKind;

/* The id of a change that a run has queued itself. It belongs to whichever window is read next. */
#define NO_TRANSACTION 0

typedef struct KeyChange
{
	uint64 xid;
	ChangeKind kind;
	int64 net; /* inserts less deletes */
	int width;
	const char *values[MAX_KEY_COLUMNS]; /* text forms, not terminated; NULL for NULL */
	int lengths[MAX_KEY_COLUMNS];
} KeyChange;

/* Takes a change. What it allocates is freed soon after. */
typedef void (*ChangeCallback)(const KeyChange *change, void *arg);

/* The queue of one shard of one load. */
typedef struct KeyQueue
{
	int32 load_id;
	Oid shard;
	Spool *unstored; /* if set, new entries go here instead of the table, and are read with those */
} KeyQueue;

/* Collects changes into entries. */
typedef struct QueueWriter
{
	KeyQueue queue;
	bool netted;
	int64 place; /* the next entry's place in the order of reading */
	uint64 xid;  /* that of the last change in `entry` */
	StringInfoData entry;
} QueueWriter;

extern Spool *queue_spool(void);
extern QueueWriter *queue_writer(KeyQueue queue, bool netted);
extern void queue_add(QueueWriter *writer, const KeyChange *change);
extern bool queue_entry_is_full(const QueueWriter *writer);
extern void queue_flush(QueueWriter *writer);
extern void queue_read(KeyQueue queue, const SourceSnapshot *from, const SourceSnapshot *to,
					   ChangeCallback on_change, void *arg);
extern bool queue_has_netted(KeyQueue queue);
extern int64 queue_take_netted(KeyQueue queue, int64 most, ChangeCallback on_change, void *arg);
extern void queue_trim(KeyQueue queue, const SourceSnapshot *horizon);
extern void queue_clear(KeyQueue queue);
extern void queue_clear_netted(KeyQueue queue);

#endif
