/* Statements that another extension has to plan, and that read spools. */
#ifndef DELTA_LOAD_NEIGHBOURS_LENDING_H
#define DELTA_LOAD_NEIGHBOURS_LENDING_H

extern uint64 run_with_lent_spools(const Statement *statement, Query *tree, bool reads_shards,
								   DestReceiver *receiver);

#endif
