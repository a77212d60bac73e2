/* The transaction ids of a source's rows, here or on another server. */
#ifndef DELTA_LOAD_SOURCE_XIDS_H
#define DELTA_LOAD_SOURCE_XIDS_H

#include "source/source.h"

/* Which rows of some tables a snapshot shows, in terms of their xmin. Ids have 64 bits here. */
typedef struct XidView
{
	char *storage; /* a hash of the cluster and the tables' files; ids compare only while it stays the same */
	uint64 xmax;   /* no transaction from this one on had ended */
	List *open;    /* texts: the lower transactions that had not ended */
	char *own;     /* the reading transaction, which can write more rows; NULL if it has no id */
} XidView;

extern XidView *xid_view_take(const List *sources, Snapshot snapshot);
extern char *xid_view_to_text(const XidView *view);
extern XidView *xid_view_from_text(const char *text);
extern uint64 xid_limit(const XidView *then, const XidView *now);
extern char *sql_xid_age(uint64 xid);
extern char *sql_written_since(const char *alias, uint64 limit);
extern char *sql_written_between(const char *alias, uint64 from, uint64 to);
extern char *source_relation_with_xids(const Source *source);

#endif
