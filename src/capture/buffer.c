/*
 * The capture trigger. It runs as whoever writes, needs no rights, and gathers keys so that many share a
 * shadow row.
 *
 * A buffer holds the keys of one subtransaction, and is written when it is full or that subtransaction
 * commits. A run has all buffers written; those of outer subtransactions then keep their keys, in case the
 * inner one is rolled back.
 */
#include "delta_load.h"

#include "access/detoast.h"
#include "access/tableam.h"
#include "commands/trigger.h"
#include "storage/bufmgr.h"
#include "utils/guc.h"
#include "utils/hsearch.h"

#include "capture/buffer.h"
#include "capture/install.h"
#include "capture/keys.h"
#include "capture/shadow.h"
#include "capture/slots.h"
#include "capture/trim.h"
#include "neighbours/timescale.h"

#define KEYS_PER_ENTRY 200
#define BYTES_PER_ENTRY 7000 /* keeps an entry out of the TOAST table */
/* The keys of a larger table are not recorded when it is truncated, attached or detached. */
#define MAX_LISTED_BLOCKS 1024
/* A watch does not record a row whose values are larger than this in all. */
#define MAX_WATCHED_BYTES ((Size) 1024 * 1024)
#define TRANSACTIONS_PER_TRIM 256
#define ENTRIES_PER_TRIM 4096

PG_FUNCTION_INFO_V1(delta_load_capture_change);

/* How to read the keys of one table. */
typedef struct KeyLayout
{
	int32 capture_id;
	Oid shadow;                          /* InvalidOid if the table is not captured */
	int width;                           /* 0 if a key column is gone */
	bool prints_alike;                   /* no setting affects the text of the key */
	bool checks_size;                    /* it is a watch, and some column has a variable length */
	int traits;                          /* KeyTraits of all its columns */
	AttrNumber numbers[MAX_KEY_COLUMNS]; /* the attribute number of each key column; 0 if vacant */
	Oid types[MAX_KEY_COLUMNS];          /* the type as which it is printed */
	Oid outputs[MAX_KEY_COLUMNS];        /* the output function of that */
} KeyLayout;

typedef struct CachedLayout
{
	Oid trigger; /* the hash key */
	Oid relid;   /* the table that the trigger is on */
	bool stale;  /* it has to be looked up again */
	KeyLayout layout;
} CachedLayout;

/* The keys that will become one entry of a shadow table. */
typedef struct KeyBuffer
{
	Oid shadow;
	Operation operation;
	int width;                   /* items for each key */
	SubTransactionId owner;      /* the subtransaction that changed these rows */
	SubTransactionId written_in; /* an inner subtransaction that has written these keys */
	MemoryContext context;       /* holds the keys */
	ArrayBuildState *keys;       /* NULL if there are none */
	size_t bytes;                /* their size */
} KeyBuffer;

static HTAB *layouts;         /* CachedLayout, by trigger */
static List *buffers;         /* in TopTransactionContext; those of inner subtransactions come last */
static List *capture_ids;     /* the captures that this transaction has written to */
static bool wrote_outer;      /* some buffer has had its written_in set */
static bool committing;       /* the last flush is over, so keys are written at once */
static MemoryContext scratch; /* for printing one key */

/* Discards a buffer's keys, and leaves it ready for more. */
static void
empty_buffer(KeyBuffer *buffer)
{
	MemoryContextReset(buffer->context);
	buffer->keys = NULL;
	buffer->bytes = 0;
	buffer->written_in = InvalidSubTransactionId;
}

/* Writes a buffer's keys as one entry, unless an inner subtransaction has already done so. */
static void
flush_buffer(KeyBuffer *buffer)
{
	if (buffer->keys == NULL || buffer->written_in != InvalidSubTransactionId)
		return;
	Assert(buffer->keys->nelems % buffer->width == 0);

	int dimensions[] = {buffer->keys->nelems / buffer->width, buffer->width};
	MemoryContext caller = MemoryContextSwitchTo(buffer->context);

	shadow_write(buffer->shadow, buffer->operation,
				 makeMdArrayResult(buffer->keys, 2, dimensions, (int[]){1, 1}, buffer->context, false));
	MemoryContextSwitchTo(caller);
	if (buffer->owner == GetCurrentSubTransactionId())
		empty_buffer(buffer);
	else
	{
		buffer->written_in = GetCurrentSubTransactionId();
		wrote_outer = true;
	}
}

