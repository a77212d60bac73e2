#!/usr/bin/perl
# Delta type xmin on a standby, through restores of either side, and while the transaction counter comes round.
use v5.26;
use warnings;
use experimental 'signatures';
use PostgreSQL::Test::Utils qw(system_or_bail);
use Test::More;
use Workload;

my $origin  = Workload->launch('origin', allows_streaming => 1, conf => ['autovacuum = off']);
my $db      = Workload->launch('db');
my $standby = Workload->new('standby');

sub define_loads ($node, $set, $source) {
    $node->define("${set}_copy", $source, "delta_type => 'xmin'");
    $node->define("${set}_log",  $source, "delta_type => 'xmin', write_mode => 'append'");
    $node->define("${set}_bare", $source, q(delta_type => 'xmin', columns => '{"v": "v"}'));
    $node->sql('CALL delta_load.sync()');
    return;
}

# The log has to hold every version of a row once. With a number, that is how many there have been.
sub is_exact ($node, $set, $source, $versions, $title, %session) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $node->gives(<<~"SQL", $versions ? "$versions|ok" : 'needs reload', $title, %session);
        SELECT format('CALL delta_load.sync(%L)', name) FROM delta_load.status WHERE name ~ '^$set' AND state = 'ok' \\gexec
        @{[ DeltaLoad::difference($source, "${set}_copy") ]};
        @{[ DeltaLoad::difference("SELECT v FROM $source", "${set}_bare") ]};
        SELECT @{[ $versions ? "(SELECT count(*) FROM ${set}_log)," : '' ]} state FROM delta_load.status WHERE name = '${set}_log'
        SQL
}

$origin->sql('CREATE TABLE s (id int PRIMARY KEY, v int); INSERT INTO s SELECT generate_series(1, 5), 0');
$origin->backup('base');
$standby->init_from_backup($origin, 'base', has_streaming => 1);
$standby->start;
$db->attach('replica', $standby);
$db->borrow('replica', 's');
define_loads($db, 'replica', 'replica.s');

my $late = $origin->session;
$late->sql('BEGIN; UPDATE s SET v = 1 WHERE id = 1; SAVEPOINT p; INSERT INTO s VALUES (6, 0)');
$origin->sql('INSERT INTO s VALUES (7, 0); DELETE FROM s WHERE id = 2');
$origin->wait_for_catchup($standby, 'replay', $origin->lsn('flush'));
is_exact($db, 'replica', 'replica.s', 6, 'a standby is read while a transaction is open on its primary');
is($db->load('replica_copy'), 'idle +0 ~0 -0', 'the next run is idle');
$late->sql('COMMIT');
$late->quit;
$origin->wait_for_catchup($standby, 'replay', $origin->lsn('flush'));
is_exact($db, 'replica', 'replica.s', 8, 'the late rows arrive from it');

# A promoted standby may have missed transactions, whose ids it uses again.
$standby->promote;
$origin->sql('INSERT INTO s VALUES (8, 0)');
$standby->sql('UPDATE s SET v = 9 WHERE id = 3');
is_exact($db, 'replica', 'replica.s', 0, 'after a promotion the copies follow, and the log asks for a reload');
$db->sql('DELETE FROM delta_load.loads; DROP SERVER replica CASCADE');
$standby->stop;

$db->attach('origin', $origin);
$db->borrow('origin', 's');
define_loads($db,     'far',  'origin.s');
define_loads($origin, 'near', 's');
$origin->sql('UPDATE s SET v = 2 WHERE id = 3; DELETE FROM s WHERE id = 4');
for my $node ($db, $origin) {
    $node->sql('CREATE DATABASE restored');
    system_or_bail('psql', '-Xq', '-v', 'ON_ERROR_STOP=on', '-f', $node->backup_as('plain'), $node->connection(db => 'restored'));
}
is_exact($db,     'far',  'origin.s', 8, 'restored loads go on from their positions',          db => 'restored');
is_exact($origin, 'near', 's',        0, 'a restored source is followed, or a reload is due', db => 'restored');
$origin->sql("DROP DATABASE restored; ALTER DATABASE template0 ALLOW_CONNECTIONS true");

# Freezes everything, and restarts the source with its counter at a 64-bit id.
sub move_counter ($xid) {
    my $low = $xid % 2**32;

    $origin->sql('VACUUM FREEZE', db => $_) for qw(postgres template0 template1);
    $origin->stop;
    system_or_bail('pg_resetwal', '-e', int($xid / 2**32), '-x', $low, '-u', $low, $origin->data_dir);
    open my $segment, '>', sprintf('%s/pg_xact/%04X', $origin->data_dir, $low / 2**20) or die "cannot write pg_xact: $!\n";
    print {$segment} "\0" x 2**18;
    close $segment;
    $origin->start;
    return;
}

sub both_are_exact ($versions, $title) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    is_exact($origin, 'near', 's', $versions, "$title, locally");
    return is_exact($db, 'far', 'origin.s', $versions, "$title, remotely");
}

my $versions = 8;
my ($oldest, $newest) = split /\|/, $origin->sql('SELECT min(xmin::text::int), max(xmin::text::int) FROM s');

both_are_exact($versions, 'all is loaded');
for my $xid (1_500_000_000, 3_000_000_000, 2**32 - 5) {
    move_counter($xid);
    $origin->sql("INSERT INTO s VALUES (100 + $versions, 0); UPDATE s SET v = v + 1 WHERE id = 7");
    both_are_exact($versions += 2, "with the counter at $xid");
}

# Each id that a frozen row has is used again, by a transaction that writes to the table.
my $added = $origin->sql(<<~"SQL");
    DO \$\$ BEGIN WHILE txid_current() < 2 ^ 32 + $newest LOOP
        INSERT INTO s SELECT 1000 + txid_current() % 10000, 5 WHERE txid_current() >= 2 ^ 32 + $oldest;
        COMMIT;
    END LOOP; END \$\$;
    SELECT count(*) FROM s WHERE id > 1000
    SQL
both_are_exact($versions + $added, 'when the counter passes the ids of frozen rows');

move_counter(2**32 + 1_500_000_000);
move_counter(2**32 + 3_000_000_000);
$origin->sql('UPDATE s SET v = 7 WHERE id = 5; DELETE FROM s WHERE id = 6');
both_are_exact(0, 'after more than 2^31 transactions without a run');

# An older cold copy takes the server's place, and its counter catches up.
for my $case ([ early => 1, '' ], [ late => 2, 'CHECKPOINT' ]) {
    my ($set, $rows, $then) = @$case;
    my ($data, $copy) = ($origin->data_dir, $origin->data_dir . '.cold');
    my $insert = sub ($count) { "INSERT INTO s SELECT (SELECT max(id) FROM s) + generate_series(1, $count), $count" };

    $db->sql('DELETE FROM delta_load.loads');
    $origin->stop;
    system_or_bail('cp', '-a', $data, $copy);
    $origin->start;
    $origin->sql($insert->(1) . '; SELECT txid_current(); SELECT txid_current()');
    define_loads($db, $set, 'origin.s');
    $origin->stop;
    rename $data, "$data.$set" and rename $copy, $data or die "cannot swap the files: $!\n";
    $origin->start;
    $origin->sql('SELECT txid_current();' . $insert->($rows) . ';' . 'SELECT txid_current();' x 10 . $then);
    is_exact($db, $set, 'origin.s', 0, "a cold copy is noticed $set");
}
done_testing();
