/* What a reader keeps from one batch to the next. */
#ifndef DELTA_LOAD_SCAN_CARRY_H
#define DELTA_LOAD_SCAN_CARRY_H

#include "catalog/definition.h"
#include "catalog/state.h"

/* What is kept for one shard. */
/* A worker that lets other loads take turns comes back to an unfinished one, so it keeps several. */
#define MAX_CARRIES 8

typedef struct Carried
{
	Oid shard;
	MemoryContext context; /* holds `data` and the spool */
	char *premise;         /* what the reader has derived them from */
	void *data;            /* the reader's own; NULL at first */
	Spool *waiting;        /* what later batches have to read, as text; NULL if there is no such list */
	int64 left;            /* how many of its rows have not been taken */
} Carried;

typedef struct Carry Carry;

extern Carry *carry_of(int32 load_id);
extern void carry_check(Carry *carry, const Definition *def, const State *state);
extern void carry_seal(Carry *carry, const Definition *def, const State *state);
extern void carry_clear(Carry *carry);
extern void carry_drop(Carry *carry);
extern void carry_drop_all(void);
extern Carried *carried_for(Carry *carry, Oid shard, const char *premise);
extern void carried_start_list(Carried *carried, int width);
extern void carried_end_list(Carried *carried);
extern void carried_put(Carried *carried, const List *texts);
extern List *carried_take(Carried *carried);

#endif
