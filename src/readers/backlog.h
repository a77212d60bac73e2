/* Going through a long tail in batches, without reading it again for each. */
#ifndef DELTA_LOAD_READERS_BACKLOG_H
#define DELTA_LOAD_READERS_BACKLOG_H

#include "readers/blocks.h"

typedef struct Backlog Backlog;

extern Backlog *backlog_begin(Reading *reading, const SweptPosition *position, Sweep *sweep);
extern bool backlog_resume(Backlog *backlog, LedgerPart *part);
extern void backlog_note(Backlog *backlog, Row place, int32 chunk);
extern void backlog_cut(Backlog *backlog, Row place, bool in_tail);
extern List *backlog_end(Backlog *backlog, const Blocks *blocks);

#endif
