/* Sending the parts of a statement to other nodes. */
#ifndef DELTA_LOAD_NEIGHBOURS_SENDING_H
#define DELTA_LOAD_NEIGHBOURS_SENDING_H

/* One statement, as it is taken apart. */
typedef struct Split
{
	const Statement *whole;
	List *inputs; /* Input *: its own, and then the images */
	bool explains;
	List *lines; /* if it explains, these describe what would be sent, and nothing is */
} Split;

extern uint64 send_part(Split *split, Statement part);
extern uint64 send_by_shard(Split *split, Statement part, Oid relid, int index);

#endif
