/*
 * Targets that may hold a key under other values than the view's row last had. The affected values then do
 * not tell which keys have gone. There are three causes:
 *
 * - The last row was rejected. Its key is in the list of rejects.
 * - It was dated before the open version. Its values are in a closed one.
 * - It was outside a filter that deletes nothing. Nothing is left of it, so all keys have to be compared.
 *
 * In the first two cases a key counts as gone only after it has been looked up in the view. All of this runs
 * as the load's owner.
 */
#include "delta_load.h"

#include "catalog/reject.h"
#include "readers/lag.h"
#include "util/blame.h"

/* The arguments of read_keys(). */
typedef struct RejectedKeys
{
	List *keys; /* as JSON objects, under the target's names */
	Spool *held;
} RejectedKeys;

static bool
loses_rows_outside_filter(const Load *load)
{
	return load->map.filter && !load->policy.general && !traced_view(load)->key_has_facets;
}

bool
target_may_lag(const Load *load)
{
	return (load->map.date && !traced_view(load)->key_has_facets) || loses_rows_outside_filter(load) ||
		   has_rejects(load->def->load_id);
}

/* Says whether a row's key is known even if the rest of it cannot be computed or cast. */
static bool
key_cannot_fail(const Load *load)
{
	return columns_read_by(columns_at(
			   load->map.mapped, list_difference_int(load->map.key, traced_view(load)->plain_key))) == NIL;
}

static void
read_keys(void *arg)
{
	RejectedKeys *rejected = arg;
	Params *params = make_params(false);
	List *outputs = NIL;

	each (Column, column, rejected->held->columns)
		outputs =
			lappend(outputs, psprintf("(key OPERATOR(pg_catalog.->>) %s)::%s",
									  param(params, column->name, TEXTOID), sql_type(column->type, -1)));
	sql_run(
		(Statement){.sql = psprintf("SELECT %s FROM pg_catalog.unnest(%s) AS key", join_texts(outputs, ", "),
									param(params, texts_to_literal(rejected->keys), JSONBARRAYOID)),
					.params = params,
					.on_row = spool_row,
					.arg = rejected->held});
}

/*
 * Adds the keys of the rows that wait in rejects to `held`. Returns false if those and the held ones may not
 * be all that can have gone, or if they cannot be looked up in the view.
 */
bool
lag_add_keys(const Load *load, Spool *held)
{
	RejectedKeys rejected = {.held = held};

	if (loses_rows_outside_filter(load) || traced_view(load)->plain_key == NIL)
		return false;
	each (Reject, reject, rejects_of(load->def->load_id))
	{
		if (reject->key == NULL || !(reject->is_computed || key_cannot_fail(load)))
			return false;
		if (!reject->is_delete)
			rejected.keys = lappend(rejected.keys, reject->key);
	}

	/* A key may have been stored under another type. */
	return rejected.keys == NIL || try_with_rows(read_keys, &rejected) == NULL;
}
