/*
 * What a delta type, a write mode and the options imply together. A reader learns about the writer only from
 * here, and a writer about the reader.
 */
#ifndef DELTA_LOAD_LOAD_POLICY_H
#define DELTA_LOAD_LOAD_POLICY_H

#include "catalog/definition.h"

typedef struct Policy
{
	/* What a delete in the source does. */
	bool general;            /* a key that the filtered source lacks counts as deleted */
	bool deletes_rows;       /* a delete removes a row or closes a version */
	bool marks_deletes;      /* a delete sets _deleted_at */
	bool logs_deletes;       /* ...in a row of its own, which has only the key */
	bool compares_keys;      /* every run finds the deletes by comparing all keys */
	bool finds_absent_keys;  /* a run compares the keys when the reader has noticed that rows went */
	bool remembers_keys;     /* ...with a list of those that it has delivered, for want of a target */
	bool matches_whole_rows; /* ...or, if the target is a plain copy without a key, compares whole rows */
	bool filters_at_source;  /* the reader need not see the rows that have left the filter */
	bool keeps_periods;      /* the target's versions have the periods of the source's own history */

	/* What writers may know of the delta. */
	bool whole_source;  /* every run delivers all rows */
	bool sees_deletes;  /* it can hold deletes */
	bool rereads_keys;  /* when a key is in it, all the source's rows of that key are */
	bool has_batch_ids; /* it consists of whole batches, whose ids the outline lists */

	/* What readers may know of the writing. */
	bool doubles_repeats;    /* a row that is delivered twice counts twice */
	bool finds_by_key;       /* a row takes the place of its key's, and a needless delete does nothing */
	bool can_compare_keys;   /* the keys that have gone can be found by comparing with the target */
	const char *end_column;  /* of the target; it is NULL in just the current rows. NULL if all rows are. */
	bool needs_deleted_keys; /* if the load has a key, a delete must come with it */

	/* These depend on the key, so load_match_target() sets them. */
	bool repeats_are_harmless;   /* delivering a row again changes nothing */
	bool replay_matters;         /* rows that come again after a rewind could pass for changes */
	bool late_rows_overwrite;    /* a row that arrives late would overwrite a later row of its key */
	bool ranks_rows;             /* order_by chooses among a key's rows, so they must meet in one batch */
	bool reload_needs_one_batch; /* a reload has to compare the target with all of the source at once */
} Policy;

struct Load;
struct Reader;
struct Writer;

extern Policy policy_of_pair(const Definition *def, const struct Reader *reader, const struct Writer *writer);
extern void policy_complete(struct Load *load);
extern const char *policy_unverifiable(const struct Load *load);

#endif
