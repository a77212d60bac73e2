/*
 * Asking a mirror's server at once what the definitions of its new loads will ask one by one; see
 * remote/preview.c. A wrong guess only costs time. The caller acts as the mirror's owner.
 */
#include "delta_load.h"

#include "foreign/foreign.h"

#include "logical/publication.h"
#include "mirror/rehearsal.h"
#include "remote/preview.h"
#include "remote/query.h"
#include "source/premises.h"

/* Asks ahead for the description and the premises of a table. `subject` stands for its foreign table. */
static void
ask_about(const Mirror *mirror, const RemoteTable *table, Remote *remote, Oid subject)
{
	Source source = {.relid = subject,
					 .remote = remote,
					 .name = quote_qualified_identifier(mirror->source_schema, table->name),
					 .origin = table->origin};
	List *names = NIL;

	each (RemoteColumn, column, readable_columns(table))
	{
		ColumnFacts *facts = palloc0(sizeof(ColumnFacts));

		facts->name = facts->real_name = column->name;
		source.facts = lappend(source.facts, facts);
		names = lappend(names, column->name);
	}
	source_ask_about(&source);
	if (mirror->publication)
		publication_ask_ahead(&source, mirror->publication);
	(void) premises_of(&source, "", names, table->keys ? linitial(table->keys) : NIL, source_ask_alike);
}

/* Calls `action`, which is expected to define a load for each of the RemoteTables. */
void
with_rehearsal(const Mirror *mirror, const List *tables, void (*action)(void *), void *arg)
{
	if (list_length(tables) < 2)
	{
		action(arg);
		return;
	}

	Connections *connections = connections_create();
	Remote *remote = remote_connect_to_server(get_foreign_server_oid(mirror->server, false), connections);

	each (RemoteTable, table, tables)
		ask_about(mirror, table, remote, index_of(table) + 1);
	remote_send_queued(remote);

	/* The loads take the connection over from those that are kept. */
	connections_close(connections);
	preview_during(remote, action, arg);
}
