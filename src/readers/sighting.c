/* The stored form of an xmin load's position: two arrays of text, in which a list is an array literal. */
#include "delta_load.h"

#include "readers/sighting.h"

static const Field xmin_fields[] = {
	SWEPT_FIELDS,
	FIELD(XminPosition, LIST, sighting),
	FIELD(XminPosition, LIST, remainder),
	{NULL, 0, 0},
};

const RecordType xmin_position_type = {"shard_position", sizeof(XminPosition), xmin_fields};

/* The items of shard_position.sighting. */
enum
{
	AT_ORIGIN,
	AT_RECOVERY,
	AT_START,
	AT_TABLES,
	AT_FILES,
	AT_FLOOR,
	AT_XMAX,
	AT_OPEN,
	AT_CEILING,
	AT_COVERED,
	AT_EXPIRY,
	AT_ROWS,
	AT_SUM,
	AT_IS_MIXED,
	SIGHTING_ITEMS
};

static int64
number_at(const List *items, int index)
{
	return strtoi64(list_nth(items, index), NULL, 10);
}

static char *
literal_of(const List *texts)
{
	return texts ? texts_to_literal(texts) : NULL;
}

/* Returns the position's sighting, or NULL if the shard has not been read. */
Sighting *
sighting_of(const XminPosition *position)
{
	const List *items = position->sighting;

	if (list_length(items) < SIGHTING_ITEMS)
		return NULL;

	Sighting *sighting = palloc(sizeof(Sighting));

	*sighting = (Sighting){.census = {.origin = list_nth(items, AT_ORIGIN),
									  .recovery = list_nth(items, AT_RECOVERY),
									  .start = list_nth(items, AT_START),
									  .tables = literal_to_texts(list_nth(items, AT_TABLES)),
									  .files = literal_to_texts(list_nth(items, AT_FILES)),
									  .view = {.xmax = number_at(items, AT_XMAX),
											   .open = literal_to_texts(list_nth(items, AT_OPEN))},
									  .floor = number_at(items, AT_FLOOR),
									  .ceiling = number_at(items, AT_CEILING)},
						   .rows = number_at(items, AT_ROWS),
						   .sum = number_at(items, AT_SUM),
						   .covered = number_at(items, AT_COVERED),
						   .expiry = number_at(items, AT_EXPIRY),
						   .is_mixed = is_true(list_nth(items, AT_IS_MIXED))};
	return sighting;
}

/* Puts a sighting into the position. The reading transaction is stored as an open one. */
void
sighting_keep(XminPosition *position, const Sighting *sighting)
{
	const Census *census = &sighting->census;
	List *open =
		census->view.own ? lappend(list_copy(census->view.open), census->view.own) : census->view.open;
	char *items[SIGHTING_ITEMS] = {[AT_ORIGIN] = census->origin,
								   [AT_RECOVERY] = census->recovery,
								   [AT_START] = census->start,
								   [AT_TABLES] = literal_of(census->tables),
								   [AT_FILES] = literal_of(census->files),
								   [AT_FLOOR] = int_text((int64) census->floor),
								   [AT_XMAX] = int_text((int64) census->view.xmax),
								   [AT_OPEN] = literal_of(open),
								   [AT_CEILING] = int_text((int64) census->ceiling),
								   [AT_COVERED] = int_text((int64) sighting->covered),
								   [AT_EXPIRY] = int_text((int64) sighting->expiry),
								   [AT_ROWS] = int_text(sighting->rows),
								   [AT_SUM] = int_text(sighting->sum),
								   [AT_IS_MIXED] = sighting->is_mixed ? "t" : "f"};

	position->sighting = NIL;
	for (int i = 0; i < SIGHTING_ITEMS; i++)
		position->sighting = lappend(position->sighting, items[i]);
}

/* Returns what batches have yet to deliver, or NULL if none is due. */
Remainder *
remainder_of(const XminPosition *position)
{
	const List *items = position->remainder;

	if (items == NIL)
		return NULL;

	Remainder *remainder = palloc(sizeof(Remainder));

	*remainder =
		(Remainder){number_at(items, 0), literal_to_texts(lsecond(items)), lthird(items), lfourth(items)};
	return remainder;
}

/* Puts a remainder, which may be NULL, into the position. */
void
remainder_keep(XminPosition *position, const Remainder *remainder)
{
	position->remainder = remainder
							  ? list_make4(int_text((int64) remainder->from), literal_of(remainder->tables),
										   remainder->after_tid, remainder->after_table)
							  : NIL;
}
