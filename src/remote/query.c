/*
 * Asking another server questions, as many as possible in one message.
 *
 * Code that knows what it will ask says so with remote_ask_ahead(), which only queues the statement. When
 * anyone has to wait for the server, all that is queued goes in one message. remote_answer() later finds the
 * answer by the statement's text, or else asks then. So a wrong guess costs time and nothing else.
 *
 * Each question has a subject, the foreign table that it is about. The answers about one subject are always
 * computed in the order in which they are collected: collecting one discards those that were queued before
 * it, and asking something unforeseen discards them all. An answer can be older than the call that collects
 * it, though, so a question must not be asked ahead of a local event that it has to follow.
 */
#include "delta_load.h"

#include "remote/bundle.h"
#include "remote/farewell.h"
#include "remote/link.h"
#include "remote/literals.h"
#include "remote/message.h"
#include "remote/preview.h"
#include "remote/query.h"
#include "remote/session.h"

/*
 * Adds a question to the queue. It and its answer last as long as the connection's memory. The text of one
 * that may be bundled is not copied.
 */
static void
enqueue(Remote *remote, Question wanted)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(remote));
	Question *question = palloc(sizeof(Question));

	*question = wanted;
	question->sql = wanted.may_bundle ? wanted.sql : pstrdup(wanted.sql);
	question->texts = palloc(wanted.count * sizeof(char *));
	for (int i = 0; i < wanted.count; i++)
		question->texts[i] = wanted.texts[i] ? pstrdup(wanted.texts[i]) : NULL;
	remote->questions = lappend(remote->questions, question);
	MemoryContextSwitchTo(caller);
}

static List *
unanswered(const Remote *remote)
{
	List *waiting = NIL;

	each (Question, question, remote->questions)
		if (!question->answered)
			waiting = lappend(waiting, question);
	return waiting;
}

/* Sends statements within the snapshot's transaction, or else as a transaction of their own. */
static Reply
run_statements(Remote *remote, const char *sql)
{
	if (remote->in_snapshot)
		return message_exchange(remote, sql);

	char *message = session_own_transaction(remote, sql);
	Reply reply = message_exchange(remote, message);

	pfree(message);
	if (PQtransactionStatus(remote->conn) == PQTRANS_INERROR)
		end_transaction_quietly(remote->conn, "ROLLBACK");
	return reply;
}

/*
 * Does the same on a connection that may have been kept from an earlier run. Its first message begins with a
 * check. If that fails, we log in again and repeat the message, which so far only describes sources.
 */
static Reply
run_or_reopen(Remote *remote, const char *sql)
{
	if (!remote->unproven)
		return run_statements(remote, sql);
	Assert(!remote->in_snapshot);

	char *checked = psprintf("%s; %s", session_check_sql, sql);
	Reply reply = run_statements(remote, checked);

	pfree(checked);
	remote->unproven = false;
	if (reply.row_sets && session_renew_facts(remote, linitial(reply.row_sets)))
	{
		reply.row_sets = list_delete_first(reply.row_sets);
		return reply;
	}
	remote_reopen(remote);
	return run_statements(remote, sql);
}

/*
 * Gives the bundles of a message their parts of the reply.
 *
 * An error outside a snapshot rolls back the whole message, so the other questions stay unanswered and are
 * sent again. So are those of a bundle that has failed, each in a statement of its own, which shows whose
 * error it is. If the error `is_final`, the earlier answers in a snapshot hold, and all that follows fails.
 */
static void
share_out(Remote *remote, const List *bundles, Reply reply, bool is_final)
{
	int sets = list_length(reply.row_sets);
	int last = list_length(bundles) - 1;
	int failed = reply.failure ? Min(sets, last) : last + 1;

	if (reply.failure == NULL && last > 0 && sets + reply.copies != last + 1)
		elog(ERROR, "server \"%s\" gave %d answers to %d questions", remote->server_name, sets, last + 1);
	each (List, bundle, bundles)
	{
		int index = index_of(bundle);

		if (index > failed || (index < failed && reply.failure && !remote->in_snapshot))
			continue;
		if (index < failed && index < sets)
			bundle_share_rows(bundle, list_nth(reply.row_sets, index));
		each (Question, question, bundle)
		{
			question->may_bundle = false;
			question->answered = index < failed || is_final || list_length(bundle) == 1;
			if (index == failed && question->answered)
				question->failure = reply.failure;
		}
	}
}

/* Sends the questions in one message. That answers at least one, if only by an error, or undoes a bundle. */
static void
send_questions(Remote *remote, const List *questions)
{
	failure_raise(remote, remote->failure);

	MemoryContext work =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load message", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(work);
	List *bundles = bundles_of(questions);
	StringInfo sql = makeStringInfo();

	each (List, bundle, bundles)
	{
		appendStringInfoString(sql, index_of(bundle) > 0 ? "\n; " : "");
		bundle_append_sql(sql, bundle);
	}

	/* Answers that nobody waits for yet must outlast the caller's memory. */
	bool any_queued = list_member_ptr(remote->questions, linitial(questions));

	MemoryContextSwitchTo(any_queued ? GetMemoryChunkContext(remote) : caller);

	Reply reply = run_or_reopen(remote, sql->data);
	bool is_final = reply.failure && (remote->in_snapshot || PQstatus(remote->conn) == CONNECTION_BAD);

	if (is_final && any_queued)
		remote->failure = reply.failure;

	/* The server parses a whole message before it runs any of it, so such an error could be anyone's. */
	if (reply.failure && !reply.began && !is_final && list_length(questions) > 1)
	{
		each (Question, question, questions)
			send_questions(remote, list_make1(question));
	}
	else
		share_out(remote, bundles, reply, is_final);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(work);
}

