#!/usr/bin/perl
# Whatever befalls a replication slot or either server, a logical load has all changes once, or asks for a reload.
use v5.26;
use warnings;
use experimental 'signatures';
use PostgreSQL::Test::RecursiveCopy;
use File::Copy qw(copy);
use File::Path qw(rmtree);
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0, allows_streaming => 'logical', conf => ['autovacuum = off']);
my $db     = Remote->launch('db', allows_streaming => 1, conf => [ 'synchronous_commit = off', 'wal_writer_delay = 10s' ]);
my $slots  = 'SELECT count(*) FROM pg_replication_slots';
my $states = "SELECT string_agg(state, ',' ORDER BY name) FROM delta_load.status";
my $group  = "delta_type => 'logical', publication => 'changes', load_group => 'both'";
my $id     = 0;

$origin->sql('CREATE TABLE s (id int PRIMARY KEY); CREATE PUBLICATION changes FOR TABLE s');
$db->attach('origin', $origin);
$db->borrow('origin', 's');
$db->define('copy', 'origin.s', $group);
$db->define('log',  'origin.s', "$group, write_mode => 'append'");
$db->sql('CALL delta_load.sync()');

sub write_row () { return $origin->sql('INSERT INTO s VALUES (' . ++$id . ')') }

sub carries_on ($title, $node = $db, %session) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    write_row();
    my $differences = join ';', map { DeltaLoad::difference('origin.s', "SELECT id FROM $_") } qw(copy log);
    return $node->gives("CALL delta_load.sync(); $differences; $states", 'ok,ok', $title, %session);
}

# Only one member runs, but both show the gap.
sub is_loud ($reason, $title, $node = $db, %session) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    write_row();
    like($node->sql("SELECT FROM delta_load.run('copy'); SELECT state, reason FROM delta_load.status", %session),
        qr/\A(?:needs reload\|.*$reason.*\n?){2}\z/, $title);
    $node->sql(<<~'SQL', %session);
        UPDATE delta_load.loads SET enable_reload = true;
        CALL delta_load.sync();
        UPDATE delta_load.loads SET enable_reload = false;
        SQL
    return carries_on('a reload recovers', $node, %session);
}

sub on_slot ($call) { return $origin->sql("SELECT $call FROM pg_replication_slots") }

sub save_files ($node, $mode) {
    $node->stop($mode);
    PostgreSQL::Test::RecursiveCopy::copypath($node->data_dir, $node->basedir . '/saved');
    return $node->start;
}

# The control file keeps its inode, as it does in a snapshot of a disk.
sub restore_files ($node) {
    my ($data, $saved) = ($node->data_dir, $node->basedir . '/saved');

    $node->stop('immediate');
    copy("$saved/global/pg_control", "$data/global/pg_control") or die "copy: $!";
    rename "$data/global/pg_control", "$saved/global/pg_control" or die "rename: $!";
    rmtree($data);
    rename $saved, $data or die "rename: $!";
    chmod 0700, $data;
    return $node->start;
}

carries_on('the loads run');
$origin->crash;
carries_on('a crash of the source sets the slot back, which doubles nothing');
$db->crash;
carries_on('a crash here does not leave the slot ahead');

write_row();
on_slot('pg_replication_slot_advance(slot_name, pg_current_wal_lsn())');
is_loud('advanced or made anew', 'a slot that someone has advanced');

on_slot('pg_drop_replication_slot(slot_name)');
is_loud('is gone', 'a dropped slot');

write_row();
on_slot("pg_drop_replication_slot(slot_name), pg_create_logical_replication_slot(slot_name, 'pgoutput')");
is_loud('advanced or made anew', 'a slot that was made anew');

$origin->configure('max_slot_wal_keep_size', '1MB');
$origin->sql('SELECT txid_current(); SELECT pg_switch_wal(); CHECKPOINT;' x 3 . 'ALTER SYSTEM RESET ALL; SELECT pg_reload_conf()');
is_loud('was invalidated', 'an invalidated slot');
$origin->gives($slots, 1, 'no slot is left over');

