#!/usr/bin/env perl
# Too few workers: for the databases, and for loads that wait for a lock.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad::Gate;
use List::Util qw(uniq);
use Test::More;
use Time::HiRes qw(sleep);

my $node = DeltaLoad::Gate->launch('main',
    conf => [ "shared_preload_libraries = 'delta_load'", 'delta_load.max_workers = 2', 'autovacuum = off' ])->prepare;
my $fast      = "schedule => '100 ms'";
my @databases = ('postgres', map { $node->prepare(db => $node->database($_)); $_ } qw(two three));

note 'Three databases and two workers';
$node->define('a', $fast, db => $_) for @databases;
$node->eventually_same('a', 'a_copy', "the first rows arrive in $_", db => $_) for @databases;

# Says whether the same two processes stay through five periods.
sub workers_stay () {
    my $pids   = q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'delta_load worker' ORDER BY 1};
    my $before = $node->sql($pids);
    sleep 0.5;
    return $before =~ /^\d+\n\d+$/ && $node->sql($pids) eq $before;
}
my $tries = 0;
$tries++ until $tries == 20 || workers_stay();
cmp_ok($tries, '<', 20, 'no worker is replaced while nothing is committed');
$node->delivers('a', "a commit ends the rest in $_", db => $_) for @databases;

$node->sql(<<~"SQL", db => $_) for @databases;
    CREATE TABLE turns (pid integer);
    SELECT delta_load.create_load('busy', 'a', delta_type => 'full', $fast,
                                  command => 'INSERT INTO turns VALUES (pg_backend_pid())');
    SELECT delta_load.drop_load('a');
    SQL
$node->wait_for('SELECT count(*) >= 8 FROM turns', 't', db => $_) for @databases;
$node->sql(q{SELECT delta_load.drop_load('busy')}, db => $_) for @databases;
my @turns = map { split /\n/, $node->sql('SELECT pid FROM turns', db => $_) } @databases;
cmp_ok(scalar(uniq @turns), '<', 0.8 * @turns, 'busy databases do not get a new process for every turn');

note 'Three loads wait for one table';
$node->define('free', $fast);
$node->sql(<<~"SQL");
    SELECT delta_load.create_load('stuck' || g, 'a', 'stuck' || g, delta_column => 'id', write_mode => 'append', $fast)
    FROM generate_series(1, 3) AS g
    SQL
my $locker = $node->session;
$locker->sql('BEGIN; LOCK TABLE a; INSERT INTO a DEFAULT VALUES');

# Both workers wait only until one gives way, which a poll may never see. All three loads are due after one period.
$node->wait_for('SELECT (' . $node->processes('worker', "wait_event_type = 'Lock'") . ') > 0');
sleep 0.5;
$node->delivers('free', 'another load still gets its turns');
$locker->sql('COMMIT');
$node->eventually_same('a', "stuck$_", "load $_ goes on once the lock is free") for 1 .. 3;
$node->gives(q{SELECT count(*) FROM delta_load.runs WHERE status = 'failed'}, 0, 'giving way is no failure');

note 'One worker, and a load that has to wait at every turn';
$node->sql(q{SELECT delta_load.drop_load('stuck' || g) FROM generate_series(1, 3) AS g});
$node->sql('ALTER SYSTEM SET delta_load.max_workers = 1; SELECT pg_reload_conf()');
$node->wait_for($node->processes('worker'), 1);
$locker->sql('CREATE TABLE held (); CREATE TABLE passed (); BEGIN; LOCK TABLE held');
$node->sql(<<~"SQL");
    CREATE FUNCTION wait_a_while() RETURNS void LANGUAGE plpgsql SET lock_timeout = 900 AS \$\$
    BEGIN LOCK TABLE held; EXCEPTION WHEN lock_not_available THEN INSERT INTO passed DEFAULT VALUES; END \$\$;
    SELECT delta_load.create_load('patient', 'a', delta_type => 'full', $fast, command => 'SELECT wait_a_while()');
    SQL
$node->wait_for('SELECT count(*) > 0 FROM passed', 't');
$node->gives(q{SELECT count(*) FROM delta_load.runs WHERE status = 'failed'}, 0, 'it gets through in the end');

$locker->quit;
done_testing();
