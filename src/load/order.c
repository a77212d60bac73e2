/*
 * The order in which loads have to run: each after those that write what it reads.
 *
 * A load's source always counts, and graph.c keeps those links free of cycles. The tables that its own SQL
 * uses count too, but may form cycles, as when two commands update one table. Within a cycle they are
 * ignored. A step is a list of Definitions that run as one, and is known by its index.
 */
#include "delta_load.h"

#include "utils/hsearch.h"

#include "load/graph.h"
#include "load/mentions.h"
#include "load/order.h"

/* The steps that write a relation. */
typedef struct Writers
{
	Oid relid;             /* the hash key */
	Bitmapset *as_target;  /* as a target or tracking table */
	Bitmapset *in_any_way; /* those, and the ones whose own SQL inserts into it */
} Writers;

/* A step, as Tarjan's algorithm for strongly connected components sees it. */
typedef struct Vertex
{
	Bitmapset *feeders; /* the steps that write anything that it reads */
	int visit;          /* when it was reached, counting from 1 */
	int lowest;         /* the earliest visit that it leads back to */
	int component;      /* 0 until known; steps that feed each other share one */
} Vertex;

typedef struct Walk
{
	Vertex *vertices;
	List *open; /* the visited steps that have no component yet */
	int visits;
} Walk;

static void
add_writer(HTAB *table, const List *relids, int step, bool as_target)
{
	foreach_oid (relid, relations_written_through(relids))
	{
		bool known;
		Writers *writers = hash_search(table, &relid, HASH_ENTER, &known);

		if (!known)
			*writers = (Writers){.relid = relid};
		if (as_target)
			writers->as_target = bms_add_member(writers->as_target, step);
		writers->in_any_way = bms_add_member(writers->in_any_way, step);
	}
}

/* Adds the steps that write any of the relations to `steps`, and returns that. */
static Bitmapset *
add_writers_of(Bitmapset *steps, HTAB *table, const List *relids, bool only_as_target)
{
	foreach_oid (relid, relids)
	{
		Writers *writers = hash_search(table, &relid, HASH_FIND, NULL);

		if (writers)
			steps = bms_add_members(steps, only_as_target ? writers->as_target : writers->in_any_way);
	}
	return steps;
}

/* Gives a component to a step that has not been visited, and to all that feed it. */
static void
find_components(Walk *walk, int step)
{
	Vertex *vertex = &walk->vertices[step];

	check_stack_depth();
	vertex->visit = vertex->lowest = ++walk->visits;
	walk->open = lappend_int(walk->open, step);
	for (int i = -1; (i = bms_next_member(vertex->feeders, i)) >= 0;)
	{
		if (walk->vertices[i].visit == 0)
			find_components(walk, i);
		if (walk->vertices[i].component == 0)
			vertex->lowest = Min(vertex->lowest, walk->vertices[i].lowest);
	}
	while (vertex->lowest == vertex->visit && vertex->component == 0)
	{
		walk->vertices[llast_int(walk->open)].component = vertex->visit;
		walk->open = list_delete_last(walk->open);
	}
}

/* Returns for each step the other steps that have to run before it. */
Bitmapset **
feeders_of_steps(const List *steps)
{
	int count = list_length(steps);
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Writers), .hcxt = CurrentMemoryContext};
	HTAB *writers = hash_create("delta_load writers", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	List **sources = palloc0(count * sizeof(List *));
	List **mentioned = palloc0(count * sizeof(List *));
	Bitmapset **feeders = palloc0(count * sizeof(Bitmapset *));
	List *known_routines = NIL;
	Walk walk = {.vertices = palloc0(count * sizeof(Vertex))};

	for (int step = 0; step < count; step++)
		each (Definition, def, (List *) list_nth(steps, step))
		{
			Mentions mentions = mentions_of(def, &known_routines);

			CHECK_FOR_INTERRUPTS();
			add_writer(writers, list_make2_oid(def->target, def->tracking_table), step, true);
			add_writer(writers, mentions.filled, step, false);
			sources[step] = list_concat(sources[step], relations_read(def));
			if (mentions.read)
				mentioned[step] = list_concat(mentioned[step], relations_behind(mentions.read, true));
		}
	for (int step = 0; step < count; step++)
	{
		feeders[step] = bms_del_member(add_writers_of(NULL, writers, sources[step], true), step);
		walk.vertices[step].feeders =
			add_writers_of(NULL, writers, list_concat(mentioned[step], sources[step]), false);
	}
	for (int step = 0; step < count; step++)
	{
		const Vertex *vertex = &walk.vertices[step];

		if (vertex->visit == 0)
			find_components(&walk, step);
		for (int i = -1; (i = bms_next_member(vertex->feeders, i)) >= 0;)
			if (walk.vertices[i].component != vertex->component)
				feeders[step] = bms_add_member(feeders[step], i);
	}
	hash_destroy(writers);
	return feeders;
}

static void
add_after_feeders(List **ordered, const List *definitions, Bitmapset **feeders, bool *added, int place)
{
	check_stack_depth();
	if (added[place])
		return;
	added[place] = true;
	for (int i = -1; (i = bms_next_member(feeders[place], i)) >= 0;)
		add_after_feeders(ordered, definitions, feeders, added, i);
	*ordered = lappend(*ordered, list_nth(definitions, place));
}

/* Returns the Definitions with each after its feeders, and otherwise in their order. */
List *
feeders_first(const List *definitions)
{
	List *steps = NIL;
	List *ordered = NIL;
	bool *added = palloc0(list_length(definitions) * sizeof(bool));

	each (Definition, def, definitions)
		steps = lappend(steps, list_make1(def));

	Bitmapset **feeders = feeders_of_steps(steps);

	for (int i = 0; i < list_length(definitions); i++)
		add_after_feeders(&ordered, definitions, feeders, added, i);
	return ordered;
}
