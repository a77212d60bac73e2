/*
 * What it proves that two values are equal. Only a type's default equality counts, since that is how a run
 * looks the values up. Equal values need not be identical: 1.0 equals 1.00, but their texts differ.
 */
#include "delta_load.h"

#include "access/nbtree.h"
#include "catalog/pg_collation.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/typcache.h"

#include "trace/equality.h"

/* Says whether the operator is the type's default equality, or compares it with another type in that way. */
bool
is_default_equality(Oid operator, Oid type)
{
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_EQ_OPR | TYPECACHE_BTREE_OPFAMILY);

	if (operator== entry->eq_opr)
		return true;
	return OidIsValid(entry->btree_opf) &&
		   get_op_opfamily_strategy(operator, entry->btree_opf) == BTEqualStrategyNumber;
}

/* Says whether two types are stored and compared in the same way, like varchar and text, but not citext. */
bool
compare_alike(Oid a, Oid b)
{
	a = getBaseType(a);
	b = getBaseType(b);
	if (a == b)
		return true;
	return (IsBinaryCoercible(a, b) || IsBinaryCoercible(b, a)) && type_has_equality(a) &&
		   lookup_type_cache(a, TYPECACHE_EQ_OPR)->eq_opr == lookup_type_cache(b, TYPECACHE_EQ_OPR)->eq_opr;
}

/*
 * Says whether no function can tell equal values of the type apart, under a deterministic collation. B-trees
 * ask the same before they deduplicate, but they overlook the trailing spaces of a bpchar.
 */
bool
equality_means_identity(Oid type)
{
	TypeCacheEntry *entry = lookup_type_cache(getBaseType(type), TYPECACHE_BTREE_OPFAMILY);
	Oid input = entry->btree_opintype;

	if (!OidIsValid(entry->btree_opf) || input == BPCHAROID)
		return false;

	Oid test = get_opfamily_proc(entry->btree_opf, input, input, BTEQUALIMAGE_PROC);

	return OidIsValid(test) &&
		   DatumGetBool(OidFunctionCall1Coll(test, C_COLLATION_OID, ObjectIdGetDatum(input)));
}

/* Takes off the COLLATE clauses and the casts that change neither the value nor its equality operator. */
Node *
without_labels(Node *expression)
{
	Expr *inner;

	if (IsA(expression, RelabelType))
		inner = ((RelabelType *) expression)->arg;
	else if (IsA(expression, CoerceToDomain))
		inner = ((CoerceToDomain *) expression)->arg;
	else if (IsA(expression, CollateExpr))
		inner = ((CollateExpr *) expression)->arg;
	else
		return expression;
	return compare_alike(exprType(expression), exprType((Node *) inner)) ? without_labels((Node *) inner)
																		 : expression;
}

/* Returns how many bytes an exact number of the type has at most, or 0 for other types. */
static int
exact_width(Oid type)
{
	if (type == NUMERICOID)
		return INT_MAX;
	return type_is_integer(type) ? get_typlen(type) : 0;
}

/* Also takes off the casts of an integer to a wider type, after which different integers still differ. */
Node *
without_widening(Node *expression)
{
	FuncExpr *cast = (FuncExpr *) without_labels(expression);

	if (!IsA(cast, FuncExpr) || list_length(cast->args) != 1 || cast->funcid >= FirstGenbkiObjectId ||
		(cast->funcformat != COERCE_IMPLICIT_CAST && cast->funcformat != COERCE_EXPLICIT_CAST))
		return (Node *) cast;

	Oid from = getBaseType(exprType(linitial(cast->args)));

	if (type_is_integer(from) && exact_width(from) < exact_width(cast->funcresulttype))
		return without_widening(linitial(cast->args));
	return (Node *) cast;
}

/*
 * Returns the value cast to a type, without a limit on its length, or NULL if the context has no such cast.
 */
