/* Writing the versions of write mode history directly. */
#ifndef DELTA_LOAD_WRITERS_VERSIONS_H
#define DELTA_LOAD_WRITERS_VERSIONS_H

#include "writers/write.h"

extern bool rows_share_key(const Load *load, Row a, Row b);
extern bool rows_agree(TupleDesc desc, const List *indexes, Row a, Row b);
extern bool direct_write_versions(Write *write);

#endif
