/* Judging whether a publication gives the log the key of every change to a source. */
#ifndef DELTA_LOAD_LOGICAL_VERDICT_H
#define DELTA_LOAD_LOGICAL_VERDICT_H

#include "logical/publication.h"

/* What is needed to judge a publication, and no longer. */
typedef struct Judging
{
	Published *publication;
	const Source *source;
	PublishedTable *root; /* the source itself */
	List *keyed;          /* PublishedTable: those whose replica identity has to hold the key */
	const char *name;     /* the publication's, quoted */
	bool via_root;        /* it has publish_via_partition_root */
	char *omitted;        /* the operations that it leaves out, or NULL */
	char *similar;        /* a publication whose name differs only in case, or NULL */
	int version;          /* of the server */
} Judging;

extern void judge_publication(const Judging *judging, OwnKey own);

#endif
