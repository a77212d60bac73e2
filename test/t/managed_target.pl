#!/usr/bin/perl
# A target that another extension manages through the planner, and that looks like an empty heap.
use v5.26;
use warnings;
use Config;
use DeltaLoad;
use IPC::Run;
use PostgreSQL::Test::Utils qw(append_to_file run_command);
use Test::More;

# The stand-in sends every INSERT into the table "front" to the table "back".
my $module = PostgreSQL::Test::Utils::tempdir() . '/redirect';
append_to_file("$module.c", <<~'C');
    #include "postgres.h"

    #include "catalog/namespace.h"
    #include "fmgr.h"
    #include "optimizer/planner.h"
    #include "parser/parse_relation.h"
    #include "parser/parsetree.h"
    #include "storage/lmgr.h"

    PG_MODULE_MAGIC;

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

    PGDLLEXPORT void
    _PG_init(void)
    {
        planner_hook = redirect;
    }
    C

my ($headers) = run_command([ $ENV{PG_CONFIG} // 'pg_config', '--includedir-server' ]);
my @link = $Config{osname} eq 'darwin' ? qw(-bundle -undefined dynamic_lookup) : '-shared';
IPC::Run::run([ $ENV{CC} // 'cc', @link, '-fPIC', '-D_GNU_SOURCE', "-I$headers", '-o', "$module.so", "$module.c" ])
  or BAIL_OUT('cannot compile the stand-in');

my $node = DeltaLoad->launch('main', conf => ["session_preload_libraries = '$module.so'"]);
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
