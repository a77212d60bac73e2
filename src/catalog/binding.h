/* The names by which a load with by_name finds its tables. */
#ifndef DELTA_LOAD_CATALOG_BINDING_H
#define DELTA_LOAD_CATALOG_BINDING_H

#include "catalog/definition.h"

/* The members of a definition for one table that can be found by its name. */
typedef struct BoundTable
{
	const char *option;
	Oid *relid;
	List **binding; /* NIL unless the load goes by a name */
} BoundTable;

extern List *bound_tables(const Definition *def);
extern bool binding_names(const List *binding, Oid relid);
extern bool lacks_bindings(const Definition *def);
extern void bindings_peek(Definition *def);
extern void bindings_resolve(Definition *def);
extern void bindings_update(Definition *def, const Definition *before);

#endif
