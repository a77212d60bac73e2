/* Decoding a feed into the queues of its members. */
#ifndef DELTA_LOAD_LOGICAL_DECODING_H
#define DELTA_LOAD_LOGICAL_DECODING_H

#include "logical/interest.h"
#include "logical/key_queue.h"

extern bool decoding_step(Feed *feed, const Source *source);
extern void decoding_join(Feed *feed, const Definition *def, const Source *source,
						  const Published *publication);
extern void decoding_ask_ahead(Feed *feed, const Source *source);
extern const SourceSnapshot *decode_to_snapshot(Feed *feed, const Source *source, KeyQueue *looker);

#endif
