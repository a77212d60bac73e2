/* Statements that join spools to tables on other nodes. */
#ifndef DELTA_LOAD_NEIGHBOURS_SPLIT_H
#define DELTA_LOAD_NEIGHBOURS_SPLIT_H

extern bool run_if_distributed(const Statement *statement, DestReceiver *receiver, uint64 *processed);

#endif
