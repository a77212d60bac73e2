#!/usr/bin/perl
# Loads carry on in a cluster that is restored from a dump, whatever its transaction ids and settings.
use v5.26;
use warnings;
use experimental 'signatures';
use PostgreSQL::Test::Utils qw(append_to_file slurp_file system_or_bail);
use Test::More;
use Workload;

my $page = 32768;    # transaction ids on a page of pg_xact; a cluster can go on from the start of any

sub launch_at ($name, $epoch, $xid, @conf) {
    my $node = Workload->launch($name, extension => 0, conf => [ 'autovacuum = off', @conf ]);

    $node->sql('VACUUM FREEZE');
    $node->stop;
    system_or_bail('pg_resetwal', '-e', $epoch, '-x', $xid, '-u', $xid, $node->data_dir);
    $node->start;
    return $node;
}

Workload::seed();
my $old = launch_at('old', 1, 32 * $page, "datestyle = 'SQL, DMY'", "timezone = 'Asia/Kathmandu'");

$old->sql('CREATE EXTENSION delta_load');
$old->create_sources->leave_work(schedule => '1 s');
$old->sql(<<~'SQL');
    CREATE DATABASE viewed;
    \c viewed
    CREATE EXTENSION delta_load;
    CREATE TABLE base AS SELECT 1 AS id, 'a'::varchar AS code;
    CREATE FUNCTION twice(n int) RETURNS int RETURN n * 2;
    CREATE VIEW kept AS SELECT id, code IN ('a', 'b') AS known FROM base;
    CREATE VIEW replaced AS SELECT id, 1 AS n FROM base;
    CREATE VIEW calling AS SELECT id, twice(id) AS n FROM base;
    SELECT delta_load.create_load(v, v::regclass, v || '_copy', delta_column => 'id'), delta_load.run(v)
    FROM unnest('{kept,replaced,calling}'::text[]) AS v;
    CREATE DATABASE restored;
    SQL

# What the rows were read under survives a restore, so that a change before the first run is seen.
my $viewed = $old->basedir . '/viewed.plain';
system_or_bail('pg_dump', '-f', $viewed, $old->connstr('viewed'));
$old->sql(<<~"SQL", db => 'restored');
    \\i $viewed
    RESET search_path;
    CREATE OR REPLACE VIEW replaced AS SELECT id, 2 AS n FROM base;
    CREATE OR REPLACE FUNCTION twice(n int) RETURNS int RETURN n * 3;
    SQL
$old->attempt('SELECT delta_load.run(name) FROM delta_load.loads', db => 'restored');
is($old->sql('SELECT name, state FROM delta_load.status ORDER BY 1', db => 'restored'),
    "calling|needs reload\nkept|ok\nreplaced|needs reload", 'a view or function that is replaced after a restore');

my ($plain, $custom) = map { $old->backup_as($_) } qw(plain custom);
$old->stop;

# The restore is slow enough for the scheduler to look at the loads before their positions and targets are there.
my $lower = Workload->launch('lower', extension => 0, conf =>
      [ "shared_preload_libraries = 'delta_load'", "datestyle = 'Postgres, MDY'", "timezone = 'America/Los_Angeles'" ]);
my $slow = $lower->basedir . '/slow.plain';
append_to_file($slow, slurp_file($plain) =~ s/^COPY delta_load\.state .*?^\\\.\n\K/SELECT pg_sleep(2);\n/msr);
$lower->restore($slow);
$lower->change_sources;
$lower->eventually_same('SELECT id FROM events', 'SELECT id FROM steady.id_append', 'the schedules go on');
$lower->unschedule;
$lower->is_exact('a plain dump, with lower transaction ids');
$lower->stop;

my $higher = launch_at('higher', 1, 2**32 - $page, "datestyle = 'German, YMD'");
$higher->restore($custom);
$higher->change_sources;
$higher->sync_one_batch('delta');
my $again = $higher->backup_as('custom');
$higher->is_exact('a parallel restore, with higher transaction ids');

my $late = $higher->session;
$late->sql("BEGIN; INSERT INTO events (batch, amount) VALUES (-8, 1); INSERT INTO items VALUES (-2)");
$higher->sql(<<~'SQL');
    DELETE FROM delta_load.loads WHERE name !~ '^steady';
    SET synchronous_commit = off;
    DO $$ BEGIN WHILE txid_current() < 2 * 2 ^ 32 - 15 LOOP COMMIT; END LOOP; END $$;
    SQL
$higher->change_sources;
$higher->sql('CALL delta_load.sync()');
$late->sql('COMMIT');
$late->quit;
$higher->is_exact('a transaction that is open across an epoch');
$higher->stop;

my $same = launch_at('same', 1, 32 * $page);
$same->restore($again);
$same->change_sources;
$same->is_exact("changes from two earlier clusters, with the first one's transaction ids");
$same->gives('SELECT count(*) FROM delta_load.shadow', 0, 'the restored changes are trimmed');
done_testing();
