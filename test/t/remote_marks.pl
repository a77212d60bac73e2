#!/usr/bin/perl
# Watermarks of remote sources that show little: hidden start times, a cascading standby, and misdeclared columns.
use v5.26;
use warnings;
use Test::More;
use Remote;

my $origin = Remote->launch('origin', extension => 0, allows_streaming => 1);
my $db     = Remote->launch('db');

$origin->sql(<<~'SQL');
    CREATE ROLE reader LOGIN;
    CREATE TABLE stamped (n int, at timestamptz DEFAULT statement_timestamp(),
                          epoch bigint DEFAULT extract(epoch FROM now()) * 1000000);
    CREATE TABLE numbered (id int PRIMARY KEY);
    CREATE TABLE zoneless (at timestamp, day date, zoned timestamptz);
    INSERT INTO zoneless VALUES ('2024-01-01 10:00', '2024-01-01', '2024-01-01 10:00+00');
    GRANT SELECT ON stamped, numbered TO reader;
    SQL
$db->attach('origin', $origin);
$db->attach('limited', $origin, mapping => { user => 'reader' });
$db->borrow($_, qw(stamped numbered)) for qw(origin limited);

subtest 'several transactions in one message' => sub {
    my @loads;
    for my $server (qw(origin limited)) {
        for my $column (qw(at epoch)) {
            push @loads, "${server}_$column";
            $db->define($loads[-1], "$server.stamped", "delta_column => '$column'");
        }
    }
    my ($gate, $writer) = ($origin->session, $origin->session);
    my $waits = "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";

    $gate->sql('SELECT pg_advisory_lock(n) FROM generate_series(1, 3) n');
    $writer->start(join '\; ', map { "BEGIN\\; SELECT pg_advisory_xact_lock($_)\\; INSERT INTO stamped VALUES ($_)\\; COMMIT" } 1 .. 3);
    $origin->wait_for($waits, 1);

    # The row has to age past the margin for clocks.
    $origin->sql('INSERT INTO stamped VALUES (0); SELECT pg_sleep(2.1)');
    for my $step (1 .. 3) {
        $origin->wait_for($waits, $step);
        $db->sql('CALL delta_load.sync()');
        $gate->sql("SELECT pg_advisory_unlock($step)");
    }
    $writer->result;
    $db->loads_same($_, 'origin.stamped', "all rows arrive: $_") for @loads;
    $db->gives('SELECT count(mark) FROM delta_load.status', 4, 'an idle session holds no mark');

    # This session is never seen outside a transaction.
    my $run = "SET delta_load.standby_margin = 0; SELECT mark_to FROM delta_load.run('limited_epoch')";
    $writer->sql('BEGIN');
    my $top = $origin->sql('INSERT INTO stamped VALUES (4) RETURNING epoch');
    isnt($db->sql($run), $top, 'a hidden transaction holds the mark');
    $writer->sql('COMMIT AND CHAIN');
    is($db->sql($run), $top, 'but a busy session does so only for the margin');
    $_->quit for $gate, $writer;
};

subtest 'a foreign table with other types' => sub {
    $db->sql(<<~'SQL');
        CREATE FOREIGN TABLE zoneless (at timestamptz, day timestamptz, zoned timestamp) SERVER origin;
        CREATE VIEW renamed AS SELECT at AS stamp FROM zoneless;
        SQL
    for my $case ([qw(zoneless at at)], [qw(zoneless day day)], [qw(renamed stamp at)]) {
        my ($source, $column, $named) = @$case;
        $db->refuses(
            "SET TimeZone = 'America/Lima';" . Remote::definition('shifted', $source, "delta_column => '$column'"),
            qr/column "$named" of \S*zoneless is of type timestamp with time zone here/, "$source.$column is refused");
    }
    $db->sql("SET TimeZone = 'UTC';" . Remote::definition('in_utc', 'zoneless', "delta_column => 'at'"));
    is($db->load('in_utc'), 'loaded +1 ~0 -0', 'except in UTC');

    my $late = $origin->session;
    $db->sql("SET TimeZone = 'Asia/Tokyo';" . Remote::definition('reverse', 'zoneless', "delta_column => 'zoned'"));
    $late->sql('BEGIN');
    $origin->sql('INSERT INTO zoneless (zoned) VALUES (now())');
    $db->load('reverse');
    $late->sql('INSERT INTO zoneless (zoned) VALUES (now()); COMMIT');
    $late->quit;
    $db->load('reverse');
    $db->same('SELECT zoned FROM zoneless', 'SELECT zoned FROM reverse', 'the reverse is exact');
};

