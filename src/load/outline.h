/* What a writer needs to know about a delta, apart from its rows. The run and its reader fill it in. */
#ifndef DELTA_LOAD_LOAD_OUTLINE_H
#define DELTA_LOAD_LOAD_OUTLINE_H

typedef struct Outline
{
	bool reloading;    /* the delta is a reload, or a batch of one */
	bool resumed;      /* it is a later batch of a first load or reload */
	bool limited;      /* it ends after batch_size rows */
	bool commits_soon; /* no open-ended transaction follows, so a strong lock does little harm */
	bool compare_keys; /* the target's keys that the source lacks are to be found */
	bool compare_all;  /* ...among all the source's keys, whatever the filter */
	bool compare_rows; /* the reader delivers nothing, and whole rows are compared with the target instead */
	bool keys_from_delta; /* the delta holds every key, so that takes no second read */
	bool nets_exactly;    /* a key that came and went since the last run has never been delivered */
	bool partial_replay;  /* some batches are loaded again, but later ones are not */
	Spool *batch_ids;     /* the ids of the delta's batches, if the reader has such */
} Outline;

#endif
