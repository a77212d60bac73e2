/* Turning the messages of pgoutput into changed keys. */
#ifndef DELTA_LOAD_LOGICAL_PROTOCOL_H
#define DELTA_LOAD_LOGICAL_PROTOCOL_H

#include "utils/hsearch.h"

#include "logical/key_queue.h"

/* The messages of one peek. */
typedef struct Stream
{
	XLogRecPtr from; /* commits that begin before this are known already */
	LogEnd end;
	int encoding; /* of the texts in the messages */

	int64 messages;
	bool has_queued;            /* some change was wanted */
	XLogRecPtr last_commit_end; /* invalid before the first */

	/* The rest is private to protocol.c. */
	HTAB *tables;
	XLogRecPtr commit; /* of the transaction that is being sent; invalid between two */
	uint64 xid;
} Stream;

extern Stream *stream_create(XLogRecPtr from, LogEnd end);
extern void stream_route(Stream *stream, Oid relid, const List *key_names, const List *key_numbers,
						 XLogRecPtr from, QueueWriter *writer);
extern void stream_take(Stream *stream, StringInfo message);
extern void stream_finish(const Stream *stream);

#endif
