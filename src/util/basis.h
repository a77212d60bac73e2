/* Telling whether something that was worked out from the system catalogs still holds. */
#ifndef DELTA_LOAD_UTIL_BASIS_H
#define DELTA_LOAD_UTIL_BASIS_H

/* What a result rests on, besides all functions, types, operators, schemas, sequences and foreign servers. */
typedef struct Basis
{
	uint64 as_of; /* the number of invalidations that it has taken into account */
	List *relids; /* the relations; NIL stands for all */
} Basis;

extern Basis basis_for_scans(void);
extern Basis basis_for_statements(void);
extern bool basis_holds(Basis *basis);

#endif
