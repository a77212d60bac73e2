/*
 * Writing a delta so that a row which the target refuses does not keep the others out. The delta is cut into
 * pieces, each a Write of its own in a subtransaction, and a piece that fails is halved until the rows are
 * found. So this needs to know nothing of how a writer reaches its target, or of what raises the error.
 *
 * Deletes go first, as in one write. A row may still fail for want of one in a later piece, such as its
 * parent or its partner in a swap, so those that clash with other rows get more tries at the end. All runs as
 * the load's owner.
 */
#include "delta_load.h"

#include "run/cascades.h"
#include "run/pieces.h"
#include "util/blame.h"
#include "writers/append.h"
#include "writers/cascade.h"
#include "writers/direct.h"

/* A large delta has larger pieces, since each may have to read a target that has no index on the key. */
#define MIN_PIECE_ROWS 500
#define WANTED_PIECES 200

/*
 * To find the one bad row among rows that depend on each other takes a try for each row. So that is done only
 * for up to this many rows.
 */
#define MAX_TANGLED_ROWS 64

/* A row of a piece. */
typedef struct Held
{
	MinimalTuple tuple;
	int64 place;
	bool is_bad;     /* the sieve knows that it cannot be written */
	bool starts_key; /* a piece may be cut before it without parting the rows of a replayed key */
	char *error;     /* why it could not be written */
} Held;

typedef struct Cutter
{
	PieceWork work;
	const Load *load;
	MemoryContext context;       /* lasts as long as the write */
	MemoryContext piece_context; /* is reset after each try */
	TupleTableSlot *slot;        /* for taking a Held apart */
	bool has_opened;             /* what a write does before its first row has been done */
	List *refused;               /* Held: for good */
	List *clashing;              /* Held: those that may succeed once others are written */
} Cutter;

/* One try. */
typedef struct Piece
{
	Cutter *cutter;
	const List *rows; /* Held */
	bool is_whole;    /* it takes all sound rows of the delta instead */
	bool lacks_last;  /* it has rows of a single key, but not the last */
	Write *write;
} Piece;

/* Fails the run. */
void
report_too_many_rejects(const Load *load, const char *error)
{
	ereport(
		ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		errmsg("load \"%s\": more rows would wait in rejects than max_rejects %s allows", load->name,
			   int_text(load->def->max_rejects)),
		errdetail("One of them failed with: %s", error),
		errhint("Mend the rows in the source, mend the cause and call retry_rejects, or raise max_rejects."));
}

static Row
row_of(const Cutter *cutter, const Held *held)
{
	slot_getallattrs(ExecStoreMinimalTuple(held->tuple, cutter->slot, false));
	return (Row){cutter->slot->tts_values, cutter->slot->tts_isnull};
}

/* Begins a write that goes on where the earlier pieces have left the target. */
static Write *
begin_piece(const Piece *piece)
{
	const Cutter *cutter = piece->cutter;
	const Write *whole = cutter->work.write;
	Outline *outline = palloc(sizeof(Outline));

	*outline = *whole->outline;
	outline->resumed |= cutter->has_opened;
	outline->commits_soon &= piece->is_whole;
	outline->partial_replay |= piece->lacks_last;

	Write *write = write_begin(cutter->load, outline, whole->record, whole->state);

	write->writer = whole->writer;
	write->may_reject = true;
	write->insists = whole->insists;
	write->stamp = whole->stamp;
	write->way = whole->way;
	write->lacks_all_keys = whole->lacks_all_keys;
	write->emptied = cutter->has_opened && whole->writer->empties_target;

	/* max_delete_fraction holds for the whole write, which does the counting. */
	write->rows_before = 0;
	return write;
}

static void
put_row(Write *write, Row row, MemoryContext row_context)
{
	MemoryContext caller = MemoryContextSwitchTo(row_context);

	write_row(write, row);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(row_context);
}

static void
write_piece(void *arg)
{
	Piece *piece = arg;
	const PieceWork *work = &piece->cutter->work;
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load row of a piece", ALLOCSET_DEFAULT_SIZES);
	Row row;

	piece->write = begin_piece(piece);
	if (piece->is_whole)
		for (spool_rewind(work->rows); spool_next(work->rows, &row);)
			if (sieve_bad_row(work->sieve, row) == NULL)
				put_row(piece->write, row, row_context);
	each (Held, held, piece->rows)
		put_row(piece->write, row_of(piece->cutter, held), row_context);
	write_finish(piece->write, NULL);
}

/* Writes a piece, or nothing. Returns the error, which lasts until the next try, or NULL. */
static ErrorData *
try_piece(Piece piece)
{
	Cutter *cutter = piece.cutter;
	Write *whole = cutter->work.write;
	RunRecord before = *whole->record;

	MemoryContextReset(cutter->piece_context);

	MemoryContext caller = MemoryContextSwitchTo(cutter->piece_context);
	ErrorData *error = try_with_rows(write_piece, &piece);

	if (error)
	{
		before.run_id = whole->record->run_id;
		*whole->record = before;
	}
	else
	{
		whole->emptied |= piece.write->emptied;
		report_cascades(piece.write);
	}
	MemoryContextSwitchTo(caller);
	return error;
}

