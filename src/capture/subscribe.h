/* The functions through which a trigger load reads a capture, from this server or another. */
#ifndef DELTA_LOAD_CAPTURE_SUBSCRIBE_H
#define DELTA_LOAD_CAPTURE_SUBSCRIBE_H

#include "capture/horizon.h"

extern void capture_acknowledge(const Capture *capture, const char *reader_id, const char *read_to);
extern char *position_problem(const Capture *capture, const Subscription *subscription, const Horizon *from);

#endif