/* Writes the keys that this transaction has gathered, so that its next snapshot sees them. */
void
capture_flush(void)
{
	each (KeyBuffer, buffer, buffers)
		flush_buffer(buffer);
}

/*
 * Lets some writers trim, or else a source that nobody reads would fill its shadow table for ever. The work
 * is bounded and never waits.
 */
static void
trim_now_and_then(void)
{
	static int64 trimmed_at;
	ListCell *cell;

	/* The first test picks among short sessions, and the second catches one that writes much. */
	bool is_due = GetTopTransactionIdIfAny() % TRANSACTIONS_PER_TRIM == 0 ||
				  shadow_last_seq() - trimmed_at >= TRANSACTIONS_PER_TRIM;

	/* Reading the shadow table could make a serializable transaction fail. */
	if (capture_ids == NIL || !is_due || IsolationIsSerializable() || !catalog_exists())
		return;
	foreach (cell, capture_ids)
		shadow_trim_for_writer(lfirst_int(cell), ENTRIES_PER_TRIM + 2 * (shadow_last_seq() - trimmed_at));
	trimmed_at = shadow_last_seq();
}

/* Writes the buffers just before a commit, and forgets them when the transaction is over. */
static void
transaction_ends(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		/* Another extension's callback may still write after this one. */
		committing = true;
		capture_flush();
		if (event == XACT_EVENT_PRE_COMMIT)
			trim_now_and_then();
		return;
	}
	buffers = capture_ids = NIL;
	committing = wrote_outer = false;
}

/*
 * Writes or discards the buffers of a subtransaction that ends. The keys of an outer buffer that it has
 * written become due again if it is rolled back, and otherwise count as written by its parent.
 */
static void
subtransaction_ends(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_START_SUB)
		return;
	for (int i = list_length(buffers) - 1; i >= 0; i--)
	{
		KeyBuffer *buffer = list_nth(buffers, i);

		/* Some drivers nest a savepoint for each statement, so outer buffers are not visited without need. */
		if (buffer->owner != id && !wrote_outer)
			return;
		if (buffer->owner == id && event == SUBXACT_EVENT_PRE_COMMIT_SUB)
			flush_buffer(buffer);
		else if (buffer->owner == id)
		{
			MemoryContextDelete(buffer->context);
			pfree(buffer);
			buffers = list_delete_nth_cell(buffers, i);
		}
		else if (buffer->written_in == id && event == SUBXACT_EVENT_ABORT_SUB)
			buffer->written_in = InvalidSubTransactionId;
		else if (buffer->written_in == id && event == SUBXACT_EVENT_COMMIT_SUB)
		{
			buffer->written_in = parent;
			if (buffer->owner == parent)
				empty_buffer(buffer);
		}
	}
}

/* Marks the layouts that depend on a changed table as stale. */
static void
relation_changed(Datum arg, Oid relid)
{
	HASH_SEQ_STATUS scan;
	CachedLayout *cached;

	hash_seq_init(&scan, layouts);
	while ((cached = hash_seq_search(&scan)) != NULL)
		cached->stale |= !OidIsValid(relid) || relid == cached->relid || relid == cached->layout.shadow;
}

/* Creates the cache of layouts and registers the callbacks, once in each backend. */
static void
initialize(void)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(CachedLayout)};

	if (layouts)
		return;
	scratch = AllocSetContextCreate(TopMemoryContext, "delta_load key", ALLOCSET_DEFAULT_SIZES);
	layouts = hash_create("delta_load key layouts", 16, &control, HASH_ELEM | HASH_BLOBS);
	CacheRegisterRelcacheCallback(relation_changed, 0);
	RegisterXactCallback(transaction_ends, NULL);
	RegisterSubXactCallback(subtransaction_ends, NULL);
}

