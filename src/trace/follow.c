/*
 * The option `follow`: {"table": {"view column": "expression on that table"}}. In place of the inner object
 * stands a list of them for a table that is read in several ways, or null for one whose changes are ignored.
 *
 * It is stored with qualified table names and exact column names, so it means the same after a restore, and a
 * rename makes it fail. The expressions are stored as typed, and resolved under the load's search_path.
 */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/jsonb.h"
#include "utils/varlena.h"

#include "load/expression.h"
#include "source/behind.h"
#include "trace/equality.h"
#include "trace/follow.h"
#include "trace/trace.h"

#define SHAPE_HINT                                                                                           \
	"Write {\"table\": {\"view column\": \"expression on that table\"}}, with a list of such objects for a " \
	"table that is read twice, or null to ignore a table."

typedef struct Parsing
{
	const char *load_name;
	Oid view;
	List *columns; /* Column: those of the view */
} Parsing;

/* A member of a JSON object, or without a key, an element of an array. */
typedef struct Member
{
	char *key;
	JsonbValue value;
} Member;

static List *
members_of(JsonbContainer *container)
{
	JsonbIterator *iterator = JsonbIteratorInit(container);
	List *members = NIL;
	Member member = {0};

	for (JsonbIteratorToken token; (token = JsonbIteratorNext(&iterator, &member.value, true)) != WJB_DONE;)
	{
		if (token == WJB_KEY)
			member.key = pnstrdup(member.value.val.string.val, member.value.val.string.len);
		else if (token == WJB_VALUE || token == WJB_ELEM)
			members = lappend(members, memcpy(palloc(sizeof(Member)), &member, sizeof(Member)));
	}
	return members;
}

/* Returns the one relation behind the view that has this name in any schema and any case, or InvalidOid. */
static Oid
relation_read_as(const Parsing *parsing, const char *name)
{
	Oid found = InvalidOid;

	foreach_oid (relid, relations_behind(list_make1_oid(parsing->view), false))
	{
		char *own_name = get_rel_name(relid);

		if (own_name == NULL || pg_strcasecmp(own_name, name) != 0 || relid == found)
			continue;
		if (OidIsValid(found))
			load_error(parsing->load_name, ERRCODE_AMBIGUOUS_ALIAS,
					   "Give its schema too, and quote it as in SQL.", "\"%s\" in follow could mean %s or %s",
					   name, sql_relation(found), sql_relation(relid));
		found = relid;
	}
	return found;
}

/* Finds and locks a table. Its name is read as in SQL, or else as that of one which the view reads. */
static Oid
find_table(const Parsing *parsing, const char *name)
{
	List *parts = NIL;
	Oid relid = InvalidOid;

	if (SplitIdentifierString(pstrdup(name), '.', &parts) && parts && list_length(parts) <= 2)
		relid = RangeVarGetRelid(
			makeRangeVar(list_length(parts) == 2 ? linitial(parts) : NULL, llast(parts), -1), NoLock, true);
	if (!OidIsValid(relid) && trimmed(name))
		relid = relation_read_as(parsing, trimmed(name));
	if (!OidIsValid(relid))
		load_error(parsing->load_name, ERRCODE_UNDEFINED_TABLE,
				   "Correct follow. It names tables as SQL does, and does not follow a rename.",
				   "table \"%s\" in follow does not exist", name);
	if (get_rel_relkind(relid) == RELKIND_VIEW)
		load_error(parsing->load_name, ERRCODE_WRONG_OBJECT_TYPE, "Name the tables that it reads instead.",
				   "%s in follow is a view", relation_label(relid));
	LockRelationOid(relid, AccessShareLock);
	return relid;
}

