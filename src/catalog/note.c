/*
 * Notes that tell a load of values which have changed in rows that it has read. Whoever leaves one holds a
 * lock on the load's source, for which a run may be waiting, so it must not wait for the load's lock. It only
 * inserts, and only the holder of the load's lock deletes.
 */
#include "delta_load.h"

#include "catalog/note.h"

static const Field note_fields[] = {
	FIELD(LoadNote, INT4, load_id),
	FIELD(LoadNote, BOOL, rewritten),
	FIELD(LoadNote, LIST, columns),
	{NULL, 0, 0},
};

static const RecordType note_type = {"note", sizeof(LoadNote), note_fields};

/* Leaves a note for the load. Returns false if the tables are still those of 0.1.0, which cannot hold it. */
bool
note_leave(int32 load_id, bool rewritten, List *columns)
{
	if (!catalog_is_updated())
		return false;
	record_save(&note_type, &(LoadNote){.load_id = load_id, .rewritten = rewritten, .columns = columns});
	return true;
}

static List *
all_notes(int32 load_id)
{
	return catalog_is_updated() ? record_find(&note_type, "note_load_id", Int32GetDatum(load_id)) : NIL;
}

/* Returns the load's notes, except those about changes that this transaction's snapshot cannot see. */
List *
notes_for(int32 load_id)
{
	List *notes = NIL;

	each (LoadNote, note, all_notes(load_id))
		if (!IsolationUsesXactSnapshot() || record_in_transaction_snapshot(&note_type, note))
			notes = lappend(notes, note);
	return notes;
}

/* Deletes a note that has been dealt with. The caller holds the load's lock. */
void
note_delete(LoadNote *note)
{
	record_delete(&note_type, note);
}

/* Deletes the notes of a load that is being dropped. */
void
notes_forget(int32 load_id)
{
	each (LoadNote, note, all_notes(load_id))
		note_delete(note);
}