/* Returns a question's rows, or raises its error. If it has to be sent, all that is queued goes with it. */
static List *
await_answer(Remote *remote, Question *question)
{
	while (!question->answered)
		send_questions(remote, list_append_unique_ptr(unanswered(remote), question));
	failure_raise(remote, question->failure);
	return question->rows;
}

/*
 * Queues a query that remote_answer() will probably be given, with the same arguments. It may run although
 * it is never collected, or not at all, so it may write only what is right in either case.
 */
void
remote_ask_ahead(Remote *remote, Oid subject, const char *sql, int count, const char **texts)
{
	Assert(OidIsValid(subject));
	enqueue(remote, (Question){.subject = subject, .sql = sql, .count = count, .texts = texts});
}

/*
 * Does the same for a query that is asked about many subjects, so that the server plans it once for all; see
 * bundle.c. `sql` is one SELECT without LIMIT that writes nothing, and takes its values as text. It is known
 * by its address, and has to last as long as the process.
 */
void
remote_ask_alike(Remote *remote, Oid subject, const char *sql, int count, const char **texts)
{
	Assert(OidIsValid(subject));
	enqueue(remote,
			(Question){.subject = subject, .sql = sql, .count = count, .texts = texts, .may_bundle = true});
}

/* Discards the questions about a subject up to and including `last`, or all of them if that is NULL. */
static void
discard_questions(Remote *remote, Oid subject, const Question *last)
{
	ListCell *cell;

	foreach (cell, remote->questions)
	{
		Question *question = lfirst(cell);

		if (question->subject == subject)
			remote->questions = foreach_delete_current(remote->questions, cell);
		if (question == last)
			break;
	}
}

/* Is remote_query() for a question about a foreign table, which may have been asked ahead. */
List *
remote_answer(Remote *remote, Oid subject, const char *sql, int count, const char **texts)
{
	Question fresh = {.subject = subject, .sql = sql, .count = count, .texts = texts};
	const Question *previewed = preview_find(remote, &fresh);

	Assert(OidIsValid(subject));
	if (previewed)
	{
		discard_questions(remote, subject, NULL);
		return previewed->rows;
	}
	each (Question, question, remote->questions)
		if (question->subject == subject && question_asks_same(question, &fresh))
		{
			List *rows = await_answer(remote, question);

			discard_questions(remote, subject, question);
			return rows;
		}
	discard_questions(remote, subject, NULL);
	return await_answer(remote, &fresh);
}

/*
 * Runs `sql` with the texts as $1, $2 and so on, and returns a char *[] for each row, so it is only for few
 * rows. SET LOCAL commands may precede the query. Outside remote_begin() it may write, and commits at once.
 * Nothing may be left in the session, since a pooler can give the next transaction another one.
 */
List *
remote_query(Remote *remote, const char *sql, int count, const char **texts)
{
	return await_answer(remote, &(Question){.sql = sql, .count = count, .texts = texts});
}

/* Has all queued questions answered. */
void
remote_send_queued(Remote *remote)
{
	for (List *waiting; (waiting = unanswered(remote)) != NIL;)
		send_questions(remote, waiting);
}

/* Says whether remote_begin() has been called, and remote_end() not yet. */
bool
remote_has_begun(const Remote *remote)
{
	return remote->in_snapshot;
}

/*
 * Queues the start of a read-only transaction, which is sent with the first question that runs in it. It
 * locks `tables`, which takes no snapshot, and then takes or imports one. Whoever exported a snapshot holds
 * the same locks and waits for us, so waiting behind a third party would be a deadlock that neither server
 * can see; like pg_dump's workers, we fail instead.
 */
void
remote_begin(Remote *remote, const List *tables, const char *snapshot_id)
{
	StringInfoData sql;

	Assert(!remote->in_snapshot);

	/* What was asked so far belongs before the snapshot. */
	remote_send_queued(remote);
	if (remote->unproven)
		(void) remote_query(remote, "SELECT", 0, NULL);
	initStringInfo(&sql);
	appendStringInfoString(&sql, session_begin_snapshot(remote));
	if (tables)
		appendStringInfo(&sql, "; LOCK TABLE %s IN ACCESS SHARE MODE%s", join_texts(tables, ", "),
						 snapshot_id ? " NOWAIT" : "");
	if (snapshot_id)
		appendStringInfo(&sql, "; SET TRANSACTION SNAPSHOT %s", quote_literal_cstr(snapshot_id));
	appendStringInfoString(&sql, "; SELECT");
	enqueue(remote, (Question){.sql = sql.data});
	remote->in_snapshot = true;
}

/* Commits the transaction of remote_begin(), if one is open, and discards all that was asked ahead. */
void
remote_end(Remote *remote)
{
	failure_raise(remote, remote->failure);
	remote->questions = NIL;
	if (remote->in_snapshot && PQtransactionStatus(remote->conn) != PQTRANS_IDLE)
		failure_raise(remote, message_exchange(remote, "COMMIT").failure);
	remote->in_snapshot = false;
}

/*
 * Starts a COPY TO STDOUT after remote_begin(). remote_next_copy_data() then fetches its data. `meanwhile`,
 * if given, is done while the server works on it.
 */
void
remote_start_copy(Remote *remote, const char *sql, const Meanwhile *meanwhile)
{
	Assert(remote->in_snapshot);
	if (meanwhile)
	{
		remote_send_queued(remote);
		failure_raise(remote, remote->failure);
		failure_raise(remote,
					  message_exchange_during(remote, with_literals(sql, 0, NULL), meanwhile).failure);
		return;
	}
	(void) remote_query(remote, sql, 0, NULL);
}
