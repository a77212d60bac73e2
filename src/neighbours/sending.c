/* Sending the parts of a statement to other nodes, as the current role. Each part has at most one input. */
#include "delta_load.h"

#include "utils/guc.h"

#include "neighbours/citus.h"
#include "neighbours/sending.h"

/* So few rows are sent to all shards at once. */
#define FEW_ROWS 500

/* The values of one statement's rows are held in memory. */
#define MAX_BYTES_OF_VALUES (4 * (Size) 1024 * 1024)

/* Some of the rows for one shard. */
typedef struct Parcel
{
	Spool *rows;
	List *values; /* the distinct ones of their distribution column, as text */
	Size bytes;   /* of those texts */
	int64 shard;
	MemoryContext scratch; /* for one row */
} Parcel;

/*
 * Runs a part as it is written, and returns the number of rows. An explanation only plans it and notes its
 * text.
 */
uint64
send_part(Split *split, Statement part)
{
	part.as_written = true;
	part.needs_error_code = split->whole->needs_error_code;
	if (split->explains)
	{
		split->lines = lappend(split->lines, psprintf("Through Citus: %s", part.sql));
		sql_run((Statement){.sql = psprintf("EXPLAIN %s", part.sql),
							.params = part.params,
							.inputs = {part.inputs[0]},
							.as_written = true});
		return 0;
	}

	int guc_level = NewGUCNestLevel();

	citus_limit_connections(part.inputs[0].spool ? part.inputs[0].spool->count : -1);

	uint64 count = sql_run(part);

	AtEOXact_GUC(false, guc_level);
	return count;
}

/* Returns the rows, each followed by the id of the shard of its value at `index`, ordered by those two. */
static Spool *
sorted_by_shard(Spool *rows, Oid relid, int index)
{
	int width = list_length(rows->columns);
	Spool *sorted = spool_create_sorted(lappend(list_copy(rows->columns), make_column("shard", INT8OID)),
										list_make2_int(width, index));

	sql_run((Statement){
		.sql =
			psprintf("SELECT *, %s FROM unsorted",
					 sql_citus_shard(
						 relid, sql_column("unsorted", ((Column *) list_nth(rows->columns, index))->name))),
		.inputs = {{"unsorted", rows}},
		.on_row = spool_row,
		.arg = sorted});
	return sorted;
}

/*
 * Adds a row unless the parcel is full, and returns whether it has. The rows of one value stay together, so
 * that a statement never meets a row that an earlier one has changed.
 */
static bool
add_to_parcel(Parcel *parcel, Row row, int index, Oid type)
{
	MemoryContext caller = MemoryContextSwitchTo(parcel->scratch);
	char *value = datum_to_text(row.values[index], type);
	bool is_new = parcel->values == NIL || !same_text(value, llast(parcel->values));
	bool fits = !is_new || parcel->bytes < MAX_BYTES_OF_VALUES;

	MemoryContextSwitchTo(caller);
	if (fits)
		spool_put(parcel->rows, row);
	if (fits && is_new)
	{
		parcel->values = lappend(parcel->values, pstrdup(value));
		parcel->bytes += GetMemoryChunkSpace(llast(parcel->values));
	}
	MemoryContextReset(parcel->scratch);
	return fits;
}

/* Sends the part for one parcel. The list of values tells Citus that only one shard is concerned. */
static uint64
send_parcel(Split *split, Statement part, const Column *column, const Parcel *parcel)
{
	Params *params = make_params(false);

	if (part.params)
		*params = (Params){.texts = list_copy(part.params->texts), .types = list_copy(part.params->types)};

	char *values = param(params, texts_to_literal(parcel->values), get_array_type(column->type));

	part.sql =
		psprintf("%s AND %s %s ANY (%s)", part.sql, column->sql, sql_operator(column->type, "="), values);
	part.params = params;
	part.inputs[0].spool = parcel->rows;
	return send_part(split, part);
}

/*
 * Does what send_part() does, for a part that ends in a condition by which the distribution column of the
 * table "shards" equals the input's column at `index`. Citus would have each shard read all of the input, so
 * a large one is sent shard by shard.
 */
uint64
send_by_shard(Split *split, Statement part, Oid relid, int index)
{
	Spool *rows = part.inputs[0].spool;
	Column *column = copy_column(list_nth(rows->columns, index));

	/* A domain over an enum has no operator for a list of values. */
	bool can_list = type_has_plain_array(column->type) && type_is_sortable(column->type) &&
					type_is_enum(column->type) == type_is_enum(getBaseType(column->type));

	if (rows->count <= FEW_ROWS || !can_list ||
		pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		return send_part(split, part);
	column->sql = sql_column("shards", get_attname(relid, citus_distribution_column(relid), false));

	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load parcel", ALLOCSET_DEFAULT_SIZES);
	Spool *sorted = sorted_by_shard(rows, relid, index);
	int shard_at = list_length(rows->columns);
	uint64 count = 0;
	Row row;

	for (bool has_row = spool_next(sorted, &row); has_row; MemoryContextReset(context))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		Parcel parcel = {.rows = spool_create(rows->columns), .shard = DatumGetInt64(row.values[shard_at])};

		parcel.scratch = AllocSetContextCreate(context, "delta_load value", ALLOCSET_DEFAULT_SIZES);
		while (has_row && DatumGetInt64(row.values[shard_at]) == parcel.shard &&
			   add_to_parcel(&parcel, row, index, column->type))
			has_row = spool_next(sorted, &row);
		count += send_parcel(split, part, column, &parcel);
		spool_end(parcel.rows);
		MemoryContextSwitchTo(caller);
	}
	MemoryContextDelete(context);
	spool_end(sorted);
	return count;
}
