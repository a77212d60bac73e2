/* The rows that a load could not compute or write, and that wait. */
#ifndef DELTA_LOAD_CATALOG_REJECT_H
#define DELTA_LOAD_CATALOG_REJECT_H

#include "catalog/record.h"

/* A row of the table "reject", whose columns describe the fields. */
typedef struct Reject
{
	Stored stored;
	int32 load_id;
	int64 run_id;
	int64 place;
	char *key;
	char *data;
	char *error;
	TimestampTz rejected_at;
	bool is_delete;
	bool is_computed;
	bool is_unfiltered;
	List *names;
	List *texts;
	List *ranks;
} Reject;

extern const RecordType reject_type;

extern bool has_rejects(int32 load_id);
extern List *rejects_of(int32 load_id);
extern void rejects_forget(int32 load_id, bool keyless_only);

#endif
