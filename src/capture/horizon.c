/*
 * Horizons: the positions of subscribers. The stored form is "era xmax own_xid own_seq {open xids} {done
 * eras}". For a hypertable, the two numbers of its ChunkTally follow.
 */
#include "delta_load.h"

#include "access/transam.h"
#include "access/xlog.h"
#include "common/hashfn.h"
#include "lib/qunique.h"

#include "capture/horizon.h"

/* Returns the era of the entries that are written to a shadow table now. A restore changes it. */
int64
era_of(Oid shadow)
{
	uint64 parts[] = {GetSystemIdentifier(), MyDatabaseId, shadow};

	return (int64) hash_bytes_extended((unsigned char *) parts, sizeof(parts), 0);
}

/* Returns the place of the first member that is not below `number`. */
static int
place_in(const NumberSet *set, uint64 number)
{
	int low = 0;
	int high = set->count;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (set->numbers[middle] < number)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Says whether the number is in the set. */
bool
number_set_has(const NumberSet *set, uint64 number)
{
	int place = place_in(set, number);

	return place < set->count && set->numbers[place] == number;
}

/* Appends a number regardless of order. The caller ends with put_in_order(). */
static void
append_number(NumberSet *set, uint64 number)
{
	if (set->count == set->room)
	{
		set->room = Max(2 * set->room, 8);
		set->numbers = set->numbers ? repalloc(set->numbers, set->room * sizeof(uint64))
									: palloc(set->room * sizeof(uint64));
	}
	set->numbers[set->count++] = number;
}

/* Compares two members of a set, for qsort(). */
static int
compare_numbers(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) - (*(const uint64 *) a < *(const uint64 *) b);
}

/* Sorts the numbers and removes duplicates. */
static void
put_in_order(NumberSet *set)
{
	if (set->count < 2)
		return;
	qsort(set->numbers, set->count, sizeof(uint64), compare_numbers);
	set->count = (int) qunique(set->numbers, set->count, sizeof(uint64), compare_numbers);
}

/* Adds one number. That is quick if it is among the highest. */
void
number_set_add(NumberSet *set, uint64 number)
{
	if (number_set_has(set, number))
		return;

	int place = place_in(set, number);

	append_number(set, number);
	Assert(place < set->count && set->count <= set->room);
	memmove(&set->numbers[place + 1], &set->numbers[place], (set->count - 1 - place) * sizeof(uint64));
	set->numbers[place] = number;
}

/*
 * Returns a snapshot's transaction id with its epoch. No such id is more than half an epoch before `next`.
 */
static uint64
widen(TransactionId xid, FullTransactionId next)
{
	return U64FromFullTransactionId(next) - (uint32) (XidFromFullTransactionId(next) - xid);
}

/*
 * Returns the horizon of the transactions that had ended when the snapshot was taken. It has neither the
 * current transaction nor any other era.
 */
Horizon *
horizon_of_ended(const Capture *capture, Snapshot snapshot)
{
	uint64 own_xid = U64FromFullTransactionId(GetTopFullTransactionIdIfAny());
	Horizon *horizon = palloc0(sizeof(Horizon));
	FullTransactionId next = ReadNextFullTransactionId();

	horizon->era = era_of(capture->shadow);
	horizon->xmax = widen(snapshot->xmax, next);
	for (uint32 i = 0; i < snapshot->xcnt; i++)
		append_number(&horizon->open, widen(snapshot->xip[i], next));

	/* A snapshot never lists its own transaction, which may go on to write more entries. */
	if (own_xid != 0 && own_xid < horizon->xmax)
		append_number(&horizon->open, own_xid);
	put_in_order(&horizon->open);
	return horizon;
}

/* Returns a set in its stored form, such as "{1,2}". */
static char *
numbers_text(const NumberSet *set)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoChar(&text, '{');
	for (int i = 0; i < set->count; i++)
		appendStringInfo(&text, "%s" INT64_FORMAT, i > 0 ? "," : "", (int64) set->numbers[i]);
	appendStringInfoChar(&text, '}');
	return text.data;
}

/*
 * Returns the stored form. Whatever horizon_parse() accepts must read back, since writers parse it to trim.
 */
char *
horizon_text(const Horizon *horizon)
{
	char *text = psprintf(INT64_FORMAT " " INT64_FORMAT " " INT64_FORMAT " " INT64_FORMAT " %s %s",
						  horizon->era, (int64) horizon->xmax, (int64) horizon->own_xid, horizon->own_seq,
						  numbers_text(&horizon->open), numbers_text(&horizon->done_eras));

	if (horizon->chunks.last_id == 0)
		return text;
	return psprintf("%s " INT64_FORMAT " " INT64_FORMAT, text, horizon->chunks.last_id, horizon->chunks.hash);
}

