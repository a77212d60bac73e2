/*
 * Keeping the labels of an enum in step with those on the source. The caller acts as the mirror's owner.
 *
 * A renamed label looks like one that has gone and one that is new. So the mirror remembers each as its id on
 * the source, a space and its text.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "mirror/ddl.h"
#include "mirror/enums.h"

List *
labels_to_remember(const Inventory *inventory)
{
	List *entries = NIL;

	each (RemoteType, type, inventory->types)
		each (char, id, type->label_ids)
			entries = lappend(entries, psprintf("%s %s", id, (char *) list_nth(type->labels, index_of(id))));
	return entries;
}

/* Returns the text that the label with this id had, or NULL if it is new. */
static char *
remembered_label(const List *remembered, const char *id)
{
	size_t length = strlen(id);

	each (char, entry, remembered)
		if (strncmp(entry, id, length) == 0 && entry[length] == ' ')
			return entry + length + 1;
	return NULL;
}

static List *
labels_of(Oid local)
{
	List *labels = NIL;

	each (char *, row,
		  catalog_query("SELECT enumlabel FROM pg_enum WHERE enumtypid = $1::oid ORDER BY enumsortorder",
						TEXTS(int_text(local))))
		labels = lappend(labels, row[0]);
	return labels;
}

/*
 * Renames the labels that the source has renamed, unless a text has passed from one label to another. Rows
 * that a run has brought since may have that text in its new meaning, which a rename would change. Then the
 * labels only get added, and the loads reload, as they do after any rename.
 */
void
enum_follow_renames(Oid local, const RemoteType *type, const List *remembered)
{
	List *present = labels_of(local);
	List *commands = NIL;

	each (char, id, type->label_ids)
	{
		char *before = remembered_label(remembered, id);
		char *now = list_nth(type->labels, index_of(id));

		if (before == NULL || same_text(before, now) || !has_text(present, before))
			continue;
		if (has_text(type->labels, before) || has_text(present, now))
			return;
		commands = lappend(commands, psprintf("ALTER TYPE %s RENAME VALUE %s TO %s", sql_type(local, -1),
											  quote_literal_cstr(before), quote_literal_cstr(now)));
	}
	each (char, command, commands)
		run_ddl("%s", command);
}

/* Says whether the labels that both enums have are in the same order. */
bool
enum_has_order_of(Oid local, const RemoteType *type)
{
	int last = -1;

	each (char, label, labels_of(local))
	{
		int place = text_position_in(type->labels, label);

		if (place >= 0 && place < last)
			return false;
		last = Max(last, place);
	}
	return true;
}

/* Adds the missing labels, each in its place. Returns whether there were any. */
bool
enum_add_labels(Oid local, const RemoteType *type)
{
	List *present = labels_of(local);
	char *place = present ? psprintf(" BEFORE %s", quote_literal_cstr(linitial(present))) : "";
	bool added = false;

	each (char, label, type->labels)
	{
		if (!has_text(present, label))
		{
			run_ddl("ALTER TYPE %s ADD VALUE %s%s", sql_type(local, -1), quote_literal_cstr(label), place);
			added = true;
		}
		place = psprintf(" AFTER %s", quote_literal_cstr(label));
	}
	return added;
}
