/* The relations behind a local source, and facts about them, kept until one of those relations changes. */
#ifndef DELTA_LOAD_SOURCE_BEHIND_H
#define DELTA_LOAD_SOURCE_BEHIND_H

extern List *relations_behind(const List *relids, bool with_parents);
extern List *relations_around(const List *relids);
extern char *fact_about(Oid relid, const char *sql, int count, const char **texts);

#endif