/* Works out how to read the capture's key from the rows of one of its tables. */
static KeyLayout
layout_for(const Capture *capture, Relation relation)
{
	KeyLayout layout = {.capture_id = capture->capture_id, .shadow = capture->shadow, .prints_alike = true};

	each (char, name, slots_of(capture))
	{
		AttrNumber number = get_attnum(RelationGetRelid(relation), name);
		bool is_varlena;

		if (number <= 0 && capture->for_views)
			continue;
		if (number <= 0)
			return layout;

		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(relation), number - 1);
		Oid type = recorded_type(capture, getBaseType(attribute->atttypid));

		layout.checks_size |= capture->for_views && attribute->attlen == -1;
		layout.numbers[index_of(name)] = number;
		layout.types[index_of(name)] = type;
		getTypeOutputInfo(type, &layout.outputs[index_of(name)], &is_varlena);
		layout.traits |= key_type_traits(type);
		layout.prints_alike &= type_is_integer(type) || type == TEXTOID || type == VARCHAROID ||
							   type == UUIDOID || type == NUMERICOID;
	}
	layout.width = list_length(slots_of(capture));
	return layout;
}

/* Returns the layout for a trigger, from the cache if possible. A width of 0 means not to capture. */
static KeyLayout
layout_of_trigger(const Trigger *trigger, Relation relation)
{
	bool found;
	CachedLayout *cached = hash_search(layouts, &trigger->tgoid, HASH_ENTER, &found);

	if (found && !cached->stale)
		return cached->layout;
	*cached = (CachedLayout){.trigger = trigger->tgoid, .stale = true};

	Capture *capture = capture_of_trigger(trigger, RelationGetRelid(relation));

	if (capture == NULL)
		return cached->layout;
	*cached =
		(CachedLayout){trigger->tgoid, RelationGetRelid(relation), false, layout_for(capture, relation)};
	return cached->layout;
}

/* Returns how many items a key takes in an entry. One that has traits takes an extra item; see keys.c. */
static int
stored_width(const KeyLayout *layout)
{
	return layout->width + (layout->traits != 0);
}

/* Returns the current subtransaction's buffer for such keys, and creates it if need be. */
static KeyBuffer *
buffer_for(const KeyLayout *layout, Operation operation)
{
	SubTransactionId current = GetCurrentSubTransactionId();

	for (int i = list_length(buffers) - 1; i >= 0; i--)
	{
		KeyBuffer *buffer = list_nth(buffers, i);

		if (buffer->owner != current)
			break;
		if (buffer->shadow == layout->shadow && buffer->operation == operation &&
			buffer->width == stored_width(layout))
			return buffer;
	}

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	KeyBuffer *buffer = palloc(sizeof(KeyBuffer));

	*buffer = (KeyBuffer){
		.shadow = layout->shadow, .operation = operation, .width = stored_width(layout), .owner = current};
	buffer->context = AllocSetContextCreate(TopTransactionContext, "delta_load keys", ALLOCSET_DEFAULT_SIZES);
	buffers = lappend(buffers, buffer);
	capture_ids = list_append_unique_int(capture_ids, layout->capture_id);
	MemoryContextSwitchTo(caller);
	return buffer;
}

/* Prints one column of a key. Integers are the most common, and skip the call of their output function. */
static Datum
key_text(const KeyLayout *layout, int index, Datum value)
{
	char digits[MAXINT8LEN + 1];

	if (layout->traits & KEY_HAS_OBJECT_NAME)
		return CStringGetTextDatum(key_to_text(value, layout->types[index]));
	if (layout->types[index] != INT4OID && layout->types[index] != INT8OID)
		return CStringGetTextDatum(OidOutputFunctionCall(layout->outputs[index], value));
	return PointerGetDatum(cstring_to_text_with_len(
		digits,
		pg_lltoa(layout->types[index] == INT4OID ? DatumGetInt32(value) : DatumGetInt64(value), digits)));
}

