/* What is stored about a mirror and about each of its tables. */
#ifndef DELTA_LOAD_MIRROR_MIRROR_H
#define DELTA_LOAD_MIRROR_MIRROR_H

#include "catalog/identity.h"

/* The arguments of create_mirror, and what the mirror knows of its source. */
typedef struct Mirror
{
	Stored stored;
	int32
		mirror_id; /* from the sequence of the loads' ids, so that it can be locked and scheduled like one */
	char *name;
	char *server;
	char *source_schema;
	char *target_schema;
	List *tables;
	List *except_tables;
	char *delta_type;
	char *write_mode;
	char *deletes;
	char *max_delete_fraction;
	char *batch_size;
	char *publication;
	char *schedule;

	/* Each new load gets these, as they were in the session that created the mirror. */
	Oid owner;
	char *search_path;
	char *time_zone;
	char *date_order;

	char *foreign_schema; /* holds the foreign tables; NULL until the first is made */
	char *inventory_hash; /* of the inventory that was last followed; NULL if the next has to be */
	List *labels;         /* the source's enum labels as last seen; see mirror/enums.c */
	char *last_error;     /* why it could not follow its source, while it had no loads to show that */
} Mirror;

/* One table of the source schema, whether or not it could be given a load. */
typedef struct Member
{
	Stored stored;
	int32 mirror_id;
	char *table_name;
	int32 load_id; /* 0 if it has never had a load */
	Oid foreign_table;
	Oid target;
	bool made_target; /* the mirror created the target */

	char *origin;         /* the physical table to which the numbers belong */
	List *column_numbers; /* of the source's columns as last seen */
	List *column_names;   /* of the same columns */

	char *intent; /* all that the load's options were chosen by */
	List *given;  /* the options that the mirror gave the load; one that differs now is a user's edit */
	List *key;    /* the same for key_columns */

	char *problem;  /* why it is set aside; NULL if it is not */
	bool retries;   /* the cause may pass while the source stays the same */
	bool paused;    /* setting it aside cleared the load's option active */
	bool ungrouped; /* setting it aside took the load out of the group */
	char *caveat;   /* how the copy differs from what was asked for */
} Member;

extern const RecordType mirror_type;
extern const RecordType member_type;

extern List *all_mirrors(void);
extern Mirror *mirror_by_id(int32 mirror_id);
extern Mirror *mirror_named(const char *name);
extern Mirror *own_mirror_named(const char *name);
extern char *group_or_mirror_named(const char *typed);
extern void mirror_check_load(const Definition *def);
extern Mirror *mirror_locked(const Mirror *mirror, bool wait);
extern Definition *mirror_template(const Mirror *mirror);
extern List *members_of(const Mirror *mirror);
extern bool mirror_has_loads(const Mirror *mirror);
extern bool mirror_is_paused(const Mirror *mirror);

#define mirror_error(mirror, code, hint, ...)                                                                \
	ereport(ERROR, errcode(code), errmsg("mirror \"%s\": %s", (mirror)->name, psprintf(__VA_ARGS__)),        \
			errhint("%s", hint))

#endif
