/* The changed keys of a window that takes several batches, a page at a time. */
#ifndef DELTA_LOAD_READERS_PAGES_H
#define DELTA_LOAD_READERS_PAGES_H

#include "readers/netting.h"

/* The keys that a batch reads. */
typedef struct KeyPage
{
	MemoryContext context; /* holds the lists */
	List *arrays;          /* the literals for listed_keys(); NIL once the page has been delivered */
	List *last;            /* the last key, as a mark */
	bool impossible;       /* a key has a NULL, so that no mark can describe the end of a page */
} KeyPage;

extern bool page_prepare(KeyPage *page, Carried *carried, Reading *reading, const Netting *netting,
						 const CapturePosition *position, const char *to);

#endif
