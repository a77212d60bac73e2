/* Shared memory that needs no preloading. */
#ifndef DELTA_LOAD_MONITOR_SEGMENT_H
#define DELTA_LOAD_MONITOR_SEGMENT_H

extern void *segment_find_or_allocate(const char *name, size_t size, bool *found);

#endif
