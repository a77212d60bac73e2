/*
 * Judging a publication that logical/publication.c has read: choosing the key, and finding out whether the
 * log has that key for every change. If not, this says how to mend it. It asks no server.
 */
#include "delta_load.h"

#include "catalog/pg_class.h"

#include "logical/verdict.h"

/* Notes what is wrong. Returns true, for the checks below. */
static bool
refuse(const Judging *judging, char *problem, char *remedy)
{
	judging->publication->problem = problem;
	judging->publication->remedy = remedy;
	return true;
}

/* Returns a hint with a statement for the source's owner. */
static char *
advice(const char *statement)
{
	return psprintf("On the source's server, run: %s", statement);
}

/* Returns the first of the columns that is among the others, or NULL. */
static char *
first_among(const List *columns, const List *others)
{
	each (char, column, columns)
		if (has_text(others, column))
			return column;
	return NULL;
}

/* Returns the first table whose replica identity lacks a column of the key, or NULL. */
static PublishedTable *
table_without(const Judging *judging, const List *key)
{
	each (PublishedTable, table, judging->keyed)
		if (!table->logs_all && !has_all_texts(table->identity, key))
			return table;
	return NULL;
}

/* Returns the names that the source's server has for these columns. */
static List *
real_names(const Source *source, const List *names)
{
	List *real = NIL;

	each (char, name, names)
		real = lappend(real, source_facts(source, name)->real_name);
	return real;
}

/*
 * Returns the best key that every table's replica identity holds. If there is none, it returns the one that
 * the messages should be about.
 */
static List *
choose_key(const Judging *judging)
{
	const Source *source = judging->source;
	List *keys = list_make2(real_names(source, source->primary_key), judging->root->identity);
	List *guess = NIL;

	each (List, key, source->unique_keys)
		keys = lappend(keys, real_names(source, key));
	each (PublishedTable, table, judging->keyed)
		if (table->identity)
		{
			keys = lappend(keys, table->identity);
			break;
		}
	each (List, key, keys)
	{
		if (key && !table_without(judging, key) && !first_among(key, judging->root->generated))
			return key;
		guess = guess ? guess : key;
	}
	return guess;
}

/*
 * Takes a load's own key instead, if the log has it and the load cannot do with the best one. That is of use
 * under REPLICA IDENTITY FULL, where the source need not have any key.
 */
static void
consider_own_key(const Judging *judging, OwnKey own)
{
	Published *publication = judging->publication;

	each (char, name, own.columns)
		if (source_facts(judging->source, name) == NULL)
			return;

	List *key = real_names(judging->source, own.columns);

	if (key && !table_without(judging, key) && !first_among(key, judging->root->generated) &&
		(publication->key == NIL || (own.is_needed && !has_all_texts(publication->key, key))))
		publication->key = key;
}

/* Only a logged, ordinary table leaves its changes in the log. */
static bool
refuses_storage(const Judging *judging)
{
	if (judging->source->in_hypertable)
		return refuse(
			judging,
			psprintf(
				"%s has the rows of a hypertable, whose compression hides changes from the write-ahead log",
				judging->root->name),
			"Use delta type trigger, watermark or full.");
	each (PublishedTable, table, judging->publication->tables)
	{
		if (table->kind != RELKIND_RELATION)
			return refuse(judging,
						  psprintf("%s is a %s, whose changes are not in the write-ahead log", table->name,
								   table->kind == RELKIND_FOREIGN_TABLE ? "foreign table"
								   : table->kind == RELKIND_SEQUENCE    ? "sequence"
								   : table->kind == RELKIND_MATVIEW     ? "materialized view"
																		: "view"),
						  "Load the tables that hold its rows, or use another delta type.");
		if (!table->is_logged)
			return refuse(judging, psprintf("table %s is unlogged", table->name),
						  advice(psprintf("ALTER TABLE %s SET LOGGED;", table->name)));
	}
	return false;
}

