#!/usr/bin/perl
# Logical loads of an ordinary role: among other sessions and roles, in stricter transactions, and under the scheduler.
use v5.26;
use warnings;
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0, conf => [ 'wal_level = logical', 'autovacuum = off' ]);
my $db     = Remote->launch('db', conf => ["shared_preload_libraries = 'delta_load'"]);
my $group  = "delta_type => 'logical', publication => 'changes', load_group => 'both'";
my $states = "SELECT string_agg(state, ',' ORDER BY name) FROM delta_load.status";
my %ann    = (user => 'ann');
my $id     = 0;

$origin->sql(<<~'SQL');
    CREATE TABLE s (id int PRIMARY KEY); CREATE PUBLICATION changes FOR TABLE s;
    CREATE ROLE courier LOGIN REPLICATION; GRANT SELECT ON s TO courier;
    SQL
$db->attach('origin', $origin, mapping => { user => 'courier', password_required => 'false' });
$db->borrow('origin', 's');
$db->sql(<<~'SQL');
    CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN IN ROLE pg_monitor;
    GRANT USAGE, CREATE ON SCHEMA public, origin TO ann, bob; GRANT SELECT ON origin.s TO ann, bob;
    GRANT USAGE ON FOREIGN SERVER origin TO ann, bob;
    GRANT USAGE ON SCHEMA delta_load TO ann, bob;
    SQL
$db->define('copy', 'origin.s', $group,                           %ann);
$db->define('log',  'origin.s', "$group, write_mode => 'append'", %ann);
$db->sql('CALL delta_load.sync()', %ann);

sub write_row { return $origin->sql('INSERT INTO s VALUES (' . ++$id . ')') }

sub all_arrived {
    my ($title) = @_;
    my $differences = join ';', map { DeltaLoad::difference('origin.s', "SELECT id FROM $_") } qw(copy log);

    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $db->gives("CALL delta_load.sync(); $differences; $states", 'ok,ok', $title, %ann);
}

subtest 'two sessions' => sub {
    my ($one, $two) = ($db->session(%ann), $db->session(%ann));

    for my $end (qw(COMMIT ROLLBACK)) {
        write_row();
        $one->sql("BEGIN; SELECT delta_load.run('copy')");
        write_row();
        $two->start("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT delta_load.run('log'); COMMIT");
        $db->wait_for("SELECT count(*) FROM pg_locks WHERE NOT granted", 1);
        $one->sql($end);
        $two->result;
        $db->same('origin.s', 'SELECT id FROM log', "a member that has waited for a $end has all");
        all_arrived('and so has the other');
    }

    write_row();
    $one->sql("BEGIN; SELECT delta_load.run('copy'); SAVEPOINT s");
    write_row();
    $one->sql("SELECT delta_load.run('log'); SELECT delta_load.run('copy'); ROLLBACK TO s; SELECT delta_load.run('log'); ROLLBACK");
    all_arrived('runs that are rolled back have confirmed nothing');
    $_->quit for $one, $two;
};

subtest 'another role' => sub {
    $db->refuses('TABLE delta_load.queued_keys', qr/permission denied/, 'reads no queue', user => 'bob');
    $db->refuses("SELECT delta_load.changes('copy')", qr/does not exist|permission|owner/, 'nor its changes', user => 'bob');
    $db->refuses(Remote::definition('own', 'origin.s', $group), qr/one owner/, 'and joins no slot', user => 'bob');
};

subtest 'the scheduler' => sub {
    my $grow = sub {
        my $end = $origin->sql("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 300000))");
        $origin->wait_for("SELECT confirmed_flush_lsn >= '$end' FROM pg_replication_slots");
        pass(shift);
    };

    $db->sql("UPDATE delta_load.loads SET schedule = '100 ms'", %ann);
    $grow->('moves a quiet slot on');
    $origin->sql('ALTER PUBLICATION changes DROP TABLE s; ALTER PUBLICATION changes ADD TABLE s');
    $db->wait_for("SELECT bool_and(need_reload) FROM delta_load.state");
    $grow->('also while its loads wait for a reload');
    $db->sql('UPDATE delta_load.loads SET enable_reload = true', %ann);
    write_row();
    $db->eventually_same('origin.s', 'copy', 'and reloads them');
};

done_testing();
