/*
 * The relations behind a local source, and facts about them. Finding these takes time for each partition, and
 * every run needs them, so the backend keeps them until one of the relations changes. No table is locked.
 */
#include "delta_load.h"

#include "catalog/pg_attrdef.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_rewrite.h"
#include "common/hashfn.h"
#include "utils/hsearch.h"

#include "catalog/query.h"
#include "source/behind.h"
#include "source/system_rows.h"
#include "util/basis.h"

#define MAX_ANSWERS 8192

/* Which parents of the relations that it finds a walk adds. */
typedef enum Parents
{
	NO_PARENTS,
	PARENTS_OF_PARTITIONS,
	ALL_PARENTS,
} Parents;

/* The relations that a walk has found so far. */
typedef struct Walk
{
	List *relids;
	HTAB *seen;
} Walk;

/* What is kept of a walk or a query. The relations that a walk has found are those of its basis. */
typedef struct Answer
{
	uint64 hash; /* of the question; the key in `answers` */
	char *question;
	char *fact; /* a query's result, or NULL */
	Basis basis;
} Answer;

static MemoryContext answers_context;
static HTAB *answers;

static uint64
hash_of(const char *question)
{
	return hash_bytes_extended((const unsigned char *) question, (int) strlen(question), 0);
}

/* Returns the answer to the question if there is one that still holds, and else NULL. */
static Answer *
recall(const char *question)
{
	uint64 hash = hash_of(question);
	Answer *answer = answers ? hash_search(answers, &hash, HASH_FIND, NULL) : NULL;

	return answer && same_text(answer->question, question) && basis_holds(&answer->basis) ? answer : NULL;
}

static void
forget_answers(void)
{
	if (answers_context == NULL)
		answers_context =
			AllocSetContextCreate(CacheMemoryContext, "delta_load answers", ALLOCSET_DEFAULT_SIZES);

	HASHCTL control = {.keysize = sizeof(uint64), .entrysize = sizeof(Answer), .hcxt = answers_context};

	answers = NULL;
	MemoryContextReset(answers_context);
	answers = hash_create("delta_load answers", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

/* Keeps a copy of an answer, in place of any earlier one. */
static void
keep(const char *question, const char *fact, Basis basis)
{
	if (answers == NULL || hash_get_num_entries(answers) >= MAX_ANSWERS)
		forget_answers();

	MemoryContext caller = MemoryContextSwitchTo(answers_context);
	Answer copy = {hash_of(question), pstrdup(question), fact ? pstrdup(fact) : NULL,
				   (Basis){basis.as_of, list_copy(basis.relids)}};
	bool replaces;
	Answer *answer = hash_search(answers, &copy.hash, HASH_ENTER, &replaces);

	MemoryContextSwitchTo(caller);
	if (replaces)
	{
		pfree(answer->question);
		list_free(answer->basis.relids);
		if (answer->fact)
			pfree(answer->fact);
	}
	*answer = copy;
}

static void
reach(Walk *walk, Oid relid)
{
	bool seen;

	hash_search(walk->seen, &relid, HASH_ENTER, &seen);
	if (!seen)
		walk->relids = lappend_oid(walk->relids, relid);
}

/* Adds the relations that a rule or a default mentions. */
static void
reach_mentioned(Walk *walk, Oid catalog, Oid object)
{
	each (FormData_pg_depend, link,
		  system_rows(DependRelationId, DependDependerIndexId, catalog, object, NULL))
		if (link->refclassid == RelationRelationId)
			reach(walk, link->refobjid);
}

/* Adds a relation's children, what it reads if it is a view, what its defaults use, and its sequences. */
static void
reach_behind(Walk *walk, Oid relid)
{
	each (FormData_pg_inherits, link,
		  system_rows(InheritsRelationId, InheritsParentIndexId, relid, InvalidOid, NULL))
		reach(walk, link->inhrelid);
	if (get_rel_relkind(relid) == RELKIND_VIEW)
		each (FormData_pg_rewrite, rule,
			  system_rows(RewriteRelationId, RewriteRelRulenameIndexId, relid, InvalidOid, NULL))
			reach_mentioned(walk, RewriteRelationId, rule->oid);
	each (FormData_pg_attrdef, fill,
		  system_rows(AttrDefaultRelationId, AttrDefaultIndexId, relid, InvalidOid, NULL))
		reach_mentioned(walk, AttrDefaultRelationId, fill->oid);
	each (FormData_pg_depend, link,
		  system_rows(DependRelationId, DependReferenceIndexId, RelationRelationId, relid, NULL))
		if (link->classid == RelationRelationId && get_rel_relkind(link->objid) == RELKIND_SEQUENCE)
			reach(walk, link->objid);
}

static void
reach_parents(Walk *walk, Oid relid)
{
	each (FormData_pg_inherits, link,
		  system_rows(InheritsRelationId, InheritsRelidSeqnoIndexId, relid, InvalidOid, NULL))
		reach(walk, link->inhparent);
}

/*
 * Returns the relations, all that they draw on, and the chosen parents of those, in the order of their OIDs.
 */
static List *
walk_from(const List *relids, Parents parents)
{
	char *question = psprintf("%d %s", parents, nodeToString(relids));
	Answer *answer = recall(question);

	if (answer)
		return list_copy(answer->basis.relids);

	Basis basis = basis_for_scans();
	MemoryContext work =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load walk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(work);
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Oid), .hcxt = work};
	Walk walk = {.seen = hash_create("delta_load walk", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};

	foreach_oid (relid, relids)
		reach(&walk, relid);
	for (int i = 0; i < list_length(walk.relids); i++)
	{
		CHECK_FOR_INTERRUPTS();
		reach_behind(&walk, list_nth_oid(walk.relids, i));
	}
	for (int i = 0; parents != NO_PARENTS && i < list_length(walk.relids); i++)
		if (parents == ALL_PARENTS || get_rel_relispartition(list_nth_oid(walk.relids, i)))
			reach_parents(&walk, list_nth_oid(walk.relids, i));
	MemoryContextSwitchTo(caller);
	basis.relids = list_copy(walk.relids);
	MemoryContextDelete(work);
	list_sort(basis.relids, list_oid_cmp);
	keep(question, NULL, basis);
	return basis.relids;
}

/*
 * Returns the relations and all that they draw on, as relations_behind_sql does on any server. With the
 * parents of partitions too, that is every relation through which a new row can reach them.
 */
List *
relations_behind(const List *relids, bool with_parents)
{
	return walk_from(relids, with_parents ? PARENTS_OF_PARTITIONS : NO_PARENTS);
}

/*
 * Also includes the parents of inheritance children, through which rows can be updated. The list is sorted.
 */
List *
relations_around(const List *relids)
{
	return walk_from(relids, ALL_PARENTS);
}

/*
 * Returns the first value of a system_query(), or NULL. The result may depend only on what a Basis covers
 * for the relations around `relid`, so not on rights, sizes or settings.
 */
char *
fact_about(Oid relid, const char *sql, int count, const char **texts)
{
	List *parts = list_make1(int_text(relid));

	for (int i = 0; i < count; i++)
		parts = lappend(parts, unconstify(char *, texts[i]));

	char *question = psprintf("%s %s", texts_to_literal(parts), sql);
	Answer *answer = recall(question);

	if (answer)
		return answer->fact ? pstrdup(answer->fact) : NULL;

	Basis basis = basis_for_statements();
	char *fact = first_value(system_query(sql, count, texts));

	basis.relids = relations_around(list_make1_oid(relid));
	keep(question, fact, basis);
	return fact;
}
