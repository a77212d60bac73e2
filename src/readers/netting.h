/* The SQL that turns a capture's entries into changed keys and rows. */
#ifndef DELTA_LOAD_READERS_NETTING_H
#define DELTA_LOAD_READERS_NETTING_H

#include "readers/subscription.h"
#include "scan/scan.h"

/* How the changes of one source are netted. No column of the source has any of the names chosen here. */
typedef struct Netting
{
	const Load *load;
	const Source *source;
	List *key;     /* the source columns by which entries are grouped */
	List *changed; /* for each of those, the name of the column that holds the entries' value */
	List *texts;   /* and the name of the column that holds it as one of them spells it */
	char *net;     /* the name of the column that counts a key's inserts less its deletes */
	char *found;   /* the name of the column that is true if the source has the key, and else NULL */
} Netting;

extern Netting netting_of(const Load *load, const Source *source);
extern List *changed_order(const Netting *netting);
extern char *key_value(const Load *load, const Source *source, const char *name, const char *text);
extern char *changed_keys(const Netting *netting, Params *params, const char *from, const char *to,
						  bool with_texts);
extern char *listed_keys(const Netting *netting, Params *params, const List *arrays);
extern char *netted_rows(const Netting *netting, const CapturePosition *position, const char *keys);
extern char *not_among_keys(const Netting *netting, const SourceScan *scan, const char *keys);
extern char *listed_changes(const Load *load, const Source *source, Params *params, const char *since);

#endif
