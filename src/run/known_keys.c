/*
 * The keys that a command has been given. Where a reader only notices that rows have gone, a run compares the
 * source's keys with the target's. A command has no target that a run could read, so these stand in for it.
 *
 * A key is stored as an array literal of its columns. It is printed, read and compared as the load's owner,
 * and only the texts meet the private table. The caller holds the load's lock if anything is written.
 */
#include "delta_load.h"

#include "catalog/query.h"
#include "load/row.h"
#include "run/known_keys.h"

/* Keeps the index small however long a key is. */
#define DIGEST_SQL "left(encode(sha256(convert_to(spelling, getdatabaseencoding())), 'hex'), 32)::uuid"

static Spool *
spelling_spool(void)
{
	return spool_create(list_make1(make_column("spelling", TEXTOID)));
}

/* Runs a statement on the private table. It has the load's id as $1, and reads `spellings` as "keys". */
static void
run_on_spellings(const Load *load, const char *sql, Spool *spellings)
{
	Statement statement = catalog_statement(sql, TEXTS(int_text(load->def->load_id)));

	statement.inputs[0] = (Input){"keys", spellings};
	if (spellings->count > 0)
		catalog_run(statement);
	spool_end(spellings);
}

/* Passes each row of `from` through `convert`, which runs in a memory context of its own, into `to`. */
static void
convert_rows(Spool *from, Spool *to, Row (*convert)(Row row, const Spool *from, const Spool *to))
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load known key", ALLOCSET_DEFAULT_SIZES);
	Row row;

	for (spool_rewind(from); spool_next(from, &row); MemoryContextReset(row_context))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		spool_put(to, convert(row, from, to));
		MemoryContextSwitchTo(caller);
	}
	MemoryContextDelete(row_context);
}

static Row
spell_key(Row key, const Spool *from, const Spool *to)
{
	List *texts = NIL;
	Row spelling = make_row(1);

	each (Column, column, from->columns)
		texts = lappend(texts, key.nulls[index_of(column)]
								   ? NULL
								   : datum_to_text(key.values[index_of(column)], column->type));
	row_set(spelling, 0, CStringGetTextDatum(texts_to_literal(texts)));
	return spelling;
}

/* Returns the key's columns, followed by the spelling. */
static Row
read_key(Row spelling, const Spool *from, const Spool *to)
{
	int width = list_length(to->columns) - 1;
	Row key = make_row(width + 1);

	each (char, item, literal_to_texts(TextDatumGetCString(spelling.values[0])))
		if (item && index_of(item) < width)
			row_set(key, index_of(item),
					text_to_datum(item, ((Column *) list_nth(to->columns, index_of(item)))->type));
	row_set(key, width, spelling.values[0]);
	return key;
}

static Row
last_column(Row row, const Spool *from, const Spool *to)
{
	int last = list_length(from->columns) - 1;

	return (Row){row.values + last, row.nulls + last};
}

/* Notes the keys of the rows that the command is given. */
void
known_keys_add(const Load *load, Spool *keys)
{
	Spool *spellings = spelling_spool();

	convert_rows(keys, spellings, spell_key);
	run_on_spellings(load,
					 "INSERT INTO delta_load.known_key SELECT $1::int, " DIGEST_SQL
					 ", spelling FROM keys ON CONFLICT DO NOTHING",
					 spellings);
}

/* Returns the known keys, each followed by its spelling. */
static Spool *
read_known_keys(const Load *load, const List *columns)
{
	Spool *spellings = spelling_spool();
	Spool *known =
		spool_create(lappend(list_copy(columns), make_column(free_column(load, "spelling"), TEXTOID)));
	Statement statement =
		catalog_statement("SELECT spelling FROM delta_load.known_key WHERE load_id = $1::int",
						  TEXTS(int_text(load->def->load_id)));

	statement.on_row = spool_row;
	statement.arg = spellings;
	catalog_run(statement);
	convert_rows(spellings, known, read_key);
	spool_end(spellings);
	return known;
}

/* Returns the known keys that are not among the present ones, and with `forgets` takes them off the list. */
Spool *
known_keys_absent(const Load *load, Spool *present, bool forgets)
{
	Spool *known = read_known_keys(load, present->columns);
	Spool *lost = spool_create(known->columns);
	Spool *absent = spool_create(present->columns);
	char *match = NULL;

	each (Column, column, present->columns)
		match = sql_and(match, sql_equal(sql_column("known", column->name),
										 sql_column("present", column->name), column->type, true));
	sql_run((Statement){
		.sql = psprintf("SELECT * FROM known WHERE NOT EXISTS (SELECT FROM present WHERE %s)", match),
		.inputs = {{"known", known}, {"present", present}},
		.on_row = spool_row,
		.arg = lost});

	/* A key is known once for each way in which it has been spelled. */
	sql_run((Statement){
		.sql = psprintf("SELECT DISTINCT %s FROM lost", sql_names(column_names(present->columns), NULL)),
		.inputs = {{"lost", lost}},
		.on_row = spool_row,
		.arg = absent});
	if (forgets)
	{
		Spool *spellings = spelling_spool();

		convert_rows(lost, spellings, last_column);
		run_on_spellings(
			load,
			"DELETE FROM delta_load.known_key WHERE load_id = $1::int AND digest IN (SELECT " DIGEST_SQL
			" FROM keys)",
			spellings);
	}
	spool_end(known);
	spool_end(lost);
	return absent;
}
