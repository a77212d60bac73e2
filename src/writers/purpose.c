/*
 * What each pass of a direct write does to the target. It names the same columns as the statement that it
 * stands for, so that it needs the same rights and fires the same UPDATE OF triggers. The write has its way.
 */
#include "delta_load.h"

#include "nodes/makefuncs.h"

#include "writers/purpose.h"
#include "writers/statements.h"

static Bitmapset *
add_place(Bitmapset *places, int place)
{
	return place >= 0 ? bms_add_member(places, place) : places;
}

/* Returns the places in the target of those columns of the delta. */
Bitmapset *
places_of(const Write *write, const List *indexes)
{
	Bitmapset *places = NULL;

	for (int i = 0; i < list_length(indexes); i++)
		places = bms_add_member(places, write->way->places[list_nth_int(indexes, i)]);
	return places;
}

/* Returns the places of the columns that an insert sets. */
Bitmapset *
inserted_places(const Write *write)
{
	const Way *way = write->way;
	Bitmapset *places = add_place(places_of(write, all_indexes(write->load)), way->run_id);

	if (overrides_deleted_at(write->load))
		places = add_place(places, way->deleted_at);
	return add_place(add_place(places, way->valid_from), way->valid_to);
}

/* Returns the purpose of finding rows by key: within target_filter if `owned`, and not ended if `current`. */
Purpose
purpose_to_find(const Write *write, bool owned, bool current)
{
	const Load *load = write->load;
	const Way *way = write->way;
	Purpose purpose = {.reads = places_of(write, load->map.key)};
	int end = way->valid_to >= 0 ? way->valid_to : way->deleted_at;

	if (owned && load->target.filter)
	{
		purpose.conditions = list_copy(way->filter);
		each (char, name, load->target.filter->reads)
			purpose.reads = bms_add_member(purpose.reads, get_attnum(load->def->target, name) - 1);
	}
	if (current && end >= 0)
	{
		NullTest *test = makeNode(NullTest);

		test->arg = (Expr *) makeVar(1, (AttrNumber) (end + 1), TIMESTAMPTZOID, -1, InvalidOid, 0);
		test->nulltesttype = IS_NULL;
		test->location = -1;
		purpose.conditions = lappend(purpose.conditions, test);
		purpose.reads = bms_add_member(purpose.reads, end);
	}
	return purpose;
}

/* Returns the purpose of updating the rows that differ from the delta's. */
Purpose
purpose_to_merge(const Write *write, bool owned)
{
	const Mapping *map = &write->load->map;
	const Way *way = write->way;
	Purpose purpose = purpose_to_find(write, owned, false);

	purpose.reads = add_place(bms_join(purpose.reads, places_of(write, map->compared)), way->deleted_at);
	if (map->compared || way->deleted_at >= 0)
		purpose.updates = add_place(add_place(places_of(write, map->updated), way->deleted_at), way->run_id);
	return purpose;
}

/* Returns the purpose of deleting current rows, marking them as deleted, or closing their versions. */
Purpose
purpose_to_remove(const Write *write)
{
	const Way *way = write->way;
	Purpose purpose = purpose_to_find(write, true, true);

	if (way->deleted_at >= 0)
		purpose.updates = add_place(bms_make_singleton(way->deleted_at), way->run_id);
	else if (way->valid_to >= 0)
	{
		purpose.updates = bms_make_singleton(way->valid_to);
		purpose.reads = bms_add_member(purpose.reads, way->valid_from);
	}
	purpose.deletes = purpose.updates == NULL;
	return purpose;
}
