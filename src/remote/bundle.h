/* Putting questions that differ only in their values into one statement. */
#ifndef DELTA_LOAD_REMOTE_BUNDLE_H
#define DELTA_LOAD_REMOTE_BUNDLE_H

#include "remote/message.h"

typedef struct Question
{
	Oid subject;     /* InvalidOid if nobody will collect the answer */
	const char *sql; /* exactly one of its statements returns rows, which is how a reply is shared out */
	int count;       /* of the texts, which are its $1, $2 and so on */
	const char **texts;
	bool may_bundle; /* see remote_ask_alike(); questions that are alike have the very same `sql` */
	bool answered;
	List *rows;
	Failure *failure; /* is raised when the answer is collected, and so under the name of the right load */
} Question;

extern bool question_asks_same(const Question *a, const Question *b);
extern List *bundles_of(const List *questions);
extern void bundle_append_sql(StringInfo sql, const List *bundle);
extern void bundle_share_rows(const List *bundle, List *rows);

#endif
