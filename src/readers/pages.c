/*
 * The changed keys of a window that takes several batches. They are netted and sorted once, on the source's
 * server, and wait in the carry. Each batch then sends a page of them back, to be joined to the source.
 *
 * No mark can describe a page that ends at a key with a NULL. Such keys come first in a sweep, so a window
 * that has any is netted whole only until its sweep has a mark.
 *
 * A row of the list has the key's columns as the entries spell them, its net count, and the key as a mark.
 */
#include "delta_load.h"

#include "readers/pages.h"
#include "readers/sweep.h"

/* A page travels within a statement, so a very large batch_size gives smaller batches. */
#define MAX_PAGE_BYTES ((size_t) 32 * 1024 * 1024)

typedef struct Listing
{
	KeyPage *page;
	Carried *carried;
	List *columns; /* of the query */
} Listing;

/* Adds a key to the list. */
static void
list_key(Row row, void *arg)
{
	Listing *listing = arg;
	List *texts = NIL;

	listing->page->impossible |= memchr(row.nulls, true, list_length(listing->columns)) != NULL;
	if (listing->page->impossible)
		return;
	each (Column, column, listing->columns)
		texts = lappend(texts, datum_to_text(row.values[index_of(column)], column->type));
	carried_put(listing->carried, texts);
}

/*
 * Lists the keys of the window that lie above the position's mark, in order.
 *
 *     SELECT text_1, net, changed_id AS value_1 FROM (<changed keys>) AS source
 *     WHERE changed_id > $1 AND NOT (changed_id IS NULL) ORDER BY changed_id
 */
static void
list_keys(Listing *listing, Reading *reading, const Netting *netting, const CapturePosition *position,
		  const char *to)
{
	SourceScan scan = scan_of((Source *) netting->source);
	const char *alias = reading->load->source.alias;
	List *outputs = NIL;
	List *order = NIL;

	scan.values = changed_order(netting);
	each (char, name, lappend(list_copy(netting->texts), netting->net))
	{
		listing->columns = lappend(listing->columns, make_column(name, TEXTOID));
		outputs = lappend(outputs, psprintf("%s::pg_catalog.text", sql_column(alias, name)));
	}
	each (Column, value, scan.values)
	{
		Column *column = copy_column(value);

		column->name = list_nth(netting->changed, index_of(value));
		listing->columns = lappend(listing->columns, column);
		outputs = lappend(outputs, psprintf("%s AS %s", value->sql, quote_identifier(column->name)));
		order = lappend(order, value->sql);
	}

	char *keys = changed_keys(netting, scan.params, position->capture_from, to, true);
	char *tail = sql_in_tail(&scan, mark_of(&position->sweep));
	Fetch fetch = {.source = scan.source, .params = scan.params, .inner = listing->columns};

	fetch.inner_sql =
		psprintf("SELECT %s\nFROM (\n    %s) AS %s%s\nORDER BY %s", join_texts(outputs, ", "), keys,
				 quote_identifier(alias),
				 sql_where(tail ? psprintf("%s AND NOT (%s)", tail, sql_any_null(scan.values)) : NULL),
				 join_texts(order, ", "));
	carried_start_list(listing->carried, list_length(listing->columns));
	fetch_rows(&fetch, scope_snapshot(reading->scope, scan.source), list_key, listing);
}

/* Makes a page of up to `most` keys of the list, which is not empty. */
static void
turn_page(KeyPage *page, Carried *carried, int width, int64 most)
{
	List **items = palloc0((width + 1) * sizeof(List *));
	List *texts = NIL;
	size_t bytes = 0;

	Assert(carried->left > 0 && most > 0);
	for (int64 count = 0; count < most && carried->left > 0 && bytes < MAX_PAGE_BYTES; count++)
	{
		texts = carried_take(carried);
		for (int i = 0; i <= width; i++)
		{
			items[i] = lappend(items[i], list_nth(texts, i));
			bytes += strlen(llast(items[i])) + sizeof(Datum);
		}
	}

	List *arrays = NIL;

	for (int i = 0; i <= width; i++)
		arrays = lappend(arrays, texts_to_literal(items[i]));
	if (page->context == NULL)
		page->context = AllocSetContextCreate(carried->context, "delta_load page", ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(page->context);

	MemoryContext caller = MemoryContextSwitchTo(page->context);

	page->arrays = copy_texts(arrays);
	page->last = copy_texts(list_copy_tail(texts, width + 1));
	MemoryContextSwitchTo(caller);
}

/*
 * Gives `page` the keys for the next batch of the window that ends at `to`. If a key has several rows, a page
 * can last for several batches. Returns false if the batch has to net the whole window instead.
 */
bool
page_prepare(KeyPage *page, Carried *carried, Reading *reading, const Netting *netting,
			 const CapturePosition *position, const char *to)
{
	if (changed_order(netting) == NIL)
		return false;
	if (page->impossible && position->sweep.mark)
	{
		carried_end_list(carried);
		page->impossible = false;
	}
	if (carried->waiting == NULL)
		list_keys(&(Listing){page, carried, NIL}, reading, netting, position, to);
	if (page->impossible)
		return false;
	if (page->arrays == NIL && carried->left > 0)
		turn_page(page, carried, list_length(netting->key), reading->budget);
	return page->arrays != NIL;
}
