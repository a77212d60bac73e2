/* Netting the queued changes of a logical load, and sending the keys back to the source in pages. */
#ifndef DELTA_LOAD_READERS_LOGICAL_KEYS_H
#define DELTA_LOAD_READERS_LOGICAL_KEYS_H

#include "logical/key_queue.h"
#include "readers/netting.h"

/* A window with more changes than this needs several pages. */
#define PAGE_KEYS 100000

typedef struct KeyList KeyList;

extern KeyList *keys_begin(const Netting *netting, bool may_be_split);
extern void keys_add(const KeyChange *change, void *list);
extern void keys_leave_out(const KeyChange *change, void *list);
extern bool keys_are_left(KeyList *keys);
extern char *keys_next_page(KeyList *keys, Params *params, int64 *budget);
extern char *keys_in_one_page(KeyList *keys, Params *params);
extern void keys_put_back(KeyList *keys, KeyQueue queue, int64 batch_size);
extern void keys_end(KeyList *keys);

#endif
