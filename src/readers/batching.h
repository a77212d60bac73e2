/* Telling the user when batches will be slow. */
#ifndef DELTA_LOAD_READERS_BATCHING_H
#define DELTA_LOAD_READERS_BATCHING_H

#include "load/load.h"

extern void notice_slow_key_batches(const Load *load, const Source *source, const List *key);
extern void notice_slow_overtaken_batches(const Load *load);
extern void notice_slow_tied_batches(const Load *load, const Source *source);
extern void notice_slow_value_batches(const Load *load, const Source *source);

#endif
