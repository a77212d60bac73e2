/* Notes that other transactions leave for the next run of a load. */
#ifndef DELTA_LOAD_CATALOG_NOTE_H
#define DELTA_LOAD_CATALOG_NOTE_H

#include "catalog/record.h"

typedef struct LoadNote
{
	Stored stored;
	int32 load_id;
	bool rewritten; /* ALTER TABLE computed the values; if false, a load upstream filled them in */
	List *columns;  /* the names of the source columns; NIL if any of them may be concerned */
} LoadNote;

extern bool note_leave(int32 load_id, bool rewritten, List *columns);
extern List *notes_for(int32 load_id);
extern void note_delete(LoadNote *note);
extern void notes_forget(int32 load_id);

#endif
