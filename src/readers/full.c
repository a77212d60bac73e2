/* Delta type full: all rows. It has a position only between the batches of one pass, which goes by the key.
 */
#include "delta_load.h"

#include "catalog/position.h"
#include "load/load.h"
#include "load/reader.h"
#include "load/values.h"
#include "readers/full.h"
#include "readers/ledger.h"
#include "readers/sweep.h"
#include "run/delta.h"
#include "run/run.h"
#include "scan/scan.h"
#include "source/source.h"
#include "util/column.h"
#include "util/strings.h"

/* Rows with one key should meet in one batch, so the load's key comes first if it is not unique. */
static List *
order_columns(const Load *load, const Source *source)
{
	List *key = columns_read_by(columns_at(load->map.mapped, load->map.key));

	if (source->unique_keys == NIL || (key && !load->map.key_is_unique))
		return key;
	return source->primary_key ? source->primary_key : linitial(source->unique_keys);
}

static void
forget_pass(const Run *run, Position *position)
{
	if (!is_dry(run))
		ledger_forget(position);
	position->ledger_rows = 0;
	position->mark = position->stamp = NIL;
	position->mark_open = position->swept = false;
}

/* A pass that is under way keeps the order that it began with; if that is gone, it starts over. */
static void
full_prepare(Run *run, Shard *shard)
{
	Position *position = shard->position;

	if (position->stamp && !has_all_texts(column_names(run->load->source.columns), position->stamp))
	{
		run_lose_position(run, "a source column that ordered the batches is gone");
		position->mark = position->stamp = NIL;
	}

	/* Where a repeat does no harm, what an unfinished pass has read is read again: at once, or after its
	 * batches. */
	if (!run->load->policy.doubles_repeats &&
		(position->mark || position->ledger_rows > 0 || position->swept))
	{
		run->resumes_pass = run->limited;
		if (!run->limited)
			forget_pass(run, position);
	}
	sweep_check_ledger(run, shard);
}

static void
full_read(Run *run, Shard *shard)
{
	Position *position = shard->position;
	Sweep sweep = {.scan = scan_of(shard->source), .once = true};

	if (position->swept)
		return;
	if (!run->limited && position->mark == NIL && position->ledger_rows == 0)
	{
		delta_put_all(run, &sweep.scan);
		return;
	}
	if (position->stamp == NIL && position->ledger_rows == 0)
		position->stamp = order_columns(run->load, shard->source);
	sweep.scan.values = batch_order(run->load, shard->source, position->stamp);
	each (char, name, position->stamp)
		sweep.scan.has_nulls |= source_may_be_null(shard->source, name);
	position->swept = sweep_read(run, shard, &sweep);
}

static void
full_finish(Run *run, Shard *shard)
{
	if (run->more)
		return;
	shard->position->swept = false;
	shard->position->stamp = NIL;
}

const Reader full_reader = {
	.name = "full",
	.reads_all_rows = true,
	.rereads_keys = true,
	.prepare = full_prepare,
	.read = full_read,
	.finish = full_finish,
};
