/* Writing a delta so that a row which the target refuses does not keep the others out. */
#ifndef DELTA_LOAD_RUN_PIECES_H
#define DELTA_LOAD_RUN_PIECES_H

#include "scan/sieve.h"
#include "writers/write.h"

/* A row of the delta that was not written. */
typedef struct Refused
{
	int64 place; /* among the rows of the delta, from 0 */
	Row row;
	char *error;
} Refused;

/* What write_in_pieces() is to do. */
typedef struct PieceWork
{
	Write *write;       /* has begun, and gets the counts; it writes no row itself */
	Spool *rows;        /* of the delta; those of a key are together if policy.replay_matters */
	const Sieve *sieve; /* knows the rows that are not to be tried; may be NULL */
	bool tries_whole;   /* there is hope that all others can be written at once */
	int64 limit;        /* once more rows than this are refused for good, the run fails */
} PieceWork;

extern List *write_in_pieces(PieceWork work);
extern void report_too_many_rejects(const Load *load, const char *error);

#endif
