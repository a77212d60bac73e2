/* Following an impact through what a query does after FROM and WHERE. */
#ifndef DELTA_LOAD_TRACE_STAGES_H
#define DELTA_LOAD_TRACE_STAGES_H

#include "trace/walk.h"

extern Node *in_base_terms(const Level *level, Node *expression);
extern void note_obstacle(Impact *impact, const char *obstacle, const char *remedy);
extern void impact_block(Impact *impact, const Level *level, const char *construct);
extern bool is_aggregated(const Query *query);
extern bool has_total(const Query *query);
extern List *through_stages(const Level *level, Impact *impact, const List *equalities);
extern void through_set_operation(Impact *impact, const SetOperationStmt *operation);
extern List *equalities_of_result(const Level *level, const List *equalities, int entry);
extern void through_select_list(const Level *level, Impact *impact, int entry);

#endif
