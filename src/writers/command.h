/* Write mode command. */
#ifndef DELTA_LOAD_WRITERS_COMMAND_H
#define DELTA_LOAD_WRITERS_COMMAND_H

#include "load/writer.h"

extern const Writer command_writer;

#endif