Node *
cast_to(Node *value, Oid type, CoercionContext context)
{
	if (exprType(value) == type)
		return value;
	return coerce_to_target_type(NULL, value, exprType(value), type, -1, context, COERCE_EXPLICIT_CAST, -1);
}

/* Returns the value with a COLLATE clause, if it needs one to have that collation. */
Node *
with_collation(Node *value, Oid collation)
{
	if (!OidIsValid(collation) || exprCollation(value) == collation ||
		(!OidIsValid(exprCollation(value)) && collation == DEFAULT_COLLATION_OID))
		return value;

	CollateExpr *clause = makeNode(CollateExpr);

	clause->arg = (Expr *) value;
	clause->collOid = collation;
	clause->location = -1;
	return (Node *) clause;
}

/* Returns LEAST or GREATEST of a number and a bound. */
static Node *
bounded(Node *value, MinMaxOp which, int64 bound)
{
	MinMaxExpr *result = makeNode(MinMaxExpr);
	Oid type = getBaseType(exprType(value));
	int16 length;
	bool by_value;

	get_typlenbyval(type, &length, &by_value);
	result->minmaxtype = type;
	result->op = which;
	result->args = list_make2(value, makeConst(type, -1, InvalidOid, length,
											   text_to_datum(int_text(bound), type), false, by_value));
	result->location = -1;
	return (Node *) result;
}

/*
 * Given a value that equals some value of another type, returns an expression for that one, or NULL if there
 * is none. Where no value of the type is equal, the expression may give any. `strict` says that this also
 * goes for NULL.
 */
Node *
equal_value_of_type(Node *value, Oid type, bool strict)
{
	Oid from = getBaseType(exprType(value));

	type = getBaseType(type);
	if (compare_alike(from, type))
		return from == type ? value : cast_to(value, type, COERCION_EXPLICIT);
	if (type_is_integer(type) && exact_width(from) > exact_width(type))
	{
		/* A number out of range equals none, so it is moved into the range, where its cast cannot fail. */
		int64 highest = type == INT2OID ? PG_INT16_MAX : (type == INT4OID ? PG_INT32_MAX : PG_INT64_MAX);

		value = bounded(bounded(value, IS_GREATEST, -highest - 1), IS_LEAST, highest);
		return strict ? cast_to(value, type, COERCION_EXPLICIT) : NULL;
	}
	if (from == TIMESTAMPOID && type == DATEOID)
		return cast_to(value, type, COERCION_EXPLICIT);

	/*
	 * The built-in operators compare two types by this very cast. The other way is not safe: two local times
	 * can be the same instant when the clocks go forward.
	 */
	if (from < FirstGenbkiObjectId && type < FirstGenbkiObjectId)
		return cast_to(value, type, COERCION_IMPLICIT);
	return NULL;
}

/* Returns the Equality that an operator or IS DISTINCT FROM is about, in a list, or NIL. */
static List *
equality_of(const OpExpr *comparison, bool strict)
{
	if (list_length(comparison->args) != 2 || !op_strict(comparison->opno))
		return NIL;
	each (Node, side, comparison->args)
		if (!is_default_equality(comparison->opno, exprType(side)) || type_is_rowtype(exprType(side)))
			return NIL;

	Equality *equality = palloc(sizeof(Equality));

	*equality =
		(Equality){{linitial(comparison->args), lsecond(comparison->args)}, comparison->inputcollid, strict};
	return list_make1(equality);
}

/* Returns an Equality for each that has to hold for the condition to be true. The condition may be NULL. */
List *
equalities_in(Node *condition)
{
	List *found = NIL;

	check_stack_depth();
	if (is_opclause(condition))
		return equality_of((OpExpr *) condition, true);
	if (is_notclause(condition) && IsA(get_notclausearg(condition), DistinctExpr))
		return equality_of((OpExpr *) get_notclausearg(condition), false);
	if (is_andclause(condition))
		each (Node, part, ((BoolExpr *) condition)->args)
			found = list_concat(found, equalities_in(part));
	return found;
}
