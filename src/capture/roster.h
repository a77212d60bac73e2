/* Finding, counting and naming the subscribers of a capture. */
#ifndef DELTA_LOAD_CAPTURE_ROSTER_H
#define DELTA_LOAD_CAPTURE_ROSTER_H

#include "capture/capture.h"
#include "catalog/definition.h"

/* Stated limits; docs/reference.md lists them. */
#define MAX_SUBSCRIBERS_PER_ROLE 1000 /* of one table */
#define MAX_LABEL_BYTES 1000

extern Subscription *subscription_of(const Capture *capture, const char *reader_id);
extern Capture *capture_subscribed(Oid source, const char *reader_id);
extern List *subscriptions_of(const Capture *capture);
extern void check_room_for_subscriber(const Capture *capture);
extern List *loads_reading(Oid relid);
extern List *possible_subscribers(const Capture *capture);
extern Definition *load_of_subscription(const List *loads, const Subscription *subscription);
extern List *subscriptions_by_label(const Capture *capture);

#endif