/* Says whether a watch leaves the row's values out, since printing them could exhaust memory. */
static bool
is_too_large(const KeyLayout *layout, TupleTableSlot *slot)
{
	Size bytes = 0;

	for (int i = 0; layout->checks_size && i < layout->width; i++)
	{
		int index = layout->numbers[i] - 1;

		if (index >= 0 && TupleDescAttr(slot->tts_tupleDescriptor, index)->attlen == -1 &&
			!slot_attisnull(slot, index + 1))
			bytes += toast_raw_datum_size(slot->tts_values[index]);
	}
	return bytes > MAX_WATCHED_BYTES;
}

/* Adds the key of a row to its buffer, and writes the buffer if it is full. */
static void
add_key(const KeyLayout *layout, Operation operation, TupleTableSlot *slot)
{
	Assert(layout->width > 0 && layout->width <= MAX_KEY_COLUMNS);
	if (is_too_large(layout, slot))
	{
		shadow_write_note(layout->shadow, OP_EMPTIED, NULL, NULL);
		return;
	}

	KeyBuffer *buffer = buffer_for(layout, operation);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool needs_settings = !layout->prints_alike && (layout->traits != 0 || !output_is_portable());
	int guc_level = needs_settings ? NewGUCNestLevel() : 0;
	Datum texts[MAX_KEY_COLUMNS];
	bool nulls[MAX_KEY_COLUMNS];

	if (needs_settings)
		use_key_output(layout->traits);
	for (int i = 0; i < layout->width; i++)
	{
		nulls[i] = layout->numbers[i] == 0 || slot_attisnull(slot, layout->numbers[i]);
		texts[i] = nulls[i] ? (Datum) 0 : key_text(layout, i, slot->tts_values[layout->numbers[i] - 1]);
		buffer->bytes += nulls[i] ? 0 : INTALIGN(VARSIZE(DatumGetPointer(texts[i])));
	}
	if (needs_settings)
		AtEOXact_GUC(false, guc_level);
	if (buffer->keys == NULL)
		buffer->keys = initArrayResult(TEXTOID, buffer->context, false);
	for (int i = 0; i < layout->width; i++)
		accumArrayResult(buffer->keys, texts[i], nulls[i], TEXTOID, buffer->context);
	if (layout->traits != 0)
		accumArrayResult(buffer->keys, (Datum) 0, true, TEXTOID, buffer->context);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);
	if (committing || buffer->keys->nelems >= KEYS_PER_ENTRY * buffer->width ||
		buffer->bytes >= BYTES_PER_ENTRY)
		flush_buffer(buffer);
}

/* Says whether two rows have the same key, byte for byte. */
static bool
same_key(const KeyLayout *layout, TupleTableSlot *a, TupleTableSlot *b)
{
	if (is_too_large(layout, a))
		return false;
	for (int i = 0; i < layout->width; i++)
	{
		int index = layout->numbers[i] - 1;

		if (index < 0)
			continue;
		slot_getsomeattrs(a, index + 1);
		slot_getsomeattrs(b, index + 1);
		if (!same_image(TupleDescAttr(a->tts_tupleDescriptor, index), (Row){a->tts_values, a->tts_isnull},
						index, (Row){b->tts_values, b->tts_isnull}, index))
			return false;
	}
	return true;
}

/*
 * Says whether the table has rows, and with `layout` records the keys of all. The caller's lock keeps
 * writers out, so the latest snapshot misses none.
 */
static bool
scan_rows(Relation relation, const KeyLayout *layout, Operation operation)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(relation, snapshot, 0, NULL);
	TupleTableSlot *slot = table_slot_create(relation, NULL);
	bool found = table_scan_getnextslot(scan, ForwardScanDirection, slot);

	for (bool more = found; more && layout; more = table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		CHECK_FOR_INTERRUPTS();
		add_key(layout, operation, slot);
	}
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	return found;
}

/* Says whether a table has rows. The caller's lock keeps writers out. */
bool
relation_has_rows(Relation relation)
{
	return scan_rows(relation, NULL, 0);
}

/* Records that all rows of a table came or went: by their keys if it is small, and otherwise by a note. */
static void
record_all_rows(const KeyLayout *layout, Relation relation, Operation operation)
{
	if (layout->width > 0 && RelationGetNumberOfBlocks(relation) <= MAX_LISTED_BLOCKS)
		scan_rows(relation, layout, operation);
	else if (!relation_has_rows(relation))
		return;
	else if (operation == OP_DELETE)
		shadow_write_note(layout->shadow, OP_EMPTIED, NULL, NULL);
	else
		shadow_write_note(layout->shadow, OP_GAP, GAP_LARGE_PARTITION, NULL);
}

