/* The calls that run a load, look ahead, or move its position. */
#ifndef DELTA_LOAD_API_CALLS_H
#define DELTA_LOAD_API_CALLS_H

#endif
