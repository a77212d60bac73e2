/* Keys whose usual text depends on the session that prints or reads it. */
#ifndef DELTA_LOAD_CAPTURE_KEYS_H
#define DELTA_LOAD_CAPTURE_KEYS_H

#include "capture/capture.h"
#include "capture/entry.h"

typedef enum KeyTraits
{
	KEY_HAS_MONEY = 1,
	KEY_HAS_OBJECT_NAME = 2, /* regclass and its like */
	KEY_HAS_ENUM = 4,        /* a column of a watch is an enum; key_type_traits() does not tell */
} KeyTraits;

extern int key_type_traits(Oid type);
extern Oid column_base_type(Oid relid, const char *name);
extern Oid recorded_type(const Capture *capture, Oid type);
extern bool type_reads_back(Oid type);
extern void use_key_output(int traits);
extern void use_key_input(int traits);
extern char *key_to_text(Datum value, Oid type);
extern bool keys_are_void(const Capture *capture, const Entry *entry);
extern Datum keys_for_subscriber(const Capture *capture, const Entry *entry);

#endif
