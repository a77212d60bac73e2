/* Acting as another role. An error undoes the switch with the (sub)transaction. */
#ifndef DELTA_LOAD_CATALOG_IDENTITY_H
#define DELTA_LOAD_CATALOG_IDENTITY_H

#include "catalog/definition.h"

/* The role, its restrictions and the level of settings from before a switch. */
typedef struct Acting
{
	Oid user;
	int security_context;
	int guc_level;
} Acting;

extern Acting act_as_owner(const Definition *definition);
extern Acting act_as_catalog_owner(void);
extern void act_end(Acting before);

#endif
