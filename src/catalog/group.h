/* Finding the loads of a group. */
#ifndef DELTA_LOAD_CATALOG_GROUP_H
#define DELTA_LOAD_CATALOG_GROUP_H

#include "catalog/definition.h"

extern int definitions_by_name(const ListCell *a, const ListCell *b);
extern List *group_members(const char *group);
extern char *group_named(const char *typed);
extern void report_missing_group(const char *name);
extern void group_check_owners(const char *group, const List *members);

#endif