subtest 'partitions and sequences on the other server' => sub {
    $origin->sql(<<~'SQL');
        CREATE TABLE parts (k int, n serial) PARTITION BY LIST (k);
        CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (1);
        CREATE TABLE part2 (LIKE parts);
        CREATE VIEW shown AS TABLE parts;
        INSERT INTO parts SELECT 1 FROM generate_series(1, 3);
        SQL
    $db->borrow('origin', qw(parts shown));
    $db->sql('CREATE VIEW wrapped AS TABLE origin.parts');

    my %sources = (p_table => 'origin.parts', p_view => 'origin.shown', p_wrapped => 'wrapped');
    my $loads   = "FROM delta_load.status WHERE name ~ '^p_'";
    $db->define($_, $sources{$_}, "delta_column => 'n'") for sort keys %sources;

    for my $case (
        [ 'CREATE TABLE part3 PARTITION OF parts FOR VALUES IN (3); INSERT INTO parts VALUES (3)', 0 ],
        [ 'INSERT INTO part2 VALUES (2, 1); ALTER TABLE parts ATTACH PARTITION part2 FOR VALUES IN (2)', 3 ],
        [   'ALTER TABLE parts DETACH PARTITION part2; INSERT INTO part2 VALUES (2, 2);'
                . 'ALTER TABLE parts ATTACH PARTITION part2 FOR VALUES IN (2)', 3
        ],
        [ 'TRUNCATE parts RESTART IDENTITY; INSERT INTO parts SELECT 1 FROM generate_series(1, 9)', 3 ])
    {
        my ($change, $doubted) = @$case;
        $db->sql("SELECT count(delta_load.run(name, $_)) $loads") for qw(true false false);
        $origin->sql($change);
        $db->sql("SELECT count(delta_load.run(name)) $loads");
        $db->gives("SELECT count(*) $loads AND state = 'needs reload'", $doubted, $change);
    }
    $db->sql("SELECT delta_load.drop_load('$_')") for keys %sources;
};

subtest 'a constraint that the other server does not enforce' => sub {
    $origin->sql('CREATE TABLE unchecked (n int PRIMARY KEY); INSERT INTO unchecked VALUES (7)');
    $db->sql(<<~'SQL');
        CREATE TABLE family (n int);
        CREATE FOREIGN TABLE unchecked (CHECK (n IS NOT NULL AND n < 5)) INHERITS (family) SERVER origin;
        CREATE VIEW relatives AS TABLE family;
        SQL
    $db->define('trusting', 'relatives', "delta_column => 'n', write_mode => 'append'");
    $db->load('trusting') for 1 .. 2;
    $origin->sql('INSERT INTO unchecked VALUES (8)');
    $db->loads_same('trusting', 'relatives', 'the planner does not skip the table');
};

subtest 'a cascading standby' => sub {
    my ($middle, $leaf) = map { Remote->new($_) } qw(middle leaf);

    $origin->backup('base');
    $middle->init_from_backup($origin, 'base', has_streaming => 1);
    $middle->start;
    $leaf->init_from_backup($origin, 'base');
    $leaf->enable_streaming($middle);
    $leaf->start;
    $db->attach('leaf', $leaf, mapping => { user => 'reader' });
    $db->borrow('leaf', 'numbered');
    $db->define('cascaded', 'leaf.numbered', "delta_column => 'id'");

    my $run = "SET delta_load.standby_margin = 1; SELECT mark_to FROM delta_load.run('cascaded')";
    $origin->sql('INSERT INTO numbered VALUES (2)');
    $leaf->wait_for('SELECT count(*) FROM numbered', 1);
    $middle->sql("ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()");
    $middle->wait_for('SELECT count(*) FROM pg_stat_wal_receiver', 0);
    $origin->sql('INSERT INTO numbered VALUES (1)');
    $db->sql("$run; SELECT pg_sleep(1.1)");
    is($db->sql($run), '', 'the mark waits while the primary is out of reach');

    $middle->sql('ALTER SYSTEM RESET primary_conninfo; SELECT pg_reload_conf()');
    $origin->sql('INSERT INTO numbered VALUES (3)');
    $leaf->wait_for('SELECT count(*) FROM numbered', 3);
    is($db->sql($run), 2, 'and moves once a later commit has been replayed');
    $db->same('origin.numbered', 'cascaded', 'all rows arrive');

    # The standby takes over without the last commits.
    $db->define('failed_over', 'limited.numbered', "delta_column => 'id'");
    $leaf->promote;
    $origin->sql('INSERT INTO numbered VALUES (4); INSERT INTO numbered VALUES (5)');
    $db->load('failed_over');
    $db->sql("ALTER SERVER limited OPTIONS (SET port '@{[ $leaf->port ]}')");
    like($db->sql("SELECT FROM delta_load.run('failed_over'); SELECT reason FROM delta_load.status WHERE name = 'failed_over'"),
        qr/earlier state/, 'a failover that loses commits is reported');
};

done_testing();
