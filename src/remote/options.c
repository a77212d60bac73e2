/* What the local catalogs say about a foreign table, read the way postgres_fdw reads it. */
#include "delta_load.h"

#include <dlfcn.h>

#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "libpq-fe.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"

#include "remote/options.h"

/*
 * Returns the option of that name in a list of DefElem, or NULL. Where a name is repeated, the last one
 * counts.
 */
DefElem *
find_option(const List *options, const char *name)
{
	DefElem *found = NULL;

	each (DefElem, option, options)
		if (same_text(option->defname, name))
			found = option;
	return found;
}

/* Appends an option, which overrides any earlier one of that name. */
List *
add_option(List *options, const char *name, const char *value)
{
	return lappend(options, makeDefElem(pstrdup(name), (Node *) makeString(pstrdup(value)), -1));
}

static char *
option_or(const List *options, const char *name, const char *otherwise)
{
	DefElem *option = find_option(options, name);

	return option ? defGetString(option) : pstrdup(otherwise);
}

/*
 * Says whether the server's wrapper is postgres_fdw. A wrapper can have any name; its handler says what it
 * is.
 */
bool
is_postgres_fdw_server(Oid server)
{
	Oid handler = GetForeignDataWrapper(GetForeignServer(server)->fdwid)->fdwhandler;
	char *library = NULL;
	char *symbol = NULL;

	if (OidIsValid(handler))
		fmgr_symbol(handler, &library, &symbol);
	return same_text(symbol, "postgres_fdw_handler");
}

/*
 * Says whether the relation can be read over a connection of our own. A table with local children does not
 * count, since only this server can add their rows.
 */
bool
is_postgres_fdw_table(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE &&
		   find_inheritance_children(relid, NoLock) == NIL &&
		   is_postgres_fdw_server(GetForeignTable(relid)->serverid);
}

/* Returns the foreign table's name on its server, qualified and quoted. */
char *
remote_table_name(Oid relid)
{
	List *options = GetForeignTable(relid)->options;

	return quote_qualified_identifier(
		option_or(options, "schema_name", get_namespace_name(get_rel_namespace(relid))),
		option_or(options, "table_name", get_rel_name(relid)));
}

/* Returns the other server's names of the foreign table's columns, in step with *local_names. */
List *
remote_column_names(Oid relid, List **local_names)
{
	List *names = NIL;

	*local_names = column_names(columns_of_relation(relid));
	each (char, name, *local_names)
		names = lappend(
			names, option_or(GetForeignColumnOptions(relid, get_attnum(relid, name)), "column_name", name));
	return names;
}

/* Says whether the libpq that is loaded has this option, and postgres_fdw would pass it on. */
static bool
is_libpq_option(const char *keyword)
{
	static PQconninfoOption *defaults;

	if (defaults == NULL && (defaults = PQconndefaults()) == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("could not get libpq's connection options"));
	for (const PQconninfoOption *option = defaults; option->keyword; option++)
		if (same_text(option->keyword, keyword))
			return strchr(option->dispchar, 'D') == NULL && strncmp(keyword, "oauth_", strlen("oauth_")) != 0;
	return false;
}

/*
 * A libpq that is newer than the server may have options that are unsafe inside a server. The list of safe
 * ones came in minor releases, so it is looked up in the running server, whichever one this library was built
 * against.
 */
static void
check_safe_in_server(const char *keyword)
{
	bool (*is_safe)(const char *) =
		(bool (*)(const char *)) dlsym(RTLD_DEFAULT, "libpqsrv_is_valid_proxy_option");

	if (is_safe && !is_safe(keyword))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to set connection option \"%s\"", keyword));
}

/* Returns the options of a server and user mapping that are meant for libpq, with ours added. */
List *
libpq_options(const ForeignServer *server, const UserMapping *mapping)
{
	List *options = NIL;

	each (DefElem, option, list_concat_copy(server->options, mapping->options))
	{
		if (!is_libpq_option(option->defname))
			continue;
		check_safe_in_server(option->defname);
		options = lappend(options, option);
	}
	options = add_option(options, "fallback_application_name", EXTENSION_NAME);
	return add_option(options, "client_encoding", GetDatabaseEncodingName());
}
