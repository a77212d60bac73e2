/*
 * The tables that a load's own SQL uses: its command and expressions, and the routines that these or its
 * views call. The answer only serves to order loads and to warn, so it is found without locks, runs no user's
 * code, and is no reason to fail. Names that dynamic SQL computes stay unknown.
 */
#include "delta_load.h"

#include "access/genam.h"
#include "catalog/namespace.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_rewrite.h"
#include "rewrite/rewriteSupport.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/jsonb.h"
#include "utils/syscache.h"

#include "catalog/identity.h"
#include "load/mentions.h"
#include "load/names.h"
#include "source/behind.h"
#include "util/housekeeping.h"

#define PATH_SETTING "search_path="

typedef struct Search
{
	const Definition *def;
	List *texts; /* the SQL to start from */
	Oid source;  /* the relation to start from, if any */
	Mentions found;
	List *routines; /* OIDs of those that are called, in the order in which they were found */
	List *views;    /* OIDs of those whose rules have been looked at */
	List **known;   /* Body: those that this search or earlier ones have read */
} Search;

/* What the body of a routine uses. Many loads may call one long routine, which is read only once. */
typedef struct Body
{
	Oid routine;
	Search search; /* of that body alone, under the owner and search_path of its load */
} Body;

static void
add_routine(Search *search, Oid routine)
{
	if (routine >= FirstNormalObjectId)
		search->routines = list_append_unique_oid(search->routines, routine);
}

/* The types of the arguments are not known, so all routines of the name count. */
static void
add_routines_named(Search *search, const UsedName *used)
{
	List *name = list_make1(makeString(used->name));

	if (used->schema)
		name = lcons(makeString(used->schema), name);
	for (FuncCandidateList candidate = FuncnameGetCandidates(name, -1, NIL, false, false, false, true);
		 candidate; candidate = candidate->next)
		add_routine(search, candidate->oid);
}

static void
add_relation_named(Search *search, const UsedName *used)
{
	Oid relid = used->schema ? get_relname_relid(used->name, get_namespace_oid(used->schema, true))
							 : RelnameGetRelid(used->name);

	if (OidIsValid(relid) && (used->use & USE_READS))
		search->found.read = list_append_unique_oid(search->found.read, relid);
	if (OidIsValid(relid) && (used->use & USE_FILLS))
		search->found.filled = list_append_unique_oid(search->found.filled, relid);
}

/* Adds what the text names, under the current search_path. A command's "delta" is no table. */
static void
search_text(Search *search, const char *sql)
{
	each (UsedName, used, names_used_in(sql))
	{
		if (used->use == USE_CALLS)
			add_routines_named(search, used);
		else if (used->schema || !same_text(used->name, "delta"))
			add_relation_named(search, used);
	}
}

/* Adds the relations and routines that a rule or a routine depends on. */
static void
search_dependencies(Search *search, Oid catalog, Oid object)
{
	Relation table = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_classid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(catalog));
	ScanKeyInit(&keys[1], Anum_pg_depend_objid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(object));

	SysScanDesc scan = systable_beginscan(table, DependDependerIndexId, true, NULL, lengthof(keys), keys);

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend link = (Form_pg_depend) GETSTRUCT(tuple);

		if (link->refclassid == ProcedureRelationId)
			add_routine(search, link->refobjid);
		else if (link->refclassid == RelationRelationId)
			search->found.read = list_append_unique_oid(search->found.read, link->refobjid);
	}
	systable_endscan(scan);
	table_close(table, AccessShareLock);
}

/* Searches the body of a routine in SQL or PL/pgSQL, under its own search_path if it has one. */
static void
search_routine(Search *search, Oid routine)
{
	HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(routine));
	bool is_null;

	if (!HeapTupleIsValid(tuple))
		return;

	char *language = get_language_name(((Form_pg_proc) GETSTRUCT(tuple))->prolang, true);

	if (!same_text(language, "sql") && !same_text(language, "plpgsql"))
		return;

	/* A body in the form of the SQL standard has no text, but its dependencies are recorded. */
	search_dependencies(search, ProcedureRelationId, routine);

	int guc_level = NewGUCNestLevel();
	Datum settings = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_proconfig, &is_null);

	if (!is_null)
		each (char, setting, array_to_texts(settings))
			if (strncmp(setting, PATH_SETTING, strlen(PATH_SETTING)) == 0)
				set_for_now("search_path", setting + strlen(PATH_SETTING));
	search_text(search, TextDatumGetCString(SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &is_null)));
	AtEOXact_GUC(false, guc_level);
}

