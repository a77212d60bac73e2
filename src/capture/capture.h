/*
 * Change capture. A trigger writes the keys of changed rows to one shadow table per source. A reader's
 * position is a snapshot, and what it has to read is the entries that are visible now and were not then.
 */
#ifndef DELTA_LOAD_CAPTURE_H
#define DELTA_LOAD_CAPTURE_H

#include "utils/array.h"

#include "catalog.h"

/* Stated limits; docs/reference.md lists them. */
#define MAX_READERS_PER_ROLE 1000 /* of one table */
#define MAX_LABEL_BYTES 1000
#define MAX_POSITION_BYTES 262144

/* Writers read all stored positions when they trim, so only this much of each is kept. */
#define MAX_KEPT_OPEN 1000
#define MAX_KEPT_ERAS 100
#define MAX_KEPT_BYTES ((MAX_KEPT_OPEN + MAX_KEPT_ERAS + 5) * (MAXINT8LEN + 1))

typedef struct Capture
{
	Stored stored;
	int32 capture_id;
	Oid source;
	Oid shadow;
	List *key_columns;
	char *retention;
	bool explicit; /* started by track(), so it outlives its readers */
} Capture;

/* Changed only by its reader, who holds the load's lock. */
typedef struct Subscription
{
	Stored stored;
	int32 capture_id;
	char *reader_id;
	Oid owner;
	char *label;
	char *read_to; /* NULL until the first run, and then it holds no entry back */
} Subscription;

typedef enum Operation
{
	OP_INSERT = 'I',
	OP_UPDATE = 'U',
	OP_DELETE = 'D',
	OP_EMPTIED = 'T', /* rows went, and their keys are not recorded */
	OP_GAP = 'G',     /* keys holds the reason and, if it concerns only one, the reader */
} Operation;

/* A row of a shadow table. */
typedef struct Entry
{
	ItemPointerData tid;
	int64 era;
	uint64 xid;
	int64 seq;
	TimestampTz written_at;
	char operation;
	Datum keys; /* text[rows][key columns] */
} Entry;

/* A set of transaction ids or eras, in ascending order. */
typedef struct NumberSet
{
	uint64 *numbers;
	int count;
	int room;
} NumberSet;

/*
 * Which entries a reader has had. Transaction ids mean something only within an era: one shadow table in one
 * database of one cluster. Entries of other eras came with a restore, and are read all at once.
 */
typedef struct Horizon
{
	int64 era;
	uint64 xmax;
	NumberSet open; /* the transactions below xmax that had not ended */
	uint64 own_xid; /* the reading transaction itself, up to own_seq */
	int64 own_seq;
	NumberSet done_eras;
} Horizon;

extern const RecordType capture_type;
extern const RecordType subscription_type;

/* track.c */
extern Capture *capture_of(Oid source);
extern Capture *capture_required(Oid source);
extern Capture *capture_start(Oid source, List *key_columns, bool explicit);
extern bool capture_restore(Capture *capture);
extern void capture_stop(Capture *capture);
extern void capture_release(Oid source, const char *reader_id);
extern void capture_register(Capture *capture, const char *reader_id, const char *label, bool positioned);
extern bool may_read_keys(const Capture *capture);

/* roster.c */
extern Subscription *subscription_of(const Capture *capture, const char *reader_id);
extern List *subscriptions_of(const Capture *capture);
extern List *subscriptions_by_label(const Capture *capture);
extern List *local_readers(Oid relid);
extern Definition *load_of_subscription(const List *loads, const Subscription *subscription);
extern void check_room_for_reader(const Capture *capture);

/* keys.c */
typedef enum KeyTraits
{
	KEY_HAS_MONEY = 1,
	KEY_HAS_OBJECT_NAME = 2, /* regclass and its like */
} KeyTraits;

extern int key_type_traits(Oid type);
extern void use_key_output(int traits);
extern char *key_to_text(Datum value, Oid type);
extern Datum keys_for_reader(const Capture *capture, const Entry *entry);
extern bool keys_are_void(const Capture *capture, const Entry *entry);

/* install.c */
extern void create_shadow(Capture *capture);
extern void install_triggers(const Capture *capture, Oid relid);
extern void remove_triggers(const Capture *capture, Oid relid);
extern void drop_shadow(const Capture *capture);
extern void empty_shadow(const Capture *capture);
extern char *capture_problem(const Capture *capture);
extern Oid capture_function(void);
extern char *capture_problem_among(const Capture *capture, const List *tables);
extern List *with_ancestors(Oid relid);
extern List *with_descendants(Oid relid);
extern int32 unused_capture_id(void);
extern void provide_shadow_index(const Capture *capture);
extern bool remove_stray_triggers(Oid relid);
extern void drop_stray_shadows(void);

/* buffer.c */
extern void capture_flush(void);
extern void capture_all_rows(const Capture *capture, Relation relation, Operation operation);
extern bool relation_has_rows(Relation relation);

/* horizon.c */
extern void number_set_add(NumberSet *set, uint64 number);
extern int64 era_of(Oid shadow);
extern Horizon *horizon_of_ended(const Capture *capture, Snapshot snapshot);
extern Horizon *horizon_of_snapshot(const Capture *capture, Snapshot snapshot);
extern Horizon *horizon_parse(const char *text);
extern char *horizon_text(const Horizon *horizon);
extern void horizon_shorten(Horizon *horizon);
extern bool horizon_has(const Horizon *horizon, const Entry *entry);
extern void horizon_leave_out(Horizon *horizon, const Entry *entry);
extern void horizon_end_before(Horizon *horizon, const Entry *entry);
extern bool horizon_covers(const Horizon *later, const Horizon *earlier, int64 current_era);

/* shadow.c */
/* False says that the entries of later transactions in that era are not needed. They may still come. */
typedef bool (*EntryCallback)(const Entry *entry, void *arg);
extern Oid shadow_index(Relation shadow);
extern int64 shadow_last_seq(void);
extern void shadow_write(Oid shadow, Operation operation, Datum keys);
extern void shadow_write_note(Oid shadow, Operation operation, const char *reason, const char *reader_id);
extern NumberSet shadow_other_eras(Oid shadow, Snapshot snapshot);
extern void shadow_scan_after(Oid shadow, const Horizon *horizon, Snapshot snapshot, EntryCallback callback,
							  void *arg);
extern char *entry_addressee(const Entry *entry);
extern bool entry_concerns(const Entry *entry, const char *reader_id);
extern int64 entry_changes(const Entry *entry);

/* trim.c */
extern void shadow_trim(const Capture *capture, int64 most_entries);
extern void shadow_trim_for_writer(int32 capture_id, int64 most_entries);

/* subscribe.c */
extern void capture_acknowledge(const Capture *capture, const char *reader_id, const char *read_to);

#endif
