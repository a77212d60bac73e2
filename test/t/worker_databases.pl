#!/usr/bin/env perl
# The scheduler finds every database, and is in the way of nothing that needs one to itself.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad::Gate;
use Test::More;

# Process slots for the logical replication launcher, the scheduler, and two more.
my $node = DeltaLoad::Gate->launch('main',
    conf => [ "shared_preload_libraries = 'delta_load'", 'max_worker_processes = 4' ], extension => 0);
my $fast = "schedule => '100 ms'";

# A database in which a scheduled run has written four rows and is waiting.
sub busy_database ($name) {
    $node->prepare(db => $node->database($name));
    $node->define('a', $fast, hold_at => 5, db => $name);
    $node->held('a', db => $name);
    return $name;
}

sub succeeds ($sql, $test, %options) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is($node->error($sql, %options), '', $test);
}

sub carries_on ($db, $test) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $node->release('a', db => $db);
    $node->delivers('a', $test, db => $db);
    return $node->gives(q{SELECT count(*) FROM delta_load.runs WHERE status = 'failed'}, 0, 'with no failure', db => $db);
}

busy_database('one');
succeeds('CREATE DATABASE two TEMPLATE one', 'a database can be copied during a run');
$node->gives('SELECT count(*) FROM a_copy', 0, 'the copy has no partial rows', db => 'two');
carries_on('two', 'the loads of the copy run');
$node->held('a', db => 'one');
succeeds('ALTER DATABASE one RENAME TO first', 'a database can be renamed during a run');
carries_on('first', 'its loads go on');

$node->sql('CREATE DATABASE three');
my $dump = $node->basedir . '/dump';
$node->command_ok([ 'pg_dump', '-Fc', '-f', $dump, 'first' ], 'pg_dump');
$node->command_ok([ 'pg_restore', '-d', 'three', $dump ], 'pg_restore');
$node->delivers('a', 'restored loads run', db => 'three');
$node->delivers('a', "three databases share two process slots: $_", db => $_) for qw(first two three);

$node->sql('ALTER DATABASE three IS_TEMPLATE true');
$node->gives('SELECT reason FROM delta_load.status', 'no scheduler runs in a template database', 'a template is left alone',
    db => 'three');
succeeds('DROP DATABASE two', 'a database with an idle worker can be dropped');
$node->sql('ALTER DATABASE first ALLOW_CONNECTIONS false');
$node->eventually($node->processes('worker'), 0, 'no worker stays in a template or a closed database');
$node->sql('ALTER DATABASE first ALLOW_CONNECTIONS true');
$node->delivers('a', 'loads go on once it is open again', db => 'first');

$node->sql(<<~'SQL');
    SELECT string_agg('CREATE ROLE r' || g, ';'), 'GRANT CONNECT ON DATABASE first TO ' || string_agg('r' || g, ',')
    FROM generate_series(1, 1500) AS g \gexec
    SQL
$node->delivers('a', 'a database whose ACL is too long for its row is served', db => 'first');

succeeds('DROP DATABASE ' . busy_database('dropped'), 'a database can be dropped during a run');

my $db = busy_database('extension');
succeeds('BEGIN; DROP EXTENSION delta_load; SELECT pg_sleep(0.3); ROLLBACK', 'DROP EXTENSION, rolled back', db => $db);
$node->held('a', db => $db);
succeeds('DROP EXTENSION delta_load', 'the extension can be dropped during a run', db => $db);
$node->gives('SELECT count(*) FROM a_copy', 0, 'with no partial rows', db => $db);
$node->sql(q{CREATE EXTENSION delta_load;
             SELECT delta_load.create_load('a', 'a', 'a_copy', delta_column => 'id', write_mode => 'append',
                                           schedule => '100 ms')}, db => $db);
$node->held('a', db => $db);
succeeds('DROP SCHEMA delta_load CASCADE', 'and so can its schema', db => $db);
{
    # A replacement may have started before the drop committed. It finds nothing, and leaves after 65 idle seconds.
    local $ENV{PG_TEST_TIMEOUT_DEFAULT} = DeltaLoad::patience() + 65;
    $node->eventually($node->processes('worker', "datname = '$db'"), 0, 'no worker stays behind');
}
$node->delivers('a', 'other databases are still served', db => 'first');

$db = busy_database('shutdown');
ok($node->stop('fast'), 'a fast shutdown does not wait for a run');
$node->start;
$node->gives('SELECT count(*) FROM a_copy', 0, 'and leaves no partial rows', db => $db);
carries_on($db, 'the load goes on after the restart');

ok(!$node->log_contains(qr/terminated by signal|"delta_load scheduler".*exited.*\n(?s:.*)received fast shutdown/),
    'the scheduler never failed');

done_testing;
