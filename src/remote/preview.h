/* Answers that were fetched for many tables at once, before the loads that will ask for them are defined. */
#ifndef DELTA_LOAD_REMOTE_PREVIEW_H
#define DELTA_LOAD_REMOTE_PREVIEW_H

#include "remote/bundle.h"

extern void preview_during(const Remote *remote, void (*action)(void *), void *arg);
extern const Question *preview_find(const Remote *remote, const Question *question);

#endif