/* This comes before any advice to publish a table, which would make its updates fail if it has no key. */
static bool
refuses_key(const Judging *judging)
{
	List *key = judging->publication->key;

	if (key == NIL)
		return refuse(judging, psprintf("table %s has no key for the write-ahead log", judging->root->name),
					  psprintf("Use delta type xmin, or run on the source's server: "
							   "ALTER TABLE %s ADD PRIMARY KEY (...);",
							   judging->root->name));

	PublishedTable *lacking = table_without(judging, key);

	if (lacking)
	{
		const Source *source = judging->source;
		bool has_primary_key = source->primary_key && source_is_unique(source, source->primary_key);

		return refuse(judging,
					  psprintf("the replica identity of table %s lacks the key (%s)", lacking->name,
							   sql_names(key, NULL)),
					  advice(psprintf("ALTER TABLE %s REPLICA IDENTITY %s;", lacking->name,
									  has_primary_key ? "DEFAULT" : "FULL")));
	}
	each (PublishedTable, table, judging->keyed)
		if (first_among(key, table->generated))
			return refuse(
				judging,
				psprintf("key column \"%s\" of table %s is generated, so the log lacks it",
						 first_among(key, table->generated), table->name),
				"Give the table a replica identity without generated columns, or use delta type xmin.");
	each (char, column, key)
		if (source_local_name(judging->source, column) == NULL)
			return refuse(judging,
						  psprintf("the foreign table lacks column \"%s\" of the replica identity", column),
						  "Add the column to the foreign table.");
	return false;
}

/* Returns the tables that the publication has to gain, as a list for SQL, or NULL. */
static char *
missing_tables(const Judging *judging)
{
	const PublishedTable *root = judging->root;
	List *tables = judging->publication->tables;
	List *names = NIL;

	each (PublishedTable, table, tables ? tables : list_make1(judging->root))
	{
		if (table->routes)
			continue;

		/* A partitioned table can be published since PostgreSQL 13, and then covers later partitions. */
		if (root->kind == RELKIND_PARTITIONED_TABLE && judging->version >= 130000)
			return root->name;
		names = lappend(names, psprintf("%s%s", list_length(tables) > 1 ? "ONLY " : "", table->name));
	}
	return names ? join_texts(names, ", ") : NULL;
}

/* The publication has to exist, and to send every change of every table. */
static bool
refuses_publication(const Judging *judging)
{
	const char *name = judging->publication->name;
	char *missing = missing_tables(judging);

	judging->publication->is_unusable = judging->publication->stamp == NULL || (judging->omitted && !missing);
	if (judging->publication->stamp == NULL)
		return refuse(judging, psprintf("publication \"%s\" does not exist in the source's database", name),
					  judging->similar
						  ? psprintf("Perhaps you meant \"%s\".", judging->similar)
						  : advice(psprintf("CREATE PUBLICATION %s FOR TABLE %s;", judging->name, missing)));
	if (missing)
		return refuse(judging, psprintf("publication \"%s\" does not include %s", name, missing),
					  advice(psprintf("ALTER PUBLICATION %s ADD TABLE %s;", judging->name, missing)));
	if (judging->omitted)
		return refuse(
			judging, psprintf("publication \"%s\" does not publish %s", name, judging->omitted),
			psprintf(
				"Use another publication. Or, if all its tables have a replica identity, run on "
				"the source's server: ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate');",
				judging->name));
	return false;
}

/* Others may rely on what a publication leaves out, so the advice is to make another. */
static bool
refuses_selection(const Judging *judging)
{
	const Published *publication = judging->publication;
	const char *name = publication->name;
	char *problem = NULL;

	each (PublishedTable, table, publication->tables)
	{
		char *column = first_among(publication->key, table->left_out);

		if (table->filtered)
			problem = psprintf("publication \"%s\" filters the rows of %s", name, table->filtered);
		else if (column)
			problem =
				psprintf("publication \"%s\" leaves out key column \"%s\" of %s", name, column, table->name);
		else if (table->is_above && judging->via_root)
			problem = psprintf("publication \"%s\" publishes %s only as a part of its partitioned table",
							   name, judging->root->name);
		if (problem)
			return refuse(judging, problem,
						  psprintf("Use another publication. On the source's server, run: "
								   "CREATE PUBLICATION %s FOR TABLE %s;",
								   quote_identifier(psprintf("%s_whole", name)), judging->root->name));
	}
	return false;
}

/* Sets the publication's key, and its problem and remedy if there are any. The first problem counts. */
void
judge_publication(const Judging *judging, OwnKey own)
{
	judging->publication->key = choose_key(judging);
	consider_own_key(judging, own);
	(void) (refuses_storage(judging) || refuses_key(judging) || refuses_publication(judging) ||
			refuses_selection(judging));
}