static Pairing *
parse_pairing(const Parsing *parsing, Oid table, const Member *member)
{
	const char *name = parsing->load_name;
	const Column *column = match_column(parsing->columns, member->key, name, "follow");

	if (column == NULL)
		load_error(name, ERRCODE_UNDEFINED_COLUMN,
				   psprintf("Its columns are %s.", sql_names(column_names(parsing->columns), NULL)),
				   "view %s has no column \"%s\", which follow names", relation_label(parsing->view),
				   member->key);
	if (!type_has_equality(column->type) || type_is_rowtype(column->type))
		option_error(name, "Name another column of the view.",
					 "column \"%s\" in follow is of type %s, by which rows cannot be looked up", column->name,
					 format_type_be(column->type));
	if (member->value.type != jbvString)
		option_error(name, SHAPE_HINT, "the expression for \"%s\" in follow is not a string", member->key);

	char *text = pnstrdup(member->value.val.string.val, member->value.val.string.len);
	Node *value = parse_expression_tree(name, "follow", text, table);
	Node *cast = cast_to(value, getBaseType(column->type), COERCION_ASSIGNMENT);

	if (contain_volatile_functions(value))
		option_error(name, "Use only functions that are IMMUTABLE or STABLE.",
					 "the expression for \"%s\" in follow is volatile", column->name);
	if (cast == NULL)
		load_error(name, ERRCODE_DATATYPE_MISMATCH, "Add a cast to the expression.",
				   "column \"%s\" is of type %s, but its expression in follow is of type %s", column->name,
				   format_type_be(column->type), format_type_be(exprType(value)));

	Pairing *pairing = palloc(sizeof(Pairing));

	*pairing = (Pairing){column, cast, text, true};
	return pairing;
}

/* Returns a Pairing for each member of an object that describes one use of a table. */
static List *
parse_use(const Parsing *parsing, Oid table, const JsonbValue *object)
{
	List *pairings = NIL;

	if (object->type != jbvBinary || !JsonContainerIsObject(object->val.binary.data))
		option_error(parsing->load_name, SHAPE_HINT, "follow has no object for table %s",
					 relation_label(table));
	each (Member, member, members_of(object->val.binary.data))
	{
		Pairing *pairing = parse_pairing(parsing, table, member);

		each (Pairing, earlier, pairings)
			if (earlier->column == pairing->column)
				option_error(parsing->load_name, SHAPE_HINT, "follow names column \"%s\" twice for table %s",
							 pairing->column->name, relation_label(table));
		pairings = lappend(pairings, pairing);
	}
	return pairings;
}

static Followed *
parse_table(const Parsing *parsing, const Member *member)
{
	Followed *followed = palloc0(sizeof(Followed));
	const JsonbValue *value = &member->value;

	followed->table = find_table(parsing, member->key);
	if (value->type == jbvBinary && JsonContainerIsArray(value->val.binary.data) &&
		JsonContainerSize(value->val.binary.data) > 0)
	{
		each (Member, element, members_of(value->val.binary.data))
			followed->uses = lappend(followed->uses, parse_use(parsing, followed->table, &element->value));
	}
	else if (value->type != jbvNull)
		followed->uses = list_make1(parse_use(parsing, followed->table, value));
	return followed;
}

/* Returns a Followed for each table that the option names. `follow` may be NULL. */
List *
follow_parse(const char *load_name, Oid view, const char *follow)
{
	if (follow == NULL)
		return NIL;

	Jsonb *json = DatumGetJsonbP(text_to_datum(follow, JSONBOID));
	Parsing parsing = {load_name, view, columns_of_relation(view)};
	List *tables = NIL;

	if (!JB_ROOT_IS_OBJECT(json))
		option_error(load_name, SHAPE_HINT, "follow is not a JSON object");
	each (Member, member, members_of(&json->root))
	{
		Followed *followed = parse_table(&parsing, member);

		each (Followed, earlier, tables)
			if (earlier->table == followed->table)
				option_error(load_name, SHAPE_HINT, "follow names table %s twice",
							 relation_label(followed->table));
		tables = lappend(tables, followed);
	}
	return tables;
}

static char *
json_member(const char *key, const char *json)
{
	return psprintf("%s: %s", json_string(key), json);
}

char *
follow_canonical(const char *load_name, Oid view, const char *follow)
{
	List *tables = NIL;

	each (Followed, followed, follow_parse(load_name, view, follow))
	{
		List *uses = NIL;

		each (List, use, followed->uses)
		{
			List *members = NIL;

			each (Pairing, pairing, use)
				members = lappend(members, json_member(pairing->column->name, json_string(pairing->text)));
			uses = lappend(uses, psprintf("{%s}", join_texts(members, ", ")));
		}

		char *json = uses ? psprintf(list_length(uses) > 1 ? "[%s]" : "%s", join_texts(uses, ", ")) : "null";

		tables = lappend(tables, json_member(sql_relation(followed->table), json));
	}
	return datum_to_text(text_to_datum(psprintf("{%s}", join_texts(tables, ", ")), JSONBOID), JSONBOID);
}