/* Raises the error for a text that is no horizon. */
static void
report_malformed(void)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION), errmsg("malformed position of a reader"),
			errhint("Pass a position as capture_window returned it."));
}

/* Moves past the expected character, or raises an error if another one comes. */
static void
read_character(const char **text, char expected)
{
	if (**text != expected)
		report_malformed();
	(*text)++;
}

/* Reads a decimal number, without the spaces and plus sign that strtoi64() would accept. */
static int64
read_number(const char **text)
{
	char *end;

	if (!isdigit((unsigned char) (*text)[**text == '-']))
		report_malformed();
	errno = 0;

	int64 number = strtoi64(*text, &end, 10);

	if (errno != 0)
		report_malformed();
	*text = end;
	return number;
}

/* Reads a set in its stored form, and moves past it. */
static NumberSet
read_set(const char **text)
{
	NumberSet set = {0};

	read_character(text, '{');
	while (**text != '}')
	{
		CHECK_FOR_INTERRUPTS();
		if (set.count > 0)
			read_character(text, ',');
		append_number(&set, read_number(text));
	}
	read_character(text, '}');
	put_in_order(&set);
	return set;
}

/*
 * Parses a horizon, which may come from another server and list its numbers in any order. NULL gives NULL.
 */
Horizon *
horizon_parse(const char *text)
{
	if (text == NULL)
		return NULL;

	Horizon *horizon = palloc(sizeof(Horizon));
	int64 head[4];

	for (size_t i = 0; i < lengthof(head); i++)
	{
		head[i] = read_number(&text);
		read_character(&text, ' ');
	}
	*horizon = (Horizon){.era = head[0], .xmax = head[1], .own_xid = head[2], .own_seq = head[3]};
	horizon->open = read_set(&text);
	read_character(&text, ' ');
	horizon->done_eras = read_set(&text);
	if (*text == ' ')
	{
		read_character(&text, ' ');
		horizon->chunks.last_id = read_number(&text);
		read_character(&text, ' ');
		horizon->chunks.hash = read_number(&text);
	}
	read_character(&text, '\0');
	return horizon;
}

/* Cuts a set down to its lowest members, and frees the memory of the rest. */
static void
keep_lowest(NumberSet *set, int most)
{
	set->count = Min(set->count, most);
	if (set->room <= most)
		return;

	uint64 *all = set->numbers;

	set->room = set->count;
	set->numbers = memcpy(palloc(set->room * sizeof(uint64)), all, set->room * sizeof(uint64));
	pfree(all);
}

/* Bounds the horizon's size. It may have had fewer entries afterwards, but never more. */
void
horizon_shorten(Horizon *horizon)
{
	if (horizon->open.count > MAX_KEPT_OPEN)
		horizon->xmax = Min(horizon->xmax, horizon->open.numbers[MAX_KEPT_OPEN]);
	keep_lowest(&horizon->open, MAX_KEPT_OPEN);
	keep_lowest(&horizon->done_eras, MAX_KEPT_ERAS);
}

/* Says whether a subscriber at this horizon has had the entry. */
bool
horizon_has(const Horizon *horizon, const Entry *entry)
{
	if (entry->era != horizon->era)
		return number_set_has(&horizon->done_eras, entry->era);
	if (entry->xid == horizon->own_xid)
		return entry->seq <= horizon->own_seq;
	return entry->xid < horizon->xmax && !number_set_has(&horizon->open, entry->xid);
}

/* Takes the entry's transaction out of the horizon. Does nothing for an entry of another era. */
void
horizon_leave_out(Horizon *horizon, const Entry *entry)
{
	if (entry->era != horizon->era || !horizon_has(horizon, entry))
		return;

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(horizon));

	number_set_add(&horizon->open, entry->xid);
	MemoryContextSwitchTo(caller);
}

/* Takes the entry's transaction and all later ones out of the horizon, if they are of its era. */
void
horizon_end_before(Horizon *horizon, const Entry *entry)
{
	if (entry->era != horizon->era)
		return;
	horizon->xmax = Min(horizon->xmax, entry->xid);
	horizon->open.count = place_in(&horizon->open, horizon->xmax);
}

/*
 * Says whether `later` has had every entry that `earlier` has. Horizons of different eras cannot be
 * compared; then `earlier` counts as covered unless it is of the current era.
 */
bool
horizon_covers(const Horizon *later, const Horizon *earlier, int64 current_era)
{
	if (later->era != earlier->era)
		return earlier->era != current_era;
	for (int i = 0; i < later->open.count; i++)
	{
		uint64 xid = later->open.numbers[i];

		if (xid < earlier->xmax && !number_set_has(&earlier->open, xid) && xid != later->own_xid)
			return false;
	}
	return later->xmax >= earlier->xmax;
}
