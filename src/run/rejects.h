/* The option max_rejects: bad rows wait while the rest load. */
#ifndef DELTA_LOAD_RUN_REJECTS_H
#define DELTA_LOAD_RUN_REJECTS_H

#include "scan/sieve.h"
#include "writers/write.h"

extern Sieve *rejects_sieve(const Load *load);
extern void rejects_finish_write(Reading *reading, Write *write, Spool *keys);
extern void rejects_retry(const Load *load, RunRecord *record, State *state);
extern void rejects_add_to_pending(const Sieve *sieve, Spool *pending);
extern void rejects_check_extras(const Sieve *sieve, int64 pending, bool by_key);

#endif
