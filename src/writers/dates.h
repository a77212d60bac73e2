/* The dates that a history load has received, and that its target does not show. */
#ifndef DELTA_LOAD_WRITERS_DATES_H
#define DELTA_LOAD_WRITERS_DATES_H

/* One load's entries, open for one write. */
typedef struct Dates
{
	int32 load_id;
	Relation table;
	Relation index;
} Dates;

typedef struct DateEntry
{
	TimestampTz date; /* DT_NOEND if there is no entry */
	bool is_first;    /* it is the date of a version that starts earlier, at first_valid_from */
} DateEntry;

extern Dates dates_open(int32 load_id);
extern void dates_close(const Dates *dates);
extern DateEntry dates_first(const Dates *dates, Datum digest, TimestampTz from, TimestampTz before);
extern void dates_remember(const Dates *dates, Datum digest, DateEntry entry);
extern void dates_forget(const Dates *dates, Datum digest, TimestampTz from, TimestampTz before);
extern void dates_forget_all(int32 load_id);

#endif
