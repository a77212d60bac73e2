/* Sleeping in a backend. */
#ifndef DELTA_LOAD_UTIL_PAUSE_H
#define DELTA_LOAD_UTIL_PAUSE_H

extern void pause_for(long milliseconds);

#endif
