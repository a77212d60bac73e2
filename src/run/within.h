/* The argument "within" of verify and repair, as a condition on each side of the comparison. */
#ifndef DELTA_LOAD_RUN_WITHIN_H
#define DELTA_LOAD_RUN_WITHIN_H

#include "load/load.h"

/* A condition on the target's columns, with the settings of the session in which it was typed. */
typedef struct TypedCondition
{
	char *text; /* NULL stands for all rows */
	char *time_zone;
	char *date_style;
} TypedCondition;

/* The "near" conditions hold for all rows of the range and maybe for others. NULL stands for all rows. */
typedef struct Within
{
	char *in_target;   /* a row of the target is in the range */
	char *in_delta;    /* a row of the delta is */
	char *time_zone;   /* in which those two have to be evaluated; NULL if the load's serves */
	char *near_target; /* holds in the load's time zone, like the next two */
	char *near_source; /* on the source's columns */
	char *near_remote; /* the part of that which means the same on another server */
} Within;

extern TypedCondition condition_as_typed(char *text);
extern Within within_resolve(const Load *load, TypedCondition typed);
extern int within_enter_zone(const Within *within);

#endif