/* Might the row be accepted once other rows of the delta are in the target, or gone from it? */
static bool
may_mend(const Cutter *cutter, const ErrorData *error)
{
	/* The versions of a key have to be written in their order. */
	if (cutter->load->writer->keeps_versions && !cutter->load->map.key_is_unique)
		return false;
	if (error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION || error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION)
		return cutter->load->writer->finds_by_key;
	return (error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION ||
			error->sqlerrcode == ERRCODE_RESTRICT_VIOLATION) &&
		   self_reference(cutter->load);
}

/* Keeps a row that has failed alone. `error` is NULL if the sieve has found it bad. */
static void
refuse(Cutter *cutter, const Held *held, const ErrorData *error)
{
	MemoryContext caller = MemoryContextSwitchTo(cutter->context);
	Held *copy = palloc(sizeof(Held));

	*copy = *held;
	copy->tuple = memcpy(palloc(held->tuple->t_len), held->tuple, held->tuple->t_len);
	copy->error = error ? error_text(error) : sieve_bad_row(cutter->work.sieve, row_of(cutter, held))->error;
	if (error && may_mend(cutter, error))
		cutter->clashing = lappend(cutter->clashing, copy);
	else
		cutter->refused = lappend(cutter->refused, copy);
	MemoryContextSwitchTo(caller);
	if (error && list_length(cutter->refused) > cutter->work.limit)
		report_too_many_rejects(cutter->load, copy->error);
}

/* Returns where to cut rows in two: near the middle and between keys, or 0 if they all have one key. */
static int
cut_between_keys(const List *rows)
{
	int middle = list_length(rows) / 2;

	for (int distance = 0; distance <= middle; distance++)
	{
		if (middle + distance < list_length(rows) && ((Held *) list_nth(rows, middle + distance))->starts_key)
			return middle + distance;
		if (((Held *) list_nth(rows, middle - distance))->starts_key)
			return middle - distance;
	}
	return 0;
}

/* Writes those of the rows that can be written, and keeps the others. */
static void
write_or_halve(Cutter *cutter, List *rows, bool lacks_last)
{
	bool any_bad = false;
	ErrorData *error = NULL;

	check_stack_depth();
	each (Held, held, rows)
		any_bad |= held->is_bad;
	if (rows == NIL ||
		(!any_bad &&
		 (error = try_piece((Piece){.cutter = cutter, .rows = rows, .lacks_last = lacks_last})) == NULL))
		return;
	if (list_length(rows) == 1)
	{
		refuse(cutter, linitial(rows), error);
		return;
	}

	int cut = cut_between_keys(rows);
	int half = cut > 0 ? cut : list_length(rows) / 2;

	write_or_halve(cutter, list_truncate(list_copy(rows), half), cut == 0);
	write_or_halve(cutter, list_copy_tail(rows, half), lacks_last);
}

