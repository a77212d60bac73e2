/*
 * The ledger of an xmin load. Above a snapshot's floor, an xmin does not tell whether the snapshot showed a
 * row: it may be that of a subtransaction, which no snapshot lists, or that of the reading transaction, which
 * goes on writing, or be left over in a frozen row. So the ledger lists the rows there by their places.
 *
 * An entry has the size of a digest: the xmin, the table's OID, the block and the offset, of four bytes each
 * with the highest first. Entries therefore sort as the source sorts those columns.
 */
#include "delta_load.h"

#include "common/hashfn.h"
#include "port/pg_bswap.h"

#include "readers/places.h"

/* The entries of so many neighbouring blocks share a chunk, so that a run rewrites few chunks. */
#define BLOCKS_PER_CHUNK 8

typedef struct Place
{
	TransactionId xmin;
	BlockNumber block;
	pg_uuid_t entry;
} Place;

/* Goes through the stored ledger beside rows that come in the order of their places. */
typedef struct Memory
{
	Spool *entries; /* NULL if no row is known */
	Row next;
	bool has_next;
	size_t compared; /* how many bytes of an entry count */
} Memory;

typedef struct Surveyor
{
	Memory memory;
	Sighting *now;
	Survey survey;
} Surveyor;

typedef struct Delivery
{
	Reading *reading;
	Memory memory;
} Delivery;

/* Reads the text that sql_place() gives. */
static Place
parse_place(const char *text)
{
	uint32 numbers[4];
	char *at = unconstify(char *, text);
	Place place;

	for (size_t i = 0; i < lengthof(numbers); i++)
		numbers[i] = pg_hton32((uint32) strtoul(at + strspn(at, " (,"), &at, 10));
	memcpy(place.entry.data, numbers, UUID_LEN);
	place.xmin = pg_ntoh32(numbers[0]);
	place.block = pg_ntoh32(numbers[2]);
	return place;
}

static Memory
memory_open(const Shard *shard, Recall recall)
{
	Memory memory = {.compared = recall == RECALL_PLACE ? UUID_LEN : sizeof(TransactionId) + sizeof(Oid)};

	if (recall == RECALL_NOTHING)
		return memory;
	memory.entries = ledger_read(swept_position(shard), WHOLE_LEDGER, LEDGER_DIGEST);
	memory.has_next = spool_next(memory.entries, &memory.next);
	return memory;
}

/* Does the ledger have the place? Each place that is asked about has to sort after the one before. */
static bool
memory_has(Memory *memory, const Place *place)
{
	for (; memory->has_next; memory->has_next = spool_next(memory->entries, &memory->next))
	{
		int order =
			memcmp(DatumGetPointer(memory->next.values[LEDGER_DIGEST]), place->entry.data, memory->compared);

		if (order >= 0)
			return order == 0;
	}
	return false;
}

/* Returns the expressions that put the source's rows in the order of their entries. */
static List *
place_order(const char *alias)
{
	return list_make3(psprintf("%s::pg_catalog.text::pg_catalog.int8", sql_column(alias, "xmin")),
					  sql_column(alias, "tableoid"), sql_column(alias, "ctid"));
}

/* Returns a scan of those tables of the source, whose conditions can use xmin, tableoid and ctid. */
SourceScan
scan_with_places(const Load *load, Source *source, const List *tables)
{
	SourceScan scan = scan_of(source);

	scan.with_xids = true;
	scan.where = sql_in_tables(load->source.alias, tables);
	return scan;
}

/* Passes on the rows of a query that runs on the source's server, under the run's snapshot. */
void
select_where_it_lives(Reading *reading, const Source *source, char *sql, List *columns, RowCallback on_row,
					  void *arg)
{
	Fetch fetch = {.source = unconstify(Source *, source), .inner = columns, .inner_sql = sql};

	fetch_rows(&fetch, scope_snapshot(reading->scope, source), on_row, arg);
}

static void
survey_place(Row row, void *arg)
{
	Surveyor *surveyor = arg;
	Sighting *now = surveyor->now;
	char *words = TextDatumGetCString(row.values[0]);
	Place place = parse_place(words);

	surveyor->survey.known += memory_has(&surveyor->memory, &place);
	if ((TransactionId) (place.xmin - now->census.floor) >= now->covered - now->census.floor)
		return;
	now->is_mixed |= now->census.view.own && TransactionIdIsCurrentTransactionId(place.xmin);
	ledger_put(surveyor->survey.ledger, &place.entry, (int32) (place.block / BLOCKS_PER_CHUNK));

	/*
	 * This is hashtext(), by which census_count() sums. If the two ever differed, runs would still be right,
	 * but never idle.
	 */
	now->sum += (int32) hash_bytes((unsigned char *) words, (int) strlen(words));
}

/*
 * Fetches the places of the rows that the stored ledger may know, and of those that the next has to hold. It
 * completes `now`. On a server without open transactions there are none, and nothing is asked.
 */
Survey
places_survey(Reading *reading, Shard *shard, const Sighting *then, Recall recall, Sighting *now)
{
	const char *alias = "source";
	Surveyor surveyor = {memory_open(shard, recall), now, {0, ledger_spool(LEDGER_CHUNK)}};
	char *wanted = NULL;

	if (now->covered > now->census.floor)
		wanted = sql_written_between(alias, now->census.floor, now->covered);
	if (recall != RECALL_NOTHING)
		wanted = psprintf("%s OR %s", sql_written_between(alias, then->census.floor, then->covered),
						  wanted ? wanted : "false");
	if (wanted)
		select_where_it_lives(reading, shard->source,
							  psprintf("SELECT %s AS place\nFROM %s AS %s\nWHERE %s\nORDER BY %s",
									   sql_place(alias), shard->source->name, alias,
									   sql_and(sql_in_tables(alias, now->census.tables), wanted),
									   join_texts(place_order(alias), ", ")),
							  list_make1(make_column("place", TEXTOID)), survey_place, &surveyor);
	spool_end(surveyor.memory.entries);
	return surveyor.survey;
}

/*
 * Passes a row to the sink unless the ledger knows it. A row that has left the filter is found later, when
 * the keys are compared.
 */
static void
deliver_row(Row row, void *arg)
{
	Delivery *delivery = arg;
	Reading *reading = delivery->reading;

	if (row_flag(row, extra_at(reading->load, EXTRA_OUTSIDE)))
		return;
	if (delivery->memory.has_next)
	{
		Place place = parse_place(TextDatumGetCString(row.values[extra_at(reading->load, SCAN_EXTRAS)]));

		if (memory_has(&delivery->memory, &place))
			return;
	}
	reading->budget -= reading->outline.limited && reading->budget > 0;
	reading->sink->put(row, reading->sink);
}

/* Passes the rows of a scan_with_places() to the sink, less those that the stored ledger knows. */
void
places_deliver(Reading *reading, Shard *shard, SourceScan scan, Recall recall)
{
	const char *alias = reading->load->source.alias;
	Delivery delivery = {reading, memory_open(shard, recall)};

	if (recall != RECALL_NOTHING)
	{
		Column *place = make_column("place", TEXTOID);

		place->sql = sql_place(alias);
		scan.carried = list_make1(place);
		scan.ordered = true;
		each (char, sql, place_order(alias))
		{
			scan.then_by = lappend(scan.then_by, make_column("order", InvalidOid));
			((Column *) llast(scan.then_by))->sql = sql;
		}
	}
	else if (scan_tuples_to_sink(reading, &scan))
		return;
	scan_run(reading, &scan, deliver_row, &delivery);
	spool_end(delivery.memory.entries);
}