/* Records that all rows of a table join the source or leave it. The caller's lock keeps writers out. */
void
capture_all_rows(const Capture *capture, Relation relation, Operation operation)
{
	KeyLayout layout = layout_for(capture, relation);

	initialize();
	record_all_rows(&layout, relation, operation);
}

/* Says whether the trigger has fired for the first row of a table that this transaction has created. */
static bool
is_first_row_of_new_table(const TriggerData *fired)
{
	return fired->tg_relation->rd_createSubid != InvalidSubTransactionId &&
		   ItemPointerGetBlockNumberNoCheck(&fired->tg_trigslot->tts_tid) == 0 &&
		   ItemPointerGetOffsetNumberNoCheck(&fired->tg_trigslot->tts_tid) == FirstOffsetNumber;
}

/*
 * Completes the triggers of a hypertable's new chunk. TimescaleDB copies only the row trigger, and not that
 * it fires always. This is done at the chunk's first row, under the lock of its creation, so it waits for
 * nobody. A chunk that comes about in another way is reported by capture_problem().
 */
static void
adopt_chunk(const TriggerData *fired)
{
	Capture *capture = capture_of_trigger(fired->tg_trigger, RelationGetRelid(fired->tg_relation));

	if (capture == NULL || !is_hypertable(capture->source))
		return;
	install_triggers(capture, RelationGetRelid(fired->tg_relation));

	/* Only create_hypertable() fills chunks while the parent has rows. They would all be delivered again. */
	Relation parent = table_open(capture->source, AccessShareLock);

	if (!capture->for_views && relation_has_rows(parent))
		shadow_write_note(capture->shadow, OP_GAP, "create_hypertable moved the source's rows into chunks",
						  NULL);
	table_close(parent, NoLock);
}

/* The trigger function. It records a change of key as a delete and an insert. */
Datum
delta_load_capture_change(PG_FUNCTION_ARGS)
{
	TriggerData *fired = (TriggerData *) fcinfo->context;

	/* It expects to fire before a TRUNCATE, or after each row of another command. */
	if (!CALLED_AS_TRIGGER(fcinfo) ||
		!(TRIGGER_FIRED_BY_TRUNCATE(fired->tg_event)
			  ? TRIGGER_FIRED_BEFORE(fired->tg_event)
			  : TRIGGER_FIRED_AFTER(fired->tg_event) && TRIGGER_FIRED_FOR_ROW(fired->tg_event)))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("capture_change() serves only the triggers that track() creates"));
	initialize();

	KeyLayout layout = layout_of_trigger(fired->tg_trigger, fired->tg_relation);

	/* Subscribers learn of a missing key column from capture_problem(). */
	if (layout.width == 0 || fired->tg_relation->rd_rel->relkind != RELKIND_RELATION)
		return PointerGetDatum(NULL);
	if (TRIGGER_FIRED_BY_INSERT(fired->tg_event) && fired->tg_trigger->tgenabled == TRIGGER_FIRES_ON_ORIGIN &&
		is_first_row_of_new_table(fired))
		adopt_chunk(fired);
	if (TRIGGER_FIRED_BY_TRUNCATE(fired->tg_event))
		record_all_rows(&layout, fired->tg_relation, OP_DELETE);
	else if (!TRIGGER_FIRED_BY_UPDATE(fired->tg_event))
		add_key(&layout, TRIGGER_FIRED_BY_INSERT(fired->tg_event) ? OP_INSERT : OP_DELETE,
				fired->tg_trigslot);
	else if (same_key(&layout, fired->tg_trigslot, fired->tg_newslot))
		add_key(&layout, OP_UPDATE, fired->tg_newslot);
	else
	{
		add_key(&layout, OP_DELETE, fired->tg_trigslot);
		add_key(&layout, OP_INSERT, fired->tg_newslot);
	}
	return PointerGetDatum(NULL);
}
