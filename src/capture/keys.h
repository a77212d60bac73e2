/* Keys whose usual text depends on the session that prints or reads it. */
#ifndef DELTA_LOAD_CAPTURE_KEYS_H
#define DELTA_LOAD_CAPTURE_KEYS_H

#include "capture/capture.h"
#include "capture/entry.h"

typedef enum KeyTraits
{
	KEY_HAS_MONEY = 1,
	KEY_HAS_OBJECT_NAME = 2, /* regclass and its like */
} KeyTraits;

extern int key_type_traits(Oid type);
extern void use_key_output(int traits);
extern char *key_to_text(Datum value, Oid type);
extern bool keys_are_void(const Capture *capture, const Entry *entry);
extern Datum keys_for_subscriber(const Capture *capture, const Entry *entry);

#endif
