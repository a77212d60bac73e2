/*
 * What a reader keeps from one batch to the next, so that it need not work out the whole backlog for each.
 *
 * It lives in this process, across transactions, and is only a short cut: the stored position says all that
 * has been delivered. So it is thrown away after an error, and when anyone else has run or changed the load.
 * It holds values as text, because their types may change between two transactions.
 */
#include "delta_load.h"

#include "scan/carry.h"

struct Carry
{
	int32 load_id;
	Stored definition; /* the versions of these rows that the last batch left behind */
	Stored state;
	List *shards; /* Carried */
};

static List *carries; /* in TopMemoryContext; the one that was used last comes last */

/* Returns the load's carry, which is empty if it is new. It lasts until carry_drop(). */
Carry *
carry_of(int32 load_id)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Carry *carry = NULL;

	each (Carry, kept, carries)
		if (kept->load_id == load_id)
			carry = kept;
	if (carry == NULL)
	{
		if (list_length(carries) == MAX_CARRIES)
			carry_drop(linitial(carries));
		carry = palloc0(sizeof(Carry));
		carry->load_id = load_id;
	}
	carries = lappend(list_delete_ptr(carries, carry), carry);
	MemoryContextSwitchTo(caller);
	return carry;
}

/* Says whether two records were read from the same version of a row. */
static bool
same_version(Stored a, Stored b)
{
	return ItemPointerIsValid(&a.tid) && ItemPointerIsValid(&b.tid) && a.xmin == b.xmin &&
		   ItemPointerEquals(&a.tid, &b.tid);
}

/*
 * Empties the carry unless the load is as the last batch left it. Every run that moves a position stores the
 * state. The caller holds the load's lock.
 */
void
carry_check(Carry *carry, const Definition *def, const State *state)
{
	if (!same_version(carry->definition, def->stored) || !same_version(carry->state, state->stored))
		carry_clear(carry);

	/* Until it is sealed again, it may be ahead of the position. */
	ItemPointerSetInvalid(&carry->state.tid);
}

/* Notes how a batch leaves the load. If that batch does not commit, the next check fails. */
void
carry_seal(Carry *carry, const Definition *def, const State *state)
{
	carry->definition = def->stored;
	carry->state = state->stored;
}

/* Frees what is kept for a shard. The spool's file does not go with its memory. */
static void
forget_shard(Carry *carry, Carried *carried)
{
	carry->shards = list_delete_ptr(carry->shards, carried);
	spool_end(carried->waiting);
	MemoryContextDelete(carried->context);
}

/* Frees what is kept for all shards. */
void
carry_clear(Carry *carry)
{
	while (carry->shards != NIL)
		forget_shard(carry, linitial(carry->shards));
}

/* Frees a carry. */
void
carry_drop(Carry *carry)
{
	carry_clear(carry);
	carries = list_delete_ptr(carries, carry);
	pfree(carry);
}

/* Frees the carries of all loads. */
void
carry_drop_all(void)
{
	while (carries != NIL)
		carry_drop(linitial(carries));
}

/* Returns what is kept for a shard. That is empty if it was derived from another premise, or that is NULL. */
Carried *
carried_for(Carry *carry, Oid shard, const char *premise)
{
	each (Carried, carried, carry->shards)
	{
		if (carried->shard != shard)
			continue;
		if (premise && same_text(carried->premise, premise))
			return carried;
		forget_shard(carry, carried);
		break;
	}

	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "delta_load carry", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Carried *added = palloc(sizeof(Carried));

	*added = (Carried){.shard = shard, .context = context, .premise = premise ? pstrdup(premise) : NULL};
	MemoryContextSwitchTo(TopMemoryContext);
	carry->shards = lappend(carry->shards, added);
	MemoryContextSwitchTo(caller);
	return added;
}

/* Begins a list of rows of `width` texts. It has to be filled within the current subtransaction. */
void
carried_start_list(Carried *carried, int width)
{
	MemoryContext caller = MemoryContextSwitchTo(carried->context);
	List *columns = NIL;

	Assert(carried->waiting == NULL);
	for (int i = 0; i < width; i++)
		columns = lappend(columns, make_column("text", TEXTOID));
	carried->waiting = spool_create_lasting(columns);
	MemoryContextSwitchTo(caller);
}

/* Drops the list, so that another can be started. */
void
carried_end_list(Carried *carried)
{
	spool_end(carried->waiting);
	carried->waiting = NULL;
	carried->left = 0;
}

/* Adds a row to the list. */
void
carried_put(Carried *carried, const List *texts)
{
	Row row = make_row(list_length(texts));

	Assert(list_length(texts) == carried->waiting->desc->natts);
	each (char, text, texts)
		if (text)
			row_set(row, index_of(text), CStringGetTextDatum(text));
	spool_put(carried->waiting, row);
	carried->left++;
}

/* Takes the next row off the list, which must have one. */
List *
carried_take(Carried *carried)
{
	List *texts = NIL;
	Row row;

	if (!spool_next(carried->waiting, &row))
		elog(ERROR, "the list for later batches ended early");
	for (int i = 0; i < carried->waiting->desc->natts; i++)
		texts = lappend(texts, row.nulls[i] ? NULL : TextDatumGetCString(row.values[i]));
	carried->left--;
	return texts;
}
