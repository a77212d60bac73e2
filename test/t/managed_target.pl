#!/usr/bin/perl
# A target that another extension manages through the planner, and that looks like an empty heap.
use v5.26;
use warnings;
use DeltaLoad;
use PostgreSQL::Test::Utils qw(append_to_file system_or_bail);
use Test::More;

# The stand-in sends every INSERT into the table "front" to the table "back".
my $directory = PostgreSQL::Test::Utils::tempdir();
append_to_file("$directory/redirect.c", <<~'C');
    #include "postgres.h"

    #include "catalog/namespace.h"
    #include "fmgr.h"
    #include "optimizer/planner.h"
    #include "parser/parse_relation.h"
    #include "parser/parsetree.h"
    #include "storage/lmgr.h"

    PG_MODULE_MAGIC;

    PGDLLEXPORT void _PG_init(void);

    static PlannedStmt *
    redirect(Query *query, const char *text, int options, ParamListInfo params)
    {
        RangeTblEntry *target = query->commandType == CMD_INSERT ? rt_fetch(query->resultRelation, query->rtable) : NULL;

        if (target && target->relid == RelnameGetRelid("front"))
        {
    #if PG_VERSION_NUM >= 160000
            getRTEPermissionInfo(query->rteperminfos, target)->relid = RelnameGetRelid("back");
    #endif
            target->relid = RelnameGetRelid("back");
            LockRelationOid(target->relid, RowExclusiveLock);
        }
        return standard_planner(query, text, options, params);
    }

    void
    _PG_init(void)
    {
        planner_hook = redirect;
    }
    C

append_to_file("$directory/Makefile", <<~'MAKE');
    MODULES = redirect
    PGXS := $(shell $(PG_CONFIG) --pgxs)
    include $(PGXS)
    MAKE
system_or_bail('test/build', $ENV{PG_CONFIG} // 'pg_config', '-C', $directory);

my $node = DeltaLoad->launch('main', conf => ["session_preload_libraries = '$directory/redirect'"]);
$node->sql(<<~'SQL');
    CREATE TABLE s (id int PRIMARY KEY);
    INSERT INTO s SELECT generate_series(1, 10);
    CREATE TABLE front (LIKE s INCLUDING ALL);
    CREATE TABLE back (LIKE s INCLUDING ALL);
    CREATE TABLE ordinary (LIKE s INCLUDING ALL);
    SQL

for my $mode (qw(append merge replace)) {
    $node->sql(<<~"SQL");
        SELECT delta_load.create_load('l', 's', 'front', write_mode => '$mode');
        CALL delta_load.sync();
        SQL
    $node->gives('SELECT (SELECT count(*) FROM front), (SELECT count(*) FROM back)',
        '0|10', "$mode: the rows go where an INSERT puts them");
    $node->sql('DELETE FROM delta_load.loads; TRUNCATE front, back');
}

# Only a direct write inserts several rows with one WAL record.
$node->sql(q{SELECT delta_load.create_load('l', 's', 'ordinary'); INSERT INTO s SELECT generate_series(11, 2000)});
my $plan = $node->sql(q{EXPLAIN (ANALYZE, WAL) SELECT delta_load.run('l')});
cmp_ok(($plan =~ /WAL: records=(\d+)/)[0], '<', 3000, 'other tables are still written directly');

done_testing;
