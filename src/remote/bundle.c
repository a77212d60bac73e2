/*
 * A bundle is a list of questions that go to another server as one statement. A query about the catalogs
 * takes far longer to plan than to run, and a group asks the same ones about each of its tables. A prepared
 * statement would save that too, but would outlast a transaction that fails.
 */
#include "delta_load.h"

#include "utils/hsearch.h"

#include "remote/bundle.h"
#include "remote/literals.h"

/* Where the last question about a subject has gone. */
typedef struct Placed
{
	Oid subject; /* the hash key */
	int bundle;
} Placed;

/* Says whether two questions have the same query and values. The values tell most apart, and are short. */
bool
question_asks_same(const Question *a, const Question *b)
{
	if (a->count != b->count)
		return false;
	for (int i = 0; i < a->count; i++)
		if (!same_text(a->texts[i], b->texts[i]))
			return false;
	return same_text(a->sql, b->sql);
}

/* Returns the place of the last bundle that the question may join, or -1. `open` lists the places to try. */
static int
bundle_for(const Question *question, const List *bundles, const List *open)
{
	for (int i = list_length(open) - 1; i >= 0 && question->may_bundle; i--)
	{
		const List *bundle = list_nth(bundles, list_nth_int(open, i));

		if (((Question *) linitial(bundle))->sql == question->sql)
			return list_nth_int(open, i);
	}
	return -1;
}

/*
 * Shares questions out among bundles, in the order in which those have to run. A question may move forward,
 * but never past one about the same subject or about none, such as the start of a snapshot.
 */
List *
bundles_of(const List *questions)
{
	if (list_length(questions) == 1)
		return list_make1(list_copy(questions));

	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Placed), .hcxt = CurrentMemoryContext};
	HTAB *subjects = hash_create("delta_load subjects", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	List *bundles = NIL;
	List *open = NIL;

	each (Question, question, questions)
	{
		bool is_known;
		Placed *placed = hash_search(subjects, &question->subject, HASH_ENTER, &is_known);
		int place = bundle_for(question, bundles, open);

		if (place < 0 || (is_known && place <= placed->bundle))
		{
			place = list_length(bundles);
			bundles = lappend(bundles, NIL);
			if (question->may_bundle)
				open = lappend_int(open, place);
		}
		if (!OidIsValid(question->subject))
			open = NIL;

		ListCell *cell = list_nth_cell(bundles, place);

		lfirst(cell) = lappend(lfirst(cell), question);
		placed->bundle = place;
	}
	hash_destroy(subjects);
	return bundles;
}

/*
 * Appends the bundle's statement. For several questions that is:
 *
 *     SELECT asked.place, answer.*
 *     FROM (VALUES (0, <text>, ...), (1, <text>, ...)) AS asked(place, "$1", ...),
 *       LATERAL (<query> OFFSET 0) AS answer
 *
 * OFFSET makes the server run the query for each question in turn, so its rows keep their order.
 */
void
bundle_append_sql(StringInfo sql, const List *bundle)
{
	const Question *first = linitial(bundle);

	if (list_length(bundle) == 1)
	{
		appendStringInfoString(sql, with_literals(first->sql, first->count, first->texts));
		return;
	}

	const char **columns = palloc(first->count * sizeof(char *));

	appendStringInfoString(sql, "SELECT asked.place, answer.* FROM (VALUES ");
	each (Question, question, bundle)
	{
		Assert(question->count == first->count);
		appendStringInfo(sql, "%s(%d", index_of(question) > 0 ? ", " : "", index_of(question));
		for (int i = 0; i < first->count; i++)
			appendStringInfo(sql, ", %s::text",
							 question->texts[i] ? quote_literal_cstr(question->texts[i]) : "NULL");
		appendStringInfoChar(sql, ')');
	}
	appendStringInfoString(sql, ") AS asked(place");
	for (int i = 0; i < first->count; i++)
	{
		appendStringInfo(sql, ", \"$%d\"", i + 1);
		columns[i] = psprintf("asked.\"$%d\"", i + 1);
	}
	appendStringInfo(sql, "),\nLATERAL (%s OFFSET 0) AS answer",
					 with_expressions(first->sql, first->count, columns));
}

/* Gives each question its part of the rows that the bundle's statement has returned. */
void
bundle_share_rows(const List *bundle, List *rows)
{
	if (list_length(bundle) == 1)
	{
		((Question *) linitial(bundle))->rows = rows;
		return;
	}
	each (char *, row, rows)
	{
		int place = row[0] ? pg_strtoint32(row[0]) : -1;

		if (place < 0 || place >= list_length(bundle))
			elog(ERROR, "another server answered a question that was not asked");

		Question *question = list_nth(bundle, place);

		question->rows = lappend(question->rows, row + 1);
	}
}