/* Adds what a routine uses, and reads its body unless that is known. */
static void
add_body(Search *search, Oid routine)
{
	const Definition *def = search->def;
	Body *body = NULL;

	each (Body, known, *search->known)
		if (known->routine == routine && known->search.def->owner == def->owner &&
			same_text(known->search.def->search_path, def->search_path))
			body = known;
	if (body == NULL)
	{
		body = palloc(sizeof(Body));
		*body = (Body){routine, {.def = def}};
		*search->known = lappend(*search->known, body);
		search_routine(&body->search, routine);
	}
	search->found.read = list_concat_unique_oid(search->found.read, body->search.found.read);
	search->found.filled = list_concat_unique_oid(search->found.filled, body->search.found.filled);
	search->routines = list_concat_unique_oid(search->routines, body->search.routines);
}

/* Adds the routines that are called by the views among and behind the source and what is read. */
static void
search_views(Search *search)
{
	List *start = OidIsValid(search->source) ? list_make1_oid(search->source) : NIL;

	foreach_oid (relid, relations_behind(list_concat(start, search->found.read), false))
	{
		if (get_rel_relkind(relid) != RELKIND_VIEW || list_member_oid(search->views, relid))
			continue;
		search->views = lappend_oid(search->views, relid);
		search_dependencies(search, RewriteRelationId, get_rewrite_oid(relid, ViewSelectRuleName, true));
	}
}

/* Returns the keys of a JSON object, or those of its values that are strings. The object may be NULL. */
static List *
strings_in(const char *json, JsonbIteratorToken wanted)
{
	List *strings = NIL;

	if (json == NULL)
		return NIL;

	Jsonb *object = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(json)));
	JsonbIterator *iterator = JsonbIteratorInit(&object->root);
	JsonbValue value;

	for (JsonbIteratorToken token; (token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE;)
		if (token == wanted && value.type == jbvString)
			strings = lappend(strings, pnstrdup(value.val.string.val, value.val.string.len));
	return strings;
}

/* Returns the SQL that the load's options hold, and a query for each table that follow names. */
static List *
texts_of(const Definition *def)
{
	const char *options[] = {def->command,          def->filter,         def->target_filter, def->order_by,
							 def->delta_expression, def->max_expression, def->valid_from};
	List *texts = NIL;

	for (size_t i = 0; i < lengthof(options); i++)
		if (options[i])
			texts = lappend(texts, pstrdup(options[i]));
	each (char, table, strings_in(def->follow, WJB_KEY))
		texts = lappend(texts, psprintf("SELECT FROM %s", table));
	return list_concat(texts, strings_in(def->columns, WJB_VALUE));
}

/* Does the whole search as the load's owner, whose search_path and rights decide what a name means. */
static void
search_load(void *arg)
{
	Search *search = arg;
	Acting caller = act_as_owner(search->def);

	each (char, text, search->texts)
		search_text(search, text);
	search_views(search);
	for (int i = 0; i < list_length(search->routines); i++)
	{
		CHECK_FOR_INTERRUPTS();
		add_body(search, list_nth_oid(search->routines, i));
		search_views(search);
	}
	act_end(caller);
}

/* If the SQL is faulty, this returns what it has found, and leaves the error to the run. */
static Mentions
try_search(Search search)
{
	if (search.texts == NIL && search.routines == NIL && get_rel_relkind(search.source) != RELKIND_VIEW)
		return search.found;

	(void) try_unless_cancelled(search_load, &search);
	return search.found;
}

/* Returns what the load's SQL uses. `known` starts as NIL, and saves work from one call to the next. */
Mentions
mentions_of(const Definition *def, List **known)
{
	return try_search((Search){.def = def, .texts = texts_of(def), .source = def->source, .known = known});
}

/* Returns the OIDs of the relations that the views behind the load's source and their routines name. */
List *
mentioned_by_source(const Definition *def)
{
	List *known = NIL;

	return try_search((Search){.def = def, .source = def->source, .known = &known}).read;
}

/* Returns the OIDs of the relations that a routine names, itself or through its views and routines. */
List *
mentioned_by_routine(const Definition *def, Oid routine)
{
	List *known = NIL;
	Search search = {.def = def, .known = &known};

	add_routine(&search, routine);
	return try_search(search).read;
}
