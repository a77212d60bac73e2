/* Writes of several loads that count as one statement. */
#ifndef DELTA_LOAD_WRITERS_JOINT_H
#define DELTA_LOAD_WRITERS_JOINT_H

#include "nodes/execnodes.h"

typedef struct Joint
{
	List *load_ids; /* of the loads whose writes it joins */

	/* The OIDs of foreign keys whose action is only checked, since the referring rows are written too. */
	List *checked_on_delete;
	List *checked_on_update;
	List *referred_tables; /* the OIDs of the tables that those keys refer to */
} Joint;

extern bool joint_only_checks(const Joint *joint, Oid constraint, bool on_update);
extern void fire_held_triggers(const Joint *joint);

#endif
