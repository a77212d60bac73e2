/*
 * Delta type full: every run reads all rows. The load has a position only between the batches of one pass,
 * which goes through the source in key order.
 */
#include "delta_load.h"

#include "load/values.h"
#include "readers/batching.h"
#include "readers/full.h"
#include "readers/sweep.h"

typedef struct FullPosition
{
	SweptPosition sweep;
	List *order_names; /* the source columns by which the pass that is under way goes */
} FullPosition;

#define full_position(shard) ((FullPosition *) (shard)->position)

static const Field full_fields[] = {
	SWEPT_FIELDS,
	{"stamp", FIELD_LIST, offsetof(FullPosition, order_names)},
	{NULL, 0, 0},
};

static const RecordType full_position_type = {"shard_position", sizeof(FullPosition), full_fields};

/*
 * Returns the names of the source columns by which a pass goes, or NIL if there is no key. Rows with one key
 * should meet in one batch, so the load's key is preferred if it is not unique.
 */
static List *
order_columns(const Load *load, const Source *source)
{
	List *key = columns_read_by(columns_at(load->map.mapped, load->map.key));

	if (source->unique_keys == NIL || (key && !load->map.key_is_unique))
		return key;
	return source->primary_key ? source->primary_key : linitial(source->unique_keys);
}

/* Abandons the pass that is under way, so that the next read starts at the beginning. */
static void
forget_pass(const Reading *reading, FullPosition *position)
{
	sweep_discard_ledger(reading, &position->sweep);
	position->sweep.mark = position->order_names = NIL;
	position->sweep.mark_open = position->sweep.swept = false;
}

/*
 * Decides whether a pass that is under way goes on. It keeps the order that it began with, and has to start
 * over if one of those columns is gone.
 */
static void
full_prepare(Reading *reading, Shard *shard)
{
	FullPosition *position = full_position(shard);

	if (position->order_names &&
		!has_all_texts(column_names(reading->load->source.columns), position->order_names))
	{
		load_lose_position(reading->load, reading->state, "a source column that ordered the batches is gone");
		position->sweep.mark = position->order_names = NIL;
	}

	/*
	 * The rows that an unfinished pass has read may have changed since. Where a repeat does no harm they are
	 * read again: at once in a run without batches, and otherwise in a further pass.
	 */
	if (!reading->load->policy.doubles_repeats &&
		(position->sweep.mark || position->sweep.ledger_rows > 0 || position->sweep.swept))
	{
		reading->resumes_pass = reading->outline.limited;
		if (!reading->outline.limited)
			forget_pass(reading, position);
	}
	sweep_check_ledger(reading, shard);

	/* One scan of the whole source delivers every key. */
	reading->outline.keys_from_delta = !reading->outline.limited && !reading->load->source.sharded &&
									   position->sweep.mark == NIL && position->sweep.ledger_rows == 0;
}

/* Reads the whole shard, or the next batch of the pass. */
static void
full_read(Reading *reading, Shard *shard)
{
	FullPosition *position = full_position(shard);
	Sweep sweep = {.scan = scan_of(shard->source), .once = true};

	if (position->sweep.swept)
		return;
	if (!reading->outline.limited && position->sweep.mark == NIL && position->sweep.ledger_rows == 0)
	{
		scan_all_to_sink(reading, &sweep.scan);
		return;
	}
	if (position->order_names == NIL && position->sweep.ledger_rows == 0)
		position->order_names = order_columns(reading->load, shard->source);
	sweep.scan.values = batch_order(reading->load, shard->source, position->order_names);
	each (char, name, position->order_names)
		sweep.scan.has_nulls |= source_may_be_null(shard->source, name);
	position->sweep.swept = sweep_read(reading, shard, &sweep);
}

/* Ends the pass once no shard has another batch. */
static void
full_store(Reading *reading, Shard *shard, RunRecord *record)
{
	if (reading->more)
		return;
	full_position(shard)->sweep.swept = false;
	full_position(shard)->order_names = NIL;
}

/* Points out that there is no key by which a batch could find its start. */
static void
full_check_batches(const Load *load, const Source *source)
{
	notice_slow_key_batches(load, source, order_columns(load, source));
}

const Reader full_reader = {
	.name = "full",
	.reads_all_rows = true,
	.rereads_keys = true,
	.reads_distributed = true,
	.check_batches = full_check_batches,
	.prepare = full_prepare,
	.read = full_read,
	.store = full_store,
	.position_type = &full_position_type,
};
