#!/usr/bin/perl
# Logical loads in every write mode, alone and in a group, under random writes, late commits, rolled-back runs and
# changes of partitions. SEED picks the steps, and ROUNDS is how many sources are tried.
use v5.26;
use warnings;
use experimental 'signatures';
use Test::More;
use Workload;

my $seed   = Workload::seed();
my $origin = Remote->launch('origin', extension => 0, conf => ['wal_level = logical']);
my $db     = Remote->launch('db');

$db->attach('origin', $origin);
my ($quick, $slow, $here) = map { $_->session } $origin, $origin, $db;
$_->sql('SET client_min_messages = error') for $quick, $slow, $here;

my (@steps, $is_open, $partitions);

sub one_of (@choices) { return Workload::one_of(@choices) }

sub step ($session, $sql) {
    push @steps, ($session == $here ? 'target' : $session == $slow ? 'slow writer' : 'writer') . ": $sql";
    return $session->sql($sql);
}

# Each write gives a row a version of its own. One writer has the even ids and one the odd, so neither waits.
sub some_write ($parity) {
    my ($id, $other) = map { 2 * int(rand 10 * $partitions) + $parity } 1, 2;
    my $rows   = 'id % 8 = ' . ($id % 8);
    my $upsert = "INSERT INTO s (id) SELECT generate_series($id, least($id + 10, 20 * $partitions - 1), 2) ON CONFLICT (id, tag) DO UPDATE SET version = DEFAULT";

    return one_of(
        $upsert, $upsert,
        "UPDATE s SET version = DEFAULT WHERE $rows",
        "DELETE FROM s WHERE $rows",
        "DELETE FROM s WHERE id = $id; INSERT INTO s (id) VALUES ($id)",
        "DELETE FROM s WHERE id = $other AND id <> $id; UPDATE s SET id = $other, version = DEFAULT WHERE id = $id",
        "SAVEPOINT attempt; DELETE FROM s WHERE $rows; ROLLBACK TO attempt",
    );
}

sub write_quickly () { return step($quick, 'BEGIN; ' . some_write(0) . '; ' . one_of(('COMMIT') x 5, 'ROLLBACK')) }

sub write_slowly () { return step($slow, ($is_open++ ? '' : 'BEGIN; ') . some_write(1)) }

sub end_slow_write () {
    step($slow, one_of('COMMIT', 'COMMIT', "PREPARE TRANSACTION 'slow'; COMMIT PREPARED 'slow'", 'ROLLBACK')) if $is_open;
    $is_open = 0;
    return;
}

sub add_partition () {
    my ($from, $to) = (20 * $partitions, 20 * ++$partitions);
    return "CREATE TABLE s_$from PARTITION OF s FOR VALUES FROM ($from) TO ($to);";
}

# Published by root, a partition that has only new rows after VACUUM FULL may as well have been truncated.
sub maintain ($is_partitioned, $publication) {
    end_slow_write();
    return step($quick, one_of($publication =~ /root/ ? () : 'VACUUM FULL s', 'ANALYZE s', 'CHECKPOINT')) if !$is_partitioned || rand() < 0.4;
    return step($quick, add_partition());
}

sub run_some (@names) {
    my $name = one_of(@names);
    return step($here, one_of("CALL delta_load.sync('$name')", "SELECT delta_load.run('$name')",
        "BEGIN; SELECT delta_load.run('$name'); ROLLBACK"));
}

# For each load: its options, and the query for the rows that its target takes to be the source's.
my $latest = 'SELECT id, version FROM (SELECT DISTINCT ON (id) * FROM NAME ORDER BY id, run DESC) AS l WHERE _deleted_at IS NULL';
my %loads  = (
    merged   => [ "write_mode => 'merge'",   'SELECT id, version FROM NAME' ],
    versions => [ "write_mode => 'history'", 'SELECT id, version FROM NAME WHERE _valid_to IS NULL' ],
    marks    => [ "write_mode => 'append', deletes => 'mark', run_id_column => 'run'", $latest ],
    logged   => [ "command => 'INSERT INTO logged SELECT id, version, _deleted_at, <targetrunid> FROM delta'", $latest ],
);
my @names = sort keys %loads;

