#!/usr/bin/env perl
# Seeing a run from outside: the view progress, notices, NOTIFY, and what pg_monitor may read.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad::Gate;
use Test::More;

my $node = DeltaLoad::Gate->launch('main')->prepare;
$node->sql('CREATE ROLE ann LOGIN; CREATE ROLE stranger LOGIN; CREATE ROLE watcher LOGIN IN ROLE pg_monitor');
$node->define('a', '', hold_at => 5, user => 'ann', before => 'ANALYZE a');

my $listener = $node->session;
$listener->sql('LISTEN delta_load');

# The payloads so far. A notification of our own marks the end, since they arrive in order.
sub heard () {
    return join ',', grep { $_ ne 'end' } $listener->sql(q{NOTIFY delta_load, 'end'}) =~ /payload "(.*?)"/g;
}

my $runner = $node->session(user => 'ann');
$runner->start(q{CALL delta_load.sync('a')});
is($node->held('a'), $runner->pid, 'progress shows a run to another connection');
$node->gives(q{SELECT phase <> '', rows_done BETWEEN 1 AND 10, rows_expected, started_at <= now() FROM delta_load.progress},
    't|t|10|t', 'with its phase and rows');
$node->gives('SELECT name FROM delta_load.progress', 'a', "$_ sees it", user => $_) for qw(ann watcher);
$node->gives('TABLE delta_load.progress; SELECT * FROM delta_load.running_loads()', '', 'a stranger does not', user => 'stranger');
$node->gives('TABLE delta_load.progress', '', 'nor does another database', db => $node->database('other'));
is(heard(), '', 'nothing is announced before the commit');

$node->wait_for(q{SELECT now() > started_at + interval '3.1 s' FROM delta_load.progress});
$node->release('a');
like(($runner->result)[1], qr/NOTICE:  load "a": .*\d+ of about 10 rows/, 'a long run sends notices');
$node->gives('TABLE delta_load.progress', '', 'a finished run is gone from progress');
is(heard(), 'a', 'a run that delivered rows sends NOTIFY');

$runner->start(q{CALL delta_load.sync('a')});
is(($runner->result)[1], '', 'a short run sends no notice');
is(heard(), '', 'an idle one no NOTIFY');

my $run = q{INSERT INTO a DEFAULT VALUES; SELECT delta_load.run('a')};
$runner->sql("BEGIN; $run; ROLLBACK; BEGIN; SAVEPOINT s; $run; ROLLBACK TO s; COMMIT");
is(heard(), '', 'nor one that is rolled back');
$runner->sql("BEGIN; SAVEPOINT s; $run; RELEASE s; SAVEPOINT t; ROLLBACK TO t; COMMIT");
is(heard(), 'a', 'a later rollback to a savepoint does not lose it');
is($node->error("BEGIN; $run; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'"), '', 'a run can be prepared');

$node->sql(q{INSERT INTO a VALUES (777001); INSERT INTO gate VALUES ('a_copy', 777001)});
$runner->start(q{SELECT delta_load.run('a')});
$node->sql('SELECT pg_terminate_backend(' . $node->held('a') . ', 60000)');
$node->gives('TABLE delta_load.progress', '', 'a terminated run is gone from progress');
$runner->quit;
$node->release('a');

note 'pg_monitor';
$node->sql(q{CALL delta_load.sync('a'); ALTER TABLE a_copy ADD CHECK (id <= 777001); INSERT INTO a VALUES (777002)});
like($node->error(q{CALL delta_load.sync('a')}), qr/777002/, 'a run fails on a row');
$listener->sql('UNLISTEN *; LISTEN delta_load_failed');
$node->error($_) for q{SELECT delta_load.run('a')}, q{CALL delta_load.sync()};
is(join(',', $listener->sql(q{NOTIFY delta_load_failed, 'end'}) =~ /payload "(.*?)"/g), 'a,end',
    'a failure of sync sends NOTIFY');
my $everything = 'TABLE delta_load.status; TABLE delta_load.runs; TABLE delta_load.loads; TABLE delta_load.batches';
like($node->sql($everything, user => 'ann'), qr/777001.*777002/s, 'the owner sees the mark and the row');
unlike($node->sql($everything, user => 'watcher'), qr/\b77700\d\b/, 'pg_monitor sees neither');
$node->gives(q{SELECT name, state, reason, last_run IS NOT NULL, fresh_as_of IS NOT NULL FROM delta_load.status},
    'a|failing|the last 2 runs failed|t|t', 'but it sees the health', user => 'watcher');
$node->gives('SELECT sum(rows_inserted), count(duration) = count(*) FROM delta_load.runs', '13|t', 'and the timings',
    user => 'watcher');
$node->gives($everything, '', 'a stranger sees nothing', user => 'stranger');
$listener->quit;

done_testing;
