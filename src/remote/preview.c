/*
 * A mirror defines its loads one by one through the public interface, so their questions cannot share a
 * statement. It therefore asks them itself beforehand, and while it defines the loads those answers stand in
 * for the server's. They are no older than the inventory from which the tables are made, and each run asks
 * anew.
 */
#include "delta_load.h"

#include "remote/link.h"
#include "remote/preview.h"

/* The connection whose answers stand in, or NULL. It may have been closed. */
static const Remote *previewer;

/* Calls `action`. Meanwhile the uncollected answers of `remote` serve all connections of the same login. */
void
preview_during(const Remote *remote, void (*action)(void *), void *arg)
{
	const Remote *outer = previewer;

	previewer = remote;
	PG_TRY();
	{
		action(arg);
	}
	PG_FINALLY();
	{
		previewer = outer;
	}
	PG_END_TRY();
}

/* Returns the previewed question that asks the same, whatever its subject, or NULL if none has rows. */
const Question *
preview_find(const Remote *remote, const Question *question)
{
	if (previewer == NULL || remote->in_snapshot || previewer->mapping->umid != remote->mapping->umid ||
		previewer->mapping->userid != remote->mapping->userid)
		return NULL;
	each (Question, asked, previewer->questions)
		if (asked->rows && question_asks_same(asked, question))
			return asked;
	return NULL;
}
