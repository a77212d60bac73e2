/* What the code needs to know about types. */
#include "delta_load.h"

#include "parser/parse_type.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

/* Says whether the type has a default sort order. */
bool
type_is_sortable(Oid type)
{
	return OidIsValid(lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr);
}

/* Says whether the type has a default equality operator. */
bool
type_has_equality(Oid type)
{
	return OidIsValid(lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr);
}

/* Says whether the type is smallint, integer or bigint. A domain over one is not. */
bool
type_is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* Says whether the type is date or one of the two timestamps. A domain over one is not. */
bool
type_is_clock(Oid type)
{
	return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

/* Returns the scale of a numeric, which is the low 11 bits of its modifier and may be negative. */
static int
scale_of(int32 typmod)
{
	return (((typmod - VARHDRSZ) & 0x7ff) ^ 1024) - 1024;
}

/*
 * Says whether a new modifier lets the type hold all that the old one did. Only for the types listed here is
 * it known what a larger modifier means.
 */
static bool
typmod_widens(Oid type, int32 from, int32 to)
{
	if (to < 0 || to == from)
		return true;
	if (from < 0)
		return false;
	switch (type)
	{
		case NUMERICOID:
			return scale_of(to) >= scale_of(from) &&
				   ((to - VARHDRSZ) >> 16) - scale_of(to) >= ((from - VARHDRSZ) >> 16) - scale_of(from);
		case VARCHAROID:
		case BPCHAROID:
		case VARBITOID:
		case TIMEOID:
		case TIMETZOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return to > from;
		default:
			return false;
	}
}

/* Says whether the type of `to` holds every value of `from` unchanged. */
bool
type_widens(const Column *from, const Column *to)
{
	Oid from_type = from->type;
	Oid to_type = to->type;

	if (from_type == FLOAT4OID && to_type == FLOAT8OID)
		return true;

	/* An array has its elements' modifier. Arrays of floats do not widen, since they print differently. */
	if (type_is_array(from_type) && type_is_array(to_type))
	{
		from_type = get_element_type(from_type);
		to_type = get_element_type(to_type);
	}
	if (from_type == to_type ||
		((from_type == VARCHAROID || from_type == TEXTOID) && (to_type == VARCHAROID || to_type == TEXTOID)))
		return typmod_widens(to_type, from->typmod, to->typmod);
	if (type_is_integer(from_type) && to_type == NUMERICOID)
	{
		int digits = from_type == INT2OID ? 5 : from_type == INT4OID ? 10 : 19;

		return typmod_widens(NUMERICOID, (digits << 16) + VARHDRSZ, to->typmod);
	}
	return type_is_integer(from_type) && type_is_integer(to_type) &&
		   get_typlen(to_type) > get_typlen(from_type);
}

/* Looks up a type by its name in SQL. Returns false if this server has no such type. */
bool
parse_known_type(const char *name, Oid *type, int32 *typmod)
{
	Type found = LookupTypeName(NULL, parse_type_name(name), typmod, true);

	if (found == NULL)
		return false;
	*type = typeTypeId(found);
	ReleaseSysCache(found);
	return true;
}

/*
 * Says whether values of the type can be passed as an array. An array has no such type, and the literal of a
 * few types has another delimiter than that of texts.
 */
bool
type_has_plain_array(Oid type)
{
	int16 length;
	bool by_value;
	char alignment;
	char delimiter;
	Oid parameter;
	Oid function;

	get_type_io_data(type, IOFunc_input, &length, &by_value, &alignment, &delimiter, &parameter, &function);
	return OidIsValid(get_array_type(type)) && delimiter == ',';
}
