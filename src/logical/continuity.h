/* Whether the log has all that happened to a source between two runs. */
#ifndef DELTA_LOAD_LOGICAL_CONTINUITY_H
#define DELTA_LOAD_LOGICAL_CONTINUITY_H

#include "logical/publication.h"

/* Reasons for a gap that a stored interest can show too. Each takes the name of its object. */
#define GAP_OTHER_TABLE "%s is not the table that was read before"
#define GAP_OTHER_PUBLICATION "publication \"%s\" was altered or made anew"
#define GAP_OTHER_IDENTITY "the replica identity of table %s was changed"

/* What a load knows of the time since it stored a fingerprint. */
typedef struct Past
{
	List *fingerprint;  /* NIL in a first load or reload */
	uint64 floor;       /* the xmin of a snapshot under which that fingerprint held, or 0 */
	bool truncated;     /* the log shows a TRUNCATE of the source since */
	bool takes_repeats; /* a row that is delivered again does no harm */
} Past;

/* Whether the log has all that happened to the source in that time. */
typedef struct Continuity
{
	char *gap;         /* why changes may be missing from it, or NULL */
	bool emptied;      /* rows may have gone without a trace, so keys have to be compared */
	List *joined;      /* PublishedTable: those whose rows are all new, and may not all be in the log */
	List *fingerprint; /* texts, to be stored with the position; they stay the same while nothing happens */
} Continuity;

extern Continuity publication_continuity(const Published *publication, const Source *source, Past past);

#endif