/* Writes the deletes of the delta, or its other rows. */
static void
write_kind(Cutter *cutter, bool deletes)
{
	const Load *load = cutter->load;
	Spool *spool = cutter->work.rows;
	int64 size = Max(MIN_PIECE_ROWS, spool->count / WANTED_PIECES);
	TupleTableSlot *previous = MakeSingleTupleTableSlot(spool->desc, &TTSOpsMinimalTuple);
	MemoryContext rows_context =
		AllocSetContextCreate(CurrentMemoryContext, "delta_load rows of a piece", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(rows_context);
	List *rows = NIL;
	size_t bytes = 0;
	Row row;

	spool_rewind(spool);
	for (int64 place = 0; spool_next(spool, &row); place++)
	{
		bool starts_key = true;

		if (row_flag(row, extra_at(load, EXTRA_GONE)) != deletes)
			continue;

		/* A writer takes the last replayed row of a key for its current one, so it has to see them all. */
		if (load->policy.replay_matters)
		{
			starts_key = TupIsNull(previous) ||
						 compare_keys_of(load, spool->columns, row,
										 (Row){previous->tts_values, previous->tts_isnull}) != 0;
			slot_getallattrs(ExecCopySlot(previous, spool->out));
		}
		if (starts_key && (list_length(rows) >= size || bytes > work_mem * (size_t) 1024))
		{
			write_or_halve(cutter, rows, false);
			MemoryContextReset(rows_context);
			rows = NIL;
			bytes = 0;
		}

		Held *held = palloc(sizeof(Held));

		*held = (Held){ExecCopySlotMinimalTuple(spool->out), place,
					   sieve_bad_row(cutter->work.sieve, row) != NULL, starts_key, NULL};
		bytes += held->tuple->t_len;
		if (held->is_bad && !load->policy.replay_matters)
			refuse(cutter, held, NULL);
		else
			rows = lappend(rows, held);
	}
	write_or_halve(cutter, rows, false);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(rows_context);
	ExecDropSingleTupleTableSlot(previous);
}

/* Writes rows that need each other, if that works for all of them or for all but one. */
static bool
untangle(Cutter *cutter)
{
	List *rows = cutter->clashing;

	if (list_length(rows) < 2)
		return false;
	if (try_piece((Piece){.cutter = cutter, .rows = rows}) == NULL)
	{
		cutter->clashing = NIL;
		return true;
	}
	if (list_length(rows) > MAX_TANGLED_ROWS)
		return false;
	each (Held, left_out, rows)
		if (try_piece((Piece){.cutter = cutter, .rows = list_delete_ptr(list_copy(rows), left_out)}) == NULL)
		{
			cutter->clashing = list_make1(left_out);
			return true;
		}
	each (Held, first, rows)
		each (Held, second, list_copy_tail(rows, index_of(first) + 1))
			if (list_length(rows) > 3 &&
				try_piece((Piece){.cutter = cutter, .rows = list_make2(first, second)}) == NULL)
			{
				cutter->clashing = list_delete_ptr(list_delete_ptr(list_copy(rows), first), second);
				return true;
			}
	return false;
}

/* Tries the clashing rows again, until no more of them can be written. */
static void
settle_clashes(Cutter *cutter)
{
	while (cutter->clashing)
	{
		List *rows = cutter->clashing;

		/* A chain of rows that came in the wrong order takes one pass, if it goes the other way. */
		cutter->clashing = NIL;
		for (int i = list_length(rows) - 1; i >= 0; i--)
			write_or_halve(cutter, list_make1(list_nth(rows, i)), false);
		if (list_length(cutter->clashing) == list_length(rows) && !untangle(cutter))
			break;
	}
}

/* Does what a write does before its first row, such as emptying the target. No row is to blame for that. */
static void
open_target(Cutter *cutter)
{
	ErrorData *error = try_piece((Piece){.cutter = cutter});

	if (error)
		ReThrowError(error);
	cutter->has_opened = true;
}

/* Leaves out the rows that a log has already. Pieces could not tell how many copies of a row it lacks. */
static void
keep_lacking_rows(Cutter *cutter)
{
	PieceWork *work = &cutter->work;
	Spool *live = spool_create(work->rows->columns);
	Spool *lacking = spool_create(work->rows->columns);
	Row row;

	for (spool_rewind(work->rows); spool_next(work->rows, &row);)
	{
		bool is_sound =
			!row_flag(row, extra_at(cutter->load, EXTRA_GONE)) && !sieve_bad_row(work->sieve, row);

		spool_put(is_sound ? live : lacking, row);
	}
	append_find_lacking(work->write, live, lacking);
	spool_end(live);
	work->rows = lacking;
}

static Refused *
as_refused(const Cutter *cutter, const Held *held)
{
	TupleDesc desc = cutter->slot->tts_tupleDescriptor;
	Row row = row_of(cutter, held);
	Refused *refused = palloc(sizeof(Refused));

	*refused = (Refused){held->place, make_row(desc->natts), held->error};
	memcpy(refused->row.values, row.values, desc->natts * sizeof(Datum));
	memcpy(refused->row.nulls, row.nulls, desc->natts * sizeof(bool));
	return refused;
}

/* Keeps the rows that the sieve has found bad, after all others have been written. */
static void
refuse_bad_rows(Cutter *cutter)
{
	Spool *spool = cutter->work.rows;
	Row row;

	spool_rewind(spool);
	for (int64 place = 0; spool_next(spool, &row); place++)
		if (sieve_bad_row(cutter->work.sieve, row))
			refuse(cutter, &(Held){.tuple = ExecCopySlotMinimalTuple(spool->out), .place = place}, NULL);
}

/* Writes the rows that can be written, and returns a Refused for each of the others. */
List *
write_in_pieces(PieceWork work)
{
	Cutter cutter = {.work = work,
					 .load = work.write->load,
					 .context = CurrentMemoryContext,
					 .slot = MakeSingleTupleTableSlot(work.rows->desc, &TTSOpsMinimalTuple)};
	bool has_bad_rows = work.sieve && work.sieve->bad_rows;
	List *refused = NIL;

	cutter.has_opened = work.write->emptied;
	cutter.piece_context = AllocSetContextCreate(cutter.context, "delta_load piece", ALLOCSET_DEFAULT_SIZES);

	/* The lock on the target must not go with a piece that fails. */
	if (work.rows->count > 0)
		(void) direct_way(work.write);
	if (work.tries_whole && !(has_bad_rows && cutter.load->policy.replay_matters) &&
		try_piece((Piece){.cutter = &cutter, .is_whole = true}) == NULL)
	{
		if (has_bad_rows)
			refuse_bad_rows(&cutter);
	}
	else
	{
		if (append_tops_up(work.write))
			keep_lacking_rows(&cutter);
		open_target(&cutter);
		write_kind(&cutter, true);
		write_kind(&cutter, false);
		settle_clashes(&cutter);
	}
	each (Held, held, list_concat(cutter.refused, cutter.clashing))
		refused = lappend(refused, as_refused(&cutter, held));
	if (cutter.work.rows != work.rows)
		spool_end(cutter.work.rows);
	MemoryContextDelete(cutter.piece_context);
	return refused;
}
