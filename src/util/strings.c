/* Strings, lists of strings, and their conversion to and from SQL values. */
#include "delta_load.h"

#include "parser/scansup.h"
#include "utils/array.h"
#include "utils/json.h"

/* Says whether two strings are equal. NULL equals NULL. */
bool
same_text(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

/* Says whether two lists have equal strings in the same order. */
bool
same_texts(const List *a, const List *b)
{
	if (list_length(a) != list_length(b))
		return false;
	each (char, text, a)
		if (!same_text(text, list_nth(b, index_of(text))))
			return false;
	return true;
}

/* Returns the position of the first string in the list that equals `text`, or -1. */
int
text_position_in(const List *list, const char *text)
{
	each (char, member, list)
		if (same_text(member, text))
			return index_of(member);
	return -1;
}

/* Says whether each wanted string is in the list. */
bool
has_all_texts(const List *list, const List *wanted)
{
	each (char, text, wanted)
		if (!has_text(list, text))
			return false;
	return true;
}

/* Appends a copy of the string, unless the list has it. */
List *
add_text_once(List *list, const char *text)
{
	return has_text(list, text) ? list : lappend(list, pstrdup(text));
}

/* Copies a list with its strings. */
List *
copy_texts(const List *list)
{
	List *copy = NIL;

	each (char, text, list)
		copy = lappend(copy, text ? pstrdup(text) : NULL);
	return copy;
}

/* Joins the strings with a separator between them. A NULL one becomes the word NULL. */
char *
join_texts(const List *list, const char *separator)
{
	StringInfoData joined;

	initStringInfo(&joined);
	each (char, text, list)
		appendStringInfo(&joined, "%s%s", index_of(text) > 0 ? separator : "", text ? text : "NULL");

	/* Most results are far shorter than the buffer, and last as long as a run. */
	char *result = pstrdup(joined.data);

	pfree(joined.data);
	return result;
}

/* Returns a copy without outer white space, or NULL if nothing is left. */
char *
trimmed(const char *text)
{
	if (text == NULL)
		return NULL;
	while (scanner_isspace(*text))
		text++;

	size_t length = strlen(text);

	while (length > 0 && scanner_isspace(text[length - 1]))
		length--;
	return length > 0 ? pnstrdup(text, length) : NULL;
}

/* Returns a number in decimal digits. */
char *
int_text(int64 number)
{
	return psprintf(INT64_FORMAT, number);
}

/* Makes a text[] of the strings. */
Datum
texts_to_array(const List *list)
{
	ArrayBuildState *array = initArrayResult(TEXTOID, CurrentMemoryContext, true);

	each (char, text, list)
		accumArrayResult(array, text ? CStringGetTextDatum(text) : (Datum) 0, text == NULL, TEXTOID,
						 CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

/* Returns the elements of a text[], of whatever dimensions. */
List *
array_to_texts(Datum array)
{
	Datum *values;
	bool *nulls;
	int count;
	List *list = NIL;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &values, &nulls, &count);
	for (int i = 0; i < count; i++)
		list = lappend(list, nulls[i] ? NULL : TextDatumGetCString(values[i]));
	return list;
}

/* Returns a context for converting an array, which leaves several times the size of its result behind. */
static MemoryContext
conversion_context(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "delta_load array", ALLOCSET_DEFAULT_SIZES);
}

/* Returns the text form of a text[] of the strings. */
char *
texts_to_literal(const List *list)
{
	MemoryContext caller = MemoryContextSwitchTo(conversion_context());
	char *literal = datum_to_text(texts_to_array(list), TEXTARRAYOID);

	literal = MemoryContextStrdup(caller, literal);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	return literal;
}

/* Reads the text form of a text[]. NULL gives an empty list. */
List *
literal_to_texts(const char *literal)
{
	if (literal == NULL)
		return NIL;

	MemoryContext scratch = conversion_context();
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	List *texts = array_to_texts(text_to_datum(literal, TEXTARRAYOID));

	MemoryContextSwitchTo(caller);
	texts = copy_texts(texts);
	MemoryContextDelete(scratch);
	return texts;
}

/* Calls the type's output function, as the current role and under the current settings. */
char *
datum_to_text(Datum value, Oid type)
{
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(type, &output, &is_varlena);
	return OidOutputFunctionCall(output, value);
}

/* Calls the type's input function, as the current role and under the current settings. */
Datum
text_to_datum(const char *text, Oid type)
{
	Oid input;
	Oid parameter;

	getTypeInputInfo(type, &input, &parameter);
	return OidInputFunctionCall(input, pstrdup(text), parameter, -1);
}

/* Returns an argument of any type as text, and refuses NULL. */
char *
required_text_arg(FunctionCallInfo fcinfo, int number, const char *name)
{
	if (PG_ARGISNULL(number))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" must not be NULL", name));
	return datum_to_text(PG_GETARG_DATUM(number), get_fn_expr_argtype(fcinfo->flinfo, number));
}

/* Says whether an argument is a string or a literal without a type, and so still has to be parsed. */
bool
is_text_argument(FunctionCallInfo fcinfo, int number)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, number);
	char category;
	bool preferred;

	get_type_category_preferred(type, &category, &preferred);
	return category == TYPCATEGORY_STRING || type == UNKNOWNOID;
}

/*
 * Returns an interval's length, with 30 days for a month. It is capped at some 3,000 years, so that it can
 * be added to a time.
 */
int64
interval_microseconds(const Interval *interval)
{
	double total =
		((double) interval->month * DAYS_PER_MONTH + interval->day) * USECS_PER_DAY + (double) interval->time;

	return (int64) Max(Min(total, 1e17), -1e17);
}

/* Returns the text as a JSON string, with its quotes. */
char *
json_string(const char *text)
{
	StringInfo json = makeStringInfo();

	escape_json(json, text);
	return json->data;
}
