#!/usr/bin/perl
# Making and dropping a replication slot where that could wait for ever, or leave the slot behind.
use v5.26;
use warnings;
use experimental 'signatures';
use IPC::Run;
use Remote;
use Test::More;

my $origin  = Remote->launch('origin', allows_streaming => 'logical', conf => ["shared_preload_libraries = 'delta_load'"]);
my $db      = Remote->launch('db');
my $logical = "delta_type => 'logical', publication => 'changes'";
my $define  = Remote::definition('a', 'origin.a', $logical);
my $run     = "SELECT delta_load.run('a')";
my $slots   = 'SELECT count(*) FROM pg_replication_slots';
my $tables  = 'CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); CREATE PUBLICATION changes FOR TABLE a';

$origin->sql($tables);
$db->attach('origin', $origin);
$db->borrow('origin', 'a');

$db->refuses("BEGIN; INSERT INTO origin.a VALUES (9); $define; $run", qr/written through a foreign table/,
    'a new slot does not wait for ever for our own remote session');
$origin->gives($slots, 0, 'and is not left behind');

sub crash_in_first_run () {
    my $session = $db->session;

    $db->sql($define);
    $session->sql("BEGIN; $run");
    $db->crash;
    $session->quit;
    return;
}

subtest 'a crash in the first run' => sub {
    crash_in_first_run();
    $db->sql('DROP TABLE a');
    $origin->gives($slots, 0, 'the drop of the load finds the slot');
    crash_in_first_run();
    $db->loads_same('a', 'origin.a', 'the next run starts afresh');
    $origin->gives($slots, 1, 'with one slot');
};

$db->sql("UPDATE delta_load.loads SET load_group = 'both'");
$db->refuses("BEGIN; INSERT INTO origin.a VALUES (9); @{[ Remote::definition('b', 'origin.a', qq{$logical, load_group => 'both'}) ]};"
        . "SELECT delta_load.run('b')", qr/written through a foreign table/, 'nor does a load that joins a slot');
$db->sql('UPDATE delta_load.loads SET load_group = NULL');

subtest 'a slot in use' => sub {
    my $slot   = $db->sql('SELECT slot_name FROM delta_load.status');
    my $reader = IPC::Run::start([ 'pg_recvlogical', '-d', $origin->connstr('postgres'), '-S', $slot, '--start', '--no-loop',
            '-f', '-', '-o', 'proto_version=1', '-o', 'publication_names=changes' ], '>', \my $output, '2>', \my $messages);

    $origin->wait_for('SELECT active FROM pg_replication_slots');
    $db->refuses($run, qr/slot "$slot" is in use by process \d+/, 'the run names the reader');
    $reader->kill_kill;
};

subtest 'another source' => sub {
    $origin->sql('CREATE DATABASE other');
    $origin->sql($tables, db => 'other');
    $db->attach('other', $origin, dbname => 'other');
    $db->borrow('other', 'a');
    $db->sql("UPDATE delta_load.loads SET source = 'other.a', enable_reload = true; CALL delta_load.sync()");
    $origin->gives('SELECT database FROM pg_replication_slots', 'other', 'an edit moves the slot');
    $db->sql('ALTER SERVER other RENAME TO renamed; DROP TABLE a');
    $origin->gives($slots, 0, 'a renamed server is found');
};

subtest 'DROP OWNED' => sub {
    $db->attach('own', $origin, mapping => undef);
    $db->sql('CREATE ROLE ann LOGIN SUPERUSER');
    $db->sql(<<~"SQL", user => 'ann');
        CREATE USER MAPPING FOR ann SERVER own OPTIONS (user '@{[ $origin->sql('SELECT current_user') ]}');
        IMPORT FOREIGN SCHEMA public FROM SERVER own INTO own;
        @{[ Remote::definition('a', 'own.a', $logical) ]};
        $run;
        SQL
    $db->sql('DROP OWNED BY ann');
    $origin->gives($slots, 0, 'the slot goes, though the user mapping goes too');
};

subtest 'a source in the same cluster' => sub {
    my %here = (db => $origin->database('near'));
    my $lose = 'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots; INSERT INTO a SELECT max(id) + 1 FROM a';

    $origin->attach('origin', $origin, %here);
    $origin->sql('IMPORT FOREIGN SCHEMA public LIMIT TO (a) FROM SERVER origin INTO origin', %here);
    $origin->refuses("BEGIN; $define; $run", qr/would wait for this very transaction.*Commit first/s,
        'a run that would wait for itself is refused', %here);
    $origin->sql("$define; $run", %here);
    $origin->sql($lose);
    $origin->sql('CALL delta_load.sync(); UPDATE delta_load.loads SET enable_reload = true; CALL delta_load.sync()', %here);
    $origin->same('origin.a', 'a', 'sync makes the slot for a reload', %here);
    $origin->sql($lose);
    $origin->sql("UPDATE delta_load.loads SET schedule = '100 ms'", %here);
    $origin->eventually_same('origin.a', 'a', 'so does the scheduler', %here);
    $origin->sql('DROP TABLE a', %here);
    $origin->gives($slots, 0, 'the slot of a scheduled load is dropped');

    $origin->sql("SELECT delta_load.create_mirror('all', 'origin', 'public', 'copies', $logical); CALL delta_load.sync()", %here);
    $origin->same('origin.a', 'copies.a', 'a mirror makes its slot', %here);
    $origin->sql("SELECT delta_load.drop_mirror('all')", %here);
    $origin->gives($slots, 0, 'and drops it');
};

done_testing();
