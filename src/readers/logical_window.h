/* Reading the rows whose keys a logical load finds in its queue. */
#ifndef DELTA_LOAD_READERS_LOGICAL_WINDOW_H
#define DELTA_LOAD_READERS_LOGICAL_WINDOW_H

#include "logical/feed.h"
#include "logical/key_queue.h"
#include "readers/subscription.h"

/* The position of a logical load in one shard. Its horizon, capture_from, is a snapshot of the source. */
typedef struct LogPosition
{
	CapturePosition capture; /* capture_to is not used, since the queue has what is left of a window */
	List *published;         /* the fingerprint of logical/continuity.c */
} LogPosition;

/* What a run knows of a shard. The window lies between the position's horizon and the run's snapshot. */
typedef struct LogWindow
{
	Feed *feed; /* NULL if the run has no use for one */
	KeyQueue queue;
	const SourceSnapshot *from; /* NULL until the first batch of a first load or reload has been read */
	const SourceSnapshot *to;   /* NULL if the log is not read, or cannot be */
	int64 changes;              /* repeats included */
	bool truncated;
	bool lacks_keys;
} LogWindow;

#define log_window(shard) ((LogWindow *) (shard)->plan)

extern void window_sum_up(LogWindow *window);
extern void window_add_table(LogWindow *window, const Source *source, Oid relid);
extern void logical_read(Reading *reading, Shard *shard);
extern void window_list_changes(const LogWindow *window, const Load *load, const Source *source,
								RowCallback on_row, void *arg);

#endif
