/* The lists of delta types and write modes. */
#ifndef DELTA_LOAD_RUN_REGISTRY_H
#define DELTA_LOAD_RUN_REGISTRY_H

#include "load/reader.h"
#include "load/writer.h"

extern const Reader *reader_of(const Definition *def);
extern List *readers_named(const char *name);
extern const Writer *writer_named(const char *name);
extern List *reader_names(OptionGroup group);
extern List *exact_reader_names(bool is_tracked, bool shows_xids);
extern List *writer_names(OptionGroup group);
extern const Reader *default_reader(const Load *load);
extern const Writer *default_writer(bool has_key, bool whole_source);

#endif
