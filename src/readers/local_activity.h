/* The open transactions of this server, read from shared memory. */
#ifndef DELTA_LOAD_READERS_LOCAL_ACTIVITY_H
#define DELTA_LOAD_READERS_LOCAL_ACTIVITY_H

/* The columns of activity_sql. Those from AT_NAME on describe one transaction or session. */
enum
{
	AT_START,
	AT_CLOCK,
	AT_STANDBY,
	AT_REPLAYED,
	AT_XMIN,
	AT_NEXT_XID,
	AT_NAME,
	AT_WRITES,
	AT_WRITES_ANY,
	AT_PID,
	AT_BEGAN,
	AT_HIDDEN,
	AT_SELF,
	AT_PROBLEM /* only in citus_activity_sql: why a node's transactions are not known */
};

extern List *local_activity_rows(const List *relations);

#endif
