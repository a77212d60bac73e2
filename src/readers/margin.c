/*
 * How far below a settled value the mark has to stay. The value may recur, the clock repeats an hour at the
 * end of summer time, and the user may have asked for a lookback.
 */
#include "delta_load.h"

#include "utils/date.h"
#include "utils/datetime.h"

#include "catalog/query.h"
#include "load/expression.h"
#include "readers/margin.h"

/* Returns the type of the delta value's first part. */
Oid
leading_type(const Load *load)
{
	return ((Column *) linitial(load->map.value))->type;
}

bool
type_is_number(Oid type)
{
	return type_is_integer(type) || type == NUMERICOID || type == FLOAT4OID || type == FLOAT8OID;
}

/*
 * Refuses a lookback that does not suit the delta value. This also keeps look_back(), which acts as the
 * catalog's owner, to built-in types.
 */
void
check_lookback(const Load *load)
{
	const char *typed = load->def->lookback;
	bool clock = type_is_clock(leading_type(load));

	if (!clock && !type_is_number(leading_type(load)))
		option_error(load->name, "Remove lookback.",
					 "lookback needs numbers, dates or timestamps, but the delta value is of type %s",
					 format_type_be(leading_type(load)));
	if (clock && strspn(typed, "+-0123456789.") == strlen(typed) && !same_text(typed, "0"))
		option_error(load->name, psprintf("Write '%s days' or '%s min', for example.", typed, typed),
					 "lookback \"%s\" has no unit", typed);

	char *amount = canonical_value(load->name, "lookback", typed, clock ? INTERVALOID : NUMERICOID);

	/* The letters are those of NaN, Infinity and an interval's infinity. */
	if (strchr(amount, '-') || strpbrk(amount, "NIf"))
		option_error(load->name, "Say how far below the mark rows may still appear.",
					 "lookback must be finite and not negative");
}

/* Returns the value less the load's lookback. An integer stops at the lowest value of its type. */
static char *
look_back(const Load *load, const char *value)
{
	Oid type = leading_type(load);
	const char *name = format_type_be(type);
	const char *sql =
		psprintf("SELECT ($1::%s - $2::%s)::%s", name, type_is_clock(type) ? "interval" : name, name);

	if (type_is_integer(type))
		sql = psprintf("SELECT greatest(floor($1::numeric - $2::numeric), -(2::numeric ^ %d))::%s",
					   get_typlen(type) * 8 - 1, name);
	return first_value(catalog_query(sql, TEXTS(value, load->def->lookback)));
}

/*
 * Says whether the clock shows `local` twice in the load's time zone, and if so sets the start of that
 * stretch.
 */
static bool
in_repeated_hour(Timestamp local, Timestamp *start)
{
	pg_time_t day_before = timestamptz_to_time_t(local) - SECS_PER_DAY;
	pg_time_t boundary;
	long before;
	long after;
	int was_dst;
	int is_dst;

	if (TIMESTAMP_NOT_FINITE(local) || pg_next_dst_boundary(&day_before, &before, &was_dst, &boundary, &after,
															&is_dst, session_timezone) != 1)
		return false;
	*start = time_t_to_timestamptz(boundary + after);
	return local >= *start && local < time_t_to_timestamptz(boundary + before);
}

/* Says whether a later row may get the same time. Whole seconds suggest a coarse clock. */
static bool
time_may_recur(const char *text)
{
	return strchr(text, '.') == NULL;
}

/*
 * Returns the mark for a value whose writers have ended. It is open if a later row can have the same value.
 *
 * A second part says that the first has ties, and need not rise with time: it may be the id of an old row, a
 * date or a coarse epoch. So it counts only where the first part is unique, or where the two are a date and
 * its time of day.
 */
static Mark
mark_at(const Load *load, const Source *source, List *values)
{
	Column *first = linitial(load->map.value);
	bool recurs;

	if (first->type == DATEOID && ((Column *) llast(load->map.value))->type == TIMEOID)
		return (Mark){values, time_may_recur(llast(values))};
	if (first->type == TIMESTAMPOID || first->type == TIMESTAMPTZOID || first->type == TIMEOID)
		recurs = list_length(values) > 1 || time_may_recur(linitial(values));
	else
		recurs = first->type == DATEOID || !source_is_unique(source, list_make1(first->plain));
	return (Mark){recurs ? list_make1(linitial(values)) : values, recurs};
}

/* Returns the mark that a settled value allows, given the end of summer time and lookback. */
Mark
mark_for(const Load *load, const Source *source, List *values)
{
	if (values == NIL)
		return (Mark){0};

	Mark mark = mark_at(load, source, values);
	Timestamp start;

	if (leading_type(load) == TIMESTAMPOID &&
		in_repeated_hour(DatumGetTimestamp(text_to_datum(linitial(values), TIMESTAMPOID)), &start))
		mark = (Mark){list_make1(datum_to_text(TimestampGetDatum(start), TIMESTAMPOID)), true};
	if (load->def->lookback)
		mark = (Mark){list_make1(look_back(load, linitial(mark.values))), true};
	return mark;
}