# Syncs all loads, and returns what is wrong: a row that differs, one that came twice, or a load in doubt.
sub faults () {
    step($here, 'CALL delta_load.sync()');
    return $here->sql(join ';',
        (map { "SELECT '$_', * FROM (" . DeltaLoad::difference('SELECT id, version FROM origin.s', $loads{$_}[1] =~ s/NAME/$_/r) . ') AS d' } @names),
        (map { "SELECT '$_ has it twice', version FROM $_ WHERE _deleted_at IS NULL GROUP BY 2 HAVING count(*) > 1" } qw(marks logged)),
        'SELECT id, version FROM origin.s JOIN merged USING (id, version) WHERE s.big <> merged.big OR merged.big IS NULL',
        "SELECT name, state, reason FROM delta_load.status WHERE state <> 'ok'");
}

# The key has text that needs quoting, and an update leaves the value of "big" where it is.
sub start_round ($is_partitioned, $publication) {
    @steps = ();
    $partitions = $is_partitioned ? 0 : 2;
    step($quick, <<~'SQL' . ($is_partitioned ? 'PARTITION BY RANGE (id);' . add_partition() . add_partition() : ';'));
        DROP PUBLICATION IF EXISTS p; DROP TABLE IF EXISTS s;
        CREATE TABLE s (version bigserial, tag text DEFAULT '{"a,\b'' }', id int, PRIMARY KEY (id, tag),
                        big text DEFAULT repeat('x', 3000))
        SQL
    step($quick, "ALTER TABLE s ALTER big SET STORAGE EXTERNAL; INSERT INTO s (id) SELECT generate_series(0, 39, 3); CREATE PUBLICATION p $publication");
    step($quick, 'ALTER TABLE s REPLICA IDENTITY FULL') if rand() < 0.3;
    step($here, <<~'SQL');
        IMPORT FOREIGN SCHEMA public LIMIT TO (s) FROM SERVER origin INTO origin;
        CREATE TABLE logged (id int, version bigint, _deleted_at timestamptz, run bigint)
        SQL
    step($here, Remote::definition($_, 'origin.s', "delta_type => 'logical', publication => 'p', $loads{$_}[0], "
        . 'batch_size => ' . one_of(4, 'NULL') . ', load_group => ' . one_of("'together'", "'together'", 'NULL'))) for @names;
    return;
}

my @sources = ([ 0, 'FOR TABLE s' ], [ 1, 'FOR TABLE s WITH (publish_via_partition_root)' ], [ 1, 'FOR ALL TABLES' ]);
for my $round (0 .. ($ENV{ROUNDS} || @sources) - 1) {
    my ($is_partitioned, $publication) = $sources[ $round % @sources ]->@*;
    my $faults = '';

    start_round($is_partitioned, $publication);
    for my $turn (1 .. 8) {
        # A new slot would wait for the slow writer, who therefore sits out the first turn.
        one_of((\&write_quickly) x 4, (\&write_slowly) x ($turn > 1 ? 2 : 0), \&end_slow_write, (sub { run_some(@names) }) x 3,
            sub { maintain($is_partitioned, $publication) })->() for 1 .. 8;
        last if $faults = faults();
    }
    end_slow_write();
    is($faults || faults(), '', "$publication: SEED=$seed, round $round") or diag join "\n", @steps;
    $here->sql('SELECT delta_load.drop_load(name) FROM delta_load.loads; DROP FOREIGN TABLE origin.s; DROP TABLE ' . join ', ', @names);
}
$origin->eventually('SELECT count(*) FROM pg_replication_slots', 0, 'no slot is left');

$_->quit for $quick, $slow, $here;
done_testing();