subtest 'copies of this database' => sub {
    my $position = 'SELECT confirmed_flush_lsn FROM pg_replication_slots ORDER BY 1 LIMIT 1';
    my $before   = $origin->sql($position);

    $db->sql('CREATE DATABASE twin TEMPLATE postgres', db => 'template1');
    $db->sql('CREATE DATABASE restored');
    my ($dump) = PostgreSQL::Test::Utils::run_command([ 'pg_dump', $db->connstr('postgres') ]);
    $db->sql($dump, db => 'restored');
    $db->backup('files');
    my $clone = Remote->new('clone');
    $clone->init_from_backup($db, 'files');
    $clone->start;

    like($db->sql('DROP EXTENSION delta_load CASCADE', db => 'twin') . $origin->sql($slots), qr/\A1\z/, 'drop no slot');
    is_loud('is a copy', 'a dump', $db, db => 'restored');
    is_loud('is a copy', 'a physical copy', $clone);
    $origin->gives($position, $before, "the original's slot has not moved");
    like($clone->sql('SELECT reason FROM delta_load.status'), qr/former replication slot/, 'the copy points it out');
    carries_on('the original carries on');
    $clone->gives('CALL delta_load.sync(); SELECT count(reason) FROM delta_load.status', 0, 'after which the copy is silent');
    $clone->sql('DELETE FROM delta_load.loads');
    $db->sql('DELETE FROM delta_load.loads', db => 'restored');
    $origin->gives($slots, 1, 'the copies drop only their own');
    $clone->stop('immediate');
};

subtest 'a snapshot of our disk' => sub {
    save_files($db, 'fast');
    carries_on('the original goes on');

    my $original = $db->sql('SELECT DISTINCT slot_name FROM delta_load.status');

    restore_files($db);
    is_loud('advanced or made anew', 'the copy needs a reload');
    $origin->gives("SELECT count(*), count(*) FILTER (WHERE slot_name = '$original') FROM pg_replication_slots", '2|1',
        "and leaves the original's slot alone");
    like($db->sql('SELECT reason FROM delta_load.status'), qr/former replication slot "$original"/, 'but names it');
    $origin->sql("SELECT pg_drop_replication_slot('$original')");
};

subtest 'other states of the source' => sub {
    for my $mode (qw(fast immediate)) {
        save_files($origin, $mode);
        carries_on("a restart is no gap ($mode)");
        restore_files($origin);
        write_row();
        $origin->sql("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 500000)); CHECKPOINT");
        is_loud('restored to an earlier point', 'a restore with the slot, after which the log has grown again');
    }

    $origin->stop;
    $origin->set_standby_mode;
    $origin->start;
    $db->refuses("SELECT delta_load.run('copy')", qr/which is a standby/, 'a standby is refused');
    $origin->promote;
    is_loud('failover', 'a new timeline, though the slot is still there');

    $origin->sql('CREATE DATABASE other');
    $origin->sql('CREATE TABLE s (id int PRIMARY KEY); CREATE PUBLICATION changes FOR TABLE s', db => 'other');
    $db->sql("ALTER SERVER origin OPTIONS (SET dbname 'other')");
    is_loud('leads to another', 'a server that leads to another database');
    $origin->gives($slots, 1, 'no slot is left over');

    my $stranger = Remote->launch('stranger', extension => 0, allows_streaming => 'logical');
    my $lead_to  = sub ($node) { 'ALTER SERVER origin OPTIONS (SET port ' . "'${\ $node->port}', SET dbname 'other')" };

    $stranger->sql('CREATE DATABASE other');
    $stranger->sql('CREATE TABLE s (id int PRIMARY KEY); CREATE PUBLICATION changes FOR TABLE s', db => 'other');
    like(($db->attempt($lead_to->($stranger) . '; CALL delta_load.sync()'))[2],
        qr/is left as it is.*pg_drop_replication_slot.*leads to another/s, 'the slot on a former cluster is named');
    $db->attempt($lead_to->($origin) . "; SELECT delta_load.run('copy')");
    $origin->gives($slots, 0, 'and dropped when the server leads there again');
};

done_testing();
